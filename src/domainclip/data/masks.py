"""Finding the segmentation masks that data sets ship beside their images."""

import os
import re
from pathlib import Path

from PIL import Image

from domainclip.data.listing import Images, note_left_out, subfolders
from domainclip.data.names import words

_MASK = r"masks?|seg|segmentations?|gt|ground[ _-]?truths?|labels?|anno|annotations?|superpixels"
_IMAGE = r"images?|imgs?|inputs?|originals?|sat"
_MASK_WORD = re.compile(rf"[ ._-]?(?<![a-z])(?:{_MASK})(?![a-z])", re.IGNORECASE)
_IMAGE_WORD = re.compile(rf"[ ._-]?(?<![a-z])(?:{_IMAGE})(?![a-z])", re.IGNORECASE)
_MOST_MASK_COLOURS = 32


def without_masks(images: Images) -> Images:
    """The images that are no masks. A name alone never decides, because `mask` may be a class."""
    children = subfolders(images)
    kept: Images = {}
    masks: list[str] = []
    mask_folders: set[Path] = set()
    for number, (folder, paths) in enumerate(images.items()):  # a folder comes before those within it
        if number and (folder.parent in mask_folders or _holds_masks(folder, children[folder.parent], images)):
            mask_folders.add(folder)
            masks += paths
        else:
            beside = _masks_among(paths)
            kept[folder] = [path for path in paths if path not in beside] if beside else paths
            masks += sorted(beside)
    note_left_out(masks, "masks")
    return kept


def _holds_masks(folder: Path, siblings: list[Path], images: Images) -> bool:
    """True for `masks` beside `images`, and for a folder of such a name whose files look like masks."""
    owner = _before(_MASK, folder)
    if owner is None:
        return False
    if any(_before(_IMAGE, sibling) in ("", owner) for sibling in siblings):
        return True
    has_originals = images[folder.parent] or any(_before(_MASK, sibling) is None for sibling in siblings)
    first = next((paths[0] for below, paths in images.items() if paths and below.is_relative_to(folder)), "")
    return bool(has_originals and first) and _looks_like_mask(first)


def _before(ending: str, folder: Path) -> str | None:
    """The words before the `ending` of a folder's name, or None if it ends otherwise."""
    match = re.fullmatch(rf"(?:(.*?) )??(?:{ending})", " ".join(words(folder.name)))
    return match and (match[1] or "")


def _looks_like_mask(path: str) -> bool:
    """Whether an image has a background of zeros and very few other values."""
    try:
        with Image.open(path) as image:
            colours = image.getcolors(min(_MOST_MASK_COLOURS, image.width * image.height // 16)) or []
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return any(colour in (0, (0, 0, 0), (0, 0, 0, 255)) for _, colour in colours)


def _masks_among(paths: list[str]) -> set[str]:
    """The files such as `7_mask.png` or `7_mask_2.png` whose image, `7.jpg` or `7_image.jpg`, is in the same folder."""
    names = [path.rpartition(os.sep)[2] for path in paths]
    if not _MASK_WORD.search("\n".join(names)):
        return set()
    stems = {path: Path(name).stem.casefold() for path, name in zip(paths, names, strict=True)}
    originals = {_without(_IMAGE_WORD, stem) for stem in stems.values() if not _MASK_WORD.search(stem)}

    def is_mask(stem: str) -> bool:
        word = _MASK_WORD.search(stem)
        candidates = (_without(_MASK_WORD, stem), stem[: word.start()]) if word else ()
        return any(_without(_IMAGE_WORD, candidate) in originals for candidate in candidates)

    return {path for path, stem in stems.items() if is_mask(stem)}


def _without(word: re.Pattern[str], stem: str) -> str:
    return word.sub("", stem).strip(" ._-")
