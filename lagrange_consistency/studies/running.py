"""What surrounds any study: its folder, its messages, its report and its MLflow runs."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lagrange_consistency import __version__, storage
from lagrange_consistency.data.dataset import SPLITS, Dataset
from lagrange_consistency.report.results import FORMAT, Results
from lagrange_consistency.settings import Recipe, Study
from lagrange_consistency.studies.display import Display
from lagrange_consistency.studies.folder import claim
from lagrange_consistency.studies.ledger import Ledger
from lagrange_consistency.studies.preparation import load_splits, notes_on
from lagrange_consistency.studies.tracking import Tracker
from lagrange_consistency.training.backbones import build_backbone
from lagrange_consistency.training.defaults import make_plan
from lagrange_consistency.training.validation import Judge
from lagrange_consistency.training.workshop import Workshop


class Run:
    """A study whose input has passed every check."""

    def __init__(self, study: Study, display: Display, folds: int | None = None) -> None:
        self.study, self.display = study, display
        self.datasets = load_splits(study, study.recipe, folds, display)
        self.judges = [
            Judge(each, study.confidence, study.by_class, study.by_column) for each in self.datasets
        ]
        self.plan = make_plan(study.recipe, self.datasets[-1])
        self.check_backbone(study.recipe, self.datasets[-1])
        self.manifest = self._describe()
        name = re.sub(r"[^\w.-]+", "-", self.manifest["task"]).strip(".-")[:60]
        self.root = self.folder = study.out or Path("results") / f"{name}-{self.manifest['identity'][:8]}"
        self.tracker: Tracker | None = None

    def check_backbone(self, recipe: Recipe, dataset: Dataset) -> None:
        plan, shape = make_plan(recipe, dataset), dataset.preprocessing
        build_backbone(plan.backbone, shape.size, shape.channels, plan.pretrained, plan.backbone_weights)

    def workshop(
        self, index: int = 0, recipe: Recipe | None = None, dataset: Dataset | None = None
    ) -> Workshop:
        """Of one split of the data, with the study's own recipe unless another is given."""
        dataset, fold = dataset or self.datasets[index], index if len(self.datasets) > 1 else None
        plan = make_plan(recipe, dataset) if recipe else self.plan
        return Workshop(self.root / "trainings", dataset, self.judges[index], plan, self, fold)

    def on_step(self, description: str, step: int, steps: int) -> None:
        self.display.on_step(description, step, steps)

    def on_finish(self, training: str, description: str) -> None:
        self.display.on_finish(training, description)
        if self.tracker:
            self.tracker.notify()

    def carry_out(self, trainings: int, work: Callable[[Ledger], None]) -> Results:
        """Do `work`, unless the folder shows that it is done. Then report and log the results."""
        with claim(self.folder, self.manifest):
            results = Results(self.folder)
            for line in [self._headline(), *self.manifest["notes"]]:
                self.display.say(line)
            with Tracker(results, self.study.log_images, self.display.say) as self.tracker:
                if results.finished:
                    self.display.say(f"{self.folder} already holds these results.")
                else:
                    self.display.expect(trainings)
                    ledger = Ledger(self.folder, self.judges)
                    work(ledger)
                    ledger.close()
                self.display.stop()
                _report(results, self.display)
        return results

    def _headline(self) -> str:
        about, plan = self.manifest, self.plan
        amounts = plan.augmentation
        flips = " and ".join(way for way in ("horizontal", "vertical") if getattr(amounts, f"{way}_flip"))
        sizes = ", ".join(f"{count:,} {split}" for split, count in about["images"].items())
        return (
            f"{about['task']} ({sizes}): backbone {plan.backbone} at {about['preprocessing']['size']} px, "
            f"{plan.steps:,} steps of {plan.batch_size} on {plan.device}, with {flips or 'no'} flips and "
            f"turns of up to {amounts.rotation:g} degrees. Results go to {self.folder}"
        )

    def _describe(self) -> dict[str, Any]:
        study, first = self.study, self.datasets[0]
        settings = asdict(study) | asdict(study.recipe)
        settings |= {"seeds": study.all_seeds(), "eps": [limits.eps for limits in study.budgets()]}
        for name in ("recipe", "data", "out", "log_images"):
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
        resumable = manifest | {"settings": settings | {"trials": None}}
        manifest["identity"] = storage.digest(resumable, first.cohort.names, self.judges[0].subgroups)
        manifest |= {"task": first.cohort.name, "notes": notes_on(self.judges, study.budgets())}
        return json.loads(json.dumps(manifest, default=str))


def _report(results: Results, display: Display) -> None:
    from lagrange_consistency.report.page import write_report
    from lagrange_consistency.report.terminal import print_results

    print_results(results, display.console)
    if not (results.folder / "report.html").exists():
        write_report(results)
    display.say(f"Report: {results.folder / 'report.html'}")
