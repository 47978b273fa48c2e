"""The stored values of a DICOM image, with imagecodecs as pydicom's decoder for the JPEG family.

pydicom's own choices for lossless JPEG do not suit: pylibjpeg-libjpeg is under the GPL, and GDCM aborts the process on
some damaged files. `is_available` and `decode_frame` are pydicom's interface for such a plugin.
"""

from typing import Any

import imagecodecs
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

from domainclip.errors import DomainClipError, require

_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)  # pydicom reads baseline JPEG with Pillow
_END_OF_IMAGE = b"\xff\xd9"


def stored_values(file: Dataset) -> NDArray[Any]:
    """Height x width (x 3), with colour as RGB."""
    syntax = file.file_meta.get("TransferSyntaxUID") or _detected_syntax(file)
    if is_available(syntax):
        decoder = Decoder(syntax)  # a new one, so that the caller's pydicom stays as it is
        decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    else:
        decoder = get_decoder(syntax)
    try:
        return decoder.as_array(file, index=0, **as_pixel_options(file))[0]
    except (RuntimeError, ValueError) as error:
        raise DomainClipError(f"it is truncated or damaged: {str(error).splitlines()[-1].strip()}") from error


def _detected_syntax(file: Dataset) -> uid.UID:
    """The encoding that pydicom found in a file without a header."""
    implicit, little_endian = file.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian


def is_available(syntax: str) -> bool:
    return syntax in (*_JPEG, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    require(_END_OF_IMAGE in data, "the compressed pixels have no end marker")  # libjpeg would make up the rest
    if runner.transfer_syntax in _JPEG:
        space = "RGB" if runner.samples_per_pixel == 3 else None  # no conversion here, as pydicom converts YBR
        values = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(data)
    else:
        values = imagecodecs.jpeg2k_decode(data)
    runner.set_option("planar_configuration", 0)
    return values.astype(f"<{values.dtype.kind}{runner.pixel_dtype.itemsize}").tobytes()
