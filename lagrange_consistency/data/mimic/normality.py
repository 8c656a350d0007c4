"""Deciding whether a sentence calls a phrase normal, and not the heart or something else that it names."""

import re

NORMAL = (
    r"(?:within (?:\w+ ){0,2}(?:limits|range)(?: of normal)?|normal(?: appearing)?|unremarkable|wnl"
    r"|physiologic(?:al)?)"
)

_WORD = re.compile(rf"\b(?:{NORMAL}|normali[sz]ed|normality)\b")
_OTHER_SUBJECT = (
    r"(?:heart|cardi|mediastin|aort|lung|pleura|hil[au]|trachea|airway|bon[ey]|osse|diaphragm|silhouette"
    r"|contour"
    r"|volume|chest|study|exam|film|radiograph|baseline|position|align|soft|otherwise|remain(?:der|ing)"
    r"|pulmonary|vascul|interstit|ejection)"
)
_INTERPOSED = re.compile(
    r"^, [^,]*,(?= (?:is|are|appears?) )|^(?:,? but|,? which|[,:])| (?:in|at) (?:the|both) \w+"
)
_ENDS_SUBJECT = re.compile(
    rf"[,:()]|\b(?:{_OTHER_SUBJECT}|(?:with|without|despite|(?:al)?though|while|whereas|however|since"
    rf"|compared|previously|was"
    r"|were|and(?! (?:is|are|now|appears?)\b)(?! $))\b)"
)
_BEYOND = re.compile(  # "greater than normal", "not normal"
    r"\b(?:(?<!no )(?<!not )(?:\w+er|more) (?:\w+ )?than|above|beyond|outside|not|no longer)(?: \w+){0,2} $"
)
_UNEXCEEDED = re.compile(r"\bnot? (?:\w+ ){1,2}than $")
_DESCRIBES_NEXT = re.compile(rf"(?: (?!for|in|and|given|with|on|at|without)\w+)? {_OTHER_SUBJECT}")
_ASSERTED = re.compile(  # "there is mild X and the hila are normal" has no list of subjects
    r"\b(?:there (?:is|are)|shows?|with|(?:mild|moderate|severe|marked|minimal|new|increas|worsen"
    r"|persist)\w*)"
    r" (?:\w+ ){0,3}$"
)
_LISTED = re.compile(r"(?:, \w+(?: \w+){0,2})*,? and(?: \w+){1,3}?(?::| are| appear| remain)(?: \w+){0,3} ")
_CALLED_NORMAL = re.compile(
    r"\bnormal(?: caliber| appearing| (?:\w+ )of)? (?:(?:the|central|pulmonary|lung|hilar) )*$"
)
_IN_NORMAL_LIST = re.compile(r"\bnormal(?: (?!with)\w+,?)+(?:,| and) (?:(?:central|pulmonary|lung|hilar) )*$")
_LIST_GOES_ON = re.compile(r",| and |$")


def is_called_normal(sentence: str, start: int, end: int, is_anatomy: bool) -> bool:
    """Tell whether `sentence` says that its phrase from `start` to `end` is normal.

    A phrase that `is_anatomy` may also be in a list: "normal heart size and pulmonary vascularity".
    """
    if _CALLED_NORMAL.search(sentence, 0, start):
        return True
    if is_anatomy and _IN_NORMAL_LIST.search(sentence, 0, start) and _LIST_GOES_ON.match(sentence, end):
        return True
    if not (word := _WORD.search(sentence, end)) or _DESCRIBES_NEXT.match(sentence, word.end()):
        return False
    between = sentence[end : word.start()]
    if _BEYOND.search(between) and not _UNEXCEEDED.search(between):
        return False
    if _LISTED.fullmatch(between):
        return not _ASSERTED.search(sentence, 0, start)
    return not _ENDS_SUBJECT.search(_INTERPOSED.sub("", between))
