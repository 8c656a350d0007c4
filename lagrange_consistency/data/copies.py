"""Finds the rows that show the same picture, and keeps them out of different splits.

Files with equal pixels have equal hashes. For the rest, a search among tiny thumbnails proposes pairs, the
cached images discard most of them, and the files themselves decide.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency import storage
from lagrange_consistency.data.cache import FORMAT, Cached, cache_root, cached_images
from lagrange_consistency.data.dataset import Dataset, Preprocessing
from lagrange_consistency.data.decoding import decode
from lagrange_consistency.data.images import placement
from lagrange_consistency.data.likeness import LUMINANCE, same_picture
from lagrange_consistency.data.parallel import QUICK_FILE, in_parallel
from lagrange_consistency.data.schema import Cohort
from lagrange_consistency.errors import InputError

NEIGHBOURS = 3  # proposed for each image
# The largest distance between copies' thumbnails of 4 and of 16 px, when each has mean 0 and length 1.
COARSE_DISTANCE, FINE_DISTANCE = 0.2, 0.4
# The closest pairs are opened first. The search ends after this many, and this share of the images, in a row
# were no copies, so that thousands of nearly identical images cost little.
PATIENCE, PATIENCE_SHARE = 300, 0.005
_AT_ONCE = 2**22  # bytes of cached images


def check_leaks(dataset: Dataset) -> None:
    """Raise if two splits hold the same picture, or crops of it."""
    cohort = dataset.cohort
    rows = np.flatnonzero(cohort.split != "")
    _, first, inverse = np.unique(dataset.copies[rows], return_index=True, return_inverse=True)
    twins = rows[first[inverse]]
    leaks = np.flatnonzero(cohort.split[rows] != cohort.split[twins])
    if len(leaks):
        pairs = "; ".join(
            " = ".join(f"{cohort.names[row]!r} ({cohort.split[row]})" for row in (twins[leak], rows[leak]))
            for leak in leaks[:10]
        )
        more = f"; and {len(leaks) - 10:,} more" if len(leaks) > 10 else ""
        if cohort.paths[twins[leaks[0]]] == cohort.paths[rows[leaks[0]]]:
            hint = "Give all the rows of an image one group and one split"
            raise InputError(f"crops of one image leak between splits: {pairs}{more}. {hint}")
        same = (dataset.hashes[twins[leaks]] == dataset.hashes[rows[leaks]]).all()
        what = "identical images" if same else "copies of a picture, in another format or depth,"
        hint = "Remove them, or set `duplicate_images: leave_out`"
        raise InputError(f"{what} leak between splits: {pairs}{more}. {hint}")


def without_copies(cohort: Cohort, pictures: np.ndarray) -> Cohort:
    """Set every copy aside: their labels may disagree, and none has a better claim than another."""
    copies = pd.Index(pictures).duplicated(keep=False)
    files = pd.Series([str(cohort.paths[row]) for row in np.flatnonzero(copies)], dtype=object)
    copies[copies] = files.groupby(pictures[copies]).transform("nunique") > 1  # crops of one file are none
    if not copies.any():
        return cohort
    note = f"Set aside {copies.sum():,} images that have an identical twin, such as "
    note += f"{cohort.names[copies.argmax()]!r}."
    return replace(cohort, split=np.where(copies, "", cohort.split), notes=(*cohort.notes, note))


def find_copies(
    paths: Sequence[Path], preprocessing: Preprocessing, facts: np.ndarray, whole: Cached | None
) -> np.ndarray:
    """Return each row's content hash, or the lowest hash among its copies. The answer is cached.

    `whole` holds the uncropped images, if they are at hand.
    """
    hashes, rows, inverse = np.unique(facts["hash"].astype(np.uint64), return_index=True, return_inverse=True)
    if not facts["converted"].any():  # lossless 8-bit files are copies only if their pixels are equal
        return hashes[inverse]
    file = cache_root() / f"{storage.digest(FORMAT, hashes, preprocessing)}.json"
    with suppress(OSError, ValueError, IndexError, TypeError):
        return hashes[_lowest(len(hashes), storage.read_json(file))][inverse]
    whole = whole or cached_images(paths, replace(preprocessing, size=32, crop=False), None)
    links = _confirmed(_proposed(whole, rows), [paths[row] for row in rows])
    storage.write_json(file, links)
    return hashes[_lowest(len(hashes), links)][inverse]


def _lowest(count: int, links: list[list[int]]) -> np.ndarray:
    """Give each of `count` images the lowest index that `links` connect it to."""
    if not links:
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), shape=(count, count))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def _proposed(cached: Cached, rows: np.ndarray) -> np.ndarray:
    """Return the pairs [M, 2] of positions in `rows` that look alike, the closest first."""
    from scipy.spatial import KDTree

    fine, facts = _thumbnails(cached, rows), cached.facts[rows]
    coarse = _unit(fine.reshape(-1, 4, 4, 4, 4).sum(axis=(2, 4)).reshape(-1, 16))
    # The shape as two more coordinates keeps images of different shapes apart.
    usable = np.flatnonzero(fine.any(axis=1))
    points = np.column_stack([coarse, facts["shape"]])[usable]
    if len(points) < 2:
        return np.zeros((0, 2), dtype=np.int64)
    points[:, :16] += np.random.default_rng(0).normal(0, 1e-5, (len(points), 16))  # equal points slow a tree
    tree, asking = KDTree(points, balanced_tree=False), np.flatnonzero(facts["converted"][usable])
    near = tree.query(points[asking], NEIGHBOURS + 1, eps=3, distance_upper_bound=COARSE_DISTANCE)[1]
    pairs = np.column_stack([np.repeat(asking, NEIGHBOURS + 1), near.ravel()])
    pairs = np.sort(pairs[(pairs[:, 1] < len(points)) & (pairs[:, 0] != pairs[:, 1])], axis=1)
    pairs = usable[np.column_stack(np.divmod(np.unique(pairs @ [len(points), 1]), len(points)))]
    parts = np.array_split(pairs, len(pairs) // 4096 + 1)
    distances = np.concatenate(
        [np.linalg.norm(fine[part[:, 0]] - fine[part[:, 1]], axis=1) for part in parts]
    )
    order = np.argsort(distances, kind="stable")
    return pairs[order[distances[order] <= FINE_DISTANCE]]


def _thumbnails(cached: Cached, rows: np.ndarray) -> np.ndarray:
    """Average each image's brightness, without its black border, into 16 by 16 cells: float32 [N, 256]."""
    size, channels = cached.pixels.shape[2:]
    extents = cached.facts["extent"][rows]
    sides = np.rint(extents * size / extents.max(axis=1, keepdims=True)).astype(np.int64)
    thumbnails = np.empty((len(rows), 256), dtype=np.float32)
    count = max(1, _AT_ONCE // (size * size * channels))
    for members in pd.Series(rows).groupby(sides @ [size + 1, 1]).indices.values():
        top, left, height, width = placement(extents[members[0]], size)
        down, across = _cells(height), _cells(width).T
        members = members[np.argsort(rows[members])]  # the order on disk
        for start in range(0, len(members), count):
            part = members[start : start + count]
            images = cached.pixels[rows[part], top : top + height, left : left + width].astype(np.float32)
            grey = images @ LUMINANCE if channels == 3 else images[..., 0]
            grey -= grey[:, :1, :1].copy()  # so that a flat image is exactly 0
            thumbnails[part] = _unit((down @ grey @ across).reshape(-1, 256))
    return thumbnails


def _cells(side: int) -> np.ndarray:
    """Return the weights [16, side] that average a line of pixels into 16 cells."""
    edges, pixels = np.linspace(0, side, 17)[:, None], np.arange(side)
    overlaps = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return (overlaps.clip(0) * 16 / side).astype(np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)


def _confirmed(pairs: np.ndarray, paths: Sequence[Path]) -> list[list[int]]:
    """Open the files of the proposed pairs, and return the pairs that are copies."""

    def check(pair: list[int]) -> bool:
        return same_picture(decode(paths[pair[0]]), decode(paths[pair[1]]))

    links: list[list[int]] = []
    patience = PATIENCE + int(PATIENCE_SHARE * len(paths))
    for start in range(0, len(pairs), patience):
        batch = pairs[start : start + patience].tolist()
        with in_parallel(check, batch, 10 * QUICK_FILE) as results:
            found = list(compress(batch, results))
        if not found:
            break
        links += found
    return links
