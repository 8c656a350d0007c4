"""Decodes an image file into its pixels, upright and at their own depth."""

import re
import stat
import sys
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from lagrange_consistency.data.picture import MAX_PIXELS, Picture, check_extent, simplest
from lagrange_consistency.errors import InputError

MAX_BYTES = 2**30
REDUCE_ABOVE = 2**20  # a JPEG with more pixels is decoded at a reduced size
MOST_PAGES = 32  # of a TIFF that holds one image and its thumbnails
DICOM_SUFFIXES = (".dcm", ".dicom")
FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP"]
FORMAT_NAMES = "PNG, JPEG, TIFF, BMP, WebP or DICOM"
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_FIRST_DICOM_TAG = re.compile(rb"[\x02\x08]\x00[\x00-\x23]\x00|\x00\x08\x00[\x00-\x23][A-Z]{2}")


def decode(path: Path, size: int = MAX_PIXELS) -> Picture:
    """Read the picture in `path`, at no less than `size` if it has that. An InputError gives the cause."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("not a file")
        if status.st_size > MAX_BYTES:
            raise InputError(f"over the limit of {MAX_BYTES >> 30} GB")
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles it if it is turned.
        with path.open("rb") as file:
            if not is_dicom(file, path):
                return _bitmap(file, size)
            from lagrange_consistency.data.dicom import read_dicom

            return read_dicom(file)
    except FileNotFoundError as error:
        raise InputError("missing") from error
    except UnidentifiedImageError as error:
        raise InputError(f"not a {FORMAT_NAMES} image") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise nearly every type on a damaged file
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:400]
        raise InputError(cause or type(error).__name__) from error


def is_dicom(file: BinaryIO, path: Path) -> bool:
    """Tell a DICOM file by its marker, by its first tag if it has no preamble, or by its suffix."""
    head = file.read(132)
    file.seek(0)
    return (
        head[128:] == b"DICM" or bool(_FIRST_DICOM_TAG.match(head)) or path.suffix.lower() in DICOM_SUFFIXES
    )


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    """Open the file at its one image. The smaller pages of a TIFF are its thumbnails."""
    file.seek(0)
    image = Image.open(file, formats=FORMATS)
    frames = 1 if image.format in ("JPEG", "MPO") else getattr(image, "n_frames", 1)
    if image.format == "TIFF" and 1 < frames <= MOST_PAGES:
        areas, reduced = [], []
        for page in range(frames):
            image.seek(page)
            areas.append(image.width * image.height)
            reduced.append(image.getexif().get(254, 0) & 1)  # NewSubfileType
        largest = max(areas)
        frames = sum(2 * area > largest and not flag for area, flag in zip(areas, reduced, strict=True))
        image.seek(areas.index(largest))
    check_extent(image.height, image.width, frames)
    return image


def _bitmap(file: BinaryIO, size: int) -> Picture:
    image = _open(file)
    jpeg = image.format in ("JPEG", "MPO")
    width, height = image.size
    tags = getattr(image, "tag_v2", {})
    white_is_zero = tags.get(262) == 0
    if (
        tags.get(284) == 2 and image.mode.startswith("RGB") and 16 in tags.get(258, ())
    ):  # Pillow garbles these
        raise InputError("has 16-bit colour in separate planes; save it interleaved, or as PNG")
    lossy = jpeg or image.format == "WEBP" or tags.get(259) in (6, 7)
    quantisation = image.quantization.get(0) if hasattr(image, "quantization") else None
    detail = b""
    if jpeg and width * height > REDUCE_ABOVE:
        scale = size / max(width, height)
        image.draft(None, (max(1, round(width * scale)), max(1, round(height * scale))))
        file.seek(0)
        content = file.read()
        detail = content[content.rfind(b"\xff\xda") :]  # the compressed scan, without metadata
    raw_mode = _raw_mode(image.tile[0]) if image.tile else ""
    ImageOps.exif_transpose(image, in_place=True)
    if (image.width > image.height) != (width > height):
        width, height = height, width
    if image.mode.startswith(("I", "F")):
        return _deep(np.asarray(image), (height, width), white_is_zero)
    if re.fullmatch(r"RGB[AX]?;16[BLN]", raw_mode):
        high = np.asarray(image).astype(np.int32)
        opacity = high[..., 3:] if image.mode == "RGBA" else 255
        return _deep((256 * high + _low_bytes(file))[..., :3] * opacity // 255, (height, width), False)
    flat: Image.Image = image
    if image.has_transparency_data:
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    pixels = simplest(np.asarray(flat if flat.mode in ("L", "RGB") else flat.convert("RGB")))
    picture = Picture(pixels, (height, width), detail=detail, lossy=lossy, quantisation=quantisation)
    if raw_mode == "LA;16B":
        return replace(_deep(_deep_grey_with_alpha(file), (height, width), False), first_reading=picture)
    return picture


def _deep(stored: np.ndarray, shape: tuple[int, int], inverted: bool) -> Picture:
    pixels = simplest(stored)
    return Picture(pixels, shape, inverted, widened=pixels.dtype == np.uint8)


def _raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _deep_grey_with_alpha(file: BinaryIO) -> np.ndarray:
    """Read all 16 bits of such a PNG, of which Pillow keeps 8, by taking a pixel's four bytes as channels."""
    image = _open(file)
    image.tile = [tile._replace(args="RGBA") for tile in image.tile]
    ImageOps.exif_transpose(image, in_place=True)
    parts = np.asarray(image).astype(np.int32)
    return (256 * parts[..., 0] + parts[..., 1]) * parts[..., 2] // 255


def _low_bytes(file: BinaryIO) -> np.ndarray:
    """Of 16-bit colour, Pillow keeps the high bytes. Given the other byte order, it keeps the low ones."""
    image = _open(file)
    mode = _raw_mode(image.tile[0])
    other = mode[:-1] + _OTHER_ORDER[mode[-1]]
    image.tile = [
        tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
        for tile in image.tile
    ]
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)
