"""Several studies of the same data are read as one, in which rows of different recipes stay apart."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.errors import InputError
from lagrange_consistency.export import recipes
from lagrange_consistency.results.format import KEY, TRUTH
from lagrange_consistency.results.reader import Results


class Pooled(Results):
    """These are the rows of several studies, oldest first. Of a row that was repeated, the last counts.

    A method that has several recipes appears under several names, such as `lagrangian (steps 1800)`. The
    settings in `always` are named even where all rows agree on them.

    Attributes:
        differing: The settings in which the recipes differ.
        recipes: What each recipe is, by its number, if their descriptions are too long for the names.
        has_predictions: Each row's predictions and the labels are at hand, as curves and intervals need.
    """

    def __init__(self, studies: Sequence[Results], always: Sequence[str] = ()) -> None:
        _check_same_data(studies)
        self._studies, rows = studies, recipes.described_rows(studies)
        names, self.recipes = recipes.labelled(rows, always)
        self.differing = list(recipes.differing(rows))
        place = {name: position for position, name in enumerate(rows["method"].unique())}
        rows = rows.assign(name=names, place=rows["method"].map(place))
        rows = rows.drop_duplicates(["name", "eps", "seed"], keep="last")
        self._kept = rows.sort_values(["eps", "place", "name", "seed"], ascending=[False, True, True, True])
        methods = {
            line["name"]: studies[line["study"]].manifest["methods"][line["method"]]
            for line in self._kept.sort_values(["place", "name"]).to_dict("records")
        }
        last = studies[-1].manifest
        confidence = min(each.manifest["settings"]["confidence"] for each in studies)
        pooled = {"methods": methods, "settings": last["settings"] | {"confidence": confidence}}
        pooled |= {"ordinal": any(each.manifest.get("ordinal") for each in studies)}
        super().__init__(studies[-1].folder, last | pooled)
        self._labels_from = next((each for each in studies if (each.folder / TRUTH).exists()), None)
        self.has_predictions = self._labels_from is not None and all(
            (studies[study].folder / file).exists() for study, file in rows[["study", "predictions"]].values
        )

    def table(self, name: str) -> pd.DataFrame:
        """Join one table of all studies. A file of the `predictions` column starts with its study."""
        parts = [each.table(name).assign(study=position) for position, each in enumerate(self._studies)]
        lines = pd.concat([each for each in parts if len(each)] or parts[:1])
        kept = self._kept[["study", *KEY]].assign(pooled_name=self._kept["name"])
        table = kept.merge(lines, on=["study", *KEY]) if len(lines) else lines.assign(pooled_name="")
        if name == "results":
            table["predictions"] = table["study"].astype(str) + "/" + table["predictions"]
        return table.assign(method=table["pooled_name"]).drop(columns=["study", "pooled_name"])

    @cached_property
    def truth(self) -> dict[str, np.ndarray]:
        assert self._labels_from is not None
        return self._labels_from.truth

    def predictions(self, predictions: str) -> pd.DataFrame:
        """Read a row's predictions, in the order of `truth` even if its study's table had another."""
        position, _, file = predictions.partition("/")
        table = self._studies[int(position)].predictions(file)
        own, wanted = table["image"].to_numpy(str), self._images
        if np.array_equal(np.sort(own), np.sort(wanted)):
            order = np.argsort(own, kind="stable")[np.argsort(np.argsort(wanted, kind="stable"))]
            return table.iloc[order].reset_index(drop=True)
        theirs = self._studies[int(position)].truth  # the same images under other names
        if not all(np.array_equal(theirs[name], self.truth[name]) for name in ("classes", "findings")):
            raise InputError(
                f"{self._studies[int(position)].folder} has other test images; export it by itself"
            )
        return table

    @cached_property
    def _images(self) -> np.ndarray:
        assert self._labels_from is not None
        first = self._labels_from.rows["predictions"].iloc[0]
        return np.asarray(self._labels_from.predictions(first)["image"].to_numpy(str))


def open_study(folder: str | Path) -> Results:
    """Open a finished study with test figures. Of a tuning study, it is the folder with the most trials."""
    results = Results(folder)
    if not results.finished and (parts := list(results.folder.glob("trials-*/results.csv"))):
        results = max((Results(each.parent) for each in parts), key=lambda each: len(each.trials))
    if not results.finished:
        raise InputError(f"the study in {folder} is not finished; run its command again")
    if results.rows.empty:
        raise InputError(f"no trial in {folder} was within its targets, so it has no results to export")
    if not results.manifest["settings"]["score_test"]:
        raise InputError(f"the study in {folder} has no test figures; run it again without --no-score-test")
    return results


def _check_same_data(studies: Sequence[Results]) -> None:
    first = studies[0]
    for other in studies[1:]:
        if other.manifest["fingerprint"] != first.manifest["fingerprint"]:
            cause = "different images, labels, rules or splits"
        elif other.manifest["settings"].get("folds") != first.manifest["settings"].get("folds"):
            cause = "different --folds"
        else:
            continue
        raise InputError(
            f"{first.folder} and {other.folder} have {cause}, so they cannot be pooled; "
            "export each to a folder of its own"
        )
