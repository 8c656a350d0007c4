"""`Results` reads a study's folder, in any format that was released."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lagrange_consistency import storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models import prediction_reader
from lagrange_consistency.results import migration
from lagrange_consistency.results.format import (
    FORMAT,
    MANIFEST,
    TABLES,
    TEXT_COLUMNS,
    TRUTH,
    MethodInfo,
    attributions_file,
)


class Results:
    """The results of a study are the tables in its folder. Each has the columns method, eps and seed."""

    def __init__(self, folder: str | Path, manifest: dict[str, Any] | None = None) -> None:
        self.folder = Path(folder)
        self.manifest: dict[str, Any] = manifest or read_manifest(self.folder)
        self.rules = Rules.from_names(**self.manifest["rules"])

    @property
    def finished(self) -> bool:
        return (self.folder / "results.csv").exists()

    @property
    def methods(self) -> dict[str, MethodInfo]:
        """What is known of each method, by its name."""
        return {name: MethodInfo(**about) for name, about in self.manifest["methods"].items()}

    @property
    def rows(self) -> pd.DataFrame:
        """This table has a row for each method, eps and seed."""
        return self.table("results")

    @property
    def budgets(self) -> pd.DataFrame:
        """This table has a row for each rate that had a budget, subgroups included."""
        return self.table("budgets")

    @property
    def findings(self) -> pd.DataFrame:
        """This table has each finding's accuracy."""
        return self.table("findings")

    @property
    def trials(self) -> pd.DataFrame:
        """This table has every training that a row was chosen from, with its validation figures."""
        return self.table("trials")

    @property
    def frontier(self) -> pd.DataFrame:
        """This table has the checkpoints that no other of their row beat on validation, with test figures."""
        return self.table("frontier")

    @cached_property
    def truth(self) -> dict[str, np.ndarray]:
        """These arrays describe the scored images, in the order of every predictions file.

        The keys are `paths` [N], `groups` [N], `classes` [N], `findings` [N, K] and `marked` [N]. An unknown
        label is -1.
        """
        return self._arrays(TRUTH)

    def predictions(self, predictions: str) -> pd.DataFrame:
        """Read a file of the `predictions` column."""
        with reading(self.folder / predictions):
            return prediction_reader.read_predictions(self.folder / predictions, self.rules)

    def decisions(self, predictions: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the predicted class [N] and findings [N, K] in a file of the `predictions` column."""
        return prediction_reader.decisions(self.predictions(predictions), self.rules)

    def probabilities(self, predictions: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities of the classes [N, C] and of the findings [N, K] in such a file."""
        return prediction_reader.probabilities(self.predictions(predictions), self.rules)

    def attributions(self, predictions: str) -> dict[str, np.ndarray] | None:
        """Return a few marked images and their maps, if any were saved for the row of these predictions."""
        if not (self.folder / (name := attributions_file(predictions))).exists():
            return None
        arrays = self._arrays(name)
        return arrays if len(arrays["images"]) else None

    def trainings(self) -> dict[str, dict[str, Any]]:
        """Return each finished training's record, with its `history`, by its name in `training`."""
        files = sorted((self.folder / self.manifest["trainings"]).glob("[!.]*.json"))
        return {file.stem: read_record(file) for file in files}

    def table(self, name: str) -> pd.DataFrame:
        """Read one of `TABLES`. A class may be called None or NA, so only an empty number is missing."""
        file, is_old = self.folder / f"{name}.csv", self.manifest.get("first_format") == 1
        if is_old and name == "frontier" and not file.exists():
            return pd.DataFrame(columns=TABLES[name])
        with reading(file):
            if not file.read_bytes().endswith(b"\n"):
                raise EOFError
            table = pd.read_csv(
                file,
                dtype=dict.fromkeys(TEXT_COLUMNS, str),
                keep_default_na=False,
                na_values=[""],
            )
        table = table.fillna(dict.fromkeys(TEXT_COLUMNS, ""))
        return migration.upgraded_table(name, table, self.manifest) if is_old else table

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        with reading(self.folder / name), (self.folder / name).open("rb") as file:
            return dict(np.load(file))


def read_manifest(folder: Path) -> dict[str, Any]:
    """Read a folder's study.json, as the current format has it."""
    if not (file := folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a results folder: it has no {MANIFEST}")
    with reading(file, "restore it from a copy, or choose another --out"):
        manifest = dict(storage.read_json(file))
        if manifest.get("format") == 1:
            manifest = migration.upgraded_manifest(manifest)
    storage.check_format(manifest.get("format"), FORMAT, file)
    return manifest


def read_record(file: Path) -> dict[str, Any]:
    """Read a training's record, as the current format has it."""
    with reading(file):
        record = dict(storage.read_json(file))
    if record.get("format") == 1:
        return migration.upgraded_record(record)
    storage.check_format(record.get("format"), FORMAT, file)
    return record


@contextmanager
def reading(file: Path, cure: str = "run the study's command again to rebuild it") -> Iterator[None]:
    """Turn whatever a missing or damaged file makes its reader raise into one line that names the file."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is {'damaged' if file.exists() else 'missing'}; {cure}") from error
