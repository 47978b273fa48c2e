"""The arguments that name a model, which the commands that use one share."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import domainclip
from domainclip import log
from domainclip.commands.start_up import import_library
from domainclip.errors import SettingNeeded

if TYPE_CHECKING:
    from domainclip.inference.model import Model

HINT = "Give a setting as --set KEY VALUE."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder of domainclip fit, of any finished run, or of Dassl's")
    parser.add_argument(
        "--classes", action="append", metavar="NAMES", help="others to score: 'golf course,river', or the flag for each"
    )
    parser.add_argument(
        "--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="such as INPUT.BANDS 4,3,2"
    )
    parser.add_argument("--config-file", default="", metavar="FILE", help="for a checkpoint of Dassl's: its YAML file")


@contextmanager
def hinting() -> Iterator[None]:
    """Print the log, and tell how to give a setting that an error asks for."""
    try:
        with log.console():
            yield
    except SettingNeeded as error:
        raise SettingNeeded(f"{error} {HINT}") from error


def load(args: argparse.Namespace) -> Model:
    import_library()
    classes = args.classes
    if classes and len(classes) == 1:  # with a flag for each, a name may have commas of its own
        classes = [name.strip() for name in classes[0].split(",")]
    return domainclip.load(args.model, classes, dict(args.set), args.config_file)
