import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.decoding import decode
from lagrange_consistency.data.images import fit, read_images
from tests.data.image_files import dicom, save

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
GREY, COLOUR = Preprocessing(16, 1), Preprocessing(16, 3)


def grey(path, preprocessing=GREY):
    return read_images([path], preprocessing)[0, ..., 0]


@pytest.mark.parametrize(
    "name",
    [
        "L.png",
        "LA.png",
        "P.png",
        "RGB.png",
        "RGBA.png",
        "L.bmp",
        "RGB.bmp",
        "L.tiff",
        "CMYK.tiff",
        "F.tiff",
        "I.tiff",
    ],
)
def test_formats_and_modes(tmp_path, name):
    Image.fromarray(RAMP).convert(name.split(".")[0]).save(tmp_path / name)
    assert np.array_equal(grey(tmp_path / name), RAMP)
    assert np.array_equal(read_images([tmp_path / name], COLOUR)[0], np.dstack([RAMP] * 3))


def test_colour_and_transparency(tmp_path):
    pixels = np.full((16, 16, 4), (200, 100, 0, 255), dtype=np.uint8)
    pixels[0, 0, 3] = 0
    path = save(tmp_path / "a.png", pixels)
    assert read_images([path], COLOUR)[0, 0, :2].tolist() == [[0, 0, 0], [200, 100, 0]]
    assert grey(path)[0, 1] == 118


