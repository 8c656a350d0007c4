"""Reads a DICOM image. Section numbers are those of the standard's part PS3.3."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing

from lagrange_consistency.data.dicom_codecs import PLUGIN, SYNTAXES
from lagrange_consistency.data.picture import (
    Picture,
    check_extent,
    finite_floats,
    plain_channels,
    simplest,
    to_bytes,
)
from lagrange_consistency.errors import InputError

_NOISE = 64  # stored values
_LOSSY = (pydicom.uid.JPEGBaseline8Bit, pydicom.uid.JPEGExtended12Bit, pydicom.uid.JPEGLSNearLossless)


def read_dicom(file: BinaryIO) -> Picture:
    """Decode a file of one frame, with its rescale, window, padding and pixel aspect."""
    data = pydicom.dcmread(file, force=True)
    if "Rows" not in data:
        raise InputError("not a DICOM image")
    check_extent(data.Rows, data.Columns, int(data.get("NumberOfFrames") or 1))
    stored = _stored_pixels(data)
    if data.PhotometricInterpretation == "PALETTE COLOR":
        picture = _colour(
            apply_color_lut(stored, data)[..., :3], data.RedPaletteColorLookupTableDescriptor[2]
        )
    else:
        picture = _grey(data, stored) if stored.ndim == 2 else _colour(stored, data.BitsStored)
    lossy = data.file_meta.TransferSyntaxUID in _LOSSY or data.get("LossyImageCompression") == "01"
    return replace(picture, lossy=lossy, aspect=_aspect(data), first_reading=_first_reading(data, stored))


def object_without_image(file: BinaryIO) -> str:
    """Name the kind of a DICOM object that is no image, such as a structured report. Otherwise return ""."""
    data = pydicom.dcmread(file, force=True, stop_before_pixels=True)
    kind = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
    return "" if "Rows" in data or not kind or "Image" in kind.name else kind.name


def _stored_pixels(data: pydicom.Dataset) -> np.ndarray:
    if "TransferSyntaxUID" not in data.file_meta:
        implicit, little = data.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if little else pydicom.uid.ExplicitVRBigEndian
        data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if implicit else explicit
    syntax = data.file_meta.TransferSyntaxUID
    if syntax in SYNTAXES and not (syntax == pydicom.uid.JPEGExtended12Bit and data.BitsStored == 8):
        data.pixel_array_options(decoding_plugin=PLUGIN, correct_unused_bits=True)
    return data.pixel_array


def _colour(pixels: np.ndarray, bits: int) -> Picture:
    declared = None if pixels.dtype == np.uint8 else (0, 2**bits - 1)
    return Picture(plain_channels(pixels), pixels.shape[:2], declared=declared)


def _grey(data: pydicom.Dataset, stored: np.ndarray) -> Picture:
    values, declared = _rescaled(data, stored)
    padding, window = _padding(data, stored), _macro(data, "FrameVOILUTSequence")
    try:
        windowed, fault = _windowed(window, values), ""
        if windowed is not None and not _is_dark(window, stored, values):
            _check_window(values, windowed, padding)
    except InputError as error:
        windowed, fault = None, str(error)
    inverted = (
        data.PhotometricInterpretation == "MONOCHROME1" or data.get("PresentationLUTShape") == "INVERSE"
    )
    return Picture(
        values,
        stored.shape,
        inverted,
        windowed=windowed,
        window_fault=fault,
        declared=declared,
        padding=padding,
    )


def _macro(data: pydicom.Dataset, name: str) -> pydicom.Dataset:
    """Find attributes in the frame's functional groups, the shared ones, or else the file (C.7.6.16)."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if data.get(groups) and (found := data[groups][0].get(name)):
            return found[0]
    return data


def _numbers(item: pydicom.Dataset, name: str) -> list[float]:
    """Return an attribute's values. An empty attribute counts as an absent one."""
    value: Any = item.get(name)
    return [float(each) for each in np.ravel(value) if each not in (None, "")]


