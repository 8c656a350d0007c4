"""From image files to the square uint8 arrays that a model sees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.decoding import Picture, decode, to_bytes
from lagrange_consistency.data.parallel import in_parallel
from lagrange_consistency.data.search import find_images
from lagrange_consistency.errors import InputError

__all__ = ["find_images", "read_images"]

LISTED = 20  # a message names up to this many unreadable files; of more, only the first few


def read_images(paths: Sequence[Path], preprocessing: Preprocessing) -> np.ndarray:
    """uint8 [N, size, size, channels], exactly as training saw them."""
    size = preprocessing.size
    images = np.empty((len(paths), size, size, preprocessing.channels), dtype=np.uint8)
    problems = {}

    def read(row: int) -> None:
        try:
            images[row] = render(decode(Path(paths[row]), size), preprocessing)
        except InputError as error:
            problems[row] = str(error)

    with in_parallel(read, range(len(paths))) as results:
        list(results)
    if problems:
        raise unreadable(problems, paths)
    return images


def levels(picture: Picture) -> tuple[float, float]:
    """The black and white that hold all of a deep picture. For integers, white is that of its bit depth."""
    low, high = picture.pixels.min().item(), picture.pixels.max().item()
    if isinstance(high, int):
        high = 2 ** max(high, 255).bit_length() - 1
    return float(min(low, 0)), float(high)


def render(picture: Picture, preprocessing: Preprocessing) -> np.ndarray:
    """uint8 [size, size, channels]: the whole picture, centred on black."""
    pixels = picture.pixels
    if pixels.dtype != np.uint8:
        black, white = levels(picture)
        pixels = to_bytes(pixels, min(black, preprocessing.black), max(white, preprocessing.white))
    return fit(255 - pixels if picture.inverted else pixels, picture.shape, preprocessing)


def fit(pixels: np.ndarray, shape: tuple[int, int], preprocessing: Preprocessing) -> np.ndarray:
    """Pixels of uint8 or float32, whose full size is `shape`, scaled into a square of zeros."""
    image, size = Image.fromarray(pixels), preprocessing.size
    if pixels.ndim == 3 and preprocessing.channels == 1:
        image = image.convert("L")
    height, width = (max(1, round(side * size / max(shape))) for side in shape)
    image = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
    square = np.zeros((size, size, preprocessing.channels), dtype=pixels.dtype)
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = np.atleast_3d(np.asarray(image))
    return square


@dataclass(frozen=True)
class Source:
    """A kind of file that becomes a square array."""

    name: str
    decode: Callable[[Path, int], Picture]
    render: Callable[[Picture, Preprocessing], np.ndarray]
    if_missing: str  # what to tell a user whose table names a file that is not there


IMAGES = Source("images", decode, render, "Check `image_folder`, or set `missing_images: leave_out`")


def unreadable(
    problems: Mapping[int, str], paths: Sequence[Path], places: Sequence[str] = (), source: Source = IMAGES
) -> InputError:
    """One error for all the rows that have a problem. Missing files come last, as there may be many."""
    rows = sorted(problems, key=lambda row: (problems[row] == "missing", row))
    shown = rows if len(rows) <= LISTED else rows[: LISTED // 4]
    listed = "; ".join(
        f"{str(paths[row])!r} ({f'{places[row]}: ' if places else ''}{problems[row]})" for row in shown
    )
    more = f"; and {len(rows) - len(shown):,} more" if len(shown) < len(rows) else ""
    if places and "missing" in problems.values():
        more += f". {source.if_missing}"
    return InputError(f"{len(rows):,} of {len(paths):,} {source.name} cannot be read: {listed}{more}")
