"""Labelled points and polygons in a GeoPackage, a GeoJSON file or a shapefile."""

import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from domainclip.data.labels.columns import LABELS, heading_key
from domainclip.data.listing import examples
from domainclip.data.names import INVISIBLE
from domainclip.errors import DomainClipError, require

logger = logging.getLogger(__name__)

DEFAULT_COLUMN, PREDICTED_COLUMN = "label", "predicted"  # of the places that a map suggests to label
_HEADINGS = (*LABELS[:3], "(land)?(cover|use)(class|type)?|lulc", *LABELS[3:])
_UNDEFINED = re.compile(r'\w+\["Undefined', re.IGNORECASE)  # a GeoPackage's word for a missing system


class Feature(NamedTuple):
    name: str  # its file and id, for messages
    label: str
    group: str
    geometry: Any


class Layer(NamedTuple):
    crs: str
    label_column: str
    features: list[Feature]


def read_layers(path: Path, label: str, group: str) -> list[Layer]:
    """The layers that have the labels. `label` and `group` are the headings that the user has named, if any."""
    try:
        # pyogrio warns of harmless things, such as ids that it renumbers or measures that it drops.
        with warnings.catch_warnings(action="ignore"):
            names = [name for name, kind in pyogrio.list_layers(path) if kind]
            found = {name: pyogrio.raw.read(path, layer=name, force_2d=True, return_fids=True) for name in names}
    except (DataSourceError, DataLayerError) as error:
        raise DomainClipError(f"Cannot read {path}: {error}") from error
    require(found, f"{path} holds no points or polygons.")
    layers, headings = [], list[str]()
    for name, (about, ids, shapes, values) in found.items():
        columns = dict(zip(about["fields"], values, strict=True))
        headings += columns
        if column := _label_column(columns, label, may_guess=len(found) == 1):
            place = path.name if len(found) == 1 else f"{path.name}:{name}"
            require(
                about["crs"] and not _UNDEFINED.match(about["crs"]),
                f"{path} has no coordinate system (CRS). Assign the one that it was drawn in, and save it again.",
            )
            grouping = _named(columns, group)
            is_ours = PREDICTED_COLUMN in columns
            require(
                grouping or not group or is_ours,
                f"{path} has no column {group!r}. Its columns are: {', '.join(columns)}.",
            )
            rows = zip(ids, columns[column], columns.get(grouping, [None] * len(ids)), shapes, strict=True)
            layers.append(Layer(about["crs"], column, list(_features(place, rows))))
            logger.info("Labels from the column %s of %s", column, place)
        elif len(ids) and len(found) > 1:
            logger.warning("The layer %s of %s is not used, as it lacks the column of labels.", name, path)
    missing = f"no column {label!r}" if label else "no column that is clearly the label"
    require(layers, f"{path} has {missing}. Give --label-column one of: {', '.join(dict.fromkeys(headings))}.")
    return layers


def _named(columns: Mapping[str, Any], heading: str) -> str:
    alike = (name for name in columns if heading and heading_key(name) == heading_key(heading))
    return heading if heading in columns else next(alike, "")


def _label_column(columns: Mapping[str, Any], given: str, may_guess: bool) -> str:
    if given:
        return _named(columns, given) or (_named(columns, DEFAULT_COLUMN) if PREDICTED_COLUMN in columns else "")
    for pattern in _HEADINGS:
        if matches := [name for name in columns if re.fullmatch(pattern, heading_key(name))]:
            return matches[0] if len(matches) == 1 else ""
    texts = [name for name, values in columns.items() if values.dtype == object and name != PREDICTED_COLUMN]
    return texts[0] if may_guess and len(texts) == 1 else ""


def _features(place: str, rows: Iterator[Sequence[Any]]) -> Iterator[Feature]:
    unlabelled = []
    for number, label, group, shape in rows:
        if text := _text(label):
            yield Feature(f"{place}#{number}", text, _text(group), shapely.from_wkb(shape, on_invalid="fix"))
        else:
            unlabelled.append(f"{place}#{number}")
    if unlabelled:
        logger.warning("Left out %d feature(s) without a label: %s", len(unlabelled), examples(unlabelled))


def _text(value: Any) -> str:
    """A column of whole numbers comes as floats once one of its cells is empty."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip(INVISIBLE).strip()
