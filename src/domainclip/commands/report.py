"""`domainclip report`: a grid's table and figure from the runs that there are, or one run's confusion matrix."""

import argparse
from pathlib import Path

from domainclip.commands import grids
from domainclip.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", metavar="GRID[,GRID]|RUN", help="such as dcpl/table1, or a run's folder")
    grids.add_arguments(parser)
    parser.add_argument("--also", type=Path, action="append", default=[], metavar="DIR", help="another output folder")
    parser.add_argument("--out", type=Path, help="where the files go (default: reports in the output folder)")


def run(args: argparse.Namespace) -> None:
    if (folder := Path(args.what)).is_dir():
        from domainclip.reports import confusion

        print(f"Saved {confusion.draw(folder, args.out or folder)}")
        return
    from domainclip.reports import report

    outputs, out = [args.output_dir, *args.also], args.out or args.output_dir / "reports"
    problems = report.write(grids.chosen(args.what, args), args.root, outputs, out)
    require(not problems, "\n".join(problems))
