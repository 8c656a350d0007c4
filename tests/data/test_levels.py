import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lagrange_consistency.data import survey
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.picture import Picture
from lagrange_consistency.data.ranges import robust_range, spread_of
from tests.data.image_files import cohort_of, dataset_of, deepen, dicom, predicted, save, scene

SCENES = np.array([scene(seed) for seed in range(10)])


@pytest.fixture
def files(tmp_path):
    def write(name, images):
        return [save(tmp_path / f"{row}-{name}", image) for row, image in enumerate(images)]

    return write


def test_an_offset_leaves_the_grey_levels(task, files):
    images = dataset_of(task, files("a.png", SCENES.astype(np.uint16) + 32700)).images[..., 0]
    assert (
        np.ptp(images, axis=(1, 2)).min() > 180 and np.corrcoef(images.ravel(), SCENES.ravel())[0, 1] > 0.999
    )


@pytest.mark.parametrize(
    ("rows", "width", "value"), [(1, 1, 65535), (10, 20, 65535), (10, 2, 40000), (1, 20, 40000)]
)
def test_hot_pixels_do_not_decide(task, files, rows, width, value):
    deep, expected = deepen(SCENES), SCENES.copy()
    deep[:rows, 0, :width], expected[:rows, 0, :width] = value, 255
    assert np.array_equal(dataset_of(task, files("a.png", deep)).images[..., 0], expected)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.floats(0.01, 200), st.integers(-30000, 30000))
def test_any_scale_keeps_its_values_and_many_levels(gain, offset):
    values = SCENES * gain + offset
    black, white = robust_range([spread_of(Picture(each, each.shape)) for each in values])
    assert black <= values.min() and values.max() <= white and np.ptp(values) >= 0.39 * (white - black)


OTHER_DEPTHS = {
    "12.png": (deepen(SCENES), (0, 4095)),
    "8-in-16.png": (SCENES.astype(np.uint16), (0, 255)),
    "float.tif": (SCENES.astype(np.float32) / 255, (0, 1)),
    "offset.png": (SCENES.astype(np.uint16) + 32768, (32768, 33023)),
}


@pytest.mark.parametrize("trained", ["8.png", "12.png", "float.tif"])
def test_another_depth_is_read_alike_or_refused_until_stated(task, files, refusal, trained):
    depths = OTHER_DEPTHS | {"8.png": (SCENES, None)}
    stored = json.dumps(asdict(dataset_of(task, files(trained, depths[trained][0])).preprocessing))
    model = Preprocessing(**json.loads(stored))
    for name, (images, grey_range) in depths.items():
        paths = files(name, images)
        if name not in (trained, "8.png"):
            assert "--grey-range" in refusal(predicted, paths, model)
            assert "`grey_range" in refusal(load_dataset, cohort_of(task, [], paths), 0, None, model)
            cohort = cohort_of(task, [], paths, grey_range=str(list(grey_range)))
            assert np.array_equal(load_dataset(cohort, 0, preprocessing=model).images[..., 0], SCENES)
        options = {} if name in (trained, "8.png") else {"grey_range": grey_range}
        assert np.array_equal(predicted(paths, model, **options)[..., 0], SCENES)


def test_a_stated_range_is_checked_and_kept(task, files, refusal):
    paths = files("a.png", deepen(SCENES))
    plain, stated = dataset_of(task, paths), dataset_of(task, paths, grey_range="[0, 8190]")
    assert plain.fingerprint() != stated.fingerprint()
    assert np.abs(predicted(paths, stated.preprocessing)[..., 0] - SCENES / 2).max() < 0.6
    assert "black or white" in refusal(lambda: predicted(paths, plain.preprocessing, grey_range=(0, 1)))
    assert "two numbers" in refusal(lambda: predicted(paths, plain.preprocessing, grey_range=(9, 1)))


def test_dim_and_bright_images_pass_and_change_nothing(task, files):
    train = files("a.png", deepen(SCENES, 2000) + 3000)
    odd = files(
        "b.png", [deepen(scene(20), 400), deepen(scene(21), 2000) + 6000, np.zeros((32, 32), np.uint16)]
    )
    alone, together = dataset_of(task, train), dataset_of(task, train, odd)
    assert alone.preprocessing == together.preprocessing
    dim, bright, blank = (predicted(path, alone.preprocessing)[0] for path in odd)
    assert dim.max() < 30 and len(np.unique(dim)) > 9 and np.ptp(bright) > 60 and not blank.any()


def test_training_images_on_two_scales_are_refused(task, files, refusal):
    paths = files("a.png", deepen(SCENES[:7], 1023)) + files("b.png", deepen(SCENES[7:], 65000))
    assert "different scales" in refusal(dataset_of, task, paths)


def test_twelve_bits_declared_as_sixteen(task, files, tmp_path, refusal):
    model = dataset_of(task, files("a.png", SCENES)).preprocessing
    right, wrong = (dicom(tmp_path / f"{bits}.dcm", deepen(SCENES[0]), bits=bits) for bits in (12, 16))
    assert np.array_equal(predicted(right, model)[0, ..., 0], SCENES[0])
    assert "declares 16 bits" in refusal(predicted, wrong, model)
    assert np.ptp(dataset_of(task, [wrong]).images) > 200


def test_colour_and_grey_are_not_mixed_up(task, files, refusal):
    greys, colours = files("a.png", SCENES), files("b.png", np.stack([SCENES, SCENES // 2, 0 * SCENES], -1))
    for trained, given_paths in [(greys, colours), (colours, greys)]:
        model = dataset_of(task, trained).preprocessing
        assert "--grey" in refusal(predicted, given_paths[0], model)
        assert "`grey: true`" in refusal(load_dataset, cohort_of(task, [], given_paths), 0, None, model)
        assert len(predicted(given_paths, model, grey=True)) == 10
    assert len(predicted(colours, dataset_of(task, colours, grey="true").preprocessing)) == 10
    marked = np.stack([SCENES] * 3, -1)
    marked[:, 0, :9] = (255, 255, 0)
    model = dataset_of(task, greys).preprocessing
    assert np.array_equal(predicted(files("c.png", marked), model)[:, 1:, :, 0], SCENES[:, 1:])


def test_training_images_that_the_sample_missed(task, files, monkeypatch):
    monkeypatch.setattr(survey, "SURVEYED", 2)
    images = [SCENES[0], deepen(SCENES[1]), np.dstack(SCENES[2:5]), SCENES[5]]
    paths = files("a.png", images)
    first, second = dataset_of(task, paths), dataset_of(task, paths)
    assert first.preprocessing == second.preprocessing and first.preprocessing.channels == 1
    assert np.array_equal(first.images[1, ..., 0], SCENES[1])
