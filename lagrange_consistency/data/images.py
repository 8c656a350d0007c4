"""Turns image files into the square uint8 arrays that a model sees."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.decoding import decode
from lagrange_consistency.data.levels import Mismatch, show
from lagrange_consistency.data.parallel import in_parallel
from lagrange_consistency.data.picture import MAX_PIXELS, Picture
from lagrange_consistency.errors import InputError

LISTED = 20  # a message names up to this many unreadable files; of more, only the first few

# What reading a file tells about it, besides its square.
FACTS = np.dtype(
    [
        ("hash", np.int64),  # of the whole file's content
        ("shape", np.int64, 2),  # its height and width at full size
        ("box", np.int64, 4),  # x0, y0, x1, y1 of its region, without the margin
        ("extent", np.float64, 2),  # the height and width of what the square shows, in pixel widths
        ("levels", np.float64, 2),  # the low and high of its `Shown`
        ("converted", np.int64),  # it is lossy, deep or DICOM, so a copy of it may have other values
    ]
)
Box = tuple[int, int, int, int]
# x0, y0, x1, y1 in an image's pixels; or followed by a width and a height, in those of a mask of that size.
Region = Sequence[float]


def read_images(
    paths: Sequence[Path], preprocessing: Preprocessing, boxes: np.ndarray | None = None
) -> np.ndarray:
    """Return uint8 [N, size, size, channels], exactly as training saw them.

    `boxes` are rows of `Dataset.boxes`. Without them the images are not cropped.
    """
    return read_with_facts(paths, preprocessing, boxes)[0]


def read_with_facts(
    paths: Sequence[Path], preprocessing: Preprocessing, regions: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the squares of the files, and their FACTS."""
    size = preprocessing.size
    images = np.empty((len(paths), size, size, preprocessing.channels), dtype=np.uint8)
    facts = np.zeros(len(paths), FACTS)
    problems = {}

    def read(row: int) -> None:
        try:
            region = () if regions is None else regions[row].tolist()
            images[row], facts[row] = _read(Path(paths[row]), preprocessing, region)
        except InputError as error:
            problems[row] = Problem.of(error)

    with in_parallel(read, range(len(paths))) as results:
        list(results)
    if problems:
        raise Unreadable.of(problems, paths)
    return images, facts


def _read(path: Path, preprocessing: Preprocessing, region: Region) -> tuple[np.ndarray, tuple]:
    picture = decode(path, MAX_PIXELS if region else preprocessing.size)
    pixels, *levels = show(picture, preprocessing)
    height, width = picture.shape
    box = (0, 0, width, height)
    if region:
        box = box_in(picture, region)
        x0, y0, x1, y1 = with_margin(box, picture.shape, preprocessing.margin)
        pixels, height, width = pixels[y0:y1, x0:x1], y1 - y0, x1 - x0
    extent = (height if preprocessing.grey_rule == 1 else height * picture.aspect, width)
    converted = picture.lossy or picture.pixels.dtype != np.uint8 or picture.first_reading is not None
    facts = picture.content_hash(), picture.shape, box, extent, levels, converted
    return fit(pixels, extent, preprocessing), facts


def box_in(picture: Picture, region: Region) -> Box:
    """Return a region in whole pixels of the picture. Most of it must lie inside."""
    height, width = picture.shape
    x0, y0, x1, y1, *frame = region
    if frame:
        if aspects_differ(np.array([frame[::-1]]), np.array([picture.shape]))[0]:
            raise InputError(f"is {width}x{height}, but its crop mask is {frame[0]:g}x{frame[1]:g}")
        x0, x1 = (x * width / frame[0] for x in (x0, x1))
        y0, y1 = (y * height / frame[1] for y in (y0, y1))
    left, top, right, bottom = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
    if 2 * max(right - left, 0) * max(bottom - top, 0) < (x1 - x0) * (y1 - y0):
        raise InputError(f"is {width}x{height}, so its box {x0:g}, {y0:g}, {x1:g}, {y1:g} lies outside it")
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def with_margin(box: Sequence[int], shape: Sequence[int], margin: float) -> Box:
    """Grow a box by a share of its width and of its height on each side, up to the edges of the image."""
    x0, y0, x1, y1 = box
    across, down = round(margin * (x1 - x0)), round(margin * (y1 - y0))
    return max(x0 - across, 0), max(y0 - down, 0), min(x1 + across, shape[1]), min(y1 + down, shape[0])


def aspects_differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare shapes [N, 2]. Scaled to the smaller of a pair, they may differ by the rounding of a side."""
    common = np.minimum(first.max(axis=1), second.max(axis=1))[:, None]
    one, other = (shapes * common / shapes.max(axis=1, keepdims=True) for shapes in (first, second))
    return (np.abs(one - other) > 1).any(axis=1)


def placement(extent: Sequence[float], size: int) -> tuple[int, int, int, int]:
    """Return the top, left, height and width of an image inside its square."""
    height, width = (max(1, round(side * size / max(extent))) for side in extent)
    return (size - height) // 2, (size - width) // 2, height, width


def fit(pixels: np.ndarray, extent: Sequence[float], preprocessing: Preprocessing) -> np.ndarray:
    """Scale pixels of uint8 or float32 to the proportions of `extent`, and centre them in a black square."""
    size = preprocessing.size
    if pixels.ndim == 3 and preprocessing.channels == 1:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))
    top, left, height, width = placement(extent, size)
    if pixels.shape[:2] != (height, width):
        image = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
        pixels = np.asarray(image)
    square = np.zeros((size, size, preprocessing.channels), dtype=pixels.dtype)
    square[top : top + height, left : left + width] = np.atleast_3d(pixels)
    return square


@dataclass(frozen=True)
class Source:
    """A source is a kind of file that becomes a square array."""

    name: str
    read: Callable[[Path, Preprocessing, Region], tuple[np.ndarray, tuple]]  # gives the square and its FACTS
    if_missing: str  # what to tell a user whose table names a file that is not there


IMAGES = Source("images", _read, "Check `image_folder`, or set `missing_images: leave_out`")


@dataclass(frozen=True)
class Problem:
    """A problem says why a file was refused. Only a Mismatch has a cure of its own."""

    cause: str
    cure: str

    @classmethod
    def of(cls, error: InputError) -> "Problem":
        return cls(str(error), error.cure if isinstance(error, Mismatch) else "")


class Unreadable(InputError):
    """One error lists all the files that were refused."""

    mismatched: Sequence[int] = ()  # the rows that can be decoded, but are unlike the training images

    @classmethod
    def of(
        cls,
        problems: Mapping[int, Problem],
        paths: Sequence[Path],
        places: Sequence[str] = (),
        source: Source = IMAGES,
    ) -> "Unreadable":
        """Word the error. Missing files come last, as there may be many."""
        rows = sorted(problems, key=lambda row: (problems[row].cause == "missing", row))
        shown = rows if len(rows) <= LISTED else rows[: LISTED // 4]
        listed = "; ".join(
            f"{str(paths[row])!r} ({f'{places[row]}: ' if places else ''}{problems[row].cause})"
            for row in shown
        )
        more = f"; and {len(rows) - len(shown):,} more" if len(shown) < len(rows) else ""
        cures = [problems[row].cure for row in rows if problems[row].cure]
        if places and problems[rows[-1]].cause == "missing":
            cures.append(source.if_missing)
        text = f"{len(rows):,} of {len(paths):,} {source.name} cannot be read: {listed}{more}"
        error = cls(". ".join([text, *dict.fromkeys(cures)]))
        error.mismatched = [row for row in rows if problems[row].cure]
        return error
