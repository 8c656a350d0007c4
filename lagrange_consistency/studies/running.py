"""A run is one call of a study: it checks the input, holds the folder, runs the jobs, reports and logs."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from lagrange_consistency import collector, storage
from lagrange_consistency.data.dataset import Dataset, Preprocessing
from lagrange_consistency.data.phantom import phantom_task
from lagrange_consistency.errors import InputError
from lagrange_consistency.methods.method import Method
from lagrange_consistency.models.backbones import needs_download
from lagrange_consistency.results.folder import locked
from lagrange_consistency.results.format import MANIFEST
from lagrange_consistency.results.migration import RECIPE_OF_FORMAT_1
from lagrange_consistency.results.reader import Results, read_manifest
from lagrange_consistency.settings import Recipe, Study, Tuning
from lagrange_consistency.studies import manifest as manifests
from lagrange_consistency.studies import preparation
from lagrange_consistency.studies.data import StudyData, read_task
from lagrange_consistency.studies.display import Display
from lagrange_consistency.studies.jobs.choice import choose_workers
from lagrange_consistency.studies.jobs.cluster import DaskWorkers
from lagrange_consistency.studies.jobs.scheduling import Scheduler, Task
from lagrange_consistency.studies.optuna_store import OptunaStore
from lagrange_consistency.studies.process import process_restored
from lagrange_consistency.studies.study_folder import StudyFolder
from lagrange_consistency.studies.tracking import Tracker
from lagrange_consistency.studies.trainings import TrainingCache
from lagrange_consistency.training import broadcast, ranks
from lagrange_consistency.training.defaults import Plan, frozen_by_default, make_plan
from lagrange_consistency.training.device import choose_device


@contextmanager
def started(study: Study, console: Console | None, folds: int | None = None) -> Iterator["Run"]:
    """Yield the run of a study, and afterwards stop its workers and leave the process as it was."""
    with process_restored(), Display(console) as display, ExitStack() as stack:
        if ranks.count() > 1 and (study.scheduler or (study.jobs or 1) > 1):
            raise InputError("under torchrun all ranks share each training; leave out --jobs and --scheduler")
        cluster = stack.enter_context(closing(DaskWorkers(study.scheduler))) if study.scheduler else None
        with collector.paused():
            run = Run(study, display, folds, cluster)
        yield run


class Run:
    """A run is a study whose input has passed every check. Nothing is written until `carry_out`."""

    scheduler: Scheduler
    folder: StudyFolder

    def __init__(
        self, study: Study, display: Display, folds: int | None, cluster: DaskWorkers | None
    ) -> None:
        self.study, self.display, self.folds, self.cluster = study, display, folds, cluster
        name = study.recipe.device
        self.device = cluster.choose_device(name) if cluster else str(choose_device(name))
        self.old = read_manifest(study.out) if study.out and (study.out / MANIFEST).exists() else None
        if self.is_of_format_1 and study.data is None:  # it grows on the phantom that it began on
            self.study = study = replace(study, data=phantom_task(hard=False))
        recipe = study.recipe
        if self.old and study.out:
            manifests.check_settings(self.old, study, study.out)
            recipe = manifests.stored_recipe(self.old, recipe)
        with display.bar("Reading the task" if study.data else "Drawing the synthetic phantom"):
            required = () if folds else preparation.needed_splits(study, folds)
            self.cohort = read_task(study.data, recipe.architecture, required)
        self.budgets = preparation.budgets_for(study, self.cohort)
        chooses = isinstance(study, Tuning) and study.backbones
        if not chooses and frozen_by_default(recipe, self.cohort, self.device):
            recipe = replace(recipe, freeze=True)
        self._frozen_digests: dict[str, str] = {}
        self.data, self.plan = self.load(recipe, self.old)
        self.in_use = [(self.data, self.plan)]  # a tuning study puts those of its backbones here

        problem = self.data.splits[0].validator.problem(self.budgets[0], recipe.regularizer)
        asked = study.all_methods()
        self.methods = [method for method in asked if method.applies_to(problem)]
        if not self.methods:
            raise InputError(f"{asked[0].name} acts on the rules alone; give them a budget with --eps")
        self._digests: dict[int, tuple[Method, str]] = {}
        infos = {
            method.name: manifests.method_info(method, self.digest_of(method)) for method in self.methods
        }
        self.manifest = manifests.describe(study, self.data, self.plan, self.budgets, infos)
        task = re.sub(r"[^\w.-]+", "-", self.manifest["task"]).strip(".-")[:60]
        self.name = f"{task}-{(self.old or self.manifest)['identity'][:8]}"
        self.root = study.out or Path("results") / self.name
        if self.old:
            manifests.check_same_study(self.old, self.manifest, self.root)
        self.optuna = OptunaStore(self.root, study.storage, self.name)
        self._scratch: Path | None = None
        self._started: set[str] = set()
        self._heard: set[str] = set()

    def load(self, recipe: Recipe, old: manifests.Manifest | None = None) -> tuple[StudyData, Plan]:
        """Decode the images for a recipe and check them, with any stored study's preprocessing."""
        dataset = preparation.decode_images(self.cohort, recipe, self.device, self.display)
        data = StudyData.of(self.study, self.folds, dataset)
        stored = old and Preprocessing(**old["preprocessing"])
        if old and stored and stored != dataset.preprocessing and old["fingerprint"] == data.fingerprint:
            dataset = preparation.decode_images(self.cohort, recipe, self.device, self.display, stored)
            data = StudyData.of(self.study, self.folds, dataset)
        preparation.check_data(data, self.budgets)
        plan = self.plan_for(recipe, data.splits[-1].dataset)
        if not plan.freeze:
            with self._loading(plan):  # downloads or refuses it now
                plan.network(dataset).build(plan.pretrained, plan.backbone_weights)
        return data, plan

    def plan_for(self, recipe: Recipe, dataset: Dataset) -> Plan:
        if self.old:
            augmentation = manifests.stored_augmentation(self.old, dataset.cohort.augmentation)
            dataset = replace(dataset, cohort=replace(dataset.cohort, augmentation=augmentation))
        if self.is_of_format_1:
            recipe = replace(recipe, **RECIPE_OF_FORMAT_1, head_learning_rate=recipe.learning_rate)
        weights = recipe.backbone_weights and recipe.backbone_weights.absolute()
        plan = make_plan(replace(recipe, backbone_weights=weights), dataset, self.device)
        if not plan.freeze:
            return plan
        about = plan.describe()
        source = f"{about['backbone']} {about['backbone_digest']}"
        if source not in self._frozen_digests:
            with self._loading(plan):
                self._frozen_digests[source] = plan.frozen_backbone(dataset).identify(source)
        return replace(plan, frozen_digest=self._frozen_digests[source])

    @property
    def is_of_format_1(self) -> bool:
        """Whether the study began in format 1, whose way of training it then keeps."""
        return (self.old or {}).get("first_format") == 1

    def cache(self, data: StudyData, split: int, plan: Plan) -> TrainingCache:
        return TrainingCache(self.root / "trainings", data, split, plan, self)

    def carry_out(
        self, count: Callable[[], tuple[int, int]], tasks: Callable[[], Iterable[Task[None]]]
    ) -> Results:
        """Run the tasks that the folder still needs. Then write its tables and its report, and log it.

        Args:
            count: Returns the trainings to expect, and how many of them could run at once.
            tasks: Returns the tasks. Both are called once `folder` is open.
        """
        path, manifest = self.root, self.manifest
        if isinstance(self.study, Tuning):  # each number of trials has its results, and all share trainings
            part = f"trials-{self.study.trials}"
            own = {"trainings": "../trainings", "identity": storage.digest(manifest["identity"], part)}
            path, manifest = path / part, manifest | own
        if ranks.own():
            broadcast.follow(self.data.key)
            return Results(path, manifest)
        with broadcast.leading(self.data.key), ExitStack() as stack:
            self.optuna.check()
            stack.enter_context(closing(self.optuna))
            for each in dict.fromkeys([self.root, path]):
                stack.enter_context(locked(each))
            if not (self.root / MANIFEST).exists():
                storage.write_json(self.root / MANIFEST, self.manifest)
            elif not self.old:  # it is the default folder, or another run has just written it
                manifests.check_same_study(read_manifest(self.root), self.manifest, self.root)
            self.folder = StudyFolder(path, manifest, self.display.say)
            for line in [self._headline(path), *manifest["notes"]]:
                self.display.say(line)
            if self.study.mlflow:
                stack.enter_context(Tracker(Results(path), self.study.log_images, self.display.say))
            self._train(*count(), tasks)
            self.display.stop()
            return self.folder.conclude(self.data, self.display.console)

    def digest_of(self, method: Method) -> str:
        """Return a method's digest as it was when first asked for, whatever its calls have changed since."""
        if id(method) not in self._digests:
            self._digests[id(method)] = method, method.digest()
        return self._digests[id(method)][1]

    def on_start(self, name: str, description: str, steps: int) -> Path | None:
        self._started.add(name)
        if self._scratch is None:
            return None
        self.display.follow(name, description, steps, self._scratch / name)
        return self._scratch / name

    def on_end(self, name: str, description: str | None, notes: list[str]) -> None:
        self.display.unfollow(name)
        for note in notes:
            if note not in self._heard:
                self.display.say(note)
        if description and name not in self._heard:
            self.display.on_training(description, is_new=name in self._started)
        self._heard |= {name, *notes}

    @contextmanager
    def _loading(self, plan: Plan) -> Iterator[None]:
        if plan.pretrained and not plan.backbone_weights and needs_download(str(plan.backbone)):
            self.display.say(f"Downloading the weights of {plan.backbone} from the Hugging Face hub, once.")
        with self.display.bar("Loading the backbone"):
            yield

    def _train(self, trainings: int, at_once: int, tasks: Callable[[], Iterable[Task[None]]]) -> None:
        for data, plan in self.in_use:
            if plan.freeze and trainings and not self.cluster:  # a cluster's workers have caches of their own
                preparation.embed_images(data, plan, self.display)
        self.display.expect(trainings)
        with ExitStack() as stack:
            workers: Any = self.cluster
            if not workers:
                self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="progress-")))
                workers = stack.enter_context(choose_workers(self.data, self.plan, trainings, at_once))
            self.scheduler = Scheduler(workers)
            self.scheduler.run(tasks())

    def _headline(self, folder: Path) -> str:
        about, plan = self.manifest, self.plan
        amounts = plan.augmentation
        flips = " and ".join(way for way in ("horizontal", "vertical") if getattr(amounts, f"{way}_flip"))
        sizes = ", ".join(f"{count:,} {split}" for split, count in about["images"].items())
        devices = plan.device + (f" in {plan.ranks} ranks" if plan.ranks > 1 else "")
        how = ", frozen" if plan.freeze else ", with self-training" if plan.self_training else ""
        return (
            f"{about['task']} ({sizes}): backbone {about['plan']['backbone']} at {plan.image_size} px{how}, "
            f"{plan.steps:,} steps of {plan.batch_size} on {devices}, with {flips or 'no'} flips and "
            f"turns of up to {amounts.rotation:g} degrees. Results go to {folder}"
        )
