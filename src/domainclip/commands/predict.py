"""`domainclip predict`: a CSV file of labels for images, or a class map for a scene."""

import argparse
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from domainclip.commands import models
from domainclip.errors import require, require_choice
from domainclip.files import require_replaceable, write_csv

_HEADER = ("path", "label", "probability")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="images and folders of images, or one scene")
    parser.add_argument("--out", type=Path, default=Path("predictions.csv"), help="a .csv file, or a .tif for a map")
    parser.add_argument("--top", type=int, default=3, help="labels for each image, with the runners-up (default: 3)")
    parser.add_argument("--transductive", action="store_true", help="let the images inform each other")
    parser.add_argument("--window", type=int, default=0, help="of a map, in pixels (default: a training image's side)")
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
    model, counts = models.load(args), Counter[bool]()

    def rows() -> Iterator[list[object]]:
        places = range(2, min(args.top, len(model.labels)) + 1)
        yield [*_HEADER, *(f"{name}_{place}" for place in places for name in _HEADER[1:])]
        predictions, needs_setting = model.stream(args.paths, args.top, args.transductive), False
        for prediction in progress(predictions, "Classifying", "images"):
            counts[bool(prediction.error)] += 1
            needs_setting |= prediction.needs_setting
            if not prediction.error:
                yield [prediction.path, *chain(*((label, round(share, 6)) for label, share in prediction.ranking))]
        if needs_setting:
            print(models.HINT)
        require(counts[False], f"No image could be read, so {args.out} is not written.")

    write_csv(args.out, rows())
    print(f"Saved {counts[False]:,} prediction(s) in {args.out}")
    require(not counts[True], f"{counts[True]:,} file(s) could not be read, and are left out.")
