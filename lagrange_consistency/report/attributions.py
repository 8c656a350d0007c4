"""This figure shows where models look in marked images, before and after the budget."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lagrange_consistency.report.style import WIDTH, styled
from lagrange_consistency.report.text import plain
from lagrange_consistency.report.wording import percent

COLUMNS = 6
OUTLINE = "#22d3ee"

Arrays = Mapping[str, np.ndarray]


def share_inside(attribution: np.ndarray, mask: np.ndarray) -> float | None:
    """Return the share of a map that lies inside the mask, or None if the map is zero everywhere."""
    total = attribution.sum()
    return float(attribution[mask].sum() / total) if total > 0 else None


@styled()
def attribution_maps(models: Mapping[str, Arrays], classes: Sequence[str]) -> Figure:
    """Draw each image above each model's map of it. `models` holds `Results.attributions` by method."""
    first = next(iter(models.values()))
    names = [textwrap.fill(plain(name).plain, 18, max_lines=2, placeholder="…") for name in classes]
    figure = Figure((WIDTH, 2.0 * (1 + len(models))), layout="constrained")
    grid = figure.subplots(1 + len(models), max(COLUMNS, len(first["images"])))
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for column, (image, mask) in enumerate(zip(first["images"], first["masks"], strict=True)):
        label = [*names, "no label"][first["classes"][column]]
        grid[0, column].imshow(image.squeeze(), cmap="gray", vmin=0, vmax=255)
        _annotate(grid[0, column], mask, f"{percent(mask.mean(), 0)} of the area\n{label}")
        for axes, own in zip(grid[1:, column], models.values(), strict=True):
            attribution, before, after = (own[key][column] for key in ("maps", "predicted", "replaced"))
            said = names[before] + f"\n→ {names[after]}" * bool(before != after)
            axes.imshow(attribution, cmap="inferno", vmin=0, vmax=attribution.max() or 1)
            _annotate(axes, mask, f"{percent(share_inside(attribution, mask), 0)} inside\n{said}")
            if before != after:
                axes.xaxis.label.set_color("#b3261e")
    stages = ["Before: ", "After: "] if len(models) > 1 else [""]
    titles = ["Image", *(stage + method for stage, method in zip(stages, models, strict=True))]
    for axes, title in zip(grid[:, 0], titles, strict=True):
        axes.set_ylabel(title)
    return figure


def _annotate(axes: Axes, mask: np.ndarray, caption: str) -> None:
    """Outline the mask along the edges of its pixels, also where it meets the border."""
    edges = np.repeat(np.arange(len(mask) + 1) - 0.5, 2) + np.tile([-0.01, 0.01], len(mask) + 1)
    corners = np.pad(mask.repeat(2, axis=0).repeat(2, axis=1), 1)
    axes.contour(edges, edges, corners, levels=[0.5], colors=OUTLINE, linewidths=1.1).set_clip_on(False)
    axes.set_xlabel(caption)
