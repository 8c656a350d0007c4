import numpy as np
import pytest

from lagrange_consistency.data.copies import check_leaks
from lagrange_consistency.data.images import read_images
from lagrange_consistency.data.loading import load_dataset, typical_side
from tests.data.image_files import cohort_of, dataset_of, dicom, predicted, save, scene

SHAPE, BOX = (90, 120), (40, 20, 56, 36)
BY_MASK, BY_BOX = "{mask: lesion, margin: 0.25}", "{box: [a, b, c, d], margin: 0.25}"
SCENES = np.array([scene(seed, SHAPE) for seed in range(3)])
CROPS = SCENES[:, 16:40, 36:60, None]


def mask(path, box=BOX, step=1):
    pixels = np.zeros(SHAPE, np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    return save(path, pixels[::step, ::step])


def box_columns(boxes):
    return dict(zip("abcd", zip(*boxes, strict=True), strict=True))


@pytest.fixture
def images(tmp_path):
    (tmp_path / "scans").mkdir()
    return [save(tmp_path / f"scans/{row}.png", each) for row, each in enumerate(SCENES)]


@pytest.fixture
def lesions(tmp_path):
    (tmp_path / "masks").mkdir()
    return {"lesion": [mask(tmp_path / f"masks/{row}_tumour.png", step=1 + row % 2) for row in range(3)]}


def test_masks_and_boxes_crop_before_scaling(task, images, lesions):
    cohort = cohort_of(task, images, (), lesions, crop=BY_MASK)
    by_mask, by_box = (
        load_dataset(cohort, 64),
        dataset_of(task, images, (), box_columns([BOX] * 3), crop=BY_BOX),
    )
    assert typical_side(cohort) == 24
    assert np.array_equal(by_mask.images, CROPS) and np.array_equal(by_box.images, CROPS)
    assert np.array_equal(read_images(images, by_mask.preprocessing, by_mask.boxes), CROPS)
    assert by_mask.fingerprint() == by_box.fingerprint() != dataset_of(task, images).fingerprint()


def test_a_changed_mask_box_or_margin_is_noticed(task, images, lesions):
    moved = (0, 20, 16, 36)
    before = dataset_of(task, images, (), lesions, crop=BY_MASK)
    mask(lesions["lesion"][0], moved)
    after = dataset_of(task, images, (), lesions, crop=BY_MASK)
    assert np.array_equal(after.images[0, :, 2:22, 0], SCENES[0, 16:40, :20])
    columns = box_columns([moved, BOX, moved])
    boxed = dataset_of(task, images, (), columns, crop=BY_BOX)
    assert np.array_equal(boxed.images[2, :, 2:22, 0], SCENES[2, 16:40, :20])
    wider = dataset_of(task, images, (), columns, crop=BY_BOX.replace("25", "5"))
    assert len({each.fingerprint() for each in (before, after, boxed, wider)}) == 4


def test_ignored_regions_are_cropped_with_their_images(task, images, tmp_path):
    columns = box_columns([BOX, (44, 20, 60, 36), (4, 4, 20, 20)])
    columns["ruler"] = [mask(tmp_path / "ruler.png", (40, 0, 42, 90), step=2)] * 3
    masks = dataset_of(task, images, (), columns, crop=BY_BOX, ignore_mask="ruler").masks
    assert [np.flatnonzero(each[0]).tolist() for each in masks[np.arange(3)]] == [[4, 5], [0, 1], []]
    assert masks.marked.tolist() == [True, True, False]


def test_a_mask_follows_the_pixel_aspect_of_its_image(task, tmp_path):
    image = dicom(tmp_path / "a.dcm", SCENES[0], bits=8, PixelAspectRatio=[4, 3])
    columns = {"ruler": [mask(tmp_path / "ruler.png", (0, 0, 120, 90))]}
    assert dataset_of(task, [image], (), columns, ignore_mask="ruler").masks[np.arange(1)].all()


def test_lesions_of_one_picture_stay_in_one_split(task, images, tmp_path, refusal):
    columns = box_columns([BOX, (4, 4, 20, 20), BOX])
    keys = {"crop": BY_BOX, "duplicate_images": "leave_out"}
    together = dataset_of(task, [images[0], images[0]], [images[1]], columns, **keys)
    assert together.copies[0] == together.copies[1] and "" not in together.cohort.split
    assert "one image" in refusal(check_leaks, together.with_split(np.array(["train", "test", "test"])))
    copy = save(tmp_path / "copy.jpg", SCENES[0])
    apart = dataset_of(task, [images[1], images[0]], [copy], columns, crop=BY_BOX)
    assert "copies of a picture" in refusal(check_leaks, apart)


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        (("", "", "", ""), "has no box"),
        ((0.1, 0.1, 0.5, 0.5), "not in shares"),
        ((400, 200, 560, 360), "lies outside"),
    ],
)
def test_wrong_boxes_are_named(task, images, refusal, box, cause):
    message = refusal(lambda: dataset_of(task, images, (), box_columns([BOX, box, BOX]), crop=BY_BOX))
    assert cause in message and "row 3" in message


def test_wrong_masks_are_named(task, images, lesions, refusal):
    for pixels, cause in [(np.zeros(SHAPE, bool), "no white"), (np.ones((90, 90), bool), "mask is 90x90")]:
        save(lesions["lesion"][1], pixels)
        message = refusal(lambda: dataset_of(task, images, (), lesions, crop=BY_MASK))
        assert cause in message and "row 3" in message


def test_a_model_of_crops_needs_them(task, images, lesions, tmp_path, refusal):
    cohort = cohort_of(task, images, (), lesions, crop=BY_MASK)
    model = load_dataset(cohort, 64).preprocessing
    for source, masks in [
        (tmp_path / "task.yaml", None),
        (tmp_path / "labels.csv", "lesion"),
        (tmp_path / "scans", tmp_path / "masks"),
        (images, lesions["lesion"]),
    ]:
        assert np.array_equal(predicted(source, model, masks=masks), CROPS)
    assert np.array_equal(load_dataset(cohort, 0, preprocessing=model).images, CROPS)
    assert "--cropped" in refusal(predicted, images, model)
    assert "--cropped" in refusal(load_dataset, cohort_of(task, images), 0, None, model)
    cut = [save(tmp_path / f"{row}.png", each[..., 0]) for row, each in enumerate(CROPS)]
    assert np.array_equal(predicted(cut, model, cropped=True), CROPS)
    assert np.array_equal(
        load_dataset(cohort_of(task, cut), 0, preprocessing=model, cropped=True).images, CROPS
    )
    mask(tmp_path / "masks/0_other.png")
    assert "clearly the one" in refusal(lambda: predicted(images, model, masks=tmp_path / "masks"))
