"""The cache of trainings on disk runs each once, resumes it from its checkpoint, and shares its warm-up."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from lagrange_consistency import storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.methods.method import Method, Training, ValidationScore
from lagrange_consistency.models.saved import decoded
from lagrange_consistency.provenance import code_digest
from lagrange_consistency.results import migration
from lagrange_consistency.results.format import FORMAT
from lagrange_consistency.results.reader import read_record
from lagrange_consistency.settings import Limits
from lagrange_consistency.studies.data import StudyData
from lagrange_consistency.studies.jobs.calls import Trained, TrainingCall
from lagrange_consistency.studies.jobs.scheduling import Job, Task
from lagrange_consistency.training import checkpoints
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.finished import FinishedTraining


class Observer(Protocol):
    """An observer hears when jobs start and end, and tells methods apart."""

    def on_start(self, name: str, description: str, steps: int) -> Path | None:
        """Return the file to which the job reports its step, or None if it runs on another machine."""

    def on_end(self, name: str, description: str | None, notes: list[str]) -> None:
        """Hear that a job has ended. `description` is None for a warm-up or a stem."""

    def digest_of(self, method: Method) -> str: ...


@dataclass(frozen=True)
class Trial:
    """A trial is a finished training, with the checkpoint that a method chose from it on validation."""

    cache: "TrainingCache"
    record: dict[str, Any]
    checkpoint: int
    scores: list[ValidationScore]  # of every checkpoint
    in_search: bool

    @property
    def name(self) -> str:
        return str(self.record["training"])

    @property
    def score(self) -> ValidationScore:
        return self.scores[self.checkpoint]

    @property
    def multipliers(self) -> dict[str, float]:
        """These are the multipliers, or the fixed weights, as the training ended."""
        entry = self.record["history"][-1]
        return {key.partition("/")[2]: value for key, value in entry.items() if key.startswith("multiplier/")}


class TrainingCache:
    """This cache holds the trainings of one plan on one split of the data, each named by a hash."""

    def __init__(self, folder: Path, data: StudyData, split: int, plan: Plan, observer: Observer) -> None:
        self.folder, self.data, self.split, self.plan, self.observer = folder, data, split, plan, observer
        self.dataset, self.validator = data.splits[split]
        self.spec, self.fold = plan.network(self.dataset), split if data.folds else None
        self.description = plan.describe()
        facts = self.validator.facts
        self._identity = storage.digest(
            code_digest(), self.dataset.fingerprint(), asdict(data.preprocessing), plan.identity(), self.fold
        )
        self._columns = storage.digest(facts.columns)  # only a user's method can read them
        self._whole: set[str] = set()

    def trial(
        self, training: Training, seed: int, method: Method, limits: Limits, in_search: bool = False
    ) -> Task[Trial]:
        """Wait for a training, and let `method` choose its checkpoint for the budget `limits`."""
        yield self.jobs(training, seed, in_search)
        name = self._name(training, seed)
        counter, rules = self.validator.counter(limits, self.plan.regularizer), self.spec.rules
        finished, decoder = self.finished(name), method if method.has_own_decoding else None
        scores = [
            self.validator.score(decoded(*logits, rules, decoder, method.repairs), counter)
            for logits in finished.logits(self.spec, finished.validation, range(len(finished.heads)))
        ]
        best = max(reversed(range(len(scores))), key=lambda index: method.rank(scores[index]))
        return Trial(self, read_record(self.folder / f"{name}.json"), best, scores, in_search)

    def jobs(self, training: Training, seed: int, in_search: bool = False) -> list[Job]:
        """Return a training's job, which comes after its warm-up and stem, or none if it is done."""
        name, description = self._name(training, seed), f"{training}, seed {seed}"
        description += "" if self.fold is None else f", split {self.fold + 1} of {len(self.data.splits)}"
        if self._is_done(name, with_record=True):
            self.observer.on_end(name, description, [])
            return []
        stages: list[tuple[str, Training | None, int | None]] = [
            (f"warm-up-{storage.digest(self._identity, seed)}", None, self.plan.warm_up_steps)
        ]
        if training.stem:
            stem = replace(training, limits=training.stem, stem=None)
            stages.append((f"stem-{self._name(stem, seed)}", stem, self.plan.branch_step))
        job, start = None, None
        for own, trained, until in [*stages, (name, training, None)]:
            call = TrainingCall(self.data, self.split, self.plan, seed, trained, None, until)
            shown = description if trained else f"warm-up, seed {seed}"
            prepare, keep = (
                partial(self._prepare, own, shown, call, start),
                partial(self._keep, own, shown, call),
            )
            is_done = until is not None and self._is_done(own, with_record=False)
            job = None if is_done else Job(own, shown, prepare, keep, job, in_search and until is None)
            start = own
        assert job is not None
        return [job]

    def content(self, name: str) -> bytes:
        return (self.folder / f"{name}.pt").read_bytes()

    def finished(self, name: str) -> FinishedTraining:
        finished = FinishedTraining.from_state(checkpoints.load(self.folder / f"{name}.pt"))
        if name not in self._of_format_1.values():
            return finished
        rows = self.validator.rows  # format 1 had them in the table's order
        return finished._replace(validation=finished.validation[np.searchsorted(np.sort(rows), rows)])

    def validation_logits(self, finished: FinishedTraining, checkpoint: int) -> tuple[Tensor, Tensor]:
        (logits,) = finished.logits(self.spec, finished.validation, [checkpoint])
        return logits

    def _name(self, training: Training, seed: int) -> str:
        method = training.method
        old = migration.training_key(self._about(training, seed))
        if method.is_built_in and old in self._of_format_1:
            return self._of_format_1[old]
        budget = [asdict(each) for each in (training.limits, training.stem) if each and method.uses_budget]
        own = self.observer.digest_of(method), "" if method.is_built_in else self._columns
        return f"{method.name}-{storage.digest(self._identity, seed, own, dict(training.parameters), budget)}"

    @cached_property
    def _of_format_1(self) -> dict[tuple[Any, ...], str]:
        """These are the finished trainings of an unfinished study of format 1, which this one takes over."""
        found = {}
        for file in sorted(self.folder.glob("[!.]*.json")):
            try:
                record = read_record(file)
            except InputError:
                continue
            if record["format"] == 1 and checkpoints.is_whole(file.with_suffix(".pt")):
                found[migration.training_key(record)] = file.stem
        return found

    def _is_done(self, name: str, with_record: bool) -> bool:
        """Return whether a job's files are there and whole. A job whose files are not is simply run again."""
        if name not in self._whole and checkpoints.is_whole(self.folder / f"{name}.pt"):
            try:
                if with_record:
                    read_record(self.folder / f"{name}.json")
            except InputError:
                return False
            self._whole.add(name)
        return name in self._whole

    def _prepare(self, name: str, description: str, call: TrainingCall, start: str | None) -> TrainingCall:
        checkpoint = self.folder / f"{name}.checkpoint.pt"
        state = checkpoint.read_bytes() if checkpoints.is_whole(checkpoint) else start and self.content(start)
        progress = self.observer.on_start(name, description, call.until or self.plan.steps)
        return replace(
            call, start=state or None, checkpoint=progress and checkpoint.absolute(), progress=progress
        )

    def _keep(self, name: str, description: str, call: TrainingCall, trained: Trained) -> None:
        """Write a job's files. The record comes last, so a training that has one is finished."""
        storage.write_bytes(self.folder / f"{name}.pt", trained.checkpoint)
        if is_final := call.training is not None and call.until is None:
            assert call.training is not None
            made = {"format": FORMAT, "training": name, "code": code_digest(), "seconds": trained.seconds}
            record = made | self._about(call.training, call.seed) | {"history": trained.history}
            storage.write_json(self.folder / f"{name}.json", record)
        self._whole.add(name)
        (self.folder / f"{name}.checkpoint.pt").unlink(missing_ok=True)
        self.observer.on_end(name, description if is_final else None, trained.notes)

    def _about(self, training: Training, seed: int) -> dict[str, Any]:
        return {
            "method": training.method.name,
            "seed": seed,
            "fold": self.fold,
            "weights": list(training.parameters.values()),
            "parameters": dict(training.parameters),
            "eps": training.eps,
            "plan": self.description,
        }
