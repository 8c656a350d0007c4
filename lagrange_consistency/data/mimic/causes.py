"""Deciding whether a report gives a finding a cause other than edema, such as pneumonia or low volumes."""

import re

_OTHER = (
    r"(?:atelecta|collapse|(?:broncho)?pneumoni|infect|inflamm|aspirat|abscess|tubercul|granulom|viral"
    r"|fibro|scar|emphysem|copd|(?:ild|uip|ipf|nsip)\b|(?:lung|airways?|pulmonary|interstitial) disease"
    r"|chronic (?:\w+ )?(?:change|lung|interstitial (?!edema))|senescen|age related|asthma|bronchi(?:oli)?tis"
    r"|bronchiect|sarcoid|asbesto|silico|radiation|toxicity|ards\b|ha?emorrhage|contusion|infarct"
    r"|\w*adenopath|nod(?:e|es|al)\b|mass(?:es)?\b|tumou?r|neoplas|malignan|\w*carcinom|cancer|metasta"
    r"|lymph[oa]|arter(?:y|ies|ial)|pulmonary hypertension|post ?(?:surgical|operative)|surgery"
    r"|(?:low|lower|reduced|small|diminished) (?:lung )?volumes|hypoinflat|hypoventilat|inspirat|expirat"
    r"|crowding|rotat|techni|position|supine|projection|penetrat|habitus|overl(?:ying|ap)|summation"
    r"|art[ie]fact)"
)
_EDEMA = r"(?:edema|failure|c[hc]f\b|overload|congest|fluid|cardiogenic|cardiac|heart|venous|mitral|renal)"
_OTHER_CAUSE = re.compile(rf"\b{_OTHER}")
_EDEMA_CAUSE = re.compile(rf"\b(?<!non ){_EDEMA}")

# These name a cause, whatever follows.
_CAUSAL = (
    r"(?:due|secondary|owing|related|attribut\w+|relates?) to|(?:caused|explained|produced) by|because of"
    r"|on the basis of|(?:result|sequelae?|consequence|effect|manifestation) of"
)
# These do only if a known cause follows. Anonymisers often blank out the word "likely".
_LINK = re.compile(
    rf"\b(?:(?P<causal>{_CAUSAL})|from|(?:consistent|compatible|in keeping) with|represent\w*|reflect\w*"
    r"|suggest\w*|indicat\w+|(?:concern\w*|worrisome|suspicious) for|favou?r\w*|likely|probably|possibly"
    r"|presumably|(?:typical|characteristic) of|correspond\w* (?:to|with)|(?:seen|found) (?:in|with)|x{4}"
    r"|(?P<context>(?:accentuated|exaggerated) by|in (?:the )?(?:setting|context) of|patient with|given"
    r"|within|associated with)"
    rf"|(?:is|are|be|of|known)(?= (?:\w+ )?{_OTHER}))\b|[/(:]"
    r"|,? (?=(?:pulmonary )?\w+ (?:versus|vs)\b)"  # "opacity, edema versus pneumonia"
)
_WEAK_LINKS = ("from", "within", "xxxx", "/", "(", ":")  # The cause must follow with no comma or "and".
_NEW_SUBJECT = re.compile(  # between a finding and a link, it shows that the cause is of something else
    r"\b(?:but|however|while|whereas|there|no|not|without|unlikely|superimposed)\b|[,:] (?:the|an?) |\band $"
    r"|(?:\band|\bwith|,) (?:\w+ ){0,4}(?:opacit|densit|consolidat|effusion|blunting|nodul|band|streak|volume"
    r"|heart|cardi|mediastin|atelecta|pneumoni|elevation|haz[iy]|finding|change|sign|evidence|feature)"
)
_CAUSE_END = re.compile(r"\b(?:but|however|(?:al)?though|without|no|not|rather than|with|and there)\b|, and ")
_ALTERNATIVE = re.compile(r"\b(?:or|versus|vs)\b")
_EXPLAINS = re.compile(  # "low lung volumes accentuate the ..."
    r"\b(?:caus(?:es?|ing)|account(?:s|ing)? for|explain(?:s|ing)?|result(?:s|ing)? in|produc(?:es?|ing)"
    r"|accentuat(?:es?|ing)|exaggerat(?:es?|ing)|contribut\w+ to|with (?:resultant|resulting|secondary))\b"
)
_REASON_FIRST = re.compile(r"(?:because of|(?:due|owing) to|given)(?: \w+){1,5}")
_ACCOMPANIES = re.compile(
    r"\b(?:pneumonia|fibrosis|emphysema|lung disease|mass) (?:with|containing) (?:\w+ ){0,2}$"
)
_CHRONIC = re.compile(
    r"\b(?<!acute on )(?:chronic|fibrotic|atelectatic|senescent|crowded|infectious|pneumonic|longstanding)"
    r",?(?: (?!with|and|but)\w+,?){0,3} $"
)
_CHRONIC_AFTER = re.compile(r"[\w ]{0,30}?(?:,| is| are| appears?)(?: \w+){0,3} (?:chronic|longstanding)\b")
_REFERS_BACK = re.compile(r"(?:this|these|they|it|(?:the )?(?:findings?|appearances?))\b")


def has_other_cause(sentence: str, start: int, end: int, following: str) -> bool:
    """Tell whether the finding from `start` to `end` of `sentence` is given a cause other than edema.

    The `following` sentence counts too, if it begins with a word such as "this".
    """
    phrase = sentence[start:end]
    if "edema" in phrase:
        return False
    if (stated := _cause_after(sentence, end, "congest" in phrase)) is not None:
        return stated
    verb = _EXPLAINS.search(sentence, 0, start)
    if verb and _OTHER_CAUSE.search(sentence, 0, verb.start()) and not _EDEMA_CAUSE.search(sentence):
        return True
    if (reason := _REASON_FIRST.match(sentence, 0, start)) and _OTHER_CAUSE.search(reason[0]):
        return "congest" not in phrase
    if "congest" in phrase:  # The word itself names heart failure, even when it is chronic.
        return False
    if not re.search("vascul|ven|vessel|cephal", phrase) and (
        _CHRONIC.search(sentence, 0, start)
        or _ACCOMPANIES.search(sentence, 0, start)
        or _CHRONIC_AFTER.match(sentence, end)
    ):
        return True
    subject = _REFERS_BACK.match(following)
    is_last_subject = not _NEW_SUBJECT.search(sentence, end)
    return bool(subject and is_last_subject and _cause_after(following, subject.end(), False))


def _cause_after(sentence: str, end: int, is_specific: bool) -> bool | None:
    """Return True if the words after `end` give another cause, False if they give edema, and else None.

    A finding that `is_specific` to heart failure stands, whatever its context: only a cause removes it.
    """
    for link in _LINK.finditer(sentence, end):
        if _NEW_SUBJECT.search(sentence, end, link.start()):
            break
        if is_specific and link["context"]:
            return None
        causes = _CAUSE_END.split(sentence[link.end() :], maxsplit=1)[0]
        edema, other = _EDEMA_CAUSE.search(causes), _OTHER_CAUSE.search(causes)
        if link[0] in _WEAK_LINKS and other and re.search(r",| and ", causes[: other.start()]):
            continue  # "unchanged from before, and atelectasis"
        if edema and other:  # "edema or pneumonia" is undecided, while "edema and atelectasis" is not.
            return bool(_ALTERNATIVE.search(causes))
        if edema or other or link["causal"]:
            return not edema
    return None
