"""From chosen checkpoints to the rows and files of a results folder."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lagrange_consistency import storage
from lagrange_consistency.results.reader import KEY
from lagrange_consistency.settings import Limits
from lagrange_consistency.spreadsheets import write_csv
from lagrange_consistency.studies.scoring import score
from lagrange_consistency.training.attributions import attributions
from lagrange_consistency.training.cache import Choice
from lagrange_consistency.training.validation import Validator

FIRST_COLUMNS = [
    *KEY,
    *("incompatibility", "insufficiency", "incompatibility_upper", "insufficiency_upper", "met"),
    *("balanced_accuracy", "auc", "finding_balanced_accuracy", "trainings", "seconds"),
    *("run_id", "predictions", "model"),
]


class ResultsWriter:
    """The only place where test images are looked at: each row is scored once its choices are made."""

    def __init__(self, folder: Path, validators: Sequence[Validator]) -> None:
        self.folder, self.validator = folder, validators[-1]
        tested = np.concatenate([validator.cohort.rows("test") for validator in validators])
        self.order, self.tested = np.argsort(tested), np.sort(tested)
        self.tables: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def add_trials(self, method: str, limits: Limits, seed: int, trials: Sequence[Choice]) -> None:
        for number, trial in enumerate(trials, 1):
            self.tables["trials"].append(
                {"method": method, "eps": limits.eps, "seed": seed, "fold": trial.record["fold"]}
                | {"trial": number, **_on_validation(trial), "seconds": trial.record["seconds"]}
                | {name: trial.record["plan"][name] for name in _TUNED}
            )

    def add_row(
        self, method: str, limits: Limits, seed: int, choices: Sequence[Choice], charged: Sequence[Choice]
    ) -> dict[str, Any]:
        """Score `choices`, one for each split of the data, and save the last one's model."""
        key: dict[str, Any] = {"method": method, "eps": limits.eps, "seed": seed}
        name, repaired = f"{method}-eps{limits.eps}-seed{seed}", method == "repair"
        parts = []
        for choice in choices:
            model, dataset = choice.workshop.model(choice, repaired), choice.workshop.dataset
            if len(rows := dataset.cohort.rows("test")):
                parts.append(model.logits(dataset.images, rows, dataset.masks))
                if len(parts) == 1 and dataset.masks is not None and dataset.masks.marked[rows].any():
                    maps = attributions(model, dataset, rows[dataset.masks.marked[rows]])
                    self._save_arrays(f"attributions/{name}.npz", maps)
        classes, findings = (torch.cat(part)[self.order] for part in zip(*parts, strict=True))
        scored = score(
            self.validator, self.validator.counter(limits), self.tested, (classes, findings), repaired
        )

        final = choices[-1]
        row: dict[str, Any] = key | scored.summary | _on_validation(final)
        row |= {
            "within_target": all(choice.score.reading.excess <= 0 for choice in choices),
            "trainings": len(charged),
            "seconds": round(sum(trial.record["seconds"] for trial in charged), 2),
            "run_id": "",
            "predictions": f"predictions/{name}.csv",
            "model": f"models/{name}.safetensors",
        }
        aimed = final.record["eps"] is not None or len(charged) > len(choices)
        row["verdict"] = _verdict(row, aimed, method == "lagrangian" and not any(final.multipliers.values()))
        model.bounds = scored.budgets
        model.save(self.folder / row["model"])
        write_csv(self.folder / row["predictions"], scored.predictions)

        self.tables["results"].append(row)
        self.tables["findings"] += [key | each for each in scored.findings]
        for budget, rate, target in zip(scored.budgets, *final.score.reading, strict=True):
            steering = {"validation_rate": rate, "target": target}
            self.tables["budgets"].append(
                key | budget | steering | {"multiplier": final.multipliers.get(budget["name"])}
            )
        return row

    def close(self) -> None:
        """Write the tables. results.csv comes last, so a folder that has it is finished."""
        cohort, rows = self.validator.cohort, self.tested
        truth = {name: getattr(cohort, name)[rows] for name in ("groups", "classes", "findings")}
        truth["paths"] = np.array([str(cohort.paths[row]) for row in rows])
        truth["marked"] = (
            np.zeros(len(rows), bool) if self.validator.marked is None else self.validator.marked[rows]
        )
        self._save_arrays("truth.npz", truth)
        for name in ("trials", "findings", "budgets", "results"):
            table = pd.DataFrame(self.tables[name])
            first = FIRST_COLUMNS if name == "results" else KEY
            columns = list(dict.fromkeys([*first, *table.columns]))
            write_csv(self.folder / f"{name}.csv", table.reindex(columns=columns))

    def _save_arrays(self, name: str, arrays: dict[str, Any]) -> None:
        with storage.atomic(self.folder / name) as scratch:
            np.savez_compressed(scratch, **arrays)


_TUNED = ("backbone", "learning_rate", "weight_decay", "batch_size", "regularizer")


def _on_validation(choice: Choice) -> dict[str, Any]:
    reading = choice.score.reading
    with np.errstate(divide="ignore", invalid="ignore"):
        used = np.nanmax(reading.rates / reading.targets, initial=0)
    return {
        "training": choice.record["training"],
        "weights": " ".join(f"{weight:g}" for weight in choice.record["weights"]),
        "validation_accuracy": choice.score.accuracy,
        "within_target": reading.excess <= 0,
        "target_used": float(used),
    }


def _verdict(row: dict[str, Any], aimed: bool, slack: bool) -> str:
    """`aimed`: the method steered or searched for the target. `slack`: its multipliers ended at zero."""
    if not row["met"]:
        return "out of reach" if aimed and not row["within_target"] else "missed"
    if row["collapsed"]:
        return "met by collapse"
    if aimed and not row["within_target"]:
        return "met, but over target"
    return "slack" if slack else "met"
