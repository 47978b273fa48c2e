"""From labelled points and polygons to labelled windows of scenes. Nothing is written to disk."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from domainclip.data.decoding import SceneWindow
from domainclip.data.digests import DIGEST_LENGTH
from domainclip.data.formats import Library, head, library_for
from domainclip.data.ground import centred_in, near, overlapping
from domainclip.data.images import ImageReader
from domainclip.data.labels.vectors import Feature, Layer
from domainclip.data.listing import Entry, Listing, examples, files_below
from domainclip.data.own import listing_of
from domainclip.data.scenes import LONGITUDE_AND_LATITUDE, OUR_MAP, Scene, open_scene
from domainclip.errors import require
from domainclip.progress import progress

logger = logging.getLogger(__name__)

MOST_WINDOWS = 8  # of one polygon in one scene
_MOST_TRIED = 48  # windows along each side of a polygon
_TOLERANCE = 0.05  # a window may stick out of its polygon by this share of its side


class _Found(NamedTuple):
    feature: Feature
    part: int  # of a feature that has several points or polygons
    window: SceneWindow


def list_windows(layers: Sequence[Layer], scenes: Sequence[Path], size: int | str, reader: ImageReader) -> Listing:
    """The windows of `size` at the features, in every scene that has data there."""
    features = [feature for layer in layers for feature in layer.features]
    require(features, "No point or polygon has a label.")
    found: list[_Found] = []
    without_data, too_small, grids = set[str](), set[str](), defaultdict[object, list[str]](list)
    kinds: dict[str, Path] = {}
    for path in _rasters(scenes):
        with open_scene(path) as scene:
            if scene.file.tags().get("TIFFTAG_SOFTWARE") == OUR_MAP:
                continue
            require(scene.crs, f"{path} has no coordinate system (CRS), so no point or polygon can be placed on it.")
            require(scene.pixel_size(), f"The coordinate system of {path} does not place it on the Earth.")
            _require_whole(scene, grids)
            side, earlier = scene.window_side(size), len(found)
            for feature, part, shape in progress(list(_in_pixels(layers, scene)), "Cutting windows", "features"):
                centres, fits = _centres(shape, side)
                too_small |= set() if fits else {feature.name}
                windows = (_read(scene, centre, side, reader) for centre in centres)
                polygon = _on_earth(shape, scene, side) if shape.area else ""
                found += (
                    own := [_Found(feature, part, replace(one, polygon=polygon)) for one in filter(None, windows)]
                )
                without_data |= set() if own else {feature.name}
            if count := len(found) - earlier:
                logger.info(f"{count:,} window(s) from {path}")
                kinds.setdefault(f"{scene.file.count} band(s) of {scene.file.dtypes[0]}", path)
    require(
        len(kinds) < 2,
        f"The scenes are of different kinds: {'; '.join(f'{path} has {kind}' for kind, path in kinds.items())}. "
        "Give only those that the model is for.",
    )
    _name_unused(features, {own.feature.name for own in found}, without_data, scenes)
    if names := sorted(too_small - without_data):
        logger.warning(
            "No window fits into %d polygon(s), so theirs also show what is around: %s", len(names), examples(names)
        )
    return _listing(found, layers[0].label_column)


def _rasters(scenes: Sequence[Path]) -> list[Path]:
    paths = []
    for given in scenes:
        if given.is_dir():
            below = [path for own in files_below(given)[0].values() for path in own]
            paths += (own := [Path(path) for path in below if library_for(path, head(path)) is Library.RASTERIO])
            require(own, f"{given} holds no scenes, such as GeoTIFF files.")
        else:
            paths.append(given)
    return list(dict.fromkeys(paths))


def _require_whole(scene: Scene, grids: dict[object, list[str]]) -> None:
    if scene.file.count == 1:
        (same := grids[scene.file.transform, scene.file.shape, str(scene.crs)]).append(str(scene.path))
        require(
            len(same) == 1,
            f"{' and '.join(same)} have one band each, on the same grid. If they are the bands of one scene, stack "
            "them: gdalbuildvrt -separate scene.vrt FILES. Otherwise give one of them.",
        )


def _in_pixels(layers: Sequence[Layer], scene: Scene) -> Iterator[tuple[Feature, int, Any]]:
    """What lies in the scene of each point and polygon, with its feature and its place in that."""
    extent = shapely.box(0, 0, scene.file.width, scene.file.height)
    for layer in (layer for layer in layers if layer.features):
        shapes = np.array([feature.geometry for feature in layer.features], object)
        if not shapely.get_num_coordinates(shapes).any():
            continue
        moved = shapely.transform(shapes, partial(_finite_places, scene=scene, crs=layer.crs))
        for feature, shape in zip(layer.features, moved, strict=True):
            if shapely.intersects(shapely.envelope(shape), extent):
                for number, part in enumerate(shapely.get_parts(shapely.get_parts(shape))):
                    inside = shapely.get_parts(shapely.make_valid(part, method="structure") & extent)
                    if areas := [own for own in inside if own.area]:
                        yield feature, number, shapely.MultiPolygon(areas)
                    elif part.geom_type == "Point" and extent.intersects(part):
                        yield feature, number, part


def _on_earth(polygon: Any, scene: Scene, side: int) -> str:
    """For `SceneWindow.polygon`. Long sides are divided, because they bend in longitude and latitude."""

    def in_degrees(places: NDArray[np.float64]) -> NDArray[np.float64]:
        longitudes, latitudes = np.nan_to_num(scene.to_map(places, LONGITUDE_AND_LATITUDE)).T
        return np.stack([near(longitudes, longitudes[0]), latitudes], axis=-1)

    return shapely.transform(polygon.simplify(_TOLERANCE * side).segmentize(16 * side), in_degrees).wkb_hex


def _finite_places(coordinates: NDArray[np.float64], scene: Scene, crs: str) -> NDArray[np.float64]:
    return np.nan_to_num(scene.from_map(coordinates, crs), nan=-1)


def _centres(shape: Any, side: int) -> tuple[NDArray[np.float64], bool]:
    """The centres of a shape's windows, and whether they fit into it. A polygon's are spread over it."""
    if not shape.area:
        return shapely.get_coordinates(shape), True
    room = shapely.buffer(shape, _TOLERANCE * side, join_style="mitre")
    shapely.prepare(room)
    deepest = shapely.get_coordinates(shapely.maximum_inscribed_circle(shape, 0.25))[:1]
    axes = []
    for low, high in np.reshape(shape.bounds, (2, 2)).T:
        count = max(1, math.floor((high - low) / side + 2 * _TOLERANCE))
        steps = np.arange(count)[:: math.ceil(count / _MOST_TRIED)]
        axes.append((low + high) / 2 + side * (steps - steps.mean()))
    for centres in (np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2), deepest):
        inside = centres[room.contains(shapely.box(*(centres - side / 2).T, *(centres + side / 2).T))]
        if len(inside):
            return _spread(inside, deepest[0]), True
    return deepest, False


def _spread(points: NDArray[np.float64], start: NDArray[np.float64]) -> NDArray[np.float64]:
    """The point nearest to `start`, and then always the one that is farthest from those taken."""
    taken = [points[np.linalg.norm(points - start, axis=-1).argmin()]]
    while len(taken) < min(MOST_WINDOWS, len(points)):
        taken.append(points[np.linalg.norm(points[:, None] - taken, axis=-1).min(axis=1).argmax()])
    return np.array(taken)


def _read(scene: Scene, centre: NDArray[np.float64], side: int, reader: ImageReader) -> SceneWindow | None:
    """The window around a place. None if the scene has no data at that place."""
    window = scene.window_around(centre[0], centre[1], side)
    raster = reader.read_window(scene.file, window, every_band=True)
    column, row = np.minimum(centre - window.flatten()[:2], (window.width - 1, window.height - 1)).astype(int)
    if not raster.valid[row, column]:
        return None
    content = b"".join(own.tobytes() for own in (raster.values, raster.every_band) if own is not None)
    metres = scene.pixel_size()
    return SceneWindow(
        str(scene.path),
        window.flatten(),
        sha256(repr(raster.values.shape).encode() + content).hexdigest()[:DIGEST_LENGTH],
        scene.footprint(window),
        metres and metres * min(window.width, window.height),
    )


def _name_unused(features: Sequence[Feature], used: set[str], without_data: set[str], scenes: Sequence[Path]) -> None:
    causes = defaultdict(list)
    for feature in (feature for feature in features if feature.name not in used):
        is_other = shapely.get_dimensions(feature.geometry) not in (0, 2) or feature.geometry.is_empty
        cause = "lie on no-data" if feature.name in without_data else "lie outside every scene"
        causes["are no point or polygon" if is_other else cause].append(f"{feature.name} ({feature.label})")
    lines = [f"{len(names):,} feature(s) {cause}: {examples(names, most=20)}." for cause, names in causes.items()]
    given = examples([str(path) for path in scenes])
    require(used, " ".join([f"No feature has a window in {given}.", *lines, "Are both coordinate systems right?"]))
    for line in lines:
        logger.warning("Left out: %s", line)


def _listing(found: Sequence[_Found], label_column: str) -> Listing:
    """The windows of one polygon share a group. So do windows that overlap, and a point with a polygon around it."""
    footprints = [own.window.footprint for own in found]
    polygons = {own.window.polygon: place for place, own in enumerate(found) if own.window.polygon}
    windows, around = centred_in(footprints, list(polygons))
    pairs = np.hstack([overlapping(footprints, footprints), [windows, np.array([*polygons.values()], int)[around]]])
    clusters = connected_components(coo_array((np.ones(pairs.shape[1]), pairs), (len(found),) * 2), directed=False)[1]
    if (
        len(set(clusters))
        <= len({own.feature.label for own in found})
        < len({(own.feature.name, own.part) for own in found})
    ):
        logger.warning("Nearly all windows overlap, so none can be held out for an estimate. Try a smaller --window.")
    first: dict[int, str] = {}
    features = {own.feature.name: own.feature for own in found}
    shapes = {name: sha256(own.geometry.wkb).hexdigest() for name, own in features.items()}
    entries, in_memory, counts = [], {}, Counter[str]()
    for (feature, part, window), cluster in zip(found, clusters.tolist(), strict=True):
        counts[feature.name] += 1
        name = feature.name + (f"-{counts[feature.name]}" if counts[feature.name] > 1 else "")
        places = (first.setdefault(cluster, repr(window.footprint)), f"{shapes[feature.name]} {part}")
        groups = [f"place {sha256(own.encode()).hexdigest()[:16]}" for own in places]
        entries.append(Entry(name, feature.label, group=tuple(filter(None, [feature.group, *groups]))))
        in_memory[name] = window
    return replace(listing_of(Path.cwd(), entries, {}, "the features"), in_memory=in_memory, label_column=label_column)
