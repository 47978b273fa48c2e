"""`domainclip export`: a model as an ONNX file, which runs without PyTorch."""

import argparse
from pathlib import Path

from domainclip.commands import models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument("--out", type=Path, default=Path("model.onnx"), help="an .onnx file (default: model.onnx)")


def run(args: argparse.Namespace) -> None:
    with models.hinting():
        models.load(args).export(args.out)
    print(f"Saved {args.out} ({args.out.stat().st_size / 1e6:,.0f} MB)")
