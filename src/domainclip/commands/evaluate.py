"""`domainclip evaluate`: a model's accuracy on new labelled images."""

import argparse
from pathlib import Path

from domainclip.commands import models, tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    tables.add_arguments(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("evaluation"), help="a folder for the report (default: evaluation)"
    )


def run(args: argparse.Namespace) -> None:
    settings = {key: value for key, value in args.set if key in tables.KEYS} | tables.settings_in(args)
    with models.hinting():
        report = models.load(args).evaluate(args.data, out=args.out, settings=settings)
    print(f"\n{report.summary}\nThe full report is {args.out / 'report.html'}")
