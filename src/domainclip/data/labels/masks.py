"""Finding the segmentation masks that data sets ship beside their images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from domainclip.data.listing import Images, note_left_out, spread_sample, subfolders
from domainclip.data.names import words

_MASK = r"masks?|seg|segmentations?|gt|ground[ _-]?truths?|labels?|anno|annotations?|superpixels"
_IMAGE = r"images?|imgs?|inputs?|originals?|sat"
_MASK_WORD = re.compile(rf"[ ._-]?(?<![a-z])(?:{_MASK})(?![a-z])", re.IGNORECASE)
_IMAGE_WORD = re.compile(rf"[ ._-]?(?<![a-z])(?:{_IMAGE})(?![a-z])", re.IGNORECASE)
_MOST_MASK_COLOURS = 32
_MOST_ENDINGS, _PROBES = 100, 4  # so that only a few files are opened


def without_masks(images: Images) -> Images:
    """The images that are no masks. A name alone never decides, because `mask` may be a class."""
    children = subfolders(images)
    mask_folders = {found for parent in images for found in _mask_folders_in(parent, children, images)}
    extended = _masks_by_ending(images)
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
            beside |= extended.intersection(paths) if extended else set()
            kept[folder] = [path for path in paths if path not in beside] if beside else paths
            masks += sorted(beside)
    note_left_out(masks, "masks")
    return kept


def _mask_folders_in(parent: Path, children: dict[Path, list[Path]], images: Images) -> Iterator[Path]:
    """Of the folders named like masks, those that are beside their images or whose first file looks like a mask."""
    named = [folder for folder in children[parent] if _MASK_WORD.search(" ".join(words(folder.name)))]
    if not named:
        return
    suspects = {folder: owner for folder in named if (owner := _before(_MASK, folder)) is not None}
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
    # A name such as `mask_png` says less, so the folder must also look unlike one beside it.
    other = next((first_in(folder) for folder in children[parent] if folder not in named), "")
    yield from (folder for folder in named if other and folder not in suspects and _is_mask_of(first_in(folder), other))


def _before(ending: str, folder: Path) -> str | None:
    """The words before the `ending` of a folder's name, or None if it ends otherwise."""
    match = re.fullmatch(rf"(?:(.*?) )??(?:{ending})", " ".join(words(folder.name)))
    return match and (match[1] or "")


def _looks_like_mask(path: str) -> bool:
    """Whether an image has a background of zeros and very few other values."""
    try:
        with Image.open(path) as image:
            colours = image.getcolors(min(_MOST_MASK_COLOURS, image.width * image.height // 16)) or []
    except OSError, ValueError, Image.DecompressionBombError:
        return False
    return any(colour in (0, (0, 0, 0), (0, 0, 0, 255)) for _, colour in colours)


def _is_mask_of(path: str, original: str) -> bool:
    return _looks_like_mask(path) and not _looks_like_mask(original)


def _masks_by_ending(images: Images) -> set[str]:
    """The files such as `7_tumour.png` beside `7.png`, if a sample of those with that ending look like masks."""
    by_ending = defaultdict(list)
    for paths in images.values():
        for ending, path, original in _extensions(paths):
            by_ending[ending].append((path, original))
    masks: set[str] = set()
    for pairs in sorted(by_ending.values(), key=len)[-_MOST_ENDINGS:]:
        if all(_is_mask_of(*pair) for pair in spread_sample(pairs, _PROBES)):
            masks.update(path for path, _ in pairs)
    return masks


def _extensions(paths: list[str]) -> Iterator[tuple[str, str, str]]:
    """For each file whose stem extends another's by a word: that ending, the file, and the other file."""
    shorter: list[tuple[str, str]] = []  # in sorted order, a stem comes after all those that it starts with
    for stem, path in sorted((path.rpartition(".")[0], path) for path in paths if "." in path[-6:]):
        while shorter and not stem.startswith(shorter[-1][0]):
            shorter.pop()
        for start, original in reversed(shorter):
            if (ending := stem[len(start) :]) and not ending[0].isdigit():
                if any(map(str.isalpha, ending)):  # `7_2.png` is another image
                    yield ending, path, original
                break
        shorter.append((stem, path))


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
