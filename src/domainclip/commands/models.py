"""The arguments that `predict` and `explain` share."""

import argparse
from typing import TYPE_CHECKING

import domainclip

if TYPE_CHECKING:
    from domainclip.inference.model import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder of domainclip fit, or of any finished run")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="other classes to score: 'golf course,river'")
    parser.add_argument(
        "--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="such as INPUT.BANDS 4,3,2"
    )


def load(args: argparse.Namespace) -> "Model":
    classes = args.classes
    if classes and len(classes) == 1:  # given as several words, a name may have commas of its own
        classes = [name.strip() for name in classes[0].split(",")]
    return domainclip.load(args.model, classes, dict(args.set))
