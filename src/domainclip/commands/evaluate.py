"""`domainclip evaluate`: a model's accuracy on new labelled images."""

import argparse
from pathlib import Path

from domainclip.commands import labelled, models
from domainclip.commands.start_up import import_library
from domainclip.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    labelled.add_arguments(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("evaluation"), help="a folder for the report (default: evaluation)"
    )


def run(args: argparse.Namespace) -> None:
    import_library()
    from domainclip.data.labels.columns import TableOptions

    data, settings, rest = labelled.arguments_in(args)
    require(not rest, f"{' '.join(rest)} is not understood. {models.HINT}")
    settings = {key: value for key, value in args.set if key in TableOptions.KEYS} | settings
    with models.hinting():
        report = models.load(args).evaluate(**data, out=args.out, settings=settings)
    print(f"\n{report.summary}\nThe full report is {args.out / 'report.html'}")
