"""From an image file to its pixels, upright and at their own depth."""

import hashlib
import re
import stat
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from lagrange_consistency.errors import InputError

MAX_PIXELS = 80_000_000
MAX_BYTES = 2**30
REDUCE_ABOVE = 2**20  # a JPEG with more pixels is decoded at a reduced size
DICOM_SUFFIXES = (".dcm", ".dicom")
_FORMATS = ["PNG", "JPEG", "TIFF", "BMP"]
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # [H, W] or, if it has colour, [H, W, 3]; any dtype
    shape: tuple[int, int]  # height and width at full size
    inverted: bool = False  # the lowest value is white
    detail: bytes = b""  # stands for what a reduced decoding left out
    lossy: bool = False  # from a JPEG

    def content_hash(self) -> int:
        digest = hashlib.sha256(repr((self.pixels.shape, self.inverted)).encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        digest.update(self.detail)
        return int.from_bytes(digest.digest()[:8], signed=True)


def decode(path: Path, size: int) -> Picture:
    """The picture in `path`, at no less than `size` if it has that. An InputError gives the bare cause."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("not a file")
        if status.st_size > MAX_BYTES:
            raise InputError(f"over the limit of {MAX_BYTES >> 30} GB")
        return _dicom(path) if is_dicom(path) else _bitmap(path, size)
    except FileNotFoundError as error:
        raise InputError("missing") from error
    except UnidentifiedImageError as error:
        raise InputError("not a PNG, JPEG, TIFF, BMP or DICOM image") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise nearly every type on a damaged file
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
        raise InputError(cause or type(error).__name__) from error


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" or path.suffix.lower() in DICOM_SUFFIXES


def _limit(height: int, width: int, frames: int) -> None:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError
    if frames > 1:
        raise InputError(f"has {frames} frames; save the one to use as a file of its own")


def _bitmap(path: Path, size: int) -> Picture:
    with Image.open(path, formats=_FORMATS) as image:
        jpeg = image.format in ("JPEG", "MPO")
        width, height = image.size
        _limit(height, width, 1 if jpeg else getattr(image, "n_frames", 1))
        tags = getattr(image, "tag_v2", {})
        white_is_zero = tags.get(262) == 0
        if (
            tags.get(284) == 2 and image.mode.startswith("RGB") and 16 in tags.get(258, ())
        ):  # Pillow garbles or truncates these
            raise InputError("has 16-bit colour in separate planes; save it interleaved, or as PNG")
        detail = b""
        if jpeg and width * height > REDUCE_ABOVE:
            scale = size / max(width, height)
            image.draft(None, (max(1, round(width * scale)), max(1, round(height * scale))))
            content = path.read_bytes()
            detail = content[content.rfind(b"\xff\xda") :]  # the compressed scan, without metadata
        low = _low_bytes(path) if re.fullmatch(r"RGB[AX]?;16[BLN]", _raw_mode(image.tile[0])) else None
        ImageOps.exif_transpose(image, in_place=True)
        if (image.width > image.height) != (width > height):
            width, height = height, width
        if image.mode.startswith(("I", "F")):
            return Picture(_simplest(np.asarray(image)), (height, width), white_is_zero)
        if low is not None:
            high = np.asarray(image).astype(np.int32)
            opacity = high[..., 3:] if image.mode == "RGBA" else 255
            return Picture(_simplest((256 * high + low)[..., :3] * opacity // 255), (height, width))
        flat: Image.Image = image
        if image.has_transparency_data:
            flat = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
        pixels = np.asarray(flat if flat.mode in ("L", "RGB") else flat.convert("RGB"))
        return Picture(_simplest(pixels), (height, width), detail=detail, lossy=jpeg)


def _raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _low_bytes(path: Path) -> np.ndarray:
    """Of 16-bit colour, Pillow keeps the high bytes. Given the other byte order, it keeps the low ones."""
    with Image.open(path, formats=_FORMATS) as image:
        mode = _raw_mode(image.tile[0])
        other = mode[:-1] + _OTHER_ORDER[mode[-1]]
        image.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile
        ]
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image)


def _dicom(path: Path) -> Picture:
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing

    data = pydicom.dcmread(path, force=True)
    if "Rows" not in data:
        raise InputError("not a DICOM image")
    _limit(data.Rows, data.Columns, int(data.get("NumberOfFrames") or 1))
    if "TransferSyntaxUID" not in data.file_meta:
        data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    pixels = data.pixel_array
    if data.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, data)[..., :3]
    elif pixels.ndim == 2:
        if data.get("ModalityLUTSequence") or data.get("RescaleSlope") is not None:
            pixels = apply_modality_lut(pixels, data)
            if all(float(data.get(key) or 0).is_integer() for key in ("RescaleSlope", "RescaleIntercept")):
                pixels = pixels.astype(np.int32) if "PixelData" in data else pixels
        if data.get("WindowCenter") is not None and np.ravel(data.get("WindowWidth") or 0)[0] >= 1:
            with np.errstate(over="ignore"):
                low, high = apply_windowing(np.array([-1e12, 1e12]), data)
                pixels = to_bytes(apply_windowing(pixels, data), min(low, high), max(low, high))
        elif data.get("VOILUTSequence"):
            bits = data.VOILUTSequence[0].LUTDescriptor[2]
            pixels = to_bytes(apply_voi(pixels.astype(np.int32), data), 0, 2**bits - 1)
    return Picture(_simplest(pixels), pixels.shape[:2], data.PhotometricInterpretation == "MONOCHROME1")


def _simplest(pixels: np.ndarray) -> np.ndarray:
    """The same content in its plainest form: grey stored as colour is grey, 8 bits stored as 16 are 8."""
    if (
        pixels.ndim == 3
        and (pixels[..., 0] == pixels[..., 1]).all()
        and (pixels[..., 0] == pixels[..., 2]).all()
    ):
        pixels = pixels[..., 0]
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "f":
        if not np.isfinite(pixels).all():
            raise InputError("has pixels that are NaN or infinite")
        return pixels.astype(np.float32)
    top = int(pixels.max())
    if top % 257 == 0 and top < 2**16 and pixels.min() >= 0 and not (pixels.astype(np.uint16) % 257).any():
        return (pixels.astype(np.uint16) // 257).astype(np.uint8)
    return pixels.astype(np.uint32 if top >= 2**31 else np.int32)


def to_bytes(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map the range from `black` to `white` onto uint8."""
    scaled = pixels.astype(np.float32) - np.float32(black)
    scaled *= np.float32(255 / ((white - black) or 1))
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
