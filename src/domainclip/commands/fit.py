"""`domainclip fit`: from labelled images to a model, with no config file."""

import argparse
import shlex
from pathlib import Path

import domainclip
from domainclip import log
from domainclip.commands import train

_TABLE_FLAGS = {
    "--images": ("DATASET.IMAGES", "FOLDER", "where a table's images are (default: its folder, and those below)"),
    "--path-column": ("DATASET.PATH_COLUMN", "HEADING", "a table's column of images"),
    "--label-column": ("DATASET.LABEL_COLUMN", "HEADING", "a table's column of labels"),
    "--group-column": ("DATASET.GROUP_COLUMN", "HEADING", "a table's column of patients or scenes"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="FOLDER_OR_TABLE", help="a folder of class folders, or a table of path,label")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a new folder for the model")
    parser.add_argument("--trainer", help="the method (default: Blend)")
    parser.add_argument("--backbone", help="the pretrained model (default: SigLIP2 for Blend, else ViT-B/16)")
    parser.add_argument(
        "--unlabelled", nargs="+", action="extend", metavar="PATH", help="further images or folders to learn from"
    )
    parser.add_argument("--shots", type=int, metavar="K", help="training images per class (default: up to 32)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="decides which images those are")
    for flag, (key, metavar, meaning) in _TABLE_FLAGS.items():
        parser.add_argument(flag, dest=key, metavar=metavar, help=meaning)
    train.add_settings(parser, "such as INPUT.BANDS 4,3,2")


def _separate_settings(args: argparse.Namespace) -> None:
    """`--unlabelled` takes every word that follows it, and so also any KEY VALUE pairs."""
    from domainclip.config import declared

    words, known = args.unlabelled or [], declared()
    if keys := [place for place, word in enumerate(words) if word in known]:
        args.unlabelled, args.overrides = words[: keys[0]], [*args.overrides, *words[keys[0] :]]


def run(args: argparse.Namespace) -> None:
    _separate_settings(args)
    flags = {key: vars(args)[key] for key, _, _ in _TABLE_FLAGS.values() if vars(args)[key]}
    chosen = {name: vars(args)[name] for name in ("unlabelled", "trainer", "backbone", "shots", "seed", "out")}
    with log.console():
        model = domainclip.fit(args.data, **chosen, settings=flags | train.settings_in(args))
    print(f"\n{model.summary}\nTo use it: domainclip predict {shlex.quote(str(args.out))} IMAGES --out predictions.csv")