def _rescaled(data: pydicom.Dataset, stored: np.ndarray) -> tuple[np.ndarray, tuple[int, int] | None]:
    """Apply the modality's table or rescale (C.11.1). Values without a unit also get their bits' range."""
    item = _macro(data, "PixelValueTransformationSequence")
    if item.get("ModalityLUTSequence"):
        values, top = _looked_up(item.ModalityLUTSequence[0], stored)
        return values, None if item.ModalityLUTSequence[0].get("ModalityLUTType") == "HU" else (0, top)
    slope = (_numbers(item, "RescaleSlope") or [1.0])[0] or 1.0
    intercept = (_numbers(item, "RescaleIntercept") or [0.0])[0]
    if stored.dtype.kind == "f" or not (slope.is_integer() and intercept.is_integer()):
        return finite_floats(stored * slope + intercept), None
    values = stored.astype(np.int32 if stored.itemsize <= 2 and abs(slope) < 2**14 else np.int64)
    if (slope, intercept) != (1, 0):
        return values * int(slope) + int(intercept), None
    bits, signed = data.BitsStored, data.PixelRepresentation
    if data.get("Modality") == "CT" or item.get("RescaleType") == "HU" or (signed and bits >= 16):
        return values, None
    if bits == 8 and not signed:
        return stored.astype(np.uint8), None
    lowest = -(2 ** (bits - 1)) if signed else 0
    return values, (lowest, lowest + 2**bits - 1)


def _looked_up(item: pydicom.Dataset, values: np.ndarray) -> tuple[np.ndarray, int]:
    """Pass values through a lookup table (C.11.2.1.1), and return them with its declared highest entry."""
    count, first, bits = item.LUTDescriptor
    count = count % 2**16 or 2**16
    if first >= 2**15 and values.max() < first:  # a negative number that was stored as unsigned
        first -= 2**16
    entries = item.LUTData
    if isinstance(entries, bytes):
        words = ">u2" if item.original_encoding[1] is False else "<u2"
        entries = np.frombuffer(entries, "u1" if bits == 8 and len(entries) < 2 * count else words)
    table = np.array(entries, dtype=np.int32, ndmin=1)[:count]
    if len(table) < count:
        raise InputError(f"its lookup table declares {count:,} entries, but has {len(table):,}")
    if not 2**bits / 8 <= table.max() < 2**bits:
        raise InputError(f"its lookup table declares {bits} bits, but its highest entry is {table.max():,}")
    positions = np.rint(values) if values.dtype.kind == "f" else values
    return table.take(positions.astype(np.int64) - first, mode="clip"), 2**bits - 1


def _windowed(item: pydicom.Dataset, values: np.ndarray) -> np.ndarray | None:
    """Apply the first window (C.11.2.1.2 and C.11.2.1.3), or else the first lookup table."""
    centres, widths = _numbers(item, "WindowCenter"), _numbers(item, "WindowWidth")
    if centres and widths and widths[0] > 0:
        centre, width = centres[0], widths[0]
        function = str(item.get("VOILUTFunction") or "LINEAR").upper()
        if function == "SIGMOID":
            return to_bytes(np.tanh(2 * (values.astype(np.float32) - centre) / width), -1, 1)
        if function not in ("LINEAR", "LINEAR_EXACT"):
            raise InputError(f"its window has the unknown function {function!r}")
        if function == "LINEAR" and width > 1:
            centre, width = centre - 0.5, width - 1
        return to_bytes(values, centre - width / 2, centre + width / 2)
    if item.get("VOILUTSequence"):
        entries, top = _looked_up(item.VOILUTSequence[0], values)
        return to_bytes(entries, 0, top)
    return None


def _is_dark(window: pydicom.Dataset, stored: np.ndarray, values: np.ndarray) -> bool:
    """Tell an image of faint noise at the foot of a sound window, such as an empty slice."""
    steps, low, high = float(stored.max()) - float(stored.min()), values.min().item(), values.max().item()
    if stored.dtype.kind == "f" or not 0 < steps < _NOISE:
        return False
    shown = _windowed(window, np.array([low, high + _NOISE * (high - low) / steps]))
    return shown is not None and shown[0] <= 1 < shown[1]


