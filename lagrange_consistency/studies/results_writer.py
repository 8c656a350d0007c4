"""The results writer turns chosen checkpoints into a row: its model, its predictions and its figures."""

import io
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency import storage
from lagrange_consistency.logic.repair import decide
from lagrange_consistency.methods.method import Method
from lagrange_consistency.models.calibration import Calibration
from lagrange_consistency.models.patients import PatientHashes
from lagrange_consistency.models.saved import Model
from lagrange_consistency.results.format import KEY, TABLES, TRUTH, TUNED, attributions_file, row_name
from lagrange_consistency.results.frontier import ACCURACIES, undominated
from lagrange_consistency.results.rows import Lines, Row
from lagrange_consistency.settings import Limits
from lagrange_consistency.spreadsheets import write_csv
from lagrange_consistency.studies.data import StudyData
from lagrange_consistency.studies.jobs.calls import TestCall, Tested
from lagrange_consistency.studies.jobs.scheduling import Job, Task
from lagrange_consistency.studies.preparation import scored_rows
from lagrange_consistency.studies.scoring import Score, describe_rates, frontier_figures, score
from lagrange_consistency.studies.trainings import Trial
from lagrange_consistency.studies.verdict import verdict, was_once_learnt

Logits = tuple[Tensor, Tensor]
Point = tuple[Trial, int]  # a training, and one checkpoint of it


def write_row(
    folder: Path,
    method: Method,
    info: dict[str, Any],
    limits: Limits,
    seed: int,
    trials: Sequence[Sequence[Trial]],
    chosen: Sequence[Trial],
) -> Task[Row]:
    """Score a row whose choices are all made, and write its files.

    Args:
        folder: The results folder.
        method: The row's method, of which `info` is stored.
        trials: For each split of the data, the trainings that the row is charged for.
        chosen: For each split, the one that was chosen. The last one's model is saved.
    """
    key: dict[str, Any] = dict(zip(KEY, (method.name, limits.eps, seed), strict=True))
    name, final, charged = row_name(*key.values()), chosen[-1], [trial for each in trials for trial in each]
    data, counter = final.cache.data, final.cache.validator.counter(limits)
    line: dict[str, Any] = (
        key
        | _on_validation(final)
        | {
            "within_target": all(trial.score.reading.excess <= 0 for trial in chosen),
            "trainings": len(charged),
            "seconds": round(sum(trial.record["seconds"] for trial in charged), 2),
            "run_id": "",
            "predictions": f"predictions/{name}.csv" if data.study.score_test else "",
            "model": f"models/{name}.safetensors",
            "code": "+".join(sorted({trial.record["code"] for trial in charged})),
        }
    )
    tables: dict[str, Lines] = {table: [] for table in TABLES}
    tables |= {"trials": [each for own in trials for each in trial_lines(key, own)], "results": [line]}
    files, budgets = [line["model"]], describe_rates(counter)

    if data.study.score_test:
        points = [] if data.folds or not final.cache.spec.rules.findings else _frontier_points(trials[0])
        wanted = [[(trial, trial.checkpoint), *points] for trial in (chosen[:-1] or chosen)]
        tested: dict[int, Tested] = {}
        yield [_test_job(name, own, tested) for own in wanted]
        logits = [_by_point(own, tested[own[0][0].cache.split]) for own in wanted]
        models = [_model(trial, method) for trial in chosen]
        scored, changed = _score(data, limits, models, [each[0] for each in logits])
        line |= scored.summary | {"changed": changed}
        aimed = final.record["eps"] is not None or final.in_search
        steered = any(name.startswith("target/") for name in final.record["history"][-1])
        learnt = was_once_learnt(final.record["history"], final.cache.spec.rules)
        slack = steered and not any(final.multipliers.values()) and not method.changes_answers
        line["verdict"] = verdict(line, aimed, slack, learnt)
        budgets = [each | {"pooled": bool(data.folds)} for each in scored.budgets]
        model, model.bounds = models[-1], budgets
        tables["findings"] = [key | each for each in scored.findings]
        tables["frontier"] = [
            key
            | _frontier_line(
                point, frontier_figures(final.cache.validator, scored_rows(data), model.decode(*own))
            )
            for point, own in zip(points, logits[0][1:], strict=True)
        ] or [key | _frontier_line((final, final.checkpoint), line)]
        write_csv(folder / line["predictions"], scored.predictions)
        files.append(line["predictions"])
        if maps := tested[0].attributions:
            files.append(attributions_file(line["predictions"]))
            _save_arrays(folder / files[-1], maps)
    else:
        model = _model(final, method)
        model.bounds = budgets
    model.save(folder / line["model"])

    for budget, rate, target in zip(budgets, *final.score.reading, strict=True):
        steering = {
            "validation_rate": rate,
            "target": target,
            "multiplier": final.multipliers.get(budget["name"]),
        }
        tables["budgets"].append(key | budget | steering)
    row = Row(tables, info, asdict(limits), {file: (folder / file).stat().st_size for file in files})
    row.save(folder)
    return row


def trial_lines(key: dict[str, Any], trials: Sequence[Trial]) -> Lines:
    """Return the lines of trials.csv for one row's trainings on one split."""
    return [
        key
        | {"fold": trial.record["fold"], "trial": number, **_on_validation(trial)}
        | {"seconds": trial.record["seconds"], **{name: trial.record["plan"][name] for name in TUNED}}
        for number, trial in enumerate(trials, 1)
    ]


