"""A comparison trains several methods, and judges them at the same budgets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from rich.console import Console

from lagrange_consistency.errors import InputError
from lagrange_consistency.methods.method import Method, Parameters, Training
from lagrange_consistency.methods.problem import Problem
from lagrange_consistency.results.format import row_name
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import Comparison, Limits
from lagrange_consistency.studies.jobs.scheduling import Task
from lagrange_consistency.studies.results_writer import write_row
from lagrange_consistency.studies.running import Run, started
from lagrange_consistency.studies.search import search
from lagrange_consistency.studies.stems import stem_of
from lagrange_consistency.studies.study_folder import Key
from lagrange_consistency.studies.trainings import TrainingCache, Trial


def compare(settings: Comparison, console: Console | None = None) -> Results:
    """Train each method at each budget and seed.

    Rows that the results folder has already are kept, so the same call resumes a study, and one with more
    seeds, methods, budgets or trials and the same `out` trains only what is new.
    """
    if not isinstance(settings, Comparison):
        raise InputError(f"compare takes a Comparison, not {type(settings).__name__}")
    with started(settings, console, settings.folds) as run:
        rows = _Rows(settings, run)
        return run.carry_out(rows.count, rows.tasks)


class _Rows:
    """This makes the rows that a comparison's folder lacks. Each split of the data is a task of its own."""

    def __init__(self, settings: Comparison, run: Run) -> None:
        self.settings, self.run = settings, run
        self.caches = [run.cache(run.data, split, run.plan) for split in range(len(run.data.splits))]
        self.trials: dict[Key, dict[int, list[Trial]]] = defaultdict(dict)  # by row, and then by split
        for method in run.methods:  # any that is given wrong weights says so before the folder is made
            method.trial_count(self._problem(self.caches[0], run.budgets[0]))

    def count(self) -> tuple[int, int]:
        """Return about how many trainings are needed, and how many of them could run at once."""
        searched, single = [], set()
        for method, seed, budgets in self._missing():
            for problem in (self._problem(self.caches[0], limits) for limits in budgets):
                if method.search_space(problem):
                    searched.append(method.trial_count(problem))
                else:
                    single |= {(str(each), seed) for each in method.trainings(problem)}
        splits = len(self.caches)
        return splits * (sum(searched) + len(single)), splits * (len(searched) + len(single))

    def tasks(self) -> Iterator[Task[None]]:
        for method, seed, budgets in self._missing():
            # Only a search that reuses the trials of other budgets has to wait for them.
            searches = method.search_space(self._problem(self.caches[0], budgets[0]))
            in_turn = searches and self.settings.share_budgets and not method.uses_budget
            for group in [budgets] if in_turn else zip(budgets):
                for cache in self.caches:
                    yield self._make(cache, method, seed, group)

    def _missing(self) -> Iterator[tuple[Method, int, list[Limits]]]:
        for seed in self.settings.all_seeds():
            for method in self.run.methods:
                budgets = [
                    limits
                    for limits in self.run.budgets
                    if not self.run.folder.has(
                        (method.name, limits.eps, seed),
                        method.trial_count(self._problem(self.caches[0], limits)),
                    )
                ]
                if budgets:
                    yield method, seed, budgets

    def _make(self, cache: TrainingCache, method: Method, seed: int, budgets: Sequence[Limits]) -> Task[None]:
        """Train on one split. The task of whichever split ends last writes the row."""
        earlier: list[Parameters] = []
        for limits in budgets:
            by_split = self.trials[method.name, limits.eps, seed]
            own = by_split[cache.split] = yield from self._train(cache, method, limits, seed, earlier)
            tried = [trial.record["parameters"] for trial in own if "parameters" in trial.record]
            earlier += [each for each in tried if each not in earlier]
            if len(by_split) == len(self.caches):
                trials = [by_split.pop(split) for split in range(len(self.caches))]
                chosen = [each[method.choose([trial.score for trial in each])] for each in trials]
                folder, info = self.run.folder, self.run.manifest["methods"][method.name]
                folder.add(
                    row := (yield from write_row(folder.path, method, info, limits, seed, trials, chosen))
                )
                self.run.display.on_row(row.result, row.tables["budgets"])

    def _train(
        self, cache: TrainingCache, method: Method, limits: Limits, seed: int, earlier: Sequence[Parameters]
    ) -> Task[list[Trial]]:
        """Return the trainings that one row chooses from on one split."""
        problem, trial = (
            self._problem(cache, limits),
            partial(cache.trial, seed=seed, method=method, limits=limits),
        )
        if method.search_space(problem):
            name = row_name(method.name, limits.eps, seed) + (
                "" if cache.fold is None else f"-fold{cache.fold}"
            )

            def train(parameters: Parameters) -> Task[Trial]:
                return trial(Training(method, limits, parameters), in_search=True)

            return (
                yield from search(method, problem, seed, train, partial(self.run.optuna.save, name), earlier)
            )
        trials, trainings = [], method.trainings(problem)
        if (
            method.branches
            and self.settings.share_budgets
            and (stem := stem_of(limits, self.run.budgets, cache.plan))
        ):
            trials.append((yield from trial(replace(trainings[0], stem=stem))))
            if stem == limits or trials[0].score.reading.excess <= 0:
                return trials
        self.run.scheduler.start(job for each in trainings for job in cache.jobs(each, seed))
        for training in trainings:
            trials.append((yield from trial(training)))
        return trials

    def _problem(self, cache: TrainingCache, limits: Limits) -> Problem:
        return cache.validator.problem(limits, cache.plan.regularizer)
