"""Download data sets ahead of their first use."""

import argparse
import os
from pathlib import Path

from domainclip.errors import DomainClipError, require
from domainclip.registry import DATASETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="data sets, such as ucm or btmri")
    parser.add_argument(
        "--root", default=os.environ.get("DATA") or "data", help="where they go (default: $DATA, else data)"
    )


def run(args: argparse.Namespace) -> None:
    from domainclip import log
    from domainclip.data.checks import check_listing

    failures = []
    with log.console():
        for dataset in [DATASETS.get(name)() for name in args.names]:
            try:
                folder = dataset.provide(Path(args.root))
                listing = dataset.scan(folder)
                check_listing(dataset, listing, folder)
            except DomainClipError as error:  # the other data sets may still be had
                failures.append(str(error))
                continue
            print(f"{type(dataset).__name__}: {len(listing.entries):,} images in {folder}")
            if dataset.credit:
                print(f"  By {dataset.credit}. Licence: {dataset.licence or 'unconfirmed'}.")
    require(not failures, "\n\n".join(failures))
