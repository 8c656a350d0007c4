"""Deciding whether a phrase is affirmed, negated or hedged, by how far each cue reaches, as in NegEx."""

import re
from collections.abc import Sequence

from lagrange_consistency.data.mimic.cues import Cue, Stance

_STOP = re.compile(
    r"\b(?:but|however|(?:al)?though|yet|whereas|while|except|(?:aside|apart) from|other than|otherwise"
    r"|despite|leaving|for which|in the setting of|there (?:is|are|has|have|may|remains?)"
    r"|(?<!consistent )(?<!compatible )(?<!keeping )(?<!compared )(?<!comparison )with)\b"
)
_FORWARD_STOP = re.compile(r"\b(?:which|because|given|beyond|besides|to (?:explain|account for))\b")
_PLACE = re.compile(r"\b(?:within|in|by) the (?:\w+ ){0,3}$")  # "no cavity within the airspace opacity"
_JOIN = re.compile(r", (?:and )?| and |: ")
_OR = re.compile(r"\bn?or\b")
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|persists?|remains?|appears?|continues?|shows?)\b")
_SHARED_VERB = re.compile(r"(?:is|are) (?:seen|identified|detected)")
_OWN_SUBJECT = re.compile(
    r"(?:the|an?|only|just|some|mild|moderate|severe|minimal|slight|marked|new|persist|stable|unchanged"
    r"|increas|decreas|improv|worse|residual|continued|ongoing|again|still|now|possibl[ey]|probabl[ey]"
    r"|likely|questionable)(?:ly|ed|ing|ning|ent)?\b"
)
_PREDICATE = re.compile(
    r"\b(?:unchanged|stable|improved|worse|worsened|increased|present|noted|normal|limits|clear)$"
)
_PLURAL = re.compile(r"(?:are|were|have|appear|seem|(?:could|can|may) (?:all|both))\b")
_INTERPOSED = re.compile(r",[^,]*, $|(?:,|:|, which|,? and)? (?:now )?$")  # "edema, seen before, has gone"
_ALTERNATIVE_BEFORE = re.compile(  # "atelectasis or edema", but not "middle or lower lobe opacity"
    r"(?<!middle)(?<!upper)(?<!lower)(?<!left)(?<!right)(?<!patchy)(?<!focal)(?<!new) or (?:\w+ ){0,2}$|\?"
)
_ALTERNATIVE_AFTER = re.compile(r"(?:, \w+)*,? (?:versus|vs|or|and/or)\b| ?\?$")
_POSSIBILITIES = re.compile(  # A list of possible causes runs to the end of its sentence.
    r"\b(?:differentials?|ddx|possibilities|considerations"
    r"|(?:(?:can|may) (?:also )?be (?:seen|found)|occurs?) (?:in|with)"
    r"|(?:a?etiolog\w+|causes|explanations|diagnoses|entities|options|alternatives)"
    r"[\w, ]{0,30}?(?: includ\w+| such as| are| would be| among|:))"
    r"(?!.*\bthere (?:is|are)\b)"
)
_OBJECT = re.compile(r"\b(?:there (?:is|are)|shows?|demonstrates?|with) (?:\w+ ){0,4}$")


def stance(sentence: str, cues: Sequence[Cue], start: int, end: int) -> Stance:
    """Return what `sentence`, which holds `cues`, says of its phrase from `start` to `end`."""
    nearest = [cue for cue in cues if not cue.follows and cue.start < end][-3:]
    before = [cue.stance for cue in nearest if _reaches_on(sentence, cue.end, start)]
    if Stance.ASIDE in before:
        return Stance.ASIDE
    after = next((cue for cue in cues if cue.start >= end), None)
    if after and after.follows and _reaches_back(sentence, start, end, after.start):
        return before[-1] if before and after.stance is Stance.AFFIRMED else after.stance
    if Stance.NEGATED in before and before[-1] is not Stance.AFFIRMED:
        # "No opacity to suggest edema" negates, and "probably no edema" hedges.
        return Stance.HEDGED if before[0] is Stance.HEDGED else Stance.NEGATED
    if before:
        return before[-1]
    if _POSSIBILITIES.search(sentence, 0, start):
        return Stance.HEDGED
    alternative = _ALTERNATIVE_BEFORE.search(sentence, 0, start) or _ALTERNATIVE_AFTER.match(sentence, end)
    return Stance.HEDGED if alternative else Stance.AFFIRMED


def _reaches_on(sentence: str, cue_end: int, start: int) -> bool:
    """Tell whether a cue covers a later phrase: it runs through a list, but not into another statement."""
    if any(stop.search(sentence, cue_end, start) for stop in (_STOP, _FORWARD_STOP)):
        return False
    between = sentence[cue_end:start]
    if between.count(")") > between.count("("):
        return False
    if (place := _PLACE.search(between)) and not re.search(r"\b(?:or|suggest)\b", place[0]):
        return False
    for join in _JOIN.finditer(sentence, cue_end, start):
        rest = _STOP.split(sentence[join.end() :], maxsplit=1)[0]
        verb = _VERB.search(rest)
        if _VERB.search(sentence, cue_end, join.start()) and not _OR.match(rest):
            return False
        if _OR.search(rest[: verb.start()] if verb else rest):
            continue
        own_verb = verb and not _SHARED_VERB.match(rest, verb.start())
        if own_verb or _OWN_SUBJECT.match(rest) or _PREDICATE.search(rest):
            return False
    return True


def _reaches_back(sentence: str, start: int, end: int, cue_start: int) -> bool:
    """Tell whether a cue covers an earlier phrase: it is the subject, or in a list that is."""
    if _STOP.search(sentence, end, cue_start):
        return False
    between = _INTERPOSED.sub("", sentence[end:cue_start])
    joins = _JOIN.findall(between)
    if not joins:
        return True
    if _VERB.search(between) or _OBJECT.search(sentence, 0, start):
        return False
    return bool(_OR.search(between) or (_PLURAL.match(sentence, cue_start) and joins[-1] != ", "))
