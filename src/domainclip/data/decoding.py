"""From a file to its pixel values, by Pillow, rasterio or pydicom; and the same from an image in memory."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from domainclip.data.formats import Library, head, library_for
from domainclip.errors import DomainClipError, SettingNeeded, require

MAX_PIXELS = 64_000_000
_RGB = ("red", "green", "blue")
_GDAL_NODATA_TAG = 42113
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels; cut it into tiles or scale it down"
_STACK = "it is a stack of several images; save each in a file of its own"

# Pillow would say this of every multispectral file before it goes to rasterio.
logging.getLogger(TiffImagePlugin.__name__).addFilter(lambda record: "More samples" not in str(record.msg))


Source = str | PathLike[str] | Image.Image | NDArray[Any]


class Raster(NamedTuple):
    """Values that still have to be scaled to 8 bits."""

    values: NDArray[Any]  # height x width x (1 or 3), NaN where there are no data
    window: tuple[float, ...] = ()  # black and white, where the file states them
    inverted: bool = False  # low values are white


def decode(source: Source, bands: Sequence[int]) -> Image.Image | Raster:
    """The chosen bands of an image. Errors give the cause; the caller adds the path."""
    if isinstance(source, Image.Image):
        _require_size(*source.size)
        return _with_pillow(source.copy(), bands)  # it is turned upright in place
    return _from_array(source, bands) if isinstance(source, np.ndarray) else _from_file(Path(source), bands)


def _from_array(array: NDArray[Any], bands: Sequence[int]) -> Raster:
    values = np.atleast_3d(array)
    require(values.dtype.kind in "uif", f"its values are of type {values.dtype}")
    require(
        values.size and values.shape[2] <= min(values.shape[:2]),
        f"its shape is {array.shape}, but must be height x width x bands",
    )
    _require_size(*values.shape[:2])
    is_rgba = values.shape[2] == 4 and values.dtype == np.uint8
    return Raster(values[..., _choose(bands, values.shape[2], (0, 1, 2) if is_rgba else ())])


def _from_file(path: Path, bands: Sequence[int]) -> Image.Image | Raster:
    require(not path.is_dir(), "the folder holds no images")
    start = head(path)
    require(start, "the file is empty")
    if library_for(str(path), start) is Library.PYDICOM:
        return _with_pydicom(path, bands)
    try:
        with Image.open(path) as image:
            _require_size(*image.size)
            require(not _is_stack(image), _STACK)
            if not _beyond_pillow(image, bands):
                return _with_pillow(image, bands)
    except Image.DecompressionBombError:
        raise DomainClipError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        require(not start.startswith(b"version https://git-lfs"), "it is a Git LFS pointer; run git lfs pull")
        require(not start.lstrip().lower().startswith((b"<!doctype", b"<html")), "it is HTML, not an image")
        require(start[:4] in TiffImagePlugin.PREFIXES, "it is damaged, or in no known image format")
    return _with_rasterio(path, bands)


def _require_size(width: int, height: int) -> None:
    require(width * height <= MAX_PIXELS, _TOO_LARGE)


def _choose(bands: Sequence[int], count: int, colours: Sequence[int] = ()) -> list[int]:
    """The bands to show, counted from 0: the user's, else those that the file tags, else all."""
    if bands:
        require(
            max(bands) <= count, f"it has {count} band(s), but INPUT.BANDS asks for band {max(bands)}", SettingNeeded
        )
        return [band - 1 for band in bands]
    require(
        colours or count in (1, 3),
        f"it has {count} bands and does not say which are red, green and blue; "
        'name them in INPUT.BANDS, counted from 1, such as "(4, 3, 2)" for Sentinel-2',
        SettingNeeded,
    )
    return list(colours or range(count))


def _is_stack(image: Image.Image) -> bool:
    """Whether a second page is as large as the first. Smaller pages are previews."""
    if not (isinstance(image, TiffImagePlugin.TiffImageFile) and image.is_animated):
        return False
    with Image.open(image.filename) as second, suppress(SyntaxError):  # raised for a GeoTIFF's mask
        second.seek(1)
        return second.size == image.size
    return False


def _beyond_pillow(image: ImageFile.ImageFile, bands: Sequence[int]) -> bool:
    """Pillow opens these, but cuts colour to 8 bits, drops further bands or takes no-data for a value."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        count = image.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
        if max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8:
            return count > 1 or _GDAL_NODATA_TAG in image.tag_v2
        if image.mode in ("RGB", "RGBA"):
            return count > 3 and bool(bands)
        return count > len(image.getbands())
    return image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args)


def _with_pillow(image: Image.Image, bands: Sequence[int]) -> Image.Image | Raster:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        white_is_zero = getattr(image, "tag_v2", {}).get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        return Raster(np.atleast_3d(np.asarray(image))[..., _choose(bands, 1)], inverted=white_is_zero)
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if bands:
        return Raster(np.atleast_3d(np.asarray(image))[..., _choose(bands, len(image.getbands()))])
    return image.convert("RGB")  # drops band 4, which is as often near infrared as it is opacity


def _with_rasterio(path: str | Path, bands: Sequence[int]) -> Raster:
    import rasterio

    quiet = warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with quiet, rasterio.open(Path(path).absolute()) as file:
        _require_size(file.width, file.height)
        return read_raster(file, bands)[0]


def read_raster(file: Any, bands: Sequence[int], window: Any = None) -> tuple[Raster, list[int]]:
    """From a file that rasterio has open: the values, and the numbers of the bands that they come from."""
    from rasterio import RasterioIOError

    tags = [tag.name for tag in file.colorinterp]
    colours = [tags.index(colour) for colour in _RGB] if set(_RGB) <= set(tags) else []
    if tags == ["gray", "alpha"]:
        colours = [0]
    numbers = [band + 1 for band in _choose(bands, file.count, colours)]
    try:
        values = np.moveaxis(file.read(numbers, window=window), 0, -1)
    except RasterioIOError as error:
        raise DomainClipError(f"it is truncated or damaged: {error.__cause__}") from error
    require(values.dtype.kind != "c", "its values are complex numbers; save their magnitude")
    if tags == ["palette"]:
        values = np.array(list(file.colormap(1).values()), np.uint8)[values[..., 0], :3]
    elif file.nodata is not None and values.dtype != np.uint8:
        values = np.where(values == file.nodata, np.float32("nan"), values)
    return Raster(values), numbers


def _with_pydicom(path: str | Path, bands: Sequence[int]) -> Raster:
    import pydicom

    file = pydicom.dcmread(path, defer_size=2**16, force=True)
    require("Rows" in file, "it holds no DICOM image")
    _require_size(file.Columns, file.Rows)
    require(int(file.get("NumberOfFrames") or 1) == 1, _STACK)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(file.pixel_array, file)[..., :3]
        return Raster(values[..., _choose(bands, 3)], (0, np.iinfo(values.dtype).max))
    values = np.atleast_3d(pydicom.pixels.apply_modality_lut(file.pixel_array, file))
    window: tuple[float, ...] = ()
    if file.get("WindowCenter") is not None and file.get("WindowWidth") is not None:
        # The first of the file's windows, as in DICOM PS3.3, C.11.2.1.2.
        centre, width = (float(np.ravel(value)[0]) for value in (file.WindowCenter, file.WindowWidth))
        window = (centre - width / 2, centre + width / 2 - 1) if width > 1 else ()
    inverted = file.PhotometricInterpretation == "MONOCHROME1"
    return Raster(values[..., _choose(bands, values.shape[2])], window, inverted)
