"""`domainclip predict`: a CSV file of labels for images, or a class map for a scene."""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from domainclip.commands import models
from domainclip.errors import require, require_choice
from domainclip.files import require_replaceable, write_csv

if TYPE_CHECKING:
    from domainclip import Prediction

_HEADER = ("path", "label", "probability")
_FAMILIAR = {True: "yes", False: "no", None: ""}
_MOST_NAMED = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="images and folders of images, or one scene")
    parser.add_argument("--out", type=Path, default=Path("predictions.csv"), help="a .csv file, or a .tif for a map")
    parser.add_argument("--top", type=int, default=3, help="labels for each image, with the runners-up (default: 3)")
    parser.add_argument("--transductive", action="store_true", help="let the images inform each other")
    parser.add_argument(
        "--window", type=int, default=0, help="of a map, in pixels (default: as large as a training image)"
    )
    parser.add_argument("--stride", type=int, default=0, help="of a map: the side of its cells (default: the window)")


def run(args: argparse.Namespace) -> None:
    require_choice("The extension of --out", args.out.suffix.lower(), (".csv", ".tif", ".tiff"))
    require_replaceable(args.out)
    with models.hinting():
        (_write_table if args.out.suffix.lower() == ".csv" else _write_map)(args)


def _write_map(args: argparse.Namespace) -> None:
    from domainclip.inference import scene

    require(len(args.paths) == 1, f"A map is of one scene, but {len(args.paths)} paths are given.")
    require(Path(args.paths[0]).is_file(), f"There is no file {args.paths[0]}.")
    require(not args.transductive, "--transductive needs all images in memory at once, so it makes no maps.")
    preview = scene.classify(models.load(args), Path(args.paths[0]), args.out, args.window, args.stride)
    print(f"Saved {args.out} and {preview}")


def _write_table(args: argparse.Namespace) -> None:
    from domainclip.progress import progress

    require(not (args.window or args.stride), "--window and --stride make a map: give a .tif file in --out.")
    model, failed, classified, unfamiliar = models.load(args), list["Prediction"](), 0, 0

    def rows() -> Iterator[list[object]]:
        nonlocal classified, unfamiliar
        places = range(2, min(args.top, len(model.labels)) + 1)
        yield [*_HEADER, *(f"{name}_{place}" for place in places for name in _HEADER[1:]), "familiar"]
        for prediction in progress(model.stream(args.paths, args.top, args.transductive), "Classifying", "images"):
            if prediction.error:
                failed.append(prediction)
            else:
                classified += 1
                unfamiliar += prediction.familiar is False
                ranking = chain(*((label, round(share, 6)) for label, share in prediction.ranking))
                yield [prediction.path, *ranking, _FAMILIAR[prediction.familiar]]
        _print_failures(failed)
        require(classified, f"No image could be read, so {args.out} is not written.")

    write_csv(args.out, rows())
    print(f"Saved {classified:,} prediction(s) in {args.out}")
    if unfamiliar:
        print(
            f"{unfamiliar:,} image(s) are unlike the training images, and may be of no class: see the column familiar."
        )
    require(not failed, f"{len(failed):,} file(s) could not be read, and are left out.")


def _print_failures(failed: Sequence["Prediction"]) -> None:
    """Print each cause once. Where one setting would mend many files, the first of them stands for all."""
    from domainclip.data.listing import examples

    by_cause = defaultdict(list)
    for prediction in failed:
        by_cause[prediction.needs_setting or str(prediction.error).replace(str(prediction.path), "")].append(prediction)
    for first, *others in by_cause.values():
        more = (
            f" The same goes for {len(others):,} more: {examples([str(other.path) for other in others], _MOST_NAMED)}."
        )
        print(first.error, *[models.HINT] * first.needs_setting, end=f"{more if others else ''}\n")
