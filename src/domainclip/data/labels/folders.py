"""Reading classes, parts and groups from the names of the folders that hold the images."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from domainclip.data.labels.doubts import extra_level
from domainclip.data.labels.parts import part_named, parts_among
from domainclip.data.listing import Entry, Images, examples, subfolders
from domainclip.data.names import name_key, readable
from domainclip.errors import require

PATIENT_FOLDER = re.compile(r"(patient|subject|participant|case|sub)[ _-]?(id)?[ _-]?\d+", re.IGNORECASE)
# Folders that only hold things, and so name neither a class nor a group.
_WRAPPER = re.compile(r"images?|imgs?|data|dataset|files|scans|slices|dicom|dcm|png|jpe?g|tiff?", re.IGNORECASE)
_PATIENT_NUMBER = re.compile(r"\d{4,}|(p|pt|pat)[ _-]?\d{2,}", re.IGNORECASE)
_NUMBERED_CLASS = re.compile(r"((class|grade|label|level|stage|type)[ -]?)?\d")
_UNLABELLED = re.compile(r"pred|(to)?predict|predictions?|unlabell?ed")
_STORE = re.compile(r"\d|image|img|photos|pictures|thumb|tiles|patches|chips|original|resized", re.IGNORECASE)
_BATCH = re.compile(r"(.*[ _-])?(images?|imgs?|part|batch|fold)[ _-]?\d+", re.IGNORECASE)


@dataclass
class Layout:
    entries: list[Entry] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)  # label -> its folder
    unused: list[str] = field(default_factory=list)  # the images outside the class folders
    refusal: str = ""  # why the folders that are there are no classes
    doubt: str = ""  # why other folders could be the classes


class _Folder(NamedTuple):
    """A folder at or below a class folder."""

    path: Path
    label: str
    part: str
    inner: tuple[str, ...]  # the names of the folders that lead from the class folder to this one


def read_folders(root: Path, images: Images) -> Layout:
    """Understand `[part/]class/[part/][group/]image`, with any number of wrapping folders in between."""
    children = subfolders(images)
    top = root
    while len(children[top]) == 1 and children[children[top][0]]:  # as archives wrap their content
        top = children[top][0]
    homes = _class_homes(top, children)
    names = [child.name for home in homes for child in children[home]]
    if not homes or (len(names) > 1 and all(map(_BATCH.fullmatch, names))):
        return Layout(refusal=_why_no_classes(children[top], children))

    def descend(folder: _Folder) -> list[_Folder]:
        below = []
        for child in children[folder.path]:
            inner = folder.inner if _WRAPPER.fullmatch(child.name) else (*folder.inner, child.name)
            below += descend(folder._replace(path=child, inner=inner))
        return [folder, *below]

    classes = [_Folder(child, child.name, part, ()) for home, part in homes.items() for child in children[home]]
    labelled = [folder for folder in classes if not _UNLABELLED.fullmatch(name_key(folder.label))]
    classes = labelled if len({folder.label for folder in labelled}) > 1 else classes
    folders = [folder for class_folder in classes for folder in descend(class_folder)]
    if _has_patients_above_classes(folders, images):
        folders = [f._replace(label=f.inner[0], inner=(f.label,)) for f in folders if f.inner]
    folders = _with_inner_parts(folders)

    layout, inside = Layout(), defaultdict[tuple[str, str], set[str]](set)
    for folder, groups in zip(folders, _groups(folders), strict=True):
        layout.places.setdefault(folder.label, str(folder.path))
        layout.entries += [Entry(path, folder.label, folder.part, groups) for path in images[folder.path]]
        if images[folder.path]:
            inside[folder.label, folder.part].update(folder.inner[:1])
    layout.doubt = extra_level(inside, layout.places)
    used = {folder.path for folder in folders}
    layout.unused = [path for folder, paths in images.items() if folder not in used for path in paths]
    if any(folder.part for folder in folders):
        loose = [entry.path for entry in layout.entries if not entry.part]
        require(not loose, f"{root} has train, val or test folders, but these are in none: {examples(loose)}.")
    return layout


def may_be_no_class(name: str) -> bool:
    """Whether a folder's name could as well be that of a patient, a batch or a store of images."""
    if _NUMBERED_CLASS.fullmatch(readable(name)):
        return False
    return bool(_STORE.search(readable(name)) or _WRAPPER.fullmatch(name) or part_named(name))


