"""A study's data is loaded once by each process that needs it, from the task's own files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from lagrange_consistency import collector, storage
from lagrange_consistency.budget.constraints import Constraint
from lagrange_consistency.budget.sensitivity import min_sensitivity
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Dataset, Preprocessing
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.phantom import phantom_task
from lagrange_consistency.data.schema import Cohort
from lagrange_consistency.data.splits import fold_splits
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.provenance import object_digest
from lagrange_consistency.settings import Study
from lagrange_consistency.training.facts import FactTable
from lagrange_consistency.training.validation import Validator

KEPT_BY_A_WORKER = 4  # sets of data
_loaded: dict[str, list["Split"]] = {}


class Split(NamedTuple):
    """A split is one division of the images: the task's own, a fold's, or the final model's."""

    dataset: Dataset
    validator: Validator


@dataclass
class StudyData:
    """This says how to load a study's data. It is sent to a worker without the data, which that loads itself.

    Attributes:
        study: The study's settings, of which it reads those on the task, subgroups and constraints.
        folds: The number of folds, if it is cross-validated.
        preprocessing: How the images were decoded for the study.
        fingerprint: That of the first split, by which a worker notices that its files differ.
        key: Tells it from all other data that a worker may hold.
    """

    study: Study
    folds: int | None
    preprocessing: Preprocessing
    fingerprint: str
    key: str
    _splits: list[Split] = field(repr=False)

    @classmethod
    def of(cls, study: Study, folds: int | None, dataset: Dataset) -> "StudyData":
        """Divide a dataset that this process has loaded."""
        with_columns = bool(study.constraints) or not all(each.is_built_in for each in study.all_methods())
        splits = _divide(study, folds, dataset, with_columns)
        facts, fingerprint = splits[0].validator.facts, splits[0].dataset.fingerprint()
        judged = (
            study.confidence,
            study.by_class,
            facts.subgroup_values,
            facts.subgroups,
            study.min_sensitivity,
        )
        own = object_digest(study.constraints), facts.columns
        key = storage.digest(
            fingerprint, dataset.cohort.names, vars(dataset.preprocessing), folds, judged, own
        )
        sent = replace(study, data=study.data and study.data.absolute(), scheduler=None, storage=None)
        return cls(sent, folds, dataset.preprocessing, fingerprint, key, splits)

    @property
    def splits(self) -> list[Split]:
        """These are the task's own split, or each fold's and then the final model's."""
        if not self._splits:
            self._splits = _loaded[self.key] = _loaded.get(self.key) or self._load()
            for key in list(_loaded)[:-KEPT_BY_A_WORKER]:
                del _loaded[key]
        return self._splits

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_splits": []}

    @collector.paused()
    def _load(self) -> list[Split]:
        cohort = read_task(self.study.data, self.study.recipe.architecture, ())
        own = StudyData.of(self.study, self.folds, load_dataset(cohort, 0, preprocessing=self.preprocessing))
        if own.fingerprint != self.fingerprint:
            raise InputError(
                f"a worker finds other images, labels or rules in {self.study.data} than the study"
            )
        return own.splits


def read_task(task: Path | None, architecture: str, require: tuple[str, ...]) -> Cohort:
    """Read a task, or by default the phantom. A class-only model sees it without its findings."""
    cohort = read_cohort(task or phantom_task(), require)
    if architecture == "class-only":
        rules = Rules.from_names([], {name: {} for name in cohort.rules.classes})
        return replace(cohort, rules=rules, findings=cohort.findings[:, :0])
    if architecture == "bottleneck" and not cohort.rules.findings:
        raise InputError("a bottleneck model needs findings, and the task has none")
    return cohort


def own_constraints(study: Study, rules: Rules) -> list[Constraint]:
    """Return the floors on sensitivity, and then the user's constraints."""
    floors = [min_sensitivity(rules, name, floor) for name, floor in study.sensitivity_floors().items()]
    return [*floors, *study.constraints]


def _divide(study: Study, folds: int | None, dataset: Dataset, with_columns: bool) -> list[Split]:
    datasets = [dataset.with_split(split) for split in fold_splits(dataset, folds)] if folds else [dataset]
    facts = FactTable(dataset, study.by_column, with_columns)
    constraints = own_constraints(study, dataset.cohort.rules)
    validators = [
        Validator(each, study.confidence, study.by_class, constraints=constraints, facts=facts)
        for each in datasets
    ]
    for validator in validators:
        validator.folds = validators
    return list(map(Split, datasets, validators))
