"""Finding the segmentation masks that data sets ship beside their images."""

import os
import re
from collections.abc import Iterator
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
    mask_folders = {found for parent in images for found in _mask_folders_in(parent, children, images)}
    kept: Images = {}
    masks: list[str] = []
    for folder, paths in images.items():  # a folder comes before those within it
        if folder in mask_folders:
            mask_folders.update(children[folder])
            masks += paths
        else:
            beside = _masks_among(paths)
            if _MASK_WORD.search(folder.name):  # in the class `with_mask`, `mask_7.jpg` is likely a photo
                beside = set(filter(_looks_like_mask, beside))
            kept[folder] = [path for path in paths if path not in beside] if beside else paths
            masks += sorted(beside)
    note_left_out(masks, "masks")
    return kept


def _mask_folders_in(parent: Path, children: dict[Path, list[Path]], images: Images) -> Iterator[Path]:
    """Of the folders named like masks, those that are beside their images or whose first file looks like a mask."""
    suspects = {folder: owner for folder in children[parent] if (owner := _before(_MASK, folder)) is not None}
    if not suspects:
        return
    image_owners = {_before(_IMAGE, folder) for folder in children[parent]}
    stems = {Path(path).stem for path in images[parent]}
    has_originals = stems or len(suspects) < len(children[parent])

    def first_in(folder: Path) -> str:
        return images[folder][0] if images[folder] else next(filter(None, map(first_in, children[folder])), "")

    for folder, owner in suspects.items():
        first = first_in(folder)
        is_beside_images = image_owners & {"", owner} or (not owner and Path(first).stem in stems)
        if is_beside_images or (has_originals and _looks_like_mask(first)):
            yield folder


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
    if not re.search(_MASK, "\n".join(names).lower()):  # quickly settles most folders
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
