"""From the text of a chest radiograph's report to an edema grade and the seven findings."""

from collections import defaultdict
from dataclasses import dataclass

from lagrange_consistency.data.mimic import terms
from lagrange_consistency.data.mimic.cues import Stance, cues
from lagrange_consistency.data.mimic.scope import stance
from lagrange_consistency.data.mimic.sections import sentences
from lagrange_consistency.logic.rules import EDEMA

COLUMNS = ("grade", *EDEMA.findings)
GRADE_CAVEAT = (
    "Grades from reports presume heart failure: in other patients, an opacity may well be pneumonia."
)

_RANK = {finding: rank for rank, support in enumerate(EDEMA.supported_by) for finding in support}
_GRADED_TERMS = _RANK | {terms.EDEMA_SEVERE: EDEMA.classes.index("severe")}
_NONE_IF_NEGATED = (terms.EDEMA_UNGRADED, terms.OVERLOAD, terms.ACUTE_PROCESS, "vascular_congestion")
_OPEN_AT_NONE = ("septal_lines", "air_bronchograms")


@dataclass(frozen=True)
class ReportLabels:
    """A report's labels. None stands for unknown."""

    grade: str | None  # one of EDEMA.classes
    stated: dict[str, bool | None]  # The findings that the report mentions, before the grade fills in others.

    @property
    def findings(self) -> dict[str, bool | None]:
        """All seven. One that is unmentioned and would have raised the grade is absent."""
        findings = dict.fromkeys(EDEMA.findings)
        if self.grade is not None:
            rank = EDEMA.classes.index(self.grade)
            for finding in EDEMA.incompatible_with[rank]:
                if rank > 0 or finding not in _OPEN_AT_NONE:
                    findings[finding] = False
        return findings | self.stated

    def with_grade(self, grade: str | None) -> "ReportLabels":
        """These labels under a grade from elsewhere. Statements that break its rules become unknown."""
        if grade is None or grade == self.grade:
            return ReportLabels(grade, self.stated)
        rank = EDEMA.classes.index(grade)
        doubtful = [finding for finding in EDEMA.incompatible_with[rank] if self.stated.get(finding)]
        if all(self.stated.get(finding) is False for finding in EDEMA.supported_by[rank]):
            doubtful += EDEMA.supported_by[rank]
        return ReportLabels(grade, self.stated | dict.fromkeys(doubtful))

    def cells(self) -> list[str]:
        """The text under each of `COLUMNS` in a table."""
        return [
            self.grade or "",
            *("" if known is None else str(int(known)) for known in self.findings.values()),
        ]


def label_report(text: str) -> ReportLabels:
    """Label one report. See `GRADE_CAVEAT`."""
    said: dict[str, set[Stance]] = defaultdict(set)
    for sentence in sentences(text):
        mentions = list(terms.mentions(sentence))
        marks = list(cues(sentence)) if mentions else []
        for term, start, end in mentions:
            if (found := stance(sentence, marks, start, end)) is not Stance.ASIDE:
                said[term].add(found)
    stated = {finding: _verdict(said[finding]) for finding in EDEMA.findings if finding in said}
    return ReportLabels(_grade(said), stated)


def _verdict(stances: set[Stance]) -> bool | None:
    if Stance.AFFIRMED in stances and Stance.NEGATED not in stances:
        return True
    return False if stances == {Stance.NEGATED} else None


def _grade(said: dict[str, set[Stance]]) -> str | None:
    """The most severe affirmed grade; failing that, none if edema is denied and nothing speaks for it."""
    if ranks := [rank for term, rank in _GRADED_TERMS.items() if _verdict(said[term])]:
        return EDEMA.classes[max(ranks)]
    denied = any(_verdict(said[term]) is False for term in _NONE_IF_NEGATED)
    affirmed = any(Stance.AFFIRMED in stances for stances in said.values())
    suspected = any(
        Stance.HEDGED in said[term] for term in (terms.EDEMA_UNGRADED, terms.EDEMA_SEVERE, terms.OVERLOAD)
    )
    return EDEMA.classes[0] if denied and not affirmed and not suspected else None