def test_the_first_rule_clips_no_deep_image(tmp_path):
    deep = RAMP.astype(np.uint16)
    assert np.array_equal(grey(save(tmp_path / "a.png", deep * 257)), RAMP)
    assert np.array_equal(grey(save(tmp_path / "dark.png", deep // 4 * 257)), RAMP // 4)
    twelve_bits = save(tmp_path / "b.png", np.rint(RAMP * (4095 / 255)).astype(np.uint16))
    assert np.array_equal(grey(twelve_bits), RAMP)
    assert np.array_equal(grey(twelve_bits, Preprocessing(16, 1, white=1023)), RAMP)
    assert grey(twelve_bits, Preprocessing(16, 1, white=16383)).max() == 64
    assert np.array_equal(grey(save(tmp_path / "c.tif", RAMP.astype(np.float32) / 128 - 1)), RAMP)


def deep_png(pixels):
    """Pillow cannot write 16-bit colour, in this format or the next."""
    height, width, channels = pixels.shape
    header = struct.pack(">2I5B", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    lines = np.frombuffer(pixels.astype(">u2").tobytes(), np.uint8).reshape(height, -1)
    filtered = np.column_stack([np.full(height, 2, np.uint8), np.diff(lines, axis=0, prepend=np.uint8(0))])
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(filtered.tobytes()), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def deep_tiff(pixels, order, deflate, planar=False):
    height, width, channels = pixels.shape
    data = pixels.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 128, 277: channels}
    tags |= {279: len(data)} | ({338: 2} if channels == 4 else {284: 1 + planar})
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    head += b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    return head.ljust(128, b"\0") + data


@pytest.mark.parametrize("tiff", [None, ("<", False), (">", False), ("<", True), (">", True)])
def test_deep_colour_keeps_its_low_bits(tmp_path, tiff):
    def saved(*planes):
        pixels = np.dstack(planes)
        (tmp_path / "a").write_bytes(deep_tiff(pixels, *tiff) if tiff else deep_png(pixels))
        return tmp_path / "a"

    deep = np.rint(RAMP * (4095 / 255)).astype(np.uint16)
    colour = read_images([saved(deep, deep.T, 4095 - deep)], COLOUR)[0]
    assert np.array_equal(colour, np.dstack([RAMP, RAMP.T, 255 - RAMP]))
    twin = decode(save(tmp_path / "twin.png", deep), 16)
    assert decode(saved(deep, deep, deep), 16).content_hash() == twin.content_hash()
    assert np.array_equal(grey(saved(deep, deep, deep, (RAMP > 99) * 65535)), RAMP * (RAMP > 99))


def test_deep_grey_with_alpha_keeps_its_low_bits_except_for_old_models(tmp_path):
    deep = np.rint(RAMP * (4095 / 255)).astype(np.uint16)
    (path := tmp_path / "a.png").write_bytes(deep_png(np.dstack([deep, (RAMP > 99) * 65535])))
    assert np.array_equal(decode(path).pixels, deep * (RAMP > 99))
    assert np.array_equal(grey(path, Preprocessing(16, 1, white=4095, grey_rule=2)), RAMP * (RAMP > 99))
    assert np.array_equal(grey(path), deep // 256 * (RAMP > 99))


def test_deep_colour_in_planes_is_refused(tmp_path, refusal):
    (tmp_path / "a.tif").write_bytes(deep_tiff(np.dstack([RAMP] * 3), "<", True, planar=True))
    assert "separate planes" in refusal(grey, tmp_path / "a.tif")


def test_dicom(tmp_path):
    stored = np.rint(RAMP * (4095 / 255)).astype(np.uint16)
    assert np.array_equal(grey(dicom(tmp_path / "IM1", stored)), RAMP)
    assert np.array_equal(grey(dicom(tmp_path / "b.dcm", 4095 - stored, "MONOCHROME1")), RAMP)
    dark = dicom(tmp_path / "c.dcm", RAMP // 2, bits=8, RescaleSlope=1, RescaleIntercept=0)
    assert np.array_equal(grey(dark), RAMP // 2)
    # Stored 500 to 755 is -24 to 486 after the rescale, and the window spans 76 to 331.
    tags = {"RescaleSlope": 2, "RescaleIntercept": -1024, "WindowCenter": [204, 0], "WindowWidth": [256, 9]}
    expected = np.clip(2 * RAMP.astype(int) - 100, 0, 255)
    stored = RAMP.astype(np.uint16) + 500
    assert np.array_equal(grey(dicom(tmp_path / "d.dcm", stored, **tags)), expected)
    assert np.array_equal(grey(dicom(tmp_path / "e.dcm", stored, "MONOCHROME1", **tags)), 255 - expected)
    colour = np.dstack([RAMP, RAMP.T, 255 - RAMP])
    assert np.array_equal(read_images([dicom(tmp_path / "f.dcm", colour, "RGB", 8)], COLOUR)[0], colour)


def test_a_large_jpeg_is_reduced_turned_upright_and_padded(tmp_path):
    pixels = np.full((800, 1600), 100, dtype=np.uint8)
    pixels[:, :800] = 200
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned clockwise, so the left half is on top
    path = save(tmp_path / "a.jpg", pixels, exif=exif)
    assert decode(path, 16).pixels.shape == (200, 100)
    image = grey(path)
    assert image[2].tolist() == [0] * 4 + [200] * 8 + [0] * 4
    assert image[13, 8] == 100


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(16, 40))
def test_any_aspect_fills_the_longer_side(height, width, size):
    image = fit(np.full((height, width), 9, np.uint8), (height, width), Preprocessing(size, 1))
    filled = np.array([image.any(axis=(1, 2)).sum(), image.any(axis=(0, 2)).sum()])
    assert set(np.unique(image)) <= {0, 9} and filled.max() == size
    assert filled == pytest.approx(np.array([height, width]) * size / max(height, width), abs=1)


def test_unreadable_files_are_listed_together(tmp_path, refusal):
    (tmp_path / "text.png").write_text("hello")
    (tmp_path / "cut.png").write_bytes(save(tmp_path / "ok.png", RAMP).read_bytes()[:45])
    save(tmp_path / "nan.tif", np.full((2, 2), np.nan, np.float32))
    dicom(tmp_path / "volume.dcm", np.stack([RAMP] * 2), bits=8)
    names = ["ok.png", "text.png", "cut.png", "nan.tif", "volume.dcm", "gone.png"]
    message = refusal(read_images, [tmp_path / name for name in names], GREY)
    assert message.startswith("5 of 6 images cannot be read") and "ok.png" not in message
    for part in ("text.png' (not a PNG", "cut.png", "NaN", "has 2 frames", "gone.png' (missing)"):
        assert part in message


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_uncompressed_tiff_is_turned_like_a_png(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    tiff, png = (save(tmp_path / name, RAMP[:10], exif=exif) for name in ("a.tif", "a.png"))
    assert np.array_equal(grey(tiff), grey(png))
    assert decode(tiff).shape == ((10, 16) if orientation < 5 else (16, 10))


def test_a_tiff_may_have_thumbnails_but_no_second_image(tmp_path, refusal):
    small, path = RAMP[::4, ::4], tmp_path / "a.tif"
    for first, second in [(RAMP, small), (small, RAMP)]:
        save(path, first, save_all=True, append_images=[Image.fromarray(second)])
        assert np.array_equal(grey(path), RAMP)
    save(path, RAMP, save_all=True, append_images=[Image.fromarray(RAMP.T)])
    assert "has 2 frames" in refusal(grey, path)
