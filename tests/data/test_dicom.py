import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.decoding import decode
from lagrange_consistency.data.images import read_images
from tests.data.image_files import dataset_of, deepen, dicom, scene

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
DEEP = deepen(RAMP)
FULL_WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}


def grey(path, rule=2):
    return read_images([path], Preprocessing(16, 1, grey_rule=rule))[0, ..., 0].astype(int)


def items(**tags):
    item = pydicom.Dataset()
    item.update(tags)
    return [item]


def table(entries, bits, first=0):
    (item,) = items()
    item.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", entries.tobytes())
    return [item]


def test_each_file_is_scaled_by_its_own_bits(task, tmp_path):
    scenes, files = [scene(seed) for seed in range(9)], []
    for row, bits in enumerate([10, 10, 14, 14, 14, 14, 14, 12, 16]):
        stored, kind = deepen(scenes[row], 2**bits - 1), "MONOCHROME2"
        if row % 3 == 1:
            stored, kind = 2**bits - 1 - stored, "MONOCHROME1"
        files.append(dicom(tmp_path / f"{row}.dcm", stored, kind, bits, RescaleSlope=1, RescaleIntercept=0))
    assert np.array_equal(dataset_of(task, files[:7], files[7:]).images[..., 0], scenes)


@pytest.mark.parametrize("limit", [None, -32000])
def test_padding_is_black_and_outside_the_range(task, tmp_path, limit):
    units = [scene(seed).astype(np.int16) * 8 - 1024 for seed in range(3)]
    files = [dicom(tmp_path / f"{row}.dcm", each, bits=16) for row, each in enumerate(units)]
    plain = np.array(dataset_of(task, files).images)
    units[0][:2, :4] = -32768
    units[0][0, 0] = limit or -32768
    data = pydicom.dcmread(dicom(files[0], units[0], bits=16))
    data.add_new("PixelPaddingValue", "SS", -32768)
    data.add_new("PixelPaddingRangeLimit", "SS", limit)
    data.save_as(files[0])
    plain[0, :2, :4] = 0
    assert np.abs(dataset_of(task, files).images.astype(int) - plain).max() <= 2 and np.ptp(plain[1]) > 200


def test_hounsfield_units_mean_the_same_however_they_are_stored(task, tmp_path):
    stored = deepen(scene(0), 2000)
    shifted = dicom(tmp_path / "a.dcm", stored, RescaleSlope=1, RescaleIntercept=-1024)
    signed = dicom(tmp_path / "b.dcm", stored.astype(np.int16) - 1024, bits=13, Modality="CT")
    images = dataset_of(task, [shifted, signed]).images
    assert np.array_equal(*images) and np.ptp(images) > 200


TO_BYTES = np.rint(np.arange(4096) * 255 / 4095)
SHOW_THE_RAMP = {
    "negative slope": (4095 - DEEP, {"RescaleSlope": -1, "RescaleIntercept": 4095, **FULL_WINDOW}),
    "8-bit table in words": (DEEP, {"VOILUTSequence": table(TO_BYTES.astype("<u2"), 8)}),
    "8-bit table in bytes": (DEEP, {"VOILUTSequence": table(TO_BYTES.astype("u1"), 8)}),
    "table from a negative value": (
        DEEP,
        {
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
            "VOILUTSequence": table(TO_BYTES.astype("u1"), 8, 64512),
        },
    ),
    "modality table": (4095 - DEEP, {"ModalityLUTSequence": table(np.arange(4096, dtype="<u2")[::-1], 12)}),
    "empty function": (DEEP, {"VOILUTFunction": "", **FULL_WINDOW}),
    "empty intercept": (DEEP, {"RescaleSlope": 1, "RescaleIntercept": None, **FULL_WINDOW}),
    "empty window": (DEEP, {"WindowCenter": None, "WindowWidth": None}),
    "narrow exact window": (
        DEEP,
        {
            "RescaleSlope": 0.0001,
            "WindowCenter": 0.20475,
            "WindowWidth": 0.4095,
            "VOILUTFunction": "LINEAR_EXACT",
        },
    ),
    "functional groups": (
        RAMP.astype(np.uint16),
        {
            "SharedFunctionalGroupsSequence": items(
                PixelValueTransformationSequence=items(RescaleSlope=1, RescaleIntercept=-100)
            ),
            "PerFrameFunctionalGroupsSequence": items(
                FrameVOILUTSequence=items(WindowCenter=28, WindowWidth=256)
            ),
        },
    ),
}


