"""A class map as a GeoTIFF on its scene's grid, and as a picture with a legend."""

import logging
import math
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch
from numpy.typing import NDArray
from rasterio import RasterioIOError
from rasterio.crs import CRS

from domainclip.data.ground import open_georeferenced
from domainclip.drawing import PAGE, drawing, panels, wrapped
from domainclip.files import is_replaceable, output, remove, write_bytes

logger = logging.getLogger(__name__)

NO_DATA, PREVIEW_SIDE, MOST_IN_LEGEND = 0, 1500, 60
_MARK = {"TIFFTAG_SOFTWARE": "domainclip", "FORMAT": "1"}
_LAYOUT = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "bigtiff": "if_safer"}


@contextmanager
def creating_map(path: Path, scene: Any, labels: Sequence[str]) -> Iterator[Any]:
    """Yield the open map, in which class number n is `labels[n - 1]`. It appears at `path` once it is complete."""
    points, points_crs = scene.gcps
    place = {"gcps": points, "crs": points_crs or CRS()} if points else {"transform": scene.transform, "crs": scene.crs}
    grid = {"width": scene.width, "height": scene.height, "count": 1, "dtype": np.min_scalar_type(len(labels))}
    with output(path) as partial:
        # GDAL puts a coordinate system that GeoTIFF cannot express into a file beside it.
        sidecar = Path(f"{partial}.aux.xml")
        try:
            with open_georeferenced(
                partial, "w", "GTiff", nodata=NO_DATA, rpcs=scene.rpcs, **grid, **place, **_LAYOUT
            ) as out:
                out.write_colormap(1, dict(enumerate(map(tuple, _colours(len(labels))))))
                out.update_tags(**_MARK, **{f"CLASS_{number}": label for number, label in enumerate(labels, start=1)})
                yield out
            _overview(partial)  # GDAL does not raise if the disk fills up while it closes a file, so read it back
            extra = sidecar.read_bytes() if sidecar.exists() else b""
        except RasterioIOError as error:  # its message names no cause
            is_full = shutil.disk_usage(partial.parent).free < 2**20
            raise OSError("No space left on device" if is_full else error.__cause__ or error) from error
        finally:
            sidecar.unlink(missing_ok=True)
    Path(f"{path}.ovr").unlink(missing_ok=True)  # a GIS's overviews would go on showing the earlier map
    _set_aside(sidecar := Path(f"{path}.aux.xml"))
    if extra:
        write_bytes(sidecar, extra)


def _set_aside(sidecar: Path) -> None:
    """The earlier map's sidecar would override the new map's own data, but a GIS may keep a user's work in it."""
    if is_replaceable(sidecar):
        remove(sidecar)
        return
    kept = next(path for number in count(1) if not (path := Path(f"{sidecar}.{number}.old")).exists())
    sidecar.rename(kept)
    logger.warning("%s belongs to the earlier map, and is now %s.", sidecar, kept)


def draw_preview(path: Path, preview: Path, labels: Sequence[str], present: Collection[int]) -> None:
    small, colours = _overview(path), _colours(len(labels))
    shown = sorted(set(present) - {NO_DATA})[:MOST_IN_LEGEND]
    columns = math.ceil(len(shown) / 20) or 1
    with drawing(preview) as figure:
        height = np.clip(0.75 * PAGE * small.shape[0] / small.shape[1], 0.17 * min(len(shown), 20) + 0.4, PAGE)
        axes = panels(figure, 1, 1, (0.75 * PAGE + 1.7 * columns, height))[0, 0]
        axes.imshow(colours[small], interpolation="nearest")
        axes.set_axis_off()
        patches = [Patch(color=tuple(colours[number] / 255)) for number in shown]
        names = [wrapped(f"{number} {labels[number - 1]}", 28) for number in shown]
        figure.legend(patches, names, loc="outside right upper", ncols=columns)


def _overview(path: Path) -> NDArray[Any]:
    with open_georeferenced(path) as file:
        step = math.ceil(max(file.shape) / PREVIEW_SIDE)
        return file.read(1, out_shape=tuple(math.ceil(side / step) for side in file.shape))


def _colours(classes: int) -> NDArray[np.uint8]:
    """RGBA for no data, and for each class."""
    if classes <= 60:
        paired = [colormaps[name](np.arange(20), bytes=True) for name in ("tab20", "tab20b", "tab20c")]
        colours = np.concatenate([paired[0][::2], paired[0][1::2], *paired[1:]])[:classes]
    else:
        colours = colormaps["turbo"].resampled(classes)(np.arange(classes), bytes=True)
    return np.concatenate([np.zeros((1, 4), np.uint8), colours])
