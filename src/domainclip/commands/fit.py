"""`domainclip fit`: from labelled images to a model, with no config file."""

import argparse
from pathlib import Path

from domainclip import log
from domainclip.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="FOLDER_OR_CSV", help="a folder of class folders, or a CSV file of path,label")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a new folder for the model")
    parser.add_argument("--trainer", default="Blend", help="the method (default: Blend)")
    parser.add_argument("--shots", type=int, metavar="K", help="training images of a class (default: up to 32)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="decides which images those are")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="such as INPUT.BANDS 4,3,2")


def run(args: argparse.Namespace) -> None:
    from domainclip.inference.fitting import fit

    require(Path(args.data).expanduser().exists(), f"There is no folder or file {args.data}.")
    require(args.shots is None or args.shots >= 1, f"--shots is {args.shots}, but must be at least 1.")
    with log.console():
        print(f"\n{fit(args.data, args.out.expanduser(), args.trainer, args.shots, args.seed, args.overrides)}")
