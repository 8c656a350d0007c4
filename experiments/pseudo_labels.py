"""Is a task fit for self-training? This measures a model's confident answers on the validation split.

Prints Markdown tables: how often those answers are right, and what each part of the stronger view hides.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import tyro

from experiments.defaults import markdown
from lagrange_consistency import load_model
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.training.augment import augment, draw_changes
from lagrange_consistency.training.defaults import settled_augmentation
from lagrange_consistency.training.scores import balanced_accuracy
from lagrange_consistency.training.self_training import CONFIDENT, draw_strong_changes, strong_view

REPEATS = 3


@torch.no_grad()
def main(task: Path, model: Path, /) -> None:
    """Measure a model that was trained without self-training.

    Args:
        task: The task file.
        model: The saved model.
    """
    saved = load_model(model, "cpu")
    dataset = load_dataset(read_cohort(task), 0, preprocessing=saved.preprocessing)
    cohort, rng = dataset.cohort, np.random.default_rng(0)
    rows = np.tile(cohort.rows("val")[cohort.classes[cohort.rows("val")] >= 0], REPEATS)
    images, truth = torch.from_numpy(dataset.images[rows]), cohort.classes[rows]
    amounts = settled_augmentation(cohort.augmentation)
    strong = torch.from_numpy(draw_strong_changes(len(rows), amounts, rng))
    views = {
        "ordinary": augment(images, torch.from_numpy(draw_changes(len(rows), amounts, rng)))[0],
        "stronger shift, zoom and contrast": augment(images, strong)[0],
        "those, the cut-out and the tint": strong_view(images, strong),
    }
    answers = {
        name: torch.cat([saved.network(batch)[0] for batch in view.split(64)]).softmax(dim=1).numpy()
        for name, view in views.items()
    }
    scores = [(name, balanced_accuracy(own.argmax(axis=1), truth)) for name, own in answers.items()]
    print(markdown(pd.DataFrame(scores, columns=["view", "balanced accuracy"]).round(3)))
    said, sure = answers["ordinary"].argmax(axis=1), answers["ordinary"].max(axis=1) > CONFIDENT
    table = [
        (name, (truth == i).mean(), (said[sure] == i).mean(), (said == truth)[sure & (truth == i)].mean())
        for i, name in enumerate(cohort.rules.classes)
    ]
    columns = ["class", "share of images", "share of confident answers", "right, of its images with one"]
    print(markdown(pd.DataFrame(table, columns=columns).round(3)))
    print(f"Confident: {sure.mean():.1%} of the answers. Right: {(said == truth)[sure].mean():.1%} of those.")


if __name__ == "__main__":
    tyro.cli(main)
