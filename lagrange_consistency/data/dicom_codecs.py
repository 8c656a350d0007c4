"""A pydicom plugin that decodes with imagecodecs what Pillow cannot.

pydicom's own plugin for 12-bit JPEG is under the GPL. imagecodecs and the libraries in it are permissive.
"""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN = "lagrange-consistency"
SYNTAXES = [uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes]
SYNTAXES += [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K]


def is_available(syntax: str) -> bool:
    """Tell pydicom whether this plugin reads a transfer syntax."""
    return syntax in SYNTAXES


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    """Return a frame's samples in their stored colour space, which pydicom then converts."""
    # With room for only the declared size, a damaged frame cannot claim gigabytes.
    room: Any = bytearray(
        runner.rows * runner.columns * runner.samples_per_pixel * max(2, runner.bits_allocated // 8)
    )
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(source, out=room)
    elif runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        samples = imagecodecs.jpeg2k_decode(source, out=room)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else None  # the same in and out: no conversion
        samples = imagecodecs.jpeg8_decode(source, colorspace=space, outcolorspace=space, out=room)
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    runner.set_option("planar_configuration", 0)
    return samples.tobytes()


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))
