"""`domainclip explain`: an image beside its likeliest classes and the patches that match one of them."""

import argparse
from pathlib import Path

from domainclip.commands import models
from domainclip.errors import require_choice
from domainclip.files import require_replaceable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("--label", help="the class to map (default: the likeliest)")
    parser.add_argument("--out", type=Path, help="a .png, .pdf or .svg file (default: <image>_explained.png here)")


def run(args: argparse.Namespace) -> None:
    from domainclip.inference.explanation import explain

    out = args.out or Path(f"{args.image.stem}_explained.png")
    require_choice("The extension of --out", out.suffix.lower(), (".png", ".pdf", ".svg"))
    require_replaceable(out)
    with models.hinting():
        prediction = explain(models.load(args), args.image, out, args.label)
    for label, probability in prediction.ranking:
        print(f"{probability:7.1%}  {label}")
    print(f"Saved {out}")
