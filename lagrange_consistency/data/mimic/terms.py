"""The phrases that name each finding, and those that bear only on the grade."""

import re
from typing import NamedTuple

from lagrange_consistency.data.mimic.cues import CLAUSE_END
from lagrange_consistency.data.mimic.normality import NORMAL

CONGESTION = "vascular_congestion"
EDEMA_UNGRADED = "pulmonary edema"
EDEMA_SEVERE = "severe edema"
FAILURE = "heart failure"
ACUTE_PROCESS = "acute process"
NORMAL_CHEST = "normal chest"
VESSELS = "vessels"  # They bear on the grade only where they are called normal.
PNEUMONIA = "pneumonia"
FIBROSIS = "fibrosis"
ADENOPATHY = "adenopathy"
AIRWAYS_DISEASE = "airways disease"

_DEGREE = r"(?:\w+ly|more|less|somewhat|now|again|still|also|very|not|no longer)"
_VERB = (
    r"(?:is|are|was|were|(?:appear|remain|seem|look)s?|ha(?:s|ve)(?: become)?|(?:may|might|could) be|do|does)"
)
_LINK = rf"(?: {_DEGREE})? {_VERB}(?: (?:{_DEGREE}|appears?|to be))*"
_PLACE = (
    "(?:the|both|central|pulmonary|lung|left|right|bilateral|upper|lower|lobe|zone|interlobular|perihilar)"
)
_PARTNER = r"(?:(?:,| and| or| and/or) |/)(?:pulmonary )?\w+(?:al|ar|space)"  # "hilar and vascular ..."


class Mention(NamedTuple):
    """One term, and where it stands in its sentence."""

    term: str
    start: int
    end: int


def _either_order(adjective: str, part: str, noun: str, state: str) -> str:
    """Build a pattern for "hilar prominence", "prominence of the hila" and "the hila are prominent"."""
    return (
        rf"(?:{adjective})(?:{_PARTNER})?(?: pulmonary| vascular| lung)? (?:{noun})"
        rf"|(?:(?:{noun}) (?:of|to)|{state})(?: {_PLACE})* (?:{part})"
        rf"|(?:{part})(?:{_LINK}|:(?: {_DEGREE})*) (?:{state})(?! (?:heart|cardi))"
        rf"|(?:{part})(?:{_LINK} [\w ]{{1,20}} and)?(?: {_DEGREE})* (?:{state}){CLAUSE_END}"
    )


_OPACITY = "opacit(?:y|ies)|opacifications?|infiltrat(?:es?|ion)"
_AIRSPACE = "parenchymal|airspace|alveolar"
_VESSELS = "vasculature|vascularity|vessels|veins|vascular (?:markings|pattern|structures|caliber)"
_FLOW = "(?:blood|flow|perfusion|vascular|vasculature|vascularity|vessels?|venous)"
_CHEST = (
    "(?:cardio ?(?:pulmonary|respiratory|thoracic)|pulmonary|(?:intra ?)?thoracic"
    "|pleuro ?(?:parenchymal|pulmonary)|chest|lungs?)"
)
_ACUTE = "(?:acute|active|significant)"
_QUALIFIER = (
    r"(?:acute|active|significant|cardiac|heart|pleural|radiographic|radiological|preoperative|or|and)"
)
_PROCESS = (
    "(?:process(?:es)?|abnormalit(?:y|ies)|diseases?|findings?|pathology|disorder|issues?|problems?"
    "|(?<=lung )lesions?)"
)
_STUDY = r"(?:exam(?:ination)?|study|radiographs?|films?|x rays?|cxr)"
_LUNGS = "(?:lungs|lung (?:fields|parenchyma|zones))"
_CLEAR = f"(?:clear(?! of)|{NORMAL})"

