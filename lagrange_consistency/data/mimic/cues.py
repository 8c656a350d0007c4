"""The words that negate or hedge a phrase, and those that only seem to."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple


class Stance(Enum):
    AFFIRMED = auto()
    NEGATED = auto()
    HEDGED = auto()
    ASIDE = auto()  # It is not said of this image: "history of", "evaluate for".


class Cue(NamedTuple):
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
_GONE = "(?:resolved|cleared|disappeared)"
_GOING = "(?:resolution|clearance|clearing|disappearance)"
_PARTLY = r"(?:(?:near|partial|slight|incomplete|minimal)(?:ly)?|almost|partly|largely|mostly|some\w*)"
_CHANGE = r"(?:changes?|difference|improvement|increase|decrease|progression|worsening(?= of| in))"
_HARD = "(?:difficult|hard|unable|impossible)"
_LIKELY = "(?:possib|probabl|suspected|question|(?:un)?likely|equivocal|consideration|favou?red|doubtful)"
_MAY = r"(?:may(?! \d)|might|could)"
_END = r"(?= ?(?:$|[,)]|(?:since|from|compared|in|on|at|as|and|but|with|given)\b))"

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
        r"(?<=: )(?:possible|probable|equivocal|uncertain|indeterminate)$",
        rf"(?:less |un)likely{_END}|if (?:any|present)(?=,|$)",
    ),
    Stance.NEGATED: (
        rf"(?:{_BE})?(?:not|no longer) {_ADVERBS}(?:well )?(?:{_SEEN}|recurred|developed)",
        rf"{_BE}(?:been )?(?:{_GONE}|absent|gone|excluded|ruled out)|(?:{_GONE}|absent){_END}",
        rf"(?<=markings ){_BE}(?:normal|within normal|unremarkable|not (?:increased|prominent))",
        rf"(?<=: )(?:no|negative)$|none(?: {_SEEN})?$",
    ),
}
_BEFORE = {
    Stance.AFFIRMED: (
        rf"(?:not|no|without|{_PARTLY}) {_ADVERBS}(?:complete |total |interval )*(?:{_GONE}|{_GOING})",
        rf"(?:no|not much|without) (?:\w+ ){{0,2}}{_CHANGE}(?!s? or)|not only",
    ),
    Stance.HEDGED: (
        r"(?:no|without) (?:\w+ ){0,2}(?:new|newly|additional|other|further|worsening|increasing)",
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
        rf"(?:resolution|clearance|disappearance|complete clearing) of|{_GONE}|absent",
    ),
}
_KINDS = [(stance, True) for stance in _AFTER] + [(stance, False) for stance in _BEFORE]
_CUE = re.compile(
    r"\b(?:" + "|".join(f"({'|'.join(group)})" for group in [*_AFTER.values(), *_BEFORE.values()]) + r")\b"
)


def cues(sentence: str) -> Iterator[Cue]:
    """The cues in a sentence from `sections.sentences`, in order."""
    for match in _CUE.finditer(sentence):
        yield Cue(*_KINDS[(match.lastindex or 0) - 1], *match.span())
