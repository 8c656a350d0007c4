import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.copies import check_leaks
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.images import IMAGES, read_images
from lagrange_consistency.data.loading import load_dataset, typical_side
from lagrange_consistency.data.splits import check_splits


def noise(seed, shape=(24, 20)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


@pytest.fixture
def put(tmp_path):
    """Writes the clean table's images: a and b train, c validates and d tests."""
    (tmp_path / "scans").mkdir()

    def write(name, pixels):
        Image.fromarray(pixels).save(tmp_path / "scans" / f"{name}.png")

    for seed, name in enumerate("abcd"):
        write(name, noise(seed))
    return write


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that the cache decodes."""
    names, read = [], IMAGES.read
    monkeypatch.setitem(
        vars(IMAGES), "read", lambda path, *rest: names.append(path.stem) or read(path, *rest)
    )
    return names


def test_only_training_images_decide(task, put, refusal):
    cohort = read_cohort(task())
    before = load_dataset(cohort, 64)
    assert (before.preprocessing.size, before.preprocessing.channels) == (24, 1)
    assert np.array_equal(before.images[0, :, 2:22, 0], noise(0))
    put("c", noise(5, (90, 90)) // 9)
    put("d", noise(6, (90, 90)))
    after = load_dataset(cohort, 64)
    assert after.preprocessing == before.preprocessing and np.array_equal(after.images[:2], before.images[:2])
    assert np.array_equal(after.images, read_images(cohort.paths, after.preprocessing))
    assert [load_dataset(cohort, *sizes).preprocessing.size for sizes in [(20,), (8,), (20, 40)]] == [
        20,
        16,
        40,
    ]
    assert load_dataset(cohort, 64, 40, Preprocessing(17, 3)).images.shape == (4, 17, 17, 3)
    assert typical_side(cohort) == 24
    assert [load_dataset(cohort, 64, size, multiple_of=14).images.shape[1] for size in (None, 28, 29)] == [
        28,
        28,
        42,
    ]
    assert "--image-size must be from 16" in refusal(load_dataset, cohort, 64, 0)


def test_colour_unless_grey_is_asked(task, put):
    put("a", noise(0, (24, 24, 3)))
    assert load_dataset(read_cohort(task()), 64).preprocessing.channels == 3
    assert load_dataset(read_cohort(task(grey="true")), 64).preprocessing.channels == 1


def test_deep_images_keep_their_relative_brightness(task, put):
    for name, level in zip("abcd", (4000, 1000, 2000, 8000), strict=True):
        put(name, np.full((16, 16), level, np.uint16))
    dataset = load_dataset(read_cohort(task()), 64)
    assert dataset.preprocessing.white == 4095
    assert dataset.images[:, 0, 0, 0].tolist() == [249, 62, 125, 249]


def test_a_change_is_noticed_and_leaves_one_private_copy(task, put, decoded, tmp_path):
    cohort = read_cohort(task())
    first = load_dataset(cohort, 64)
    load_dataset(cohort, 64)
    assert sorted(decoded) == list("abcd")
    status = cohort.paths[1].stat()
    put("b", noise(9))
    os.utime(cohort.paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    second = load_dataset(cohort, 64)
    assert decoded[4:] == ["b"]
    assert np.array_equal(second.images[1, :, 2:22, 0], noise(9))
    assert np.array_equal(first.images[1, :, 2:22, 0], noise(1))
    assert (first.hashes != second.hashes).tolist() == [False, True, False, False]
    (pixels,) = (tmp_path / "cache").rglob("pixels*")
    assert pixels.stat().st_mode & 0o077 == 0
    expected = np.array(second.images)
    pixels.write_bytes(b"damaged")
    assert np.array_equal(load_dataset(cohort, 64).images, expected)


def test_unused_caches_are_deleted(task, put, tmp_path):
    cohort = read_cohort(task())
    load_dataset(cohort, 16)
    (old,) = (tmp_path / "cache").rglob("pixels")
    os.utime(old.parent, (0, 0))
    load_dataset(cohort, 17)
    assert not old.exists()


def test_two_loaders_decode_once(task, put, decoded):
    cohort = read_cohort(task())
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: load_dataset(cohort, 64, None, Preprocessing(16, 1)), range(2))
    assert sorted(decoded) == list("abcd") and np.array_equal(first.images, second.images)


def test_a_killed_build_resumes(task, put, decoded, request):
    script = """
import os, sys, pathlib
from lagrange_consistency.data import cache, cohort, loading
cache.CHUNK, cache.SAVE_SECONDS = 2, -1
rows = cohort.read_cohort(pathlib.Path(sys.argv[1]))
loading.load_dataset(rows, 64, progress=lambda *_: os.kill(os.getpid(), 9))
"""
    path = task()
    killed = subprocess.run([sys.executable, "-c", script, path], cwd=request.config.rootpath, timeout=60)
    assert killed.returncode == -signal.SIGKILL
    calls = []
    dataset = load_dataset(read_cohort(path), 64, progress=lambda *counts: calls.append(counts))
    assert decoded == ["c", "d"] and calls == [(4, 4)]
    assert np.array_equal(dataset.images, read_images(dataset.cohort.paths, dataset.preprocessing))


def test_missing_and_unreadable_files(task, put, tmp_path, refusal):
    (tmp_path / "scans/a.png").unlink()
    (tmp_path / "scans/c.png").write_text("")
    message = refusal(load_dataset, read_cohort(task()), 64)
    assert (
        "a.png' (labels.csv row 2: missing)" in message and "c.png' (labels.csv row 4: not a PNG" in message
    )
    put("c", noise(2))
    cohort = read_cohort(task(missing_images="leave_out"))
    assert len(load_dataset(cohort, 64).images) == 3 and "a.png" in cohort.notes[0]


def test_leaks_are_about_full_content(task, put, refusal):
    nearly = noise(0, (200, 200))
    put("a", nearly)
    nearly[0, 0] ^= 1
    put("d", nearly)
    dataset = load_dataset(read_cohort(task()), 16)
    assert np.array_equal(dataset.images[0], dataset.images[3])
    check_leaks(dataset)
    put("d", np.dstack([noise(0, (200, 200))] * 3))
    message = refusal(check_leaks, load_dataset(read_cohort(task()), 16))
    assert "'scans/a.png' (train) = 'scans/d.png' (test)" in message

    table = "image,grade,split\n" + "".join(
        f"scans/{n}.png,{g},train\n" for n, g in zip("abcd", "xxyy", strict=True)
    )
    path = task(table, classes="{x: , y: }", findings=None, group=None, duplicate_images="leave_out")
    cohort = load_dataset(read_cohort(path, ()), 16).cohort
    assert cohort.split.tolist() == ["", "train", "train", ""]
    assert check_splits(cohort) == ["Set aside 2 images that have an identical twin, such as 'scans/a.png'."]
