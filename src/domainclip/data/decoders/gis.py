"""TIFF, JPEG 2000 and the GIS formats, read by rasterio. A chip and a window of a scene take the same path."""

import multiprocessing
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from pathlib import Path
from struct import Struct
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import ExifTags

from domainclip.data.decoders.raster import STACK, UNKNOWN_FORMAT, USUAL_FILL_VALUES, Raster, choose_bands, require_size
from domainclip.data.formats import head
from domainclip.errors import DomainClipError, require

# GDAL's other drivers include some that fetch from a server whatever a file names.
_DRIVERS = "GTiff JP2OpenJPEG PNG PNM VRT HFA NITF ENVI EHdr AAIGrid DTED SRTMHGT SAGA"
_REMOTE_SOURCE = re.compile(rb"<Source(Filename|Dataset)[^>]*>[^<]*(://|/vsi(?!zip|tar|gzip))", re.IGNORECASE)
_NOT_UNICODE = re.compile("[\udc80-\udcff]")
_RGB = ("red", "green", "blue")
_FILLER_WORDS = {"b", "band", "channel", "nm", "reflectance", "sr", "toa", "um"}  # as in "SR_B4 (red, 665 nm)"
_BAND_NAME = re.compile(r"(?:S[RT]_)?B0?(\d+A?)", re.IGNORECASE)
# For each TIFF orientation: whether to mirror left and right, and the quarter turns to the left that follow.
_UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


class _Pixels(rasterio.DatasetReader):  # type: ignore[misc]
    """A file without its georeferencing, whose absence rasterio warns of. A warning filter is not thread-safe."""

    def read_transform(self) -> tuple[float, ...]:
        return rasterio.Affine.identity().to_gdal()

    def read_crs(self) -> None:
        return None


@contextmanager
def open_raster(path: Path, start: bytes) -> Iterator[Any]:
    """Open a file that begins with `start`, for its pixels alone."""
    _require_local(path, start)
    with ExitStack() as stack:
        # A forked worker would wait forever for the threads that GDAL started in its parent.
        is_forked = multiprocessing.parent_process() and multiprocessing.get_start_method() == "fork"
        threads = {"GDAL_NUM_THREADS": 1} if is_forked else {}
        # GDAL would list the whole folder for each file, to look for sidecars.
        stack.enter_context(rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=True, **threads))
        name = str(path.absolute())
        if _NOT_UNICODE.search(name):  # rasterio takes only UTF-8 names, and old archives unpack to others
            name = stack.enter_context(rasterio.MemoryFile(path.read_bytes())).name
        try:
            file = stack.enter_context(_Pixels(name, driver=_DRIVERS.split()))
        except rasterio.RasterioIOError as error:
            raise DomainClipError(f"{UNKNOWN_FORMAT}: {error}") from error
        yield file


def open_georeferenced(path: Path, start: bytes) -> Any:
    """Open a file with its georeferencing and its sidecars. Only the main thread may do this."""
    _require_local(path, start)
    with rasterio.Env(), warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.DatasetReader(str(path.absolute()), driver=_DRIVERS.split())


def _require_local(path: Path, start: bytes) -> None:
    if b"<VRTDataset" in start:
        require(not _REMOTE_SOURCE.search(path.read_bytes()), "it refers to remote files; download them first")


def files_behind(path: str) -> list[str]:
    """The other files that a virtual raster takes its pixels from."""
    with open_raster(Path(path), head(path)) as file:
        return [name for name in file.files if name != file.name]


def read_whole(file: Any, path: Path, bands: Sequence[int], revision: int, every_band: bool) -> Raster:
    require_size(file.width, file.height)
    raster = _read_part(file, bands, revision, every_band, None)
    if file.driver == "GTiff" and (steps := _UPRIGHT.get(_orientation(path))):
        mirror, turns = steps
        return raster._replace(values=np.rot90(raster.values[:, ::-1] if mirror else raster.values, turns))
    return raster


def read_window(file: Any, bands: Sequence[int], revision: int, every_band: bool, window: Any) -> Raster:
    """Part of a scene that rasterio has open, with where it has data."""
    raster = _read_part(file, bands, revision, every_band, window)
    valid = file.read_masks(list(raster.shown or [1]), window=window).any(axis=0)
    if any(flag.name == "alpha" for flag in file.mask_flag_enums[0]):
        # GDAL takes a fourth band for opacity, but it is as often near infrared, which is 0 over water.
        black, white = ((raster.values == level).all(axis=-1) for level in (0, np.iinfo(file.dtypes[0]).max))
        valid |= ~(black | white)
    return raster._replace(valid=valid & np.isfinite(raster.values).any(axis=-1) & ~_is_fill(raster))


def _is_fill(raster: Raster) -> Any:
    """Where a scene has a border or a gap that it does not tag. With 8 bits or one band, a 0 alone may be real."""
    is_zero = ~raster.values.any(axis=-1)
    is_telling = raster.values.dtype != np.uint8 and len(set(raster.shown)) > 1
    is_usual = reduce(np.logical_or, (raster.values == own for own in USUAL_FILL_VALUES))  # np.isin is far slower
    return (is_zero & (is_telling or is_zero.all())) | is_usual.all(axis=-1)


