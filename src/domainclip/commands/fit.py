"""`domainclip fit`: from labelled images to a model, with no config file."""

import argparse
import shlex
from pathlib import Path

import domainclip
from domainclip import log
from domainclip.commands import labelled, train
from domainclip.commands.start_up import import_library


def add_arguments(parser: argparse.ArgumentParser) -> None:
    labelled.add_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a new folder for the model")
    parser.add_argument("--trainer", help="the method (default: Blend)")
    parser.add_argument("--backbone", help="the pretrained model (default: SigLIP2 for Blend, else ViT-B/16)")
    parser.add_argument(
        "--unlabelled", nargs="+", action="extend", metavar="PATH", help="further images or folders to learn from"
    )
    parser.add_argument(
        "--shots", type=int, metavar="K", help="training images per class (default: all, or 32 with steps)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="decides which images those are")
    train.add_settings(parser, "such as INPUT.BANDS 4,3,2")


def run(args: argparse.Namespace) -> None:
    import_library()
    data, settings, words = labelled.arguments_in(args)
    unlabelled, later = labelled.without_settings(args.unlabelled or [])
    args.unlabelled, args.overrides = args.unlabelled and unlabelled, [*words, *args.overrides, *later]
    chosen = {name: vars(args)[name] for name in ("unlabelled", "trainer", "backbone", "shots", "seed", "out")}
    with log.console():
        model = domainclip.fit(**data, **chosen, settings=settings | train.settings_in(args))
    print(f"\n{model.summary}\nThe full report, which shows training images, is {args.out / 'report.html'}")
    print(f"To use it: domainclip predict {shlex.quote(str(args.out))} IMAGES --out predictions.csv")
