"""The pixels of one decoded file, with what the file says about showing them."""

import hashlib
from dataclasses import dataclass

import numpy as np
from PIL import Image

from lagrange_consistency.errors import InputError

MAX_PIXELS = 80_000_000


@dataclass(frozen=True)
class Picture:
    """A picture holds a file's pixels, upright and at their own depth."""

    pixels: np.ndarray  # [H, W] or, if it has colour, [H, W, 3]; any dtype
    shape: tuple[int, int]  # height and width at full size
    inverted: bool = False  # the lowest value is white
    detail: bytes = b""  # stands for what a reduced decoding left out
    lossy: bool = False  # its compression changed the pixels
    quantisation: list[int] | None = None  # a JPEG's 64 steps for brightness
    widened: bool = False  # the file holds these 8-bit pixels in 16 bits, times 257
    first_reading: "Picture | None" = None  # the file as format 1 read it, where that may differ
    # Only DICOM files have the rest.
    windowed: np.ndarray | None = None  # uint8: the pixels through the file's window or lookup table
    window_fault: str = ""  # why that window or table cannot be used
    declared: tuple[int, int] | None = None  # the range of its bits, unless the values have a physical unit
    padding: np.ndarray | None = None  # bool [H, W]: the pixels that are no part of the image
    aspect: float = 1.0  # a pixel's height over its width

    def content_hash(self) -> int:
        """Hash the pixels as format 1 read them, since stored models and studies hold these hashes."""
        if self.first_reading:
            return self.first_reading.content_hash()
        digest = hashlib.sha256(repr((self.pixels.shape, self.inverted)).encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        digest.update(self.detail)
        return int.from_bytes(digest.digest()[:8], signed=True)


def check_extent(height: int, width: int, frames: int) -> None:
    """Refuse a file that is too large, or holds several images, before it is decoded."""
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError
    if frames > 1:
        raise InputError(f"has {frames} frames; save the one to use as a file of its own")


def plain_channels(pixels: np.ndarray) -> np.ndarray:
    """Return grey that is stored as three equal channels as one."""
    if (
        pixels.ndim == 3
        and (pixels[..., 0] == pixels[..., 1]).all()
        and (pixels[..., 0] == pixels[..., 2]).all()
    ):
        return pixels[..., 0]
    return pixels


def finite_floats(pixels: np.ndarray) -> np.ndarray:
    """Return the pixels as float32, and refuse any that is not a number."""
    if not np.isfinite(pixels).all():
        raise InputError("has pixels that are NaN or infinite")
    return pixels.astype(np.float32)


def simplest(pixels: np.ndarray) -> np.ndarray:
    """Return the same content in its plainest form, in which 8 bits stretched to 16 are 8 again."""
    pixels = plain_channels(pixels)
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "f":
        return finite_floats(pixels)
    top = int(pixels.max())
    if top % 257 == 0 and top < 2**16 and pixels.min() >= 0 and not (pixels.astype(np.uint16) % 257).any():
        return (pixels.astype(np.uint16) // 257).astype(np.uint8)
    return pixels.astype(np.uint32 if top >= 2**31 else np.int32)


def to_bytes(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map the range from `black` to `white` onto uint8."""
    scaled = pixels.astype(np.float32) - np.float32(black)
    scaled *= np.float32(255 / ((white - black) or 1))
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
