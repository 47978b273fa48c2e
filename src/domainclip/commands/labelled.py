"""The arguments that name labelled images, which `fit` and `evaluate` share."""

import argparse
from typing import Any

from domainclip.errors import require

_COLUMN_FLAGS = {
    "--path-column": ("DATASET.PATH_COLUMN", "a table's column of images"),
    "--label-column": ("DATASET.LABEL_COLUMN", "the column of labels"),
    "--group-column": ("DATASET.GROUP_COLUMN", "the column of patients or scenes"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="*", metavar="DATA", help="a folder of class folders, a table, or files of points and polygons")
    add("--images", nargs="+", action="extend", default=[], metavar="PATH", help="the scenes, or a table's folder")
    add("--window", metavar="SIZE", help="around points and in polygons: pixels, or metres as in 640m")
    for flag, (key, meaning) in _COLUMN_FLAGS.items():
        add(flag, dest=key, metavar="HEADING", help=meaning)


def arguments_in(args: argparse.Namespace) -> tuple[dict[str, Any], dict[str, str], list[str]]:
    """The function's arguments that name the data, the settings of its table, and the words that follow it."""
    from domainclip.data.formats import is_vector

    (images, later), words = without_settings(args.images), list(args.data)
    # --images takes every word that follows it, and so the data too if that comes last.
    if not without_settings(words)[0] and len(images) > 1:
        words.insert(0, images.pop())
    require(words, "Give the labelled images: a folder, a table, or a file of points or polygons.")
    settings = {key: vars(args)[key] for key, _ in _COLUMN_FLAGS.values() if vars(args)[key]}
    if count := next((place for place, word in enumerate(words) if not is_vector(word)), len(words)):
        return {"data": words[:count], "scenes": images or None, "window": args.window}, settings, words[count:] + later
    require(len(images) < 2, f"--images names {len(images)} paths, but a table's images are in one folder.")
    settings |= {"DATASET.IMAGES": images[0]} if images else {}
    return {"data": words[0], "window": args.window}, settings, words[1:] + later


def without_settings(words: list[str]) -> tuple[list[str], list[str]]:
    """Divide the words of a flag that takes many, where the first KEY VALUE pair begins."""
    from domainclip.config import declared

    known = declared()
    first = next((place for place, word in enumerate(words) if word in known), len(words))
    return words[:first], words[first:]