def _check_window(values: np.ndarray, windowed: np.ndarray, padding: np.ndarray | None) -> None:
    """Refuse a window that leaves nothing of an image but its background, or a hot pixel or two."""
    if padding is not None and not padding.all():
        values, windowed = values[~padding], windowed[~padding]
    low, high = values.min(), values.max()
    inner = (values > low) & (values < high)
    black = high > low and np.count_nonzero(windowed > 1) <= 2 and (inner.any() or windowed.max() <= 1)
    white = high > low and windowed.min(initial=255, where=inner if inner.any() else True) >= 254
    if black or white:
        raise InputError(
            f"its window or lookup table leaves it blank: its values run from {low:g} to {high:g}"
        )


def _padding(data: pydicom.Dataset, stored: np.ndarray) -> np.ndarray | None:
    """Mark the pixels whose stored value is declared as padding (C.7.5.1.1.2)."""
    prefix = {"f4": "Float", "f8": "DoubleFloat"}.get(stored.dtype.str[1:], "")
    ends = _numbers(data, f"{prefix}PixelPaddingValue")
    if not ends:
        return None
    ends += _numbers(data, f"{prefix}PixelPaddingRangeLimit")
    if stored.dtype.kind == "i":  # writers often give a signed value the unsigned representation
        ends = [end - 2**16 if end >= 2**15 else end for end in ends]
    padding = (stored >= min(ends)) & (stored <= max(ends))
    return padding if padding.any() else None


def _aspect(data: pydicom.Dataset) -> float:
    """Return a pixel's height over its width (C.7.6.3.1.7)."""
    spacings = [(_macro(data, "PixelMeasuresSequence"), "PixelSpacing"), (data, "ImagerPixelSpacing")]
    for item, name in [(data, "PixelAspectRatio"), *spacings, (data, "NominalScannedPixelSpacing")]:
        sides = _numbers(item, name)
        if (
            len(sides) == 2
            and min(sides) > 0
            and 1 / 100 < sides[0] / sides[1] < 100
            and sides[0] != sides[1]
        ):
            return sides[0] / sides[1]
    return 1.0


def _first_reading(data: pydicom.Dataset, stored: np.ndarray) -> Picture | None:
    """Read the file as format 1 did, for its models and its hashes. Return None if that refused the file."""
    try:
        if data.PhotometricInterpretation == "PALETTE COLOR":
            stored = apply_color_lut(stored, data)[..., :3]
        elif stored.ndim == 2:
            stored = _by_value(lambda values: _first_levels(data, values), stored)
        return Picture(simplest(stored), stored.shape[:2], data.PhotometricInterpretation == "MONOCHROME1")
    except Exception:  # pydicom raises nearly every type on attributes that it does not expect
        return None


def _by_value(function: Callable[[np.ndarray], np.ndarray], stored: np.ndarray) -> np.ndarray:
    """Apply a function of each pixel's value, once for each value where that is less work."""
    low, high = stored.min().item(), stored.max().item()
    if stored.dtype.kind == "f" or stored.itemsize > 2 or high - low >= stored.size:
        return function(stored)
    return function(np.arange(low, high + 1).astype(stored.dtype))[stored.astype(np.int32) - low]


def _first_levels(data: pydicom.Dataset, pixels: np.ndarray) -> np.ndarray:
    if data.get("ModalityLUTSequence") or data.get("RescaleSlope") is not None:
        pixels = apply_modality_lut(pixels, data)
        if all(float(data.get(key) or 0).is_integer() for key in ("RescaleSlope", "RescaleIntercept")):
            pixels = pixels.astype(np.int32) if "PixelData" in data else pixels
    if data.get("WindowCenter") is not None and np.ravel(data.get("WindowWidth") or 0)[0] >= 1:
        with np.errstate(over="ignore"):
            low, high = apply_windowing(np.array([-1e12, 1e12]), data)
            return to_bytes(apply_windowing(pixels, data), min(low, high), max(low, high))
    if data.get("VOILUTSequence"):
        bits = data.VOILUTSequence[0].LUTDescriptor[2]
        return to_bytes(apply_voi(pixels.astype(np.int32), data), 0, 2**bits - 1)
    return pixels
