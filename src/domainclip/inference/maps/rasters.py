"""The class map and its confidence, as cloud-optimised GeoTIFF files on the scene's grid."""

import logging
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from domainclip.data.scenes import OUR_MAP, Scene
from domainclip.files import is_replaceable, output_by_name, remove, write_bytes
from domainclip.inference.maps.cells import NO_DATA

logger = logging.getLogger(__name__)

MAP_FORMAT, NO_CONFIDENCE, BLOCK = 1, 255, 512
_COMPRESSED = {"compress": "deflate", "bigtiff": "if_safer"}


@contextmanager
def creating_map(path: Path, scene: Scene, labels: Sequence[str], colours: NDArray[np.uint8]) -> Iterator[Any]:
    """Yield the open map, in which class number n is `labels[n - 1]`."""
    with _creating(path, scene, np.min_scalar_type(len(labels)), NO_DATA, _legend(labels, colours)) as out:
        out.write_colormap(1, dict(enumerate(map(tuple, colours))))
        out.update_tags(**{f"CLASS_{number}": label for number, label in enumerate(labels, start=1)})
        out.set_band_description(1, "class")
        yield out


@contextmanager
def creating_confidence(path: Path, scene: Scene) -> Iterator[Any]:
    with _creating(path, scene, np.dtype("uint8"), NO_CONFIDENCE) as out:
        out.set_band_description(1, "probability of the class (%)")
        yield out


@contextmanager
def _creating(path: Path, scene: Scene, dtype: Any, nodata: int, legend: Element | None = None) -> Iterator[Any]:
    """The file appears at `path` once it is complete."""
    file, (points, crs) = scene.file, scene.file.gcps
    place = {"gcps": points, "crs": crs or CRS()} if points else {"transform": file.transform, "crs": file.crs}
    grid = {"width": file.width, "height": file.height, "count": 1, "dtype": dtype, "nodata": nodata, "rpcs": file.rpcs}
    tiles = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "zlevel": 1, **_COMPRESSED}
    quiet = warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with quiet, output_by_name(path) as final:
        try:
            with rasterio.open(draft := final.with_suffix(".draft"), "w", "GTiff", **grid, **place, **tiles) as out:
                out.update_tags(TIFFTAG_SOFTWARE=OUR_MAP, FORMAT=str(MAP_FORMAT))
                yield out
            rasterio.shutil.copy(draft, final, driver="COG", resampling="nearest", **_COMPRESSED)
            with rasterio.open(final) as out:  # GDAL does not raise if the disk fills up while it closes a file
                out.read(1, window=((out.height - 1, out.height), (0, out.width)))
        except (rasterio.RasterioIOError, CPLE_BaseError) as error:  # its message names no cause
            is_full = shutil.disk_usage(final.parent).free < 2**20
            raise OSError("No space left on device" if is_full else error.__cause__ or error) from error
        extra = _sidecar(Path(f"{final}.aux.xml"), legend)
    Path(f"{path}.ovr").unlink(missing_ok=True)  # a GIS's overviews would go on showing the earlier map
    _set_aside(sidecar := Path(f"{path}.aux.xml"))
    if extra:
        write_bytes(sidecar, extra)


def _legend(labels: Sequence[str], colours: NDArray[np.uint8]) -> Element:
    """The names and colours that a GIS lists. The colour table in a TIFF file always has 256 entries or more."""
    band = Element("PAMRasterBand", band="1")
    names, table = SubElement(band, "CategoryNames"), SubElement(band, "ColorTable")
    for label, colour in zip(["no data", *labels], colours.tolist(), strict=True):
        SubElement(names, "Category").text = "".join(filter(str.isprintable, label))
        SubElement(table, "Entry", {f"c{number}": str(value) for number, value in enumerate(colour, start=1)})
    return band


def _sidecar(of_gdal: Path, legend: Element | None) -> bytes:
    """What GeoTIFF cannot hold: the legend, and any unusual coordinate system that GDAL has noted."""
    root = ElementTree.parse(of_gdal).getroot() if of_gdal.exists() else Element("PAMDataset")
    root.extend([] if legend is None else [legend])
    return ElementTree.tostring(root, "utf-8") if len(root) else b""


def _set_aside(sidecar: Path) -> None:
    """The earlier map's sidecar would override the new map's own data, but a GIS may keep a user's work in it."""
    if is_replaceable(sidecar):
        remove(sidecar)
        return
    kept = next(path for number in count(1) if not (path := Path(f"{sidecar}.{number}.old")).exists())
    sidecar.rename(kept)
    logger.warning("%s belongs to the earlier map, and is now %s.", sidecar, kept)
