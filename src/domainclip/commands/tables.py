"""The arguments that name labelled images, which `fit` and `evaluate` share."""

import argparse

_FLAGS = {
    "--images": ("DATASET.IMAGES", "FOLDER", "where a table's images are (default: its folder, and those below)"),
    "--path-column": ("DATASET.PATH_COLUMN", "HEADING", "a table's column of images"),
    "--label-column": ("DATASET.LABEL_COLUMN", "HEADING", "a table's column of labels"),
    "--group-column": ("DATASET.GROUP_COLUMN", "HEADING", "a table's column of patients or scenes"),
}
KEYS = [key for key, _, _ in _FLAGS.values()]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="FOLDER_OR_TABLE", help="a folder of class folders, or a table of path,label")
    for flag, (key, metavar, meaning) in _FLAGS.items():
        parser.add_argument(flag, dest=key, metavar=metavar, help=meaning)


def settings_in(args: argparse.Namespace) -> dict[str, str]:
    return {key: vars(args)[key] for key in KEYS if vars(args)[key]}
