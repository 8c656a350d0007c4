"""Reading an edema grade and the seven findings from the text of a chest radiograph's report."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

from lagrange_consistency.data.mimic import terms
from lagrange_consistency.data.mimic.causes import has_other_cause
from lagrange_consistency.data.mimic.cues import Stance, cues
from lagrange_consistency.data.mimic.normality import is_called_normal
from lagrange_consistency.data.mimic.scope import stance
from lagrange_consistency.data.mimic.sections import sentences
from lagrange_consistency.logic.rules import EDEMA

COLUMNS = ("grade", *EDEMA.findings, "edema_stated")
GRADE_CAVEAT = (
    "Grades from reports presume heart failure: in other patients, an opacity may well be pneumonia."
)

_RANK = {finding: rank for rank, support in enumerate(EDEMA.supported_by) for finding in support}
_GRADED_TERMS = _RANK | {terms.EDEMA_SEVERE: EDEMA.classes.index("severe")}
_OPEN_AT_NONE = ("septal_lines", "air_bronchograms")
_CAN_BE_NORMAL = {*_RANK, terms.VESSELS}
_ANY_EDEMA = "any edema"  # every mention with the word, such as "interstitial edema"
# The findings that other diseases cause too, and the diagnosis that explains each wherever it is made.
_NONSPECIFIC = {
    "hilar_congestion": terms.ADENOPATHY,
    "peribronchial_cuffing": terms.AIRWAYS_DISEASE,
    "septal_lines": terms.FIBROSIS,
    "interstitial_abnormality": terms.FIBROSIS,
    "air_bronchograms": terms.PNEUMONIA,
    "parenchymal_opacity": terms.PNEUMONIA,
}
_RULED_OUT_BY_DENIAL = ("interstitial_abnormality", "air_bronchograms", "parenchymal_opacity")

Said = defaultdict[str, set[Stance]]  # for each term, all that a report says of it


@dataclass(frozen=True)
class ReportLabels:
    """The labels of one report. None stands for unknown."""

    grade: str | None  # one of EDEMA.classes
    stated: dict[str, bool | None]  # The findings that the report mentions, before the grade fills in others.
    edema_stated: bool | None = None  # whether it affirms or denies edema in so many words

    @property
    def findings(self) -> dict[str, bool | None]:
        """All seven findings. One that is unmentioned, and would have raised the grade, is absent."""
        findings = dict.fromkeys(EDEMA.findings)
        if self.grade is not None:
            rank = EDEMA.classes.index(self.grade)
            for finding in EDEMA.incompatible_with[rank]:
                if rank > 0 or finding not in _OPEN_AT_NONE:
                    findings[finding] = False
        return findings | self.stated

    def with_grade(self, grade: str | None) -> "ReportLabels":
        """Return these labels under another grade. Findings that would break its rules become unknown."""
        if grade is None or grade == self.grade:
            return replace(self, grade=grade)
        rank = EDEMA.classes.index(grade)
        doubtful = [finding for finding in EDEMA.incompatible_with[rank] if self.stated.get(finding)]
        if all(self.stated.get(finding) is False for finding in EDEMA.supported_by[rank]):
            doubtful += EDEMA.supported_by[rank]
        return replace(self, grade=grade, stated=self.stated | dict.fromkeys(doubtful))

    def cells(self) -> list[str]:
        """Return the text that a table holds under each of `COLUMNS`."""
        values = [*self.findings.values(), self.edema_stated]
        return [self.grade or "", *("" if known is None else str(int(known)) for known in values)]


def label_report(text: str) -> ReportLabels:
    """Label one report. The grade presumes heart failure, unless the report gives another cause."""
    said = _read(text)
    _set_aside_other_causes(said)
    stated = {finding: _verdict(said[finding]) for finding in EDEMA.findings if said[finding]}
    if Stance.AFFIRMED in said[_ANY_EDEMA]:
        edema = None if Stance.NEGATED in said[terms.EDEMA_UNGRADED] else True
    else:
        edema = None if Stance.HEDGED in said[_ANY_EDEMA] else _verdict(said[terms.EDEMA_UNGRADED])
    return ReportLabels(_grade(said), stated, edema)


def _read(text: str) -> Said:
    """Collect what the report's sentences say of each term."""
    said: Said = defaultdict(set)
    for sentence, following in pairwise([*sentences(text), ""]):
        marks = None
        for term, start, end in terms.mentions(sentence):
            is_normal = term in _CAN_BE_NORMAL and is_called_normal(
                sentence, start, end, term == terms.VESSELS
            )
            if term == terms.VESSELS:
                if is_normal:
                    said[term].add(Stance.AFFIRMED)
                    said[terms.CONGESTION].add(Stance.NEGATED)
                continue
            marks = list(cues(sentence)) if marks is None else marks
            found = Stance.NEGATED if is_normal else stance(sentence, marks, start, end)
            if found is Stance.ASIDE:
                continue
            if (
                found is Stance.AFFIRMED
                and term in _RANK
                and has_other_cause(sentence, start, end, following)
            ):
                found = Stance.EXPLAINED
            said[term].add(found)
            if "edema" in sentence[start:end]:
                said[_ANY_EDEMA].add(found)
    return said


def _set_aside_other_causes(said: Said) -> None:
    """Mark as explained the findings that the report's other sentences explain, or that cannot be edema."""
    edema = Stance.AFFIRMED in said[_ANY_EDEMA]
    denied = not edema and (_denies_edema(said) or bool(said[terms.VESSELS]))
    failure = edema or Stance.AFFIRMED in said[terms.FAILURE]
    for finding, diagnosis in _NONSPECIFIC.items():
        if Stance.AFFIRMED in said[finding] and (
            (denied and finding in _RULED_OUT_BY_DENIAL)
            or (not failure and Stance.AFFIRMED in said[diagnosis])
            or (Stance.EXPLAINED in said[finding] and not (edema and finding == "interstitial_abnormality"))
        ):
            said[finding] = said[finding] - {Stance.AFFIRMED} | {Stance.EXPLAINED}


def _denies_edema(said: Said) -> bool:
    """Tell whether the report denies edema or heart failure, or calls the chest normal."""
    denials = (terms.EDEMA_UNGRADED, terms.FAILURE, terms.ACUTE_PROCESS)
    return Stance.AFFIRMED in said[terms.NORMAL_CHEST] or any(
        _verdict(said[term]) is False for term in denials
    )


def _verdict(stances: set[Stance]) -> bool | None:
    if Stance.AFFIRMED in stances and Stance.NEGATED not in stances:
        return True
    return False if stances == {Stance.NEGATED} else None


def _grade(said: Said) -> str | None:
    """Return the most severe affirmed grade, or else "none" if edema is denied and nothing speaks for it."""
    if ranks := [rank for term, rank in _GRADED_TERMS.items() if _verdict(said[term])]:
        # Vessels can be congested without edema, but the higher grades contradict a denial.
        is_contradicted = max(ranks) > 1 and _denies_edema(said) and Stance.AFFIRMED not in said[_ANY_EDEMA]
        return None if is_contradicted else EDEMA.classes[max(ranks)]
    affirmed = any(Stance.AFFIRMED in said[term] for term in (*_RANK, _ANY_EDEMA, terms.FAILURE))
    suspected = any(Stance.HEDGED in said[term] for term in (_ANY_EDEMA, terms.FAILURE, terms.CONGESTION))
    if affirmed or suspected:
        return None
    no_congestion = _verdict(said[terms.CONGESTION]) is False
    return EDEMA.classes[0] if no_congestion or _denies_edema(said) else None
