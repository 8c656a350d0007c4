"""What surrounds any study: its folder, its messages, its report and its MLflow runs."""

import json
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from lagrange_consistency import __version__, collector, storage
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.schema import SPLITS
from lagrange_consistency.models.backbones import build_backbone
from lagrange_consistency.results.reader import FORMAT, Results
from lagrange_consistency.settings import Recipe, Study
from lagrange_consistency.studies.display import Display
from lagrange_consistency.studies.folder import claim
from lagrange_consistency.studies.preparation import load_splits, notes_on
from lagrange_consistency.studies.results_writer import ResultsWriter
from lagrange_consistency.studies.tracking import Tracker
from lagrange_consistency.studies.tracking.folder import share_token
from lagrange_consistency.studies.workers.board import until_done
from lagrange_consistency.studies.workers.crew import Crew
from lagrange_consistency.training import broadcast, ranks
from lagrange_consistency.training.cache import TrainingCache
from lagrange_consistency.training.defaults import make_plan
from lagrange_consistency.training.exchange import Exchange
from lagrange_consistency.training.validation import Validator

Train = Callable[[], object]  # runs a study's trainings, and can be called again after `Busy`
Score = Callable[
    [ResultsWriter], None
]  # the same calls in their own order, with the rows added to the writer


class Run:
    """A study whose input has passed every check."""

    @collector.paused()
    def __init__(self, study: Study, display: Display, folds: int | None = None) -> None:
        self.study, self.display = study, display
        self.datasets = load_splits(study, study.recipe, folds, display)
        self.by_backbone: dict[str, Dataset] = {}  # where a study has several, which may differ in size
        self.validators = [
            Validator(each, study.confidence, study.by_class, study.by_column) for each in self.datasets
        ]
        self.plan = make_plan(study.recipe, self.datasets[-1])
        self.check_backbone(study.recipe, self.datasets[-1])
        self.whole = self.manifest = self._describe()
        name = re.sub(r"[^\w.-]+", "-", self.manifest["task"]).strip(".-")[:60]
        self.name = f"{name}-{self.manifest['identity'][:8]}"
        self.root = self.folder = study.out or Path("results") / self.name
        self.tracker: Tracker | None = None
        self._exchange, self._trainings = Exchange(), self.root / "trainings"
        self._workshops: dict[tuple[int, Recipe | None], TrainingCache] = {}
        self._finished: set[Path] = set()

    def check_backbone(self, recipe: Recipe, dataset: Dataset) -> None:
        plan = self.plan if recipe == self.study.recipe else make_plan(recipe, dataset)
        shape = dataset.preprocessing
        build_backbone(plan.backbone, shape.size, shape.channels, plan.pretrained, plan.backbone_weights)

    def narrow(self, part: str) -> None:
        """Put the results in a subfolder. Other parts of the study reuse its trainings."""
        self.folder, identity = self.root / part, storage.digest(self.whole["identity"], part)
        self.manifest = self.whole | {"trainings": "../trainings", "identity": identity}

    def workshop(self, index: int = 0, recipe: Recipe | None = None) -> TrainingCache:
        """Of one split of the data, with the study's own recipe unless another is given."""
        if (index, recipe) not in self._workshops:
            dataset, validator = self._data(index, recipe.backbone if recipe else None)
            plan = make_plan(recipe, dataset) if recipe else self.plan
            fold = index if len(self.datasets) > 1 else None
            made = TrainingCache(self._trainings, dataset, validator, plan, self, self._exchange, fold)
            self._workshops[index, recipe] = made
        return self._workshops[index, recipe]

    def on_step(self, description: str, step: int, steps: int) -> None:
        self.display.on_step(description, step, steps)

    def on_finish(self, record: Path, description: str) -> None:
        if record in self._finished:
            return
        self._finished.add(record)
        if not (kept := self.root / "trainings" / record.name).exists():
            storage.write_bytes(kept, record.read_bytes())
        self.display.on_finish(description)
        if self.tracker:
            self.tracker.notify()

    def carry_out(self, trainings: int, train: Train, score: Score) -> Results:
        """Do the work, unless the folder shows that it is done. Then report and log the results."""
        results, identity = Results(self.folder, self.manifest), self.manifest["identity"]
        if ranks.own():
            broadcast.follow(identity, lambda order: self._data(order.fold or 0, order.plan.backbone))
            return results
        with broadcast.leading(identity), ExitStack() as stack:
            for line in [self._headline(), *self.manifest["notes"]]:
                self.display.say(line)
            url = self.study.storage
            crew = self._join(url, stack) if url and not results.finished else None
            if not crew:
                stack.enter_context(self._claim())
            turn = partial(crew.turns.turn, "log") if crew else nullcontext
            self.tracker = stack.enter_context(
                Tracker(results, self.study.log_images, self.display.say, turn)
            )
            self.display.expect(trainings)
            if crew:
                until_done(train)
            with self._claim() if crew else nullcontext():
                self._conclude(results, score)
        return Results(self.folder)

    def _join(self, url: str, stack: ExitStack) -> Crew:
        """A worker trains in a folder of its own, and holds the results folder only for moments."""
        self._exchange = crew = Crew(url, self.study.worker_timeout, self.name)
        with self._claim():
            share_token(self.folder, crew.run_id, self.manifest["identity"])
        self._trainings = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trainings-")))
        self.display.say(f"Sharing the trainings through the Optuna study {crew.name}")
        return crew

    def _claim(self) -> ExitStack:
        with ExitStack() as stack:
            for folder, manifest in ({self.root: self.whole} | {self.folder: self.manifest}).items():
                stack.enter_context(claim(folder, manifest, shared=bool(self.study.storage)))
            return stack.pop_all()

    def _conclude(self, results: Results, score: Score) -> None:
        if results.finished:
            self.display.say(f"{self.folder} already holds these results.")
        else:
            writer = ResultsWriter(self.folder, self.validators)
            score(writer)
            writer.close()
        self.display.stop()
        _report(results, self.display)

    def _data(self, index: int, backbone: str | None) -> tuple[Dataset, Validator]:
        return self.by_backbone.get(backbone or "", self.datasets[index]), self.validators[index]

    def _headline(self) -> str:
        about, plan = self.manifest, self.plan
        amounts = plan.augmentation
        flips = " and ".join(way for way in ("horizontal", "vertical") if getattr(amounts, f"{way}_flip"))
        sizes = ", ".join(f"{count:,} {split}" for split, count in about["images"].items())
        devices = plan.device + (f" in {plan.ranks} ranks" if plan.ranks > 1 else "")
        return (
            f"{about['task']} ({sizes}): backbone {plan.backbone} at {about['preprocessing']['size']} px, "
            f"{plan.steps:,} steps of {plan.batch_size} on {devices}, with {flips or 'no'} flips and "
            f"turns of up to {amounts.rotation:g} degrees. Results go to {self.folder}"
        )

    def _describe(self) -> dict[str, Any]:
        study, first = self.study, self.datasets[0]
        settings = asdict(study) | asdict(study.recipe)
        settings |= {"seeds": study.all_seeds(), "eps": [limits.eps for limits in study.budgets()]}
        settings["storage"] = study.storage is not None  # its address may hold a password
        for name in ("recipe", "data", "out", "log_images", "worker_timeout"):
            del settings[name]
        manifest = {
            "format": FORMAT,
            "release": __version__,
            "kind": type(study).__name__.lower(),
            "fingerprint": first.fingerprint(),
            "rules": first.cohort.rules.to_names(),
            "images": {split: len(first.cohort.rows(split)) for split in SPLITS},
            "preprocessing": asdict(first.preprocessing),
            "plan": asdict(self.plan),
            "settings": settings,
            "budgets": [asdict(limits) for limits in study.budgets()],
            "trainings": "trainings",
        }
        free = dict.fromkeys(["trials", "backbone_weights"])
        resumable = manifest | {"settings": settings | free, "plan": self.plan.identity()}
        manifest["identity"] = storage.digest(resumable, first.cohort.names, self.validators[0].subgroups)
        manifest |= {"task": first.cohort.name, "notes": notes_on(self.validators, study.budgets())}
        return json.loads(json.dumps(manifest, default=str))


def _report(results: Results, display: Display) -> None:
    from lagrange_consistency.report.page import write_report
    from lagrange_consistency.report.terminal import print_results

    print_results(results, display.console)
    if not (results.folder / "report.html").exists():
        write_report(results)
    display.say(f"Report: {results.folder / 'report.html'}")
