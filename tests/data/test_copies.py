import numpy as np
import pytest
from PIL import Image

from lagrange_consistency.data import copies
from lagrange_consistency.data.copies import check_leaks
from tests.data.image_files import dataset_of, deepen, dicom, save, scene


def turned(path, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    return save(path, np.rot90(pixels), exif=exif, quality=85)


SAVED = {
    "95.jpg": lambda path, pixels: save(path, pixels, quality=95),
    "40.jpg": lambda path, pixels: save(path, pixels, quality=40),
    "turned.jpg": turned,
    "lossy.webp": save,
    "12.png": lambda path, pixels: save(path, deepen(pixels)),
    "offset.png": lambda path, pixels: save(path, pixels.astype(np.uint16) + 32768),
    "float.tif": lambda path, pixels: save(path, pixels.astype(np.float32) / 255),
    "10.dcm": lambda path, pixels: dicom(path, 1023 - deepen(pixels, 1023), "MONOCHROME1", 10),
}


@pytest.mark.parametrize("size", [16, 64])
@pytest.mark.parametrize("name", SAVED)
def test_copies_are_found_and_only_they(task, tmp_path, refusal, name, size):
    scenes = [scene(seed, (45, 60)) for seed in range(4)]
    spotted = scenes[1].copy()
    spotted[20:24, 20:24] ^= 128
    train = [save(tmp_path / f"{row}.png", scenes[row]) for row in (0, 1)]
    train += [SAVED[name](tmp_path / f"{row}-{name}", scenes[row]) for row in (2, 3)]
    test = [
        SAVED[name](tmp_path / f"copy-{name}", scenes[0]),
        SAVED[name](tmp_path / f"other-{name}", spotted),
    ]
    dataset = dataset_of(task, train, test, size=size)
    assert dataset.copies[0] == dataset.copies[4] and len(set(dataset.copies)) == 5
    assert f"0.png' (train) = '{test[0]}' (test)" in refusal(check_leaks, dataset)
    left = dataset_of(task, train, test, size=size, duplicate_images="leave_out")
    assert left.cohort.split.tolist() == ["", "train", "train", "train", "", "test"]


def test_large_colour_jpegs_and_their_copies(task, tmp_path):
    pixels = np.dstack([scene(seed, (1000, 1100)) for seed in range(3)])
    paths = [
        save(tmp_path / name, pixels, quality=q) for name, q in [("a.jpg", 90), ("b.jpg", 60), ("c.bmp", 0)]
    ]
    assert len(set(dataset_of(task, paths).copies)) == 1


def test_a_brighter_picture_is_no_copy_but_a_deeper_one_is(task, tmp_path):
    deep = deepen(scene(0))
    paths = [save(tmp_path / f"{row}.png", each) for row, each in enumerate([deep, deep + 90, deep // 4])]
    found = dataset_of(task, paths[:2]).copies, dataset_of(task, paths[::2]).copies
    assert [len(set(each)) for each in found] == [2, 1]


def test_blank_and_nearly_identical_images_cost_little(task, tmp_path, monkeypatch):
    opened, decode = [], copies.decode
    monkeypatch.setattr(copies, "decode", lambda path: opened.append(path) or decode(path))
    monkeypatch.setattr(copies, "PATIENCE", 10)
    rng = np.random.default_rng(0)
    images = [np.full((32, 32), level) for level in range(50)] + list(rng.integers(99, 102, (50, 32, 32)))
    images += list(scene(0) + rng.integers(-12, 12, (200, 32, 32)))
    paths = [
        save(tmp_path / f"{row}.jpg", each.astype(np.uint8), quality=95) for row, each in enumerate(images)
    ]
    assert len(set(dataset_of(task, paths).copies)) == 300 and 0 < len(opened) <= 22
