"""Data whose classes nobody declared: a table, a folder of class folders, or a folder with its tables."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from domainclip.data.formats import is_vector
from domainclip.data.labels.columns import TableOptions
from domainclip.data.labels.doubts import require_whole_images
from domainclip.data.labels.folders import Layout, may_be_no_class, read_folders
from domainclip.data.labels.label_files import LabelFiles
from domainclip.data.labels.masks import without_masks
from domainclip.data.labels.parts import part_named
from domainclip.data.labels.patients import with_patients_in_names
from domainclip.data.labels.table import Table
from domainclip.data.listing import Entry, Images, Listing, examples, files_below, note_left_out, warn_unused
from domainclip.data.names import name_key, readable
from domainclip.errors import DomainClipError, require

logger = logging.getLogger(__name__)


def absolute(path: Any) -> Path:
    """The path without `~` and `..`. Links stay, as their names may be the labels."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def read_own_data(path: Path, options: TableOptions) -> Listing:
    require(not is_vector(path.name), f"{path} holds points or polygons, which only `fit` and `evaluate` take.")
    if path.is_dir():
        listing = _read_folder(path, options)
    else:
        table = Table(path, options, part_named(path.stem))
        listing = listing_of(path.parent, table.entries(), {}, str(path), table.class_names())
    return replace(listing, entries=with_patients_in_names(listing.entries))


def listing_of(
    root: Path, entries: list[Entry], places: Mapping[str, str], source: str = "", names: Mapping[str, str] = {}
) -> Listing:
    """Sort the classes as CoOp does, and take `Forest` and `forest` for one. `names` replace labels in prompts."""
    spellings = defaultdict(list)
    for label in sorted({*places, *(entry.label for entry in entries)}):
        spellings[name_key(label)].append(label)
    labels = {spelling: alike[0] for alike in spellings.values() for spelling in alike}
    if mixed := [" = ".join(alike) for alike in spellings.values() if len(alike) > 1]:
        logger.warning("Taken as one class: %s", examples(mixed))
        entries = [entry._replace(label=labels[entry.label]) for entry in entries]
    classes = {label: readable(names.get(label, label)) for label in labels.values()}
    return Listing(root, classes, entries, {label: places.get(label, source) for label in classes})


def _read_folder(root: Path, options: TableOptions) -> Listing:
    """The labels come from the class folders or, if the folders are no classes, from the label files among them."""
    images, others = files_below(root)
    images = without_masks(images)
    layout, files = read_folders(root, images), LabelFiles(others, options)
    is_asked = bool(options.label or options.images)
    if options and not (files.labelled if is_asked else files.tables):
        raise files.why_none() or DomainClipError(f"The settings describe a table, but {root} holds none.")
    if files.labelled and (is_asked or not _are_classes(layout, files.labelled)):
        if len(layout.places) > 1:
            folders = examples(list(layout.places))
            logger.warning("The labels are those in %s, not the folders' names (%s).", files.labelled[0].file, folders)
        return _from_tables(root, files, images)
    if len(layout.places) < 2 and any(images.values()) and (error := files.why_none()):
        raise error
    require(not layout.refusal, f"{root} has no labels. {layout.refusal}")
    require_whole_images(images)

    note_left_out(others, "not images")
    warn_unused(layout.unused if layout.entries else [], "they are in no class folder")
    for fault in files.faults:
        logger.warning("A table is not used. %s", fault)
    if files.labelled:
        logger.warning("The labels are the folders' names. To use those in %s, give that file.", files.labelled[0].file)
    elif files.tables and all(map(may_be_no_class, layout.places)):
        logger.warning("The labels are the folders' names. %s", files.tables[0].columns.not_found("label"))
    return _with_groups(replace(listing_of(root, layout.entries, layout.places), doubt=layout.doubt), files.tables)


def _are_classes(layout: Layout, tables: list[Table]) -> bool:
    """Folders with names such as `images_1` or `p07` yield to a column that is headed as the label and disagrees."""
    filled = {entry.label for entry in layout.entries}
    if len(filled) < 2:
        return False
    tables = [table for table in tables if not table.columns.is_guess]
    if not tables or (2 * sum(map(may_be_no_class, filled)) <= len(filled) and not layout.doubt):
        return True
    folder_of = {entry.path: entry.label for entry in layout.entries}
    pairs = {(folder_of[r.path], r.label) for table in tables for r in table.rows_found() if r.path in folder_of}
    is_renaming = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    return is_renaming or {(label, label) for label in filled} <= pairs


def _from_tables(root: Path, files: LabelFiles, images: Images) -> Listing:
    tables = files.to_combine()
    are_parts = len({table.part for table in tables} - {""}) > 1
    entries = [entry for table in tables for entry in table.entries(are_parts)]
    names = {label: name for table in tables for label, name in table.class_names().items()}
    listed, source = {entry.path for entry in entries}, examples([str(table.file) for table in tables])
    unlisted = [path for paths in images.values() for path in paths if path not in listed]
    warn_unused(unlisted, f"they are not listed in {source}")
    return _with_groups(listing_of(root, entries, {}, source, names), [t for t in files.tables if t not in tables])


def _with_groups(listing: Listing, tables: list[Table]) -> Listing:
    """Add the patients or scenes from tables that are not used for their labels."""
    for table in tables:
        if table.columns.groups:
            logger.info("Groups from %s: %s", table.file, ", ".join(column.heading for column in table.columns.groups))
            groups = {row.path: row.groups for row in table.rows_found()}
            entries = [entry._replace(group=entry.groups + groups.get(entry.path, ())) for entry in listing.entries]
            listing = replace(listing, entries=entries)
    return listing
