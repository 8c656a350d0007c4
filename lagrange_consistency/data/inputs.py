"""Finds and reads the images that a saved model is asked to predict."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lagrange_consistency import collector
from lagrange_consistency.data.cells import SUFFIXES as TABLE_SUFFIXES
from lagrange_consistency.data.cohort import read_task_images
from lagrange_consistency.data.crops import model_regions
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.images import read_with_facts
from lagrange_consistency.data.levels import check_colours, check_set, with_statements
from lagrange_consistency.data.loading import writing_cache
from lagrange_consistency.data.schema import Crop, TaskImages
from lagrange_consistency.data.search import image_column, images_in
from lagrange_consistency.data.table import image_paths, read_table
from lagrange_consistency.errors import InputError, suggest

BATCH_BYTES = 2**26
TASK_SUFFIXES = (".yaml", ".yml")

Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True, eq=False)
class Inputs:
    """These are the images to predict. They are decoded a batch at a time."""

    names: list[str]  # a table's cell, or else the path as the user would type it
    paths: list[Path]
    skipped: dict[str, str]  # each file in a folder that is no image, and why
    preprocessing: Preprocessing
    regions: np.ndarray | None = None

    def batches(self) -> Iterator[np.ndarray]:
        """Yield uint8 [n, size, size, channels], in the order of `names`."""
        settings, levels = self.preprocessing, []
        count = max(1, BATCH_BYTES // (settings.size**2 * settings.channels))
        for start in range(0, len(self.paths), count):
            regions = None if self.regions is None else self.regions[start : start + count]
            images, facts = read_with_facts(self.paths[start : start + count], settings, regions)
            check_colours(images, settings)
            levels.append(facts["levels"])
            yield images
        lows, highs = np.concatenate(levels).T
        check_set(lows, highs, settings, "the images")


@collector.paused()
def read_inputs(
    images: Paths,
    preprocessing: Preprocessing,
    column: str | None = None,
    *,
    sheet: str = "",
    grey_range: Sequence[float] | None = None,
    grey: bool = False,
    masks: Paths | None = None,
    cropped: bool = False,
) -> Inputs:
    """Find the images for a model that was trained with `preprocessing`.

    Args:
        images: Image files, folders of them or tables that list them; or one task file.
        preprocessing: The model's.
        column: The tables' column of images.
        sheet: The workbooks' sheet.
        grey_range: The values of black and of white in images of more than 8 bits.
        grey: Accept colour images for a model of grey ones, and the reverse.
        masks: For a model that crops: a table's column of masks, a folder, or a file for each image.
        cropped: The images are such crops already.
    """
    sources, mask_sources = _listed(images), _listed(masks or [])
    if mask_sources and (cropped or not preprocessing.crop):
        cause = "--cropped says that there is nothing to crop" if cropped else "the model sees whole images"
        raise InputError(f"{cause}; leave out --masks")
    for source in sources:
        if not source.exists():
            raise InputError(f"{source} does not exist")
    skipped: dict[str, str] = {}
    if any(source.suffix.lower() in TASK_SUFFIXES for source in sources):
        if len(sources) > 1:
            raise InputError("give a task file alone, without other images")
        found = read_task_images(sources[0])
    else:
        found, skipped = _find(sources, column, sheet)
    if not found.paths:
        raise InputError("there are no images to predict")
    crop = found.crop
    if mask_sources:
        crop = Crop(preprocessing.margin, _find_masks(mask_sources, sources, found.paths, sheet))
    with writing_cache():
        regions = model_regions(preprocessing, crop, cropped, found.places)
    settings = with_statements(preprocessing, found.grey_range if grey_range is None else grey_range, grey)
    if cropped and settings.crop:  # the bounds on contrast are those of whole images
        settings = replace(settings, least_contrast=0.0, most_contrast=0.0)
    return Inputs(found.names, found.paths, skipped, settings, regions)


def _listed(paths: Paths) -> list[Path]:
    return [Path(each) for each in ([paths] if isinstance(paths, str | Path) else paths)]


def _is_table(source: Path) -> bool:
    return source.is_file() and source.suffix.lower() in TABLE_SUFFIXES


def _find(sources: Sequence[Path], column: str | None, sheet: str) -> tuple[TaskImages, dict[str, str]]:
    """Return the images in files, folders and tables, and the files that the folders hold besides."""
    names: list[str] = []
    paths: list[Path] = []
    skipped: dict[str, str] = {}
    for source in sources:
        if _is_table(source):
            table = read_table(source, [column] if column else [], sheet)
            chosen = column or image_column(table)
            if chosen is None:
                hint = suggest("image", table.columns)
                raise InputError(f"{source}: name the column of images with --column; {hint}")
            names += table[chosen].tolist()
            paths += map(Path, image_paths(table[chosen], source.absolute().parent))
        else:
            found, others = images_in(source) if source.is_dir() else ([source], {})
            names += map(str, found)
            paths += found
            skipped |= others
    return TaskImages(names, paths, names, None, None), skipped


def _find_masks(
    masks: Sequence[Path], sources: Sequence[Path], images: Sequence[Path], sheet: str
) -> list[Path]:
    """Return a mask for each image, from a column, a folder or a list of files."""
    if len(masks) == 1 and masks[0].is_dir():
        return _match_by_name(masks[0], images)
    if len(masks) == 1 and not masks[0].exists() and all(map(_is_table, sources)):
        return _find(sources, str(masks[0]), sheet)[0].paths
    if len(masks) != len(images):
        cure = "give a folder of masks, a table's column, or one file for each image"
        raise InputError(f"there are {len(images):,} images but {len(masks):,} in --masks; {cure}")
    return list(masks)


def _match_by_name(folder: Path, images: Sequence[Path]) -> list[Path]:
    """Find for `a.jpg` the folder's `a.png`, or else its one file that is named like `a_mask.png`."""
    exact, longer = defaultdict(list), defaultdict(list)
    own = {image.resolve() for image in images}
    for mask in images_in(folder)[0]:
        if mask.resolve() not in own:
            exact[mask.stem].append(mask)
            for separator in re.finditer(r"[-_. ]", mask.stem):
                longer[mask.stem[: separator.start()]].append(mask)
    owners: dict[Path, Path] = {}
    for image in images:
        found = exact[image.stem] or longer[image.stem]
        if len(found) != 1 or owners.setdefault(found[0], image) != image:
            cause = "no mask" if not found else "no mask that is clearly the one"
            raise InputError(f"{folder} has {cause} for {str(image)!r}; list images and masks in a table")
    return [(exact[image.stem] or longer[image.stem])[0] for image in images]
