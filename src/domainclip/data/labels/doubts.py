"""Noticing folders that can be read in two ways. Nothing is guessed here: each finding says what to give."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from domainclip.data.listing import Images, examples
from domainclip.data.names import name_key, readable
from domainclip.errors import DomainClipError

Inside = Mapping[tuple[str, str], set[str]]
"""The names of the folders directly within each class folder, by its label and its part."""

_FEW_FOLDERS = 12
# Names with a digit that stand for a class, a sensor, an MRI sequence or a magnification, and not for a patient.
_NO_PATIENT = re.compile(r"[01]|(s|sentinel[ -]?)[12]|t[12][a-z]*|\d+x|covid[ -]?19")
_VERSION = re.compile(r"original|augment|segmented|gr[ae]yscale|dataset", re.IGNORECASE)
_BAND_FILE = re.compile(r"(?:.*[ ._-])?B(?:and)?_?0?(\d\d?|8A)(?:_\d+m)?\.(?:tiff?|jp2)", re.IGNORECASE)


def extra_level(inside: Inside, places: Mapping[str, str]) -> str:
    """A message with both readings if the folders within the classes could be the real classes, or else ""."""
    labels = sorted({label for label, _ in inside})
    if len(labels) < 2:
        return ""
    # A patient may have the number of a class, so a number counts only if that class has no folders of its own.
    classes = {name_key(label) for (label, _), names in inside.items() if not (label.isdigit() and names)}
    for (label, _), names in inside.items():
        if again := sorted(name for name in names if name_key(name) in classes and name_key(name) != name_key(label)):
            return (
                f"{places[label]} lies beside the classes, but holds folders with their names ({examples(again)}). "
                "If it is a copy, move it away. If it is a test set, call it 'test' and move the classes beside it "
                f"into a folder 'train'. If {label!r} is a class, rename the folders in it."
            )
    first, *others = ({name_key(name) for name in names} for names in inside.values())
    shared = sorted(next(iter(inside.values())))
    if len(first) < 2 or any(names != first for names in others) or any(map(_may_be_patient, shared)):
        return ""
    if len(shared) > _FEW_FOLDERS and not any(map(_VERSION.search, labels)):
        return ""
    outer, inner = examples(labels), examples(shared)
    return (
        f"Each of the folders {outer} holds the same folders, {inner}, so either level could be the classes.\n"
        f"If the classes are {inner}, give one of the outer folders, such as {places[labels[0]]}, or name the outer "
        "folders as what they are: train and test, or patient_1, patient_2 and so on.\n"
        f"If the classes are {outer}, keep one inner folder in each, or give a table with the columns path, label "
        "and group. DATASET.SPLIT_BY file also reads them so, but keeps no patient or scene out of the test."
    )


def _may_be_patient(name: str) -> bool:
    name = readable(name)  # without numbering, as in 01_tumour
    return any(map(str.isdigit, name)) and not _NO_PATIENT.fullmatch(name)


def require_whole_images(images: Images) -> None:
    """Refuse a folder that holds a file for each band, as each band would count as an image."""
    for folder, paths in images.items():
        if len(paths) > 2 and _BAND_FILE.fullmatch(paths[0].rpartition(os.sep)[2]):
            matches = [_BAND_FILE.fullmatch(Path(path).name) for path in paths]
            if all(matches) and {"2", "3", "4"} <= {match[1] for match in matches if match}:
                raise DomainClipError(
                    f"{folder} holds one file for each band ({examples([Path(path).name for path in paths])}). "
                    "Stack each image's bands into one file in a new folder, as gdalbuildvrt -separate does. "
                    "If these files are whole images, list them in a table and give that."
                )
