"""A finished study, read from its folder."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lagrange_consistency import storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.spreadsheets import inert

FORMAT = 1
MANIFEST = "study.json"
KEY = ["method", "eps", "seed"]
_TEXT = ("method", "run_id", "predictions", "model", "training", "weights", "collapsed", "verdict")


class Results:
    """The tables of a results folder. All but `truth` have the columns `KEY`."""

    def __init__(self, folder: str | Path, manifest: dict[str, Any] | None = None) -> None:
        self.folder = Path(folder)
        if manifest is None and not (self.folder / MANIFEST).is_file():
            raise InputError(f"{folder} is not a results folder: it has no {MANIFEST}")
        self.manifest: dict[str, Any] = manifest or storage.read_json(self.folder / MANIFEST)
        storage.check_format(self.manifest.get("format"), FORMAT, self.folder / MANIFEST)
        self.rules = Rules.from_names(**self.manifest["rules"])

    @property
    def finished(self) -> bool:
        return (self.folder / "results.csv").exists()

    @property
    def rows(self) -> pd.DataFrame:
        """One row for each method, eps and seed."""
        return self._read("results.csv", _TEXT)

    @property
    def budgets(self) -> pd.DataFrame:
        """One row for each rate that had a budget, subgroups included."""
        return self._read("budgets.csv", ("name",))

    @property
    def findings(self) -> pd.DataFrame:
        return self._read("findings.csv", ("finding",))

    @property
    def trials(self) -> pd.DataFrame:
        """Every training that a row was chosen from, with its validation figures."""
        return self._read("trials.csv", _TEXT)

    @cached_property
    def truth(self) -> dict[str, np.ndarray]:
        """The scored images, in the order of every predictions file. An unknown label is -1.

        The keys are `paths` [N], `groups` [N], `classes` [N], `findings` [N, K] and `marked` [N].
        """
        with np.load(self.folder / "truth.npz") as arrays:
            return dict(arrays)

    def decisions(self, predictions: str) -> tuple[np.ndarray, np.ndarray]:
        """The predicted class [N] and findings [N, K] in a file of the `predictions` column."""
        table = self.predictions(predictions)
        classes = pd.Index([inert(name) for name in self.rules.classes]).get_indexer(table["prediction"])
        return classes, table.iloc[:, 2 : 2 + len(self.rules.findings)].to_numpy(dtype=np.int8)

    def predictions(self, predictions: str) -> pd.DataFrame:
        return self._read(predictions, ("image", "prediction", "broken_rule"))

    def attributions(self, predictions: str) -> dict[str, np.ndarray] | None:
        """A few marked images and their maps, if they were saved for the row with these `predictions`."""
        file = self.folder / "attributions" / f"{Path(predictions).stem}.npz"
        if not file.exists():
            return None
        with np.load(file) as arrays:
            return dict(arrays) if len(arrays["images"]) else None

    def trainings(self) -> dict[str, dict[str, Any]]:
        """The record of each finished training, with its `history`, by the name in the `training` column."""
        files = sorted((self.folder / self.manifest["trainings"]).glob("[!.]*.json"))
        return {file.stem: storage.read_json(file) for file in files}

    def _read(self, name: str, text: tuple[str, ...]) -> pd.DataFrame:
        """A class may be called None or NA, so only an empty number is missing."""
        table = pd.read_csv(
            self.folder / name, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=[""]
        )
        return table.fillna(dict.fromkeys(text, ""))