# For each term, some hints and a pattern. The pattern is tried only on a sentence that holds a hint, which
# is far quicker. What the group `bare` matches counts only outside the longer terms.
_PATTERNS = {
    CONGESTION: (
        "vascul|ven|vein|vessel|cephal|redistr|divers|congest|plethor|flow|pvh",
        _either_order(
            "vascular|venous|vessel",
            _VESSELS,
            "congestion|enlargement|plethora|engorgement|prominence|disten[st]ion|dilat(?:at)?ion"
            "|indistinctness|haziness|accentuation|redistribution|fullness",
            "congested|enlarged|plethoric|engorged|prominent|cephalized|increased|accentuated|distended"
            "|dilated|indistinct|ill defined|blurred|hazy|redistributed|pronounced|full",
        )
        + r"|cephaliz(?:ation|ed)|upper (?:lobe|zone) (?:\w+ ){0,2}(?:diversion|redistribution)"
        rf"|(?:flow|cephalad|apical|pulmonary) redistribution"
        rf"|(?:redistribution|diversion|equalization) of (?:\w+ ){{0,2}}{_FLOW}"
        r"|(?<!portal )venous hypertension|pvh|(?:elevat|increas|rais|high)\w* (?:of |in )?(?:the )?"
        r"(?:pulmonary (?:venous|vascular|capillary)|left atrial) pressures?"
        r"|pulmonary venous pressures? (?:is|are) (?:\w+ )?(?:elevated|increased|raised)"
        r"|increase in (?:the )?(?:pulmonary )?vascular(?:ity| markings)"
        r"|indistinct (?:central )?vascular margin\w+"
        rf"|{_LUNGS}(?:{_LINK})? (?:congested|plethoric)|(?:congested|plethoric) {_LUNGS}"
        r"|congestive (?:changes?|pattern)"
        r"|(?P<bare>congestion|plethora|redistribution(?= ?(?:$|,|and |is )))",
    ),
    "hilar_congestion": (
        "hila|hilum",
        _either_order(
            "(?:peri)?hilar",
            "hila|hilum|hilar (?:vessels|vasculature|contours?|structures)",
            "congestion|engorgement|prominence|infiltrates?",
            "congested|engorged|prominent",
        ),
    ),
    "peribronchial_cuffing": (
        "bronchi|cuff",
        "(?:peri)?bronch(?:ial|iolar|ovascular) (?:wall )?cuff(?:ing|s)"
        "|peribronchial thickening|cuffing of the bronchi|"
        + _either_order("(?:peri)?bronchial wall", "bronchial walls?", "thickening", "thickened"),
    ),
    "septal_lines": (
        "kerl|b line|septa",
        "kerley(?:'s)?(?: [abc])?(?: lines?)?|b lines?|"
        + _either_order("septal", "septa|septae", "lines?|thickening", "thickened"),
    ),
    "interstitial_abnormality": (
        "interstit",
        _either_order(
            "interstitial",
            "interstitium",
            f"abnormalit(?:y|ies)|markings?|process|thickening|prominence|edema|{_OPACITY}",
            "thickened|prominent",
        )
        + rf"|edema{_LINK}(?: [\w ]{{1,20}} and)? interstitial{CLAUSE_END}",
    ),
    "air_bronchograms": ("bronchogram", "air ?bronchograms?"),
    "parenchymal_opacity": (
        "opaci|infiltrat",
        f"(?:{_AIRSPACE})(?:{_PARTNER})?(?: pulmonary| lung)? (?:{_OPACITY})"
        f"|(?:{_OPACITY}) of the (?:lung |pulmonary )?(?:parenchyma|airspaces?|alveoli)",
    ),
    EDEMA_SEVERE: (
        "edema",
        "(?<!less )(?<!previously )(?<!previous )(?<!prior )severe(?: bilateral| diffuse)*"
        "(?: pulmonary)? edema"
        f"|(?:alveolar|airspace)(?:{_PARTNER})?(?: pulmonary)? edema"
        "|edema(?:, now| is(?: now| still)?| remains|:) severe",
    ),
    EDEMA_UNGRADED: ("edema", "(?P<bare>edema(?:tous)?)"),
    FAILURE: (
        "overload|failure|chf|ccf|lvf|decompens|hypervol",
        "(?:fluid|volume) overload|hypervolemia|c[hc]f|lvf|(?:heart|cardiac|congestive|ventricular) failure"
        "|(?P<bare>failure(?! (?:of|to))|decompensation)",
    ),
    ACUTE_PROCESS: (
        "acute|active|abnormalit|cardiop|significant",
        # "acute cardiac or pulmonary disease"
        rf"{_ACUTE}(?:,? {_QUALIFIER})*,? {_CHEST}(?:,? {_QUALIFIER})* (?:{_PROCESS}|changes)"
        rf"|cardio ?pulmonary {_PROCESS}"
        # "acute findings", unless they are "of the ribs"
        rf"|(?:{_ACUTE}(?: or active| radio\w+| preoperative)? {_PROCESS}|(?<=^no )abnormalit(?:y|ies))"
        rf"(?! (?:of|in|involving|within) (?!(?:the |either )?(?:{_CHEST}|thorax|heart)))",
    ),
    NORMAL_CHEST: (
        "clear|normal|negative|unremarkable|nad|wnl|nothing",
        # "normal two view chest", but not "normal position on this study"
        r"(?:normal|negative|unremarkable)"
        r"(?: (?!(?:for|on|in|at|to|since|from|than|with)\b|heart|cardi|lung|contour)\w+){0,6}?"
        rf" (?:chest|{_STUDY})(?! (?:wall|tube|pain|port|for|of the (?!chest)))"
        # "the chest is normal"
        rf"|(?:chest|{_STUDY})(?:{_LINK}|:)? (?:{NORMAL}|negative|clear){CLAUSE_END}(?! for)"
        # "the lungs and pleura are well expanded and clear"
        rf"|{_LUNGS}(?: and (?:the )?\w+(?: \w+)?)?(?:{_LINK}|:)?"
        rf"(?: [\w ]{{1,20}},? and)?(?: \w+ly)? {_CLEAR}{CLAUSE_END}"
        rf"|(?:clear|normal(?: heart and)?) {_LUNGS}"
        r"|^(?:nothing acute|nad|normal|negative|unremarkable|wnl)$",
    ),
    VESSELS: ("vascula|vessels", rf"(?<!great )(?<!mediastinal )(?P<bare>{_VESSELS})"),
    PNEUMONIA: ("pneumonia|aspiration|contusion", "(?:broncho)?pneumonia|aspiration|contusions?"),
    FIBROSIS: ("fibros|lung disease| ild", "fibrosis|(?:interstitial|chronic) lung disease|ild"),
    ADENOPATHY: ("adenopathy|sarcoid|hilar mass", "(?:lymph)?adenopathy|sarcoid(?:osis)?|hilar mass"),
    AIRWAYS_DISEASE: ("bronchi|asthma|airway", "bronch(?:i|ioli)tis|asthma|airways? disease"),
}
_TERMS = [
    (term, hints.split("|"), re.compile(rf"\b(?=\w)(?:{pattern})\b"))
    for term, (hints, pattern) in _PATTERNS.items()
]
_ELSEWHERE = re.compile(  # edema, congestion or failure of something other than the lungs or the heart
    r"\b(?:tissue|subcutaneous|wall|peripheral|extremity|leg|pedal|ankle|laryngeal|cerebral|nasal|sinus|chest"
    r"|hepatic|liver|renal|kidney|respiratory|hardware|graft|lead|device|organ|(?:cough|fever)(?:,| and)) $"
)
_PART_ONLY = re.compile(  # The sentence calls only a part of the image normal.
    r"\b(?:otherwise|except|aside|apart|other than|save for|remain(?:der|ing)|rest of|elsewhere"
    r"|compar\w+ (?:to|with) (?:\w+ ){0,2}normal|since (?:\w+ ){0,2}normal"
    r"|(?:prior|previous\w*|earlier) (?:\w+ )?normal"
    r"|(?:upper|lower|mid|apical|imaged portions of the) lung)"
)
_OTHER_PART = re.compile(
    r"\b(?:osse|bon[ey]|skelet|musculoskel|ribs?\b|spin[ae]|vertebr|soft tissue|abdom|shoulder|clavic|humer"
    r"|knee|hip\b|pelvi|ankle|foot|elbow|wrist|hand\b|neck|bowel|mediastin|aort|pleura\b|wall)"
)
_ABOUT_CHEST = re.compile(r"pulmonary|lung|intra ?thoracic|chest(?! wall)")


def mentions(sentence: str) -> list[Mention]:
    """Find every term in a sentence from `sections.sentences`."""
    found: list[Mention] = []
    bare: list[Mention] = []
    for term, hints, pattern in _TERMS:
        for hint in hints:
            if hint in sentence:
                for match in pattern.finditer(sentence):
                    (bare if match.lastgroup else found).append(Mention(term, *match.span()))
                break
    # A bare word counts only outside a longer term: "no interstitial edema" leaves a milder edema open.
    found += [
        mention
        for mention in bare
        if not any(other.start <= mention.start < other.end for other in found)
        and not _ELSEWHERE.search(sentence, max(0, mention.start - 16), mention.start)
    ]
    return [
        each
        for each in found
        if each.term not in (ACUTE_PROCESS, NORMAL_CHEST) or _is_general(sentence, each)
    ]


def _is_general(sentence: str, mention: Mention) -> bool:
    """Tell whether words such as "no acute abnormality" cover the lungs, and not just another part."""
    if _PART_ONLY.search(sentence):
        return False
    return bool(_ABOUT_CHEST.search(sentence, 0, mention.end + 16) or not _OTHER_PART.search(sentence))
