"""Do the defaults beat a ten-line script on large images, with the task's crop and without?

The script is frozen DINOv2-small at 224 px with logistic regression, on the study's own folds.
Prints Markdown tables. It resumes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import tyro
import yaml
from rich.console import Console
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.defaults import markdown
from lagrange_consistency import Comparison, compare
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.splits import fold_splits
from lagrange_consistency.training.defaults import FROZEN_BACKBONE

FOLDS = 5
SCORES = ["auc", "balanced_accuracy", "finding_balanced_accuracy", "inconsistency", "budget_used"]


@torch.no_grad()
def ten_lines(task: Path) -> dict[str, float]:
    """Return the script's pooled AUC, from the training images alone and from the validation images too."""
    dataset = load_dataset(read_cohort(task, ()), 224, 224)
    model = timm.create_model(FROZEN_BACKBONE, pretrained=True, num_classes=0, img_size=224).eval()
    config = timm.data.resolve_model_data_config(model)
    mean, std = (255 * torch.tensor(config[name])[:, None, None] for name in ("mean", "std"))
    images = torch.from_numpy(np.array(dataset.images)).permute(0, 3, 1, 2)
    features = torch.cat([model((batch - mean) / std) for batch in images.split(8)]).numpy()
    classes, found = dataset.cohort.classes, {}
    for used in (["train"], ["train", "val"]):
        scores = np.full(len(classes), np.nan)
        for split in fold_splits(dataset, FOLDS)[:FOLDS]:
            seen, test = np.isin(split, used), split == "test"
            fit = make_pipeline(StandardScaler(), LogisticRegression(C=0.01)).fit(
                features[seen], classes[seen]
            )
            scores[test] = fit.predict_proba(features[test])[:, 1]
        scored = ~np.isnan(scores)
        found[f"ten lines, on {' and '.join(used)}"] = roc_auc_score(classes[scored], scores[scored])
    return found


def without_crop(task: Path, folder: Path) -> Path:
    """Write a copy of the task file that has no `crop`."""
    content = yaml.compose(task.read_text())  # as nodes, so that every value stays as it is written
    assert content is not None
    content.value = [(key, value) for key, value in content.value if key.value != "crop"]
    for key, value in content.value:
        if key.value in ("table", "image_folder"):
            value.value = str((task.parent / value.value).absolute())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "whole.yaml").write_text(yaml.serialize(content))
    return folder / "whole.yaml"


def main(
    task: Path = Path("../shared/data/breast/task.yaml"),
    seeds: tuple[int, ...] = (0, 1, 2),
    out: Path = Path("results/large-images"),
) -> None:
    """Cross-validate the defaults and the script on a task of two classes.

    Args:
        task: A task file with `crop`.
        seeds: The seeds.
        out: Where results go.
    """
    for name, own in {"cropped": task, "whole": without_crop(task, out)}.items():
        methods = "lagrangian", "unconstrained", "repair", "lagrangian-repaired"
        study = Comparison(own, seeds=seeds, methods=methods, folds=FOLDS, out=out / name, mlflow=False)
        rows = compare(study, Console(file=sys.stderr)).rows.groupby("method", sort=False)
        ours = rows[SCORES].mean().assign(met=rows["met"].sum().astype(str) + "/" + rows.size().astype(str))
        table = pd.concat([ours, pd.DataFrame({"auc": ten_lines(own)})])
        print(markdown(table.round(3).rename_axis(name).reset_index()), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
