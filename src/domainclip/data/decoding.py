"""From a file, an array or a PIL image to its pixel values. Each format has one decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from domainclip.data.decoders.raster import TOO_LARGE, UNKNOWN_FORMAT, Raster, choose_bands, require_size
from domainclip.data.formats import Library, head, library_for, unsupported_cause
from domainclip.errors import DomainClipError, require

Footprint = tuple[tuple[float, float], ...]
"""The longitude and latitude of each corner of an image."""


@dataclass(frozen=True)
class SceneWindow:
    """Part of a scene, which is read whenever it is needed."""

    path: str
    bounds: tuple[int, int, int, int]  # left, top, width and height in pixels
    digest: str  # of its values
    footprint: Footprint
    metres: float | None  # its side on the ground
    polygon: str = ""  # the one that it was cut from, in longitude and latitude, as hexadecimal WKB

    def __str__(self) -> str:
        return f"the window at column {self.bounds[0]}, row {self.bounds[1]} of {self.path}"


Source = str | PathLike[str] | Image.Image | NDArray[Any] | SceneWindow

# The further frames of other formats, such as MPO, are previews or layers.
_ANIMATED_FORMATS = ("AVIF", "FLI", "GIF", "PNG", "WEBP")


def decode(source: Source, bands: Sequence[int], revision: int, every_band: bool = False) -> Image.Image | Raster:
    """The chosen bands of an image; `revision` is `ImageReader`'s. Errors give the cause, and the caller the path."""
    if isinstance(source, Image.Image):
        _require_one_picture(source)
        return _from_pillow(source.copy(), bands)  # it is turned upright in place
    if isinstance(source, SceneWindow):
        return _from_scene(source, bands, revision, every_band)
    if isinstance(source, np.ndarray):
        return _from_array(source, bands)
    return _from_file(Path(source), bands, revision, every_band)


def _from_scene(window: SceneWindow, bands: Sequence[int], revision: int, every_band: bool) -> Raster:
    from domainclip.data.decoders import gis

    left, top, width, height = window.bounds
    with gis.open_raster(Path(window.path), head(window.path)) as file:
        return gis.read_window(file, bands, revision, every_band, window=((top, top + height), (left, left + width)))


def _from_array(array: NDArray[Any], bands: Sequence[int]) -> Raster:
    values = np.atleast_3d(array)
    require(values.dtype.kind in "uif", f"its values are of type {values.dtype}")
    height, width, count = values.shape
    require(0 < count <= min(height, width), f"its shape is {array.shape}, but must be height x width x bands")
    require_size(width, height)
    is_rgba = count == 4 and values.dtype == np.uint8
    chosen = choose_bands(bands, count, (0, 1, 2) if is_rgba else ())
    return Raster(values[..., chosen], every_band=values if count > 3 else None, shown=tuple(at + 1 for at in chosen))


def _from_file(path: Path, bands: Sequence[int], revision: int, every_band: bool) -> Image.Image | Raster:
    require(not path.is_dir(), "the folder holds no images")
    start = head(path)
    require(start, "the file is empty")
    require(not start.startswith(b"version https://git-lfs"), "it is a Git LFS pointer; run git lfs pull")
    require(not start.lstrip().lower().startswith((b"<!doctype", b"<html")), "it is HTML, not an image")
    require(not (cause := unsupported_cause(str(path))), cause)
    library = library_for(str(path), start)
    # These modules are imported only when needed, because their libraries are slow to import.
    if library is Library.PYDICOM:
        from domainclip.data.decoders.dicom import read_dicom

        return read_dicom(path, bands, revision)
    if library is Library.RASTERIO:
        from domainclip.data.decoders import gis

        with gis.open_raster(path, start) as file:
            # Revision 1 read these with Pillow, which rescales their values, and its models' ranges reflect that.
            if not (revision == 1 and file.driver in ("JP2OpenJPEG", "PNM") and file.dtypes[0] != "uint8"):
                return gis.read_whole(file, path, bands, revision, every_band)
    try:
        with Image.open(path) as image:
            _require_one_picture(image)
            return _from_pillow(image, bands)
    except Image.DecompressionBombError:
        raise DomainClipError(TOO_LARGE) from None
    except UnidentifiedImageError:
        raise DomainClipError(UNKNOWN_FORMAT) from None


def _require_one_picture(image: Image.Image) -> None:
    require_size(*image.size)
    require(
        not (image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)),
        "it is an animation; save each frame as an image of its own",
    )


def _from_pillow(image: Image.Image, bands: Sequence[int]) -> Image.Image | Raster:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return Raster(np.atleast_3d(np.asarray(image))[..., choose_bands(bands, 1)])
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if bands:
        return Raster(np.atleast_3d(np.asarray(image))[..., choose_bands(bands, len(image.getbands()))])
    return image.convert("RGB")  # drops band 4, which is as often near infrared as it is opacity
