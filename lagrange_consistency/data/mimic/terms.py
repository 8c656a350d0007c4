"""The phrases that name each finding, and those that bear only on the grade."""

import re
from collections.abc import Iterator

EDEMA_UNGRADED = "pulmonary edema"
EDEMA_SEVERE = "severe edema"
OVERLOAD = "fluid overload"
ACUTE_PROCESS = "acute process"

_DEGREE = r"(?:\w+ly|more|less|somewhat|now|again|still|also|very|not|no longer)"
_VERB = r"(?:is|are|was|were|(?:appear|remain|seem|look)s?|ha(?:s|ve) become|(?:may|might|could) be|do|does)"
_LINK = rf"(?: {_DEGREE})? {_VERB}(?: (?:{_DEGREE}|appear|to be))*(?: [\w ]{{1,20}} and)?"
_PARTNER = r"(?:(?:,| and| or| and/or) |/)(?:pulmonary )?\w+(?:al|ar|space)"  # "hilar and vascular ..."


def _either_order(adjective: str, part: str, noun: str, state: str) -> str:
    """As in "hilar prominence", "prominence of the hila", "prominent hila" and "the hila are prominent"."""
    place = r"(?:the|both|central|pulmonary|lung|left|right|bilateral|upper|lower|lobe|zone|interlobular)"
    return (
        rf"(?:{adjective})(?:{_PARTNER})?(?: pulmonary| vascular| lung)? (?:{noun})"
        rf"|(?:(?:{noun}) of|{state})(?: {place})* (?:{part})"
        rf"|(?:{part})(?:{_LINK}|:(?: {_DEGREE})*)? (?:{state})(?! (?:heart|cardi))"
    )


_OPACITY = "opacit(?:y|ies)|opacifications?|infiltrat(?:es?|ion)"
_AIRSPACE = "parenchymal|airspace|alveolar"
_PATTERNS = {
    "vascular_congestion": _either_order(
        "vascular|venous",
        "vasculature|vascularity|vessels|veins|vascular markings",
        "congestion|enlargement|plethora|engorgement|prominence",
        "congested|enlarged|plethoric|engorged|prominent|cephalized",
    )
    + "|cephalization|upper (?:lobe|zone) (?:\\w+ )?(?:diversion|redistribution)",
    "hilar_congestion": _either_order(
        "(?:peri)?hilar",
        "hila|hilum|hilar (?:vessels|vasculature|contours?|structures)",
        "congestion|engorgement|prominence|infiltrates?",
        "congested|engorged|prominent",
    ),
    "peribronchial_cuffing": "(?:peri)?bronch(?:ial|iolar|ovascular) (?:wall )?cuff(?:ing|s)"
    "|peribronchial thickening|cuffing of the bronchi|"
    + _either_order("(?:peri)?bronchial wall", "bronchial walls?", "thickening", "thickened"),
    "septal_lines": "kerley(?:'s)?(?: [abc])?(?: lines?)?|b lines?|"
    + _either_order("septal", "septa|septae", "lines?|thickening", "thickened"),
    "interstitial_abnormality": _either_order(
        "interstitial",
        "interstitium",
        f"abnormalit(?:y|ies)|markings?|process|thickening|prominence|edema|{_OPACITY}",
        "thickened|prominent",
    )
    + f"|edema{_LINK} interstitial",
    "air_bronchograms": "air ?bronchograms?",
    "parenchymal_opacity": f"(?:{_AIRSPACE})(?:{_PARTNER})?(?: pulmonary| lung)? (?:{_OPACITY})"
    f"|(?:{_OPACITY}) of the (?:lung |pulmonary )?(?:parenchyma|airspaces?|alveoli)",
    EDEMA_SEVERE: "(?<!less )(?<!previously )(?<!previous )(?<!prior )severe(?: bilateral| diffuse)*"
    "(?: pulmonary)? edema"
    f"|(?:alveolar|airspace)(?:{_PARTNER})?(?: pulmonary)? edema"
    "|edema(?:, now| is(?: now| still)?| remains|:) severe",
    EDEMA_UNGRADED: "edema",
    OVERLOAD: "(?:fluid|volume) overload",
    ACUTE_PROCESS: "acute (?:cardio ?pulmonary|intrathoracic) (?:process(?:es)?|abnormalit(?:y|ies)|disease)",
}
_TERMS = {name: re.compile(rf"\b(?:{pattern})\b") for name, pattern in _PATTERNS.items()}
_ANY_TERM = re.compile(
    r"vasc|ve(?:n|in|ssel)|ceph|upper|hil|bronch|kerl|b line|sept|interst|opac|infil|edema|overl|acute"
)
_OTHER_EDEMA = re.compile(r"\b(?:tissue|subcutaneous|wall|peripheral|extremity|leg|laryngeal|cerebral) $")


def mentions(sentence: str) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of every term in a sentence from `sections.sentences`."""
    if not _ANY_TERM.search(sentence):  # Most sentences hold none, and this is far quicker.
        return
    found = [(name, *match.span()) for name, term in _TERMS.items() for match in term.finditer(sentence)]
    for name, start, end in found:
        if name == EDEMA_UNGRADED:
            # "No interstitial edema" leaves a milder edema open.
            graded = any(other != name and first <= start < last for other, first, last in found)
            if graded or _OTHER_EDEMA.search(sentence, 0, start):
                continue
        yield name, start, end
