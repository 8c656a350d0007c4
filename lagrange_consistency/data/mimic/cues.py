"""The words that negate or hedge a phrase, and those that only seem to."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple


class Stance(Enum):
    """What a report says of a term."""

    AFFIRMED = auto()
    NEGATED = auto()
    HEDGED = auto()
    ASIDE = auto()  # It is not said of this image: "history of", "evaluate for".
    EXPLAINED = auto()  # It is there, but the report gives a cause other than edema.


class Cue(NamedTuple):
    """Words that set the stance of a nearby phrase, and where they stand in their sentence."""

    stance: Stance
    follows: bool  # It comes after its phrase, as "has resolved" does.
    start: int
    end: int


_ADVERBS = r"(?:(?:\w+ly|now|since|also|yet|all) )*"
_BE = rf"(?:is|are|was|were|has|have|appears?|seems?|would be) {_ADVERBS}(?:to (?:be|have) )?"
_SEEN = (
    "(?:seen|present|identified|visuali[sz]ed|visible|evident|apparent|appreciated|demonstrated|noted"
    "|detected|observed)"
)
_EARLIER = r"(?:previously|before|(?:on|in|at) (?:the )?(?:prior|previous|earlier|last|___|\d+))"
_GONE = "(?:resolved|cleared(?: up)?|disappeared|subsided|abated|dissipated)"
_GOING = "(?:resolution|clearance|clearing|disappearance)"
_PARTLY = r"(?:(?:near|partial|slight|incomplete|minimal)(?:ly)?|almost|partly|largely|mostly|some\w*)"
_UNFINISHED = (
    "(?:continu(?:ed|ing)|further|progressive|ongoing|gradual|mild|moderate|marked|significant|substantial"
    "|considerable|little|early)"
)
_OF_SIGNS = (
    r"congestive|edematous|cardiopulmonary changes"
    r"|(?:convincing|definite|overt|typical|radiographic|acute) change of (?!the)"
)
# "No change in the edema" affirms it, whereas "no changes of edema" denies its signs.
_CHANGE = (
    r"(?:(?<=interval )changes|changes(?! of (?!the|this|known|previous))|change|difference|improvement"
    r"|increase(?! in (?:the )?(?:pulmonary )?vascular(?:ity| markings))|decrease|progression"
    r"|worsening(?= of| in))"
    r"(?! (?:or|to (?:suggest|indicate)|suggest|indicat|consistent|compatible|typical|characteristic"
    r"|concerning))"
)
_HARD = "(?:difficult|hard|unable|impossible)"
_LIKELY = "(?:possib|probabl|suspected|question|(?:un)?likely|equivocal|consideration|favou?red|doubtful)"
_MAY = r"(?:may(?! \d)|might|could)"
_END = r"(?= ?(?:$|[,)]|(?:since|from|compared|in|on|at|as|and|but|with|given)\b))"
CLAUSE_END = rf"(?:{_END}|(?= (?:for|or|without|throughout|suggest\w*|consistent|compatible|due|\w+ly)\b))"

# Of cues that start together, the first listed wins.
_AFTER = {
    Stance.AFFIRMED: (
        rf"{_BE}(?:not|{_PARTLY}) {_ADVERBS}(?:{_GONE}|changed|improved)",
        rf"(?:{_BE})?not {_ADVERBS}{_SEEN} {_EARLIER}",
    ),
    Stance.HEDGED: (
        rf"(?:can ?not|could not|{_BE}not|not) {_ADVERBS}(?:be )?{_ADVERBS}(?:excluded|ruled out)",
        rf"(?:can ?not|{_BE}not|not) (?:be |well )?{_ADVERBS}(?:assessed|evaluated)",
        rf"(?:{_BE})?{_HARD} to {_ADVERBS}(?:exclude|rule out|assess|evaluate){_END}",
        rf"{_MAY} {_ADVERBS}(?:be {_SEEN}|have {_GONE}|be developing|be art[ie]fact\w*|coexist|persist)",
        rf"(?:{_BE}|remains )(?:a |less |more |most )?{_LIKELY}\w*(?: {_SEEN}| {_GONE})?{_END}",
        rf"(?:{_MAY}|can|should|must) {_ADVERBS}(?:be considered|(?:have|give) (?:this|a similar))",
        rf"(?:{_BE}|remains? )(?:\w+ ){{0,4}}(?:differential|possibilit(?:y|ies)|considerations?)",
        rf"(?:{_MAY}|can|should|must) {_ADVERBS}(?:be entertained|look|appear|give|produce|explain)",
        r"(?<=: )(?:possible|probable|equivocal|uncertain|indeterminate)$",
        rf"(?:less |un)likely{_END}|if (?:any|present)(?=,|$)",
    ),
    Stance.NEGATED: (
        rf"(?:{_BE})?(?:not|no longer) {_ADVERBS}(?:well )?(?:{_SEEN}|recurred|developed)",
        rf"{_BE}(?:been )?(?:{_GONE}(?! of| up of)|absent|gone|excluded|ruled out)|(?:{_GONE}|absent){_END}",
        rf"(?<=markings ){_BE}not (?:increased|prominent)|{_BE}no longer (?:a feature|there)",
        rf"(?:shows?|demonstrates?|has undergone) (?:interval |complete |total )*{_GOING}{_END}",
        rf"(?<=: )(?:no|negative)$|none(?: {_SEEN})?$",
    ),
}
_BEFORE = {
    Stance.AFFIRMED: (
        rf"(?:not|no|without|{_PARTLY}) {_ADVERBS}(?:complete |total |interval )*(?:{_GONE}|{_GOING})",
        rf"(?:{_UNFINISHED}|document|ensure|confirm|verify|until) (?:interval |complete )?{_GOING}",
        rf"(?:no|not much|without) (?:(?!{_OF_SIGNS})\w+ ){{0,2}}{_CHANGE}|not only",
        r"or (?:significant |interval )*change in",
    ),
    Stance.HEDGED: (
        r"(?:no|without) (?:\w+ ){0,2}(?:new|newly|additional|other(?! than)|further|worsening|increasing)",
        rf"(?:can ?not|not|{_HARD} to) {_ADVERBS}(?:exclude|rule out)",
        rf"{_MAY}|possib\w+|probabl[ey]|(?:un)?likely|perhaps|presum\w+|question\w*|query|suspect\w*",
        r"suspici\w+|suggest\w*|concern(?:ing)? for|worrisome|equivocal|borderline|differential",
        r"or new|versus|vs|whether|favou?r\w*|consider(?:ations?)?",
    ),
    Stance.ASIDE: (
        r"history of|(?:evaluat|assess)\w* for|rule out|to exclude|if|risk (?:of|for)",
        r"(?:prior|previous|earlier) \w+ (?:showed|demonstrated)|mimic\w*|simulat\w+",
    ),
    Stance.NEGATED: (
        r"no|not|without|neither|nor|(?:free|clear|absence|lack) of|negative for|rather than",
        r"negative(?= \w)(?!(?: \w+){0,4} (?:chest|exam|study|radiograph|film|x ray))",
        rf"(?:{_GOING}|normalization) of|clearing in|{_GONE}|absent",
    ),
}
_KINDS = [(stance, True) for stance in _AFTER] + [(stance, False) for stance in _BEFORE]
_CUE = re.compile(
    r"\b(?=\w)(?:"
    + "|".join(f"({'|'.join(group)})" for group in [*_AFTER.values(), *_BEFORE.values()])
    + r")\b"
)


def cues(sentence: str) -> Iterator[Cue]:
    """Yield the cues in a sentence from `sections.sentences`, in order."""
    for match in _CUE.finditer(sentence):
        yield Cue(*_KINDS[(match.lastindex or 0) - 1], *match.span())
