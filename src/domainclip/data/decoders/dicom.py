"""A DICOM image as a viewer shows it. Sections are those of the DICOM standard, PS3.3."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread
from pydicom.pixels import apply_color_lut

from domainclip.data.decoders.dicom_codecs import stored_values
from domainclip.data.decoders.raster import STACK, Curve, Raster, choose_bands, require_size
from domainclip.errors import DomainClipError, require

_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_LOWEST_HOUNSFIELD = -1024  # below air; CT scanners pad with lower values, and do not always say so


def read_dicom(path: Path, bands: Sequence[int], revision: int) -> Raster:
    try:
        raster = _shown(dcmread(path, defer_size=2**16, force=True), revision)
    except (AttributeError, TypeError, ValueError) as error:
        raise DomainClipError(f"its DICOM header is damaged or incomplete: {error}") from error
    values = np.atleast_3d(raster.values)
    return raster._replace(values=values[..., choose_bands(bands, values.shape[2])], medical=True)


def _shown(file: Dataset, revision: int) -> Raster:
    require(any(name in file for name in _PIXEL_DATA), "it holds no DICOM image, or is truncated or damaged")
    require_size(file.Columns, file.Rows)
    require(int(file.get("NumberOfFrames") or 1) == 1, STACK)
    stored = stored_values(file)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, file)[..., :3]
        white = np.iinfo(colours.dtype).max
        return Raster(colours, (0, white)) if revision == 1 else _colour(colours, white)
    if revision == 1:
        return _as_in_revision_1(file, stored)
    return _grey(file, stored) if stored.ndim == 2 else _colour(stored, 2**file.BitsStored - 1)


def _colour(values: NDArray[Any], white: int) -> Raster:
    return Raster(values if white == 255 else np.rint(values * (255 / white)).astype(np.uint8))


def _grey(file: Dataset, stored: NDArray[Any]) -> Raster:
    rescaling = _functional_group(file, "PixelValueTransformationSequence")
    values = _rescaled(rescaling, stored)
    window, curve = _voi(_functional_group(file, "FrameVOILUTSequence"), stored.dtype.kind == "f")
    depth: tuple[float, ...] = ()
    if (bits := file.get("BitsStored", 32)) <= 8:
        shown = _rescaled(rescaling, np.arange(2**bits) - file.PixelRepresentation * 2 ** (bits - 1))
        depth = float(shown.min()), float(shown.max())
        if values is stored and not file.PixelRepresentation:
            values = stored.astype(np.uint8)
    elif (padding := _padding(file, stored, values)).any():
        values = np.where(padding, np.float32("nan"), values)
    inverted = file.PhotometricInterpretation == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE"
    if window and _misses(window, values, depth, is_ct=file.get("Modality") == "CT"):
        return Raster(values, depth, inverted, has_stale_window=True)
    return Raster(values, window or depth, inverted, curve)


def _misses(window: tuple[float, ...], values: NDArray[Any], depth: tuple[float, ...], is_ct: bool) -> bool:
    """Whether a window was meant for other values, as happens when a file is converted and its header is kept."""
    black, white = window
    if depth and white - black > 4 * (depth[1] - depth[0]):
        return True
    sample = values[::4, ::4]
    sample = sample[np.isfinite(sample)]
    foreground = sample[sample > sample.min()] if sample.size else sample
    if not foreground.size:
        return False
    is_black = foreground.max() <= black and not is_ct  # a CT slice of air is rightly black
    return bool(is_black or np.mean(foreground >= white) > 0.99)


def _as_in_revision_1(file: Dataset, stored: NDArray[Any]) -> Raster:
    """Only the rescaling and a linear window at the top level count, and rescaled values are never 8-bit."""
    values = _rescaled(file, stored)
    if "RescaleSlope" in file and "RescaleIntercept" in file:
        values = values.astype(np.float64)
    window = _linear_window(file) or ((0, 255) if stored.dtype == np.uint8 else ())
    return Raster(values, window, file.PhotometricInterpretation == "MONOCHROME1")


def _functional_group(file: Dataset, name: str) -> Dataset:
    """The item that holds a group's attributes in an enhanced file (C.7.6.16). In other files, the file itself."""
    for groups in (file.get("PerFrameFunctionalGroupsSequence"), file.get("SharedFunctionalGroupsSequence")):
        if groups and groups[0].get(name):
            return groups[0].get(name)[0]
    return file