def write_truth(folder: Path, data: StudyData) -> None:
    """Write the labels of the scored images, in the order of every predictions file."""
    (dataset, validator), rows = data.splits[0], np.sort(scored_rows(data))
    truth = {name: getattr(dataset.cohort, name)[rows] for name in ("groups", "classes", "findings")}
    truth["paths"] = np.array([str(dataset.cohort.paths[row]) for row in rows])
    truth["marked"] = validator.facts.marked[rows]
    if dataset.boxes is not None:
        truth["boxes"] = dataset.boxes[rows]
    _save_arrays(folder / TRUTH, truth)


def _frontier_points(trials: Sequence[Trial]) -> list[Point]:
    """Return the checkpoints that no other beats on validation in both inconsistency and accuracy."""
    points = [(trial, checkpoint) for trial in trials for checkpoint in range(len(trial.scores))]
    scores = [trial.scores[checkpoint] for trial, checkpoint in points]
    rates, accuracies = np.array([(each.inconsistency, each.accuracy) for each in scores]).T
    return [points[index] for index in undominated(rates, accuracies)]


def _frontier_line(point: Point, on_test: dict[str, Any]) -> dict[str, Any]:
    trial, checkpoint = point
    own = trial.scores[checkpoint]
    chosen_by = {"validation_inconsistency": own.inconsistency, "validation_accuracy": own.accuracy}
    figures = {name: on_test[name] for name in ["inconsistency", *ACCURACIES]}
    return {"training": trial.name, "checkpoint": checkpoint} | chosen_by | figures


def _by_training(points: Sequence[Point]) -> dict[str, list[int]]:
    checkpoints: dict[str, list[int]] = {}
    for trial, checkpoint in points:
        checkpoints.setdefault(trial.name, []).append(checkpoint)
    return checkpoints


def _test_job(name: str, points: Sequence[Point], tested: dict[int, Tested]) -> Job:
    trial = points[0][0]
    cache = trial.cache

    def prepare() -> TestCall:
        trainings = [(cache.content(each), wanted) for each, wanted in _by_training(points).items()]
        return TestCall(cache.data, cache.split, cache.plan, trainings, with_attributions=cache.split == 0)

    keep = partial(tested.__setitem__, cache.split)
    return Job(f"test-{name}-{cache.split}", f"scoring {name}", prepare, keep, None, trial.in_search, True)


def _by_point(points: Sequence[Point], tested: Tested) -> list[Logits]:
    found = {
        (name, checkpoint): (torch.from_numpy(classes), torch.from_numpy(findings))
        for (name, wanted), own in zip(_by_training(points).items(), tested.logits, strict=True)
        for checkpoint, (classes, findings) in zip(wanted, own, strict=True)
    }
    return [found[trial.name, checkpoint] for trial, checkpoint in points]


def _model(trial: Trial, method: Method) -> Model:
    """Build a trial's model, with probabilities that are calibrated on the validation labels."""
    cache, cohort = trial.cache, trial.cache.dataset.cohort
    finished = cache.finished(trial.name)
    on_validation = cache.validator.outputs(
        cache.validation_logits(finished, trial.checkpoint), cache.validator.rows
    )
    labels = ((cohort.classes[rows], cohort.findings[rows]) for rows in map(cohort.rows, ("val", "train")))
    seen = np.flatnonzero(np.isin(cohort.split, ("train", "val")))
    ids = cohort.group_ids
    return Model(
        finished.restore(cache.spec, trial.checkpoint),
        cohort.rules,
        cache.dataset.preprocessing,
        cache.description["backbone"],
        repaired=method.repairs,
        confidence=cache.validator.confidence,
        seen=cache.dataset.hashes[seen],
        calibration=Calibration.fit(cohort.rules, on_validation[:2], next(labels), next(labels)),
        method=method if method.has_own_decoding else None,
        seen_patients=None if ids is None else PatientHashes.of([ids[row] for row in seen.tolist()]),
        code=trial.record["code"],
    )


def _score(
    data: StudyData, limits: Limits, models: Sequence[Model], logits: Sequence[Logits]
) -> tuple[Score, float]:
    """Score the pooled test logits of all splits. Also return the share of answers that decoding changed."""
    validator, rows = data.splits[-1].validator, scored_rows(data)
    order, rules = np.argsort(rows), validator.cohort.rules

    def pooled(parts: Sequence[Sequence[Any]]) -> Any:
        return tuple(torch.cat(list(map(torch.as_tensor, each)))[order] for each in zip(*parts, strict=True))

    def own_view(parts: Logits) -> Logits:
        return (parts[0][:, 0], parts[1][:, 0]) if validator.has_masks else parts

    pairs = list(zip(models, logits, strict=False))  # with folds, the last model has no test images
    decoded = pooled([model.decode(*each) for model, each in pairs])
    classes, findings = pooled([model.probabilities(*own_view(each)) for model, each in pairs])
    scored = score(
        validator, validator.counter(limits), rows[order], decoded, (classes.numpy(), findings.numpy())
    )
    before, after = (decide(*own_view(each), rules) for each in (pooled(logits), decoded))
    changed = (before[0] != after[0]) | (before[1] != after[1]).any(dim=1)
    return scored, changed.double().mean().item()


def _on_validation(trial: Trial) -> dict[str, Any]:
    reading = trial.score.reading
    weights = [f"{each:g}" if isinstance(each, float) else str(each) for each in trial.record["weights"]]
    return {
        "training": trial.name,
        "weights": " ".join(weights),
        "validation_accuracy": trial.score.accuracy,
        "within_target": reading.excess <= 0,
        "target_used": float(np.nanmax(reading.rates / reading.targets, initial=0)),
    }


def _save_arrays(file: Path, arrays: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    storage.write_bytes(file, buffer.getvalue())
