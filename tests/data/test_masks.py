import io

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.draft import draft_task
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.report.check import print_check

REGION = np.zeros((32, 32), dtype=bool)
REGION[3:11, 18:29] = True
WHITE = REGION.astype(np.uint8) * 255


@pytest.fixture
def load(task, clean, tmp_path):
    """Loads four images of noise, with the given cells in their column of masks."""

    def call(cells, shape=(32, 32), size=32, paint=None, **keys):
        (tmp_path / "scans").mkdir(exist_ok=True)
        for seed, name in enumerate("abcd"):
            pixels = np.random.default_rng(seed).integers(100, size=shape, dtype=np.uint8)
            Image.fromarray(pixels if paint is None else pixels | paint).save(tmp_path / f"scans/{name}.png")
        lines = [f"{line},{cell}\n" for line, cell in zip(clean.split(), ["mask", *cells], strict=True)]
        return load_dataset(read_cohort(task("".join(lines), **{"ignore_mask": "mask"} | keys)), size, size)

    return call


def palette():
    image = Image.fromarray(REGION.astype(np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


SAVED = {
    "0-255.png": Image.fromarray(WHITE),
    "0-1.png": Image.fromarray(WHITE // 255),
    "1-bit.png": Image.fromarray(REGION),
    "1-bit.tif": Image.fromarray(REGION),
    "palette.png": palette(),
    "16-bit.png": Image.fromarray(REGION.astype(np.uint16) * 65535),
    "16-bit-0-1.png": Image.fromarray(REGION.astype(np.uint16)),
    "float.tif": Image.fromarray(REGION.astype(np.float32)),
    "rgb.bmp": Image.fromarray(WHITE).convert("RGB"),
    "transparent.png": Image.fromarray(np.dstack([np.full((32, 32, 3), 255, np.uint8), WHITE])),
    "noisy.jpg": Image.fromarray(WHITE),
}


@pytest.mark.parametrize("name", SAVED)
def test_masks_are_read_however_they_are_saved(load, tmp_path, name):
    SAVED[name].save(tmp_path / name)
    masks = load([name, "", name, "-"], unknown='"-"').masks
    assert masks.marked.tolist() == [True, False, True, False] and len(masks.pixels) == 1
    read = masks[np.array([2, 1])]
    assert read.dtype == bool and read.shape == (2, 32, 32, 1)
    assert (read[0, ..., 0] == REGION).all() and not read[1].any()


@pytest.mark.parametrize(("name", "size"), [("hair.png", 16), ("hair.png", 224), ("hair.jpg", 32)])
def test_no_marked_pixel_shows_outside_the_resized_mask(load, tmp_path, name, size):
    hair = np.zeros((900, 1300), dtype=np.uint8)
    hair[np.arange(100, 700), np.arange(300, 900)] = hair[800:850, 1000:1200] = 255
    Image.fromarray(hair).save(tmp_path / name, quality=90)
    plain, painted = (load([name] * 4, hair.shape, size, paint) for paint in (None, hair))
    mask, changed = painted.masks[np.arange(4)], plain.images != painted.images
    assert changed.any() and not (changed & ~mask).any() and mask.mean() < 0.2


def test_a_mask_of_another_resolution(load, tmp_path):
    Image.fromarray(WHITE[:21]).save(tmp_path / "small.png")
    mask = load(["small.png"] * 4, shape=(200, 300)).masks[np.array([0])][0, ..., 0]
    assert (mask == np.roll(REGION, 5, axis=0)).all()


def test_blank_masks_are_unmarked(load, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(6, size=(32, 32), dtype=np.uint8)).save(
        tmp_path / "m.jpg"
    )
    dataset = load(["m.jpg", "", "", ""])
    assert not dataset.masks.marked.any() and "no white in 1 of the rows" in dataset.cohort.notes[0]
    assert not load([""] * 4).masks[np.arange(4)].any()


def test_refusals(load, tmp_path, refusal):
    (tmp_path / "bad.png").write_text("text")
    line = refusal(load, ["gone.png", "bad.png", "bad.png", ""])
    assert "2 of 2 masks cannot be read" in line and "row 3: not a PNG" in line and "`mask_folder`" in line
    Image.fromarray(WHITE[:24]).save(tmp_path / "wide.png")
    line = refusal(load, ["", "wide.png", "", ""])
    assert "wide.png' is 32x24" in line and "b.png' is 32x32" in line and "row 3" in line


def test_masks_enter_the_second_part_of_the_fingerprint(load, tmp_path):
    (tmp_path / "masks").mkdir()
    prints = [load([""] * 4, ignore_mask=None).fingerprint()]
    for pixels, cells in [(WHITE, "m,,,"), (WHITE, ",m,,"), (WHITE.T, ",m,,"), (WHITE.T // 255, ",m,,")]:
        Image.fromarray(pixels).save(tmp_path / "masks/m", "PNG")
        prints.append(load(cells.split(","), mask_folder="masks").fingerprint())
    assert len(set(prints)) == 4 and prints[-1] == prints[-2]
    assert len({text.split("-")[0] for text in prints}) == 1


def test_check_and_init(load, tmp_path):
    Image.fromarray(WHITE).save(tmp_path / "m.png")
    Image.fromarray(WHITE * 0).save(tmp_path / "blank.png")
    console = Console(file=io.StringIO(), width=80)
    print_check(load(["m.png", "blank.png", "m.png", ""]).cohort, console, lambda groups: 0.5)
    text = " ".join(console.file.getvalue().split()).partition("Marked images by class")[2]
    assert "none 0 0 0 mild 1 0 0 severe 0 1 0" in text and "val, marked 1 1 0.5000" in text
    draft = draft_task(tmp_path / "labels.csv", tmp_path / "draft.yaml")
    assert "\nimage: image\n" in draft and "\n# ignore_mask: mask " in draft and "blank.png" not in draft