@pytest.mark.parametrize("name", SHOW_THE_RAMP)
def test_the_standards_ways_to_show_an_image(tmp_path, name):
    stored, tags = SHOW_THE_RAMP[name]
    assert np.array_equal(grey(dicom(tmp_path / "a.dcm", stored, **tags)), RAMP)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_agree_with_pydicom(tmp_path, function):
    path = dicom(tmp_path / "a.dcm", DEEP, WindowCenter=1500, WindowWidth=1800, VOILUTFunction=function)
    expected = pydicom.pixels.apply_windowing(DEEP, pydicom.dcmread(path)) * 255 / 4095
    assert np.abs(grey(path) - expected).max() <= 0.501


def test_an_empty_slice_is_dark_and_no_fault(tmp_path):
    assert grey(dicom(tmp_path / "a.dcm", RAMP.astype(np.uint16) // 16, **FULL_WINDOW)).max() == 1


def test_the_first_rule_and_its_hashes_stay(tmp_path):
    stored, tags = SHOW_THE_RAMP["negative slope"]
    path = dicom(tmp_path / "a.dcm", stored, **tags)
    assert np.array_equal(grey(path, rule=1), 255 - RAMP)
    assert decode(path).content_hash() == decode(dicom(tmp_path / "b.dcm", 255 - RAMP, bits=8)).content_hash()
    dim = dicom(tmp_path / "c.dcm", deepen(RAMP, 1023), bits=12)
    assert (grey(dim, rule=1).max(), grey(dim).max()) == (255, 64)


@pytest.mark.parametrize("tags", [{"PixelAspectRatio": [2, 1]}, {"PixelSpacing": [0.2, 0.1]}])
def test_tall_pixels_are_stretched(tmp_path, tags):
    path = dicom(tmp_path / "a.dcm", np.full((8, 16), 4095, np.uint16), **tags)
    assert grey(path).all() and grey(path, rule=1).mean() == 255 / 2


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"WindowCenter": 9000, "WindowWidth": 100}, "leaves it blank"),
        ({"WindowCenter": -900, "WindowWidth": 100}, "leaves it blank"),
        ({"VOILUTSequence": table(np.arange(4096, dtype="<u2"), 16)}, "declares 16 bits"),
        ({"VOILUTSequence": table(np.arange(4096, dtype="<u2") * 16, 12)}, "declares 12 bits"),
    ],
)
def test_a_file_that_would_be_blank_is_named(task, tmp_path, refusal, tags, cause):
    files = [
        dicom(tmp_path / "good.dcm", DEEP.T.copy(), **FULL_WINDOW),
        dicom(tmp_path / "bad.dcm", DEEP, **tags),
    ]
    message = refusal(dataset_of, task, files)
    assert "bad.dcm" in message and cause in message and "good.dcm" not in message and "grey_range" in message
    assert np.array_equal(dataset_of(task, files, grey_range="[0, 4095]").images[1, ..., 0], RAMP)


@pytest.mark.parametrize(
    ("syntax", "error", "options"),
    [
        (uid.JPEGLosslessSV1, 0, {"lossless": True, "predictor": 1, "bitspersample": 12}),
        (uid.JPEGLossless, 0, {"lossless": True, "predictor": 6, "bitspersample": 16}),
        (uid.JPEGExtended12Bit, 1, {"level": 98, "bitspersample": 12}),
        (uid.JPEGLSLossless, 0, None),
    ],
)
def test_compressed_files(tmp_path, syntax, error, options):
    data = pydicom.dcmread(dicom(tmp_path / "a.dcm", DEEP))
    frame = imagecodecs.jpeg8_encode(DEEP, **options) if options else imagecodecs.jpegls_encode(DEEP)
    data.file_meta.TransferSyntaxUID, data.PixelData = syntax, encapsulate([frame])
    data["PixelData"].is_undefined_length = True
    data.save_as(tmp_path / "a.dcm")
    assert np.abs(grey(tmp_path / "a.dcm") - RAMP).max() <= error
