"""The arguments that `sweep` and `report` share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from domainclip.errors import require

if TYPE_CHECKING:
    from domainclip.experiments.grid import Grid


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", default="data", help="the folder that holds the data sets (default: data)")
    parser.add_argument("--output-dir", type=Path, default=Path("output"), help="holds the runs (default: output)")
    parser.add_argument("--datasets", type=names, default=(), help="in place of the grid's, such as ucm,whurs19")
    parser.add_argument(
        "--methods", type=names, default=(), help="these rows, by name or trainer, or any other trainers"
    )
    parser.add_argument("--backbone", default="", help="for all rows, such as SigLIP2; its runs get their own folders")
    parser.add_argument("--shots", type=numbers, default=(), help="in place of the grid's, such as 1,4,16")
    parser.add_argument("--seeds", type=numbers, default=(), help="in place of the grid's")


def names(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def numbers(text: str) -> list[int]:
    return [int(name) for name in names(text)]


def chosen(given: str, args: argparse.Namespace) -> list[Grid]:
    from domainclip.experiments.grid import read_grid

    require(min(args.shots, default=1) >= 1, "--shots must be at least 1.")
    grids = [read_grid(name) for name in names(given)]
    rows = ", ".join(dict.fromkeys(method.label for grid in grids for method in grid.methods))
    for name in args.methods:
        require(
            any(grid.called(name) for grid in grids),
            f"--methods names {name!r}, which is no trainer, and the rows are: {rows}.",
        )
    narrowed = [grid.narrowed(args.datasets, args.methods, args.shots, args.seeds) for grid in grids]
    narrowed = [grid for grid in narrowed if any(method.shots for method in grid.methods)]
    require(narrowed, f"No run of {given!r} is left with these --methods and --shots.")
    return [grid.on_backbone(args.backbone) if args.backbone else grid for grid in narrowed]
