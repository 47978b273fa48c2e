"""Telling a scene from a single image, by the size of the model's window in it."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from domainclip.data.formats import Library, head, library_for
from domainclip.errors import DomainClipError

if TYPE_CHECKING:
    from domainclip.data.scenes import Scene
    from domainclip.inference.model import Model

_LEAST_WINDOWS = 4.5  # a georeferenced image with the area of so many windows is a scene


def is_scene(model: Model, path: Path) -> bool:
    try:
        if not path.is_file() or library_for(str(path), head(path)) is not Library.RASTERIO:
            return False
        from domainclip.data.scenes import open_scene  # rasterio is slow to import

        with open_scene(path) as scene:
            return bool(scene.crs) and math.prod(scene.file.shape) >= _LEAST_WINDOWS * matching_side(model, scene) ** 2
    except DomainClipError, OSError, UnicodeEncodeError:  # the image reader will name the cause
        return False


def matching_side(model: Model, scene: Scene) -> int:
    """The pixels of a window that covers as much ground as a training image did, or else as many as that had."""
    metres, trained = scene.pixel_size(), model.training.get("ground_side")
    matching = trained / metres if trained and metres else model.image_side
    # A projection stretches distances slightly from place to place, which is no reason for another window.
    return model.image_side if math.isclose(matching, model.image_side, rel_tol=0.01) else round(matching)
