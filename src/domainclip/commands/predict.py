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
    from domainclip import Model, Prediction

_HEADER = ("path", "label", "probability")
_FAMILIAR = {True: "yes", False: "no", None: ""}
_MOST_NAMED = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="images and folders of images, or a scene")
    add("--out", type=Path, default=Path("predictions.csv"), help="a .csv file; for a scene also a .tif map or a .gpkg")
    add("--top", type=int, default=3, help="labels for each image, with the runners-up (default: 3)")
    add("--transductive", action="store_true", help="let the images inform each other")
    add("--window", metavar="SIZE", help="in a scene: pixels, or metres as in 640m (default: as in training)")
    add("--stride", metavar="SIZE", help="in a scene: the side of its cells (default: the window)")
    add("--colours", "--colors", action="append", default=[], metavar="PAIRS", help="of a map: 'sea=navy,sand=#e8d7b5'")


def run(args: argparse.Namespace) -> None:
    require_choice("The extension of --out", args.out.suffix.lower(), (".csv", ".tif", ".tiff", ".gpkg"))
    require_replaceable(args.out)
    colours = _colours(args.colours)
    with models.hinting():
        model = models.load(args)
        if not (scenes := _scenes(model, args)):
            _write_table(model, args)
            return
        require(not args.transductive, "--transductive needs all images in memory at once, so it takes no scenes.")
        written = model.map(scenes, args.out, window=args.window, stride=args.stride, colours=colours)
    print(f"Saved {', '.join(map(str, written))}")


def _colours(given: list[str]) -> dict[str, str]:
    """With a flag for each pair, a label may have commas of its own."""
    pairs = given[0].split(",") if len(given) == 1 and given[0].count("=") > 1 else given
    require(all("=" in pair for pair in pairs), f"--colours is {','.join(given)!r}, but must be like sea=navy.")
    return {label.strip(): colour.strip() for label, _, colour in (pair.rpartition("=") for pair in pairs)}


def _scenes(model: Model, args: argparse.Namespace) -> list[Path]:
    """The files to classify cell by cell. Empty if they are ordinary images."""
    from domainclip.inference.maps.recognition import is_scene
    from domainclip.inference.sources import single_images

    is_asked = args.out.suffix.lower() != ".csv" or args.window or args.stride is not None or args.colours
    if is_asked or all(is_scene(model, Path(str(path))) for path in single_images(args.paths)):
        return [Path(str(path)) for path in single_images(args.paths)]
    for path in (path for path in args.paths if is_scene(model, Path(path))):
        print(f"{path} is a scene, but gets one label here. For a row for each cell, give it without other images.")
    return []


def _write_table(model: Model, args: argparse.Namespace) -> None:
    from domainclip.progress import progress

    failed, classified, unfamiliar = list["Prediction"](), 0, 0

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


def _print_failures(failed: Sequence[Prediction]) -> None:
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