def _why_no_classes(folders: list[Path], children: dict[Path, list[Path]]) -> str:
    cause = f"Its folders ({examples([folder.name for folder in folders])}) divide the images, but name no classes."
    if len(inner := children[folders[0]]) < 2:
        return f"{cause} Add a folder for each class, or a table."
    return (
        f"{cause} If the classes are {examples([folder.name for folder in inner])}, give one folder, such as "
        f"{folders[0]}, or merge them into one folder for each class. Otherwise add a table."
    )


def _class_homes(top: Path, children: dict[Path, list[Path]]) -> dict[Path, str]:
    """The folders that hold the class folders, each with its part. Empty if there are parts without classes."""
    parts = parts_among(child.name for child in children[top])
    are_all_parts = len(parts) == len(children[top])
    # "train" is also a fine name for a class, so one folder of that name among others is no part.
    if len(set(parts.values())) < 2 and not (are_all_parts and len(parts) == 1):
        return {top: ""}
    homes = {}
    for name, part in parts.items():
        home = top / name
        while len(inside := children[home]) == 1 and _wraps(inside[0]):
            home = inside[0]
        if children[home]:
            homes[home] = part
    if len(homes) == 1:  # the other parts have no labels
        return dict.fromkeys(homes, "") if are_all_parts or "train" in homes.values() else {top: ""}
    return homes if homes or are_all_parts or "train" in parts.values() else {top: ""}


def _wraps(folder: Path) -> bool:
    return name_key(folder.name) == name_key(folder.parent.name) or bool(_WRAPPER.fullmatch(folder.name))


def _has_patients_above_classes(folders: list[_Folder], images: Images) -> bool:
    """True for `10253/benign` and `10253/malignant`: many numbered folders, with the same few folders in them."""
    outer = {folder.label for folder in folders}
    inner = {folder.inner[0] for folder in folders if folder.inner}
    return (
        1 < len(inner) < len(outer)
        and all(PATIENT_FOLDER.fullmatch(name) or _PATIENT_NUMBER.fullmatch(name) for name in outer)
        and not any(images[folder.path] for folder in folders if not folder.inner)
        and not any(PATIENT_FOLDER.fullmatch(name) or part_named(name) for name in inner)
    )


def _with_inner_parts(folders: list[_Folder]) -> list[_Folder]:
    """Take the parts from `class/train` and `class/test`, unless they are given above the classes."""
    parts = parts_among({folder.inner[0] for folder in folders if folder.inner and not folder.part})
    if len(set(parts.values())) < 2:
        return folders
    return [
        f._replace(part=parts[f.inner[0]], inner=f.inner[1:]) if f.inner and f.inner[0] in parts else f for f in folders
    ]


def _groups(folders: list[_Folder]) -> list[tuple[str, ...]]:
    """The groups of each folder: its name where the classes first branch, and any name such as `patient7`."""
    branches = defaultdict(set)
    for folder in folders:
        if folder.inner:
            branches[folder.label, folder.part, folder.inner[:-1]].add(folder.inner[-1])
    depth = min((len(above) for (_, _, above), names in branches.items() if len(names) > 1), default=None)
    coarse = [() if depth is None else folder.inner[depth : depth + 1] for folder in folders]
    patients = [tuple(filter(PATIENT_FOLDER.fullmatch, folder.inner))[:1] for folder in folders]
    pairs = {(patient, group) for patient, group in zip(patients, coarse, strict=True) if patient}
    if len(pairs) > len(dict(pairs)):  # `T1/patient7` and `T2/patient7`: T1 and T2 would link all patients
        return [patient or group for patient, group in zip(patients, coarse, strict=True)]
    return [group + patient for patient, group in zip(patients, coarse, strict=True)]