def _rescaled(item: Dataset, stored: NDArray[Any]) -> NDArray[Any]:
    """The modality transformation (C.11.1), which gives Hounsfield units for CT."""
    if item.get("ModalityLUTSequence"):
        return np.interp(stored, *_table(item.ModalityLUTSequence[0]))
    slope, intercept = float(item.get("RescaleSlope") or 1), float(item.get("RescaleIntercept") or 0)
    return stored if (slope, intercept) == (1, 0) else stored * slope + intercept


def _padding(file: Dataset, stored: NDArray[Any], values: NDArray[Any]) -> NDArray[np.bool_]:
    """The pixels outside the scanned area (C.7.5.1.1.2)."""
    padding = values < (_LOWEST_HOUNSFIELD if file.get("Modality") == "CT" else -np.inf)
    ends = [end for name in ("PixelPaddingValue", "PixelPaddingRangeLimit") if isinstance(end := file.get(name), int)]
    if ends:
        typed = np.array(ends).astype(stored.dtype)  # a negative value is often written as an unsigned one
        padding |= (typed.min() <= stored) & (stored <= typed.max())
    return padding


def _voi(item: Dataset, has_floats: bool) -> tuple[tuple[float, ...], Curve | None]:
    """The first VOI table or window (C.11.2): its ends, and its curve unless it is a straight line."""
    if item.get("VOILUTSequence") and (table := item.VOILUTSequence[0]).get("LUTData"):
        inputs, outputs = _table(table)
        white = max(2 ** table.LUTDescriptor[2] - 1, outputs.max())
        return (float(inputs[0]), float(inputs[-1])), lambda values: np.interp(values, inputs, outputs / white)
    function = item.get("VOILUTFunction")
    centre, width = _centre_and_width(item)
    # The plain linear window is defined for whole numbers, and leaves nothing of a width of 1 or less.
    is_exact = function in ("SIGMOID", "LINEAR_EXACT") or width < 1 or (width == 1 and has_floats)
    if width <= 0 or not is_exact:
        return _linear_window(item), None

    def sigmoid(values: NDArray[Any]) -> NDArray[Any]:
        return 1 / (1 + np.exp(-4 * (values - centre) / width))

    return (centre - width / 2, centre + width / 2), sigmoid if function == "SIGMOID" else None


def _linear_window(item: Dataset) -> tuple[float, ...]:
    centre, width = _centre_and_width(item)
    return (centre - width / 2, centre + width / 2 - 1) if width > 1 else ()


def _centre_and_width(item: Dataset) -> tuple[float, float]:
    """Of the first window. The width is 0 if there is none."""
    centre, width = item.get("WindowCenter"), item.get("WindowWidth")
    return (0, 0) if centre is None or width is None else (float(np.ravel(centre)[0]), float(np.ravel(width)[0]))


def _table(item: Dataset) -> tuple[NDArray[Any], NDArray[Any]]:
    """The inputs and outputs of a look-up table. pydicom's functions fail on some depths, such as 12 or 8 bits."""
    count, first, data = item.LUTDescriptor[0] or 2**16, item.LUTDescriptor[1], item.LUTData
    if isinstance(data, bytes):
        data = np.frombuffer(data, "u1" if len(data) < 2 * count else "<u2" if item.original_encoding[1] else ">u2")
    outputs = np.ravel(data)[:count]
    return first + np.arange(len(outputs)), outputs