def _read_part(file: Any, bands: Sequence[int], revision: int, every_band: bool, window: Any) -> Raster:
    require(file.count, "it holds several data sets; save the bands that you need as one GeoTIFF")
    bits = int(file.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8))
    inverted = file.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"  # GDAL also makes up a palette for these
    shown: tuple[int, ...] = ()
    if pages := _channel_pages(file):
        values = np.dstack([_read_page(pages[band], window) for band in choose_bands(bands, len(pages))])
    elif file.colorinterp[0].name == "palette" and not inverted:
        palette = np.array(list(file.colormap(1).values()), np.uint8)[:, choose_bands(bands, 4, (0, 1, 2))]
        return Raster(palette[_read(file, [1], window)[..., 0]])
    else:
        shown = tuple(band + 1 for band in choose_bands(bands, file.count, _colour_bands(file, revision)))
        values = _read(file, list(shown), window)
    require(values.dtype.kind != "c", "its values are complex numbers; save their magnitude")
    every = _with_nan(file, _read(file, list(file.indexes), window)) if every_band and file.count > 3 else None
    values = _with_nan(file, values)
    first = shown[0] - 1 if shown else 0
    units = () if (stated := (file.scales[first], file.offsets[first])) == (1, 0) else stated
    return Raster(values, (0, 2**bits - 1) if bits < 8 else (), inverted, units=units, every_band=every, shown=shown)


def _with_nan(file: Any, values: NDArray[Any]) -> NDArray[Any]:
    is_tagged = file.nodata is not None and values.dtype != np.uint8
    return np.where(values == file.nodata, np.float32("nan"), values) if is_tagged else values


def _read(file: Any, numbers: list[int], window: Any) -> NDArray[Any]:
    if file.driver == "ENVI" and file.tags(ns="ENVI").get("file_compression") != "1":  # GDAL would pad it with zeros
        size = file.width * file.height * file.count * np.dtype(file.dtypes[0]).itemsize
        require(Path(file.name).stat().st_size >= size, "it is truncated")
    if len({file.dtypes[number - 1] for number in numbers}) > 1:  # as in a VRT; rasterio reads one type at a time
        return np.dstack([_read(file, [number], window) for number in numbers])
    try:
        return np.moveaxis(file.read(numbers, window=window), 0, -1)
    except rasterio.RasterioIOError as error:
        fault = (
            "a file that it refers to is missing or damaged" if file.driver == "VRT" else "it is truncated or damaged"
        )
        raise DomainClipError(f"{fault}: {error.__cause__}") from error


def _read_page(name: str, window: Any) -> NDArray[Any]:
    with _Pixels(name) as page:
        return _read(page, [1], window)


def _colour_bands(file: Any, revision: int) -> list[int]:
    """Descriptions come before colour tags, because GDAL tags any three 8-bit bands as red, green and blue."""
    tags = [tag.name for tag in file.colorinterp]
    described = [
        " ".join(word for word in re.findall("[a-z]+", (text or "").lower()) if word not in _FILLER_WORDS)
        for text in file.descriptions
    ]
    for names in (tags,) if revision == 1 else (described, _satellite_colours(file.descriptions), tags):
        if set(_RGB) <= set(names):
            return [names.index(colour) for colour in _RGB]
    return [0] if tags == ["gray", "alpha"] else []


def _satellite_colours(descriptions: Sequence[str | None]) -> list[str]:
    """The colours of bands described as B2, B3 and B4, as on Sentinel-2 and Landsat 8 and 9."""
    matches = (_BAND_NAME.fullmatch(text or "") for text in descriptions)
    names = [match[1].upper() if match else "" for match in matches]
    if "1" in names:  # any sensor's bands may be counted from B1
        return []
    return [{"4": "red", "3": "green", "2": "blue"}.get(name, "") for name in names]


def _channel_pages(file: Any) -> list[str]:
    """GDAL's names for the pages of an ImageJ or OME-TIFF file that holds one plane, with a page for each channel."""
    listed = file.tags(ns="SUBDATASETS") if file.driver == "GTiff" else {}
    size = f"({file.width}P x {file.height}L"  # pages of another size are previews
    pages = [listed[key.replace("DESC", "NAME")] for key, text in listed.items() if "DESC" in key and size in text]
    if len(pages) < 2:
        return []
    description = file.tags().get("TIFFTAG_IMAGEDESCRIPTION", "")
    sizes = re.findall(r"\b(channels|slices|frames|Size[CZT])=[\"']?(\d+)", description)
    axes = {name: int(size) for name, size in sizes if int(size) > 1}
    require(file.count == 1 and axes in ({"channels": len(pages)}, {"SizeC": len(pages)}), STACK)
    return pages


def _orientation(path: Path) -> int:
    """The orientation tag of a TIFF file. GDAL does not report it, and Pillow takes long to parse all the tags."""
    with path.open("rb") as file:
        start = file.read(16)
        order = "<" if start.startswith(b"II") else ">"
        # The first directory's offset, its number of entries, and an entry's tag and value, in BigTIFF or in TIFF.
        layouts = ("8xQ", "Q", "H10xH6x") if b"+" in start[:4] else ("4xI", "H", "H6xH2x")
        offset, count, entry = (Struct(order + layout) for layout in layouts)
        file.seek(*offset.unpack_from(start))
        (entries,) = count.unpack(file.read(count.size))
        return dict(entry.iter_unpack(file.read(entries * entry.size))).get(ExifTags.Base.Orientation, 1)
