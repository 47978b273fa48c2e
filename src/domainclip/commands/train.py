"""`domainclip train`, with the command line of CoOp's train.py."""

import argparse
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from yacs.config import CfgNode

from domainclip import log
from domainclip.config import Layer, build_config, flatten, read_config_file
from domainclip.errors import require
from domainclip.registry import TRAINERS
from domainclip.settings import is_same_data, of_saved_model

_FLAGS = {
    "--root": ("DATASET.ROOT", "the folder that holds the data sets (default: data)"),
    "--output-dir": ("OUTPUT_DIR", "the run's folder (default: output)"),
    "--trainer": ("TRAINER.NAME", "the method, such as DCPL"),
    "--backbone": ("MODEL.BACKBONE.NAME", "the CLIP model (default: ViT-B/16)"),
    "--seed": ("SEED", "decides the shots, the initial values and the batches (default: 0)"),
    "--resume": ("RESUME", "another run folder to go on from; a run's own folder needs no flag"),
}

# An evaluation takes the saved model's settings, except for these, which say what to do this time.
_NOT_INHERITED = (
    "OUTPUT_DIR",
    "RESUME",
    "USE_CUDA",
    "DATASET.SUBSAMPLE_CLASSES",
    "DATASET.TEST_ON_ALL",
    "TEST.SPLIT",
)
_OF_ONE_DATASET = ("DATASET.PATH", "DATASET.CLASS_NAMES", "DATASET.SPLIT_FILE")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, (key, meaning) in _FLAGS.items():
        parser.add_argument(flag, dest=key, metavar=flag[2:].upper(), help=meaning)
    parser.add_argument("--dataset-config-file", metavar="FILE", help="a YAML file, or a shipped one by name: ucm")
    parser.add_argument("--config-file", metavar="FILE", help="the same for the method (default: its recipe)")
    parser.add_argument("--eval-only", action="store_true", help="evaluate the model in --model-dir")
    parser.add_argument("--model-dir", help="a finished run's folder, domainclip's or Dassl's")
    parser.add_argument("--load-epoch", type=int, metavar="N", help="which epoch's model (default: the final one)")
    parser.add_argument("--no-train", action="store_true", help="check the settings, data and weights, and stop")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="such as DATASET.NUM_SHOTS 16")


def parse(words: Sequence[str]) -> argparse.Namespace:
    return _parser().parse_intermixed_args(words)


@cache
def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="domainclip train")
    add_arguments(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    with log.console():
        launch(args)


def launch(args: argparse.Namespace) -> None:
    from domainclip.data.splits import load_split
    from domainclip.engine import loop
    from domainclip.engine.model_file import find_model
    from domainclip.engine.run import Run

    require(args.eval_only or not args.model_dir, "--model-dir goes with --eval-only. To train on, use --resume.")
    require(args.model_dir or args.load_epoch is None, "--load-epoch goes with --model-dir.")
    model = find_model(args.model_dir, args.load_epoch) if args.model_dir else None
    cfg = configure(args, model.settings if model else {})
    TRAINERS.get(cfg.TRAINER.NAME).require_files(cfg)
    split = load_split(cfg)
    if args.eval_only:
        loop.evaluate(Run.for_evaluation(cfg, split, model))
    elif args.no_train:
        print(Run.for_training(cfg, split).summary(trains=True))
    else:
        loop.train(Run.for_training(cfg, split))


def pairs(overrides: Sequence[str]) -> dict[str, str]:
    require(len(overrides) % 2 == 0, f"Overrides come as KEY VALUE pairs, but got: {' '.join(overrides)}")
    return dict(zip(overrides[::2], overrides[1::2], strict=True))


def configure(args: argparse.Namespace, saved: Mapping[str, Any]) -> CfgNode:
    """In rising rank: the saved model or the method's recipe, the two files, the flags, the overrides."""
    overrides = pairs(args.overrides)
    flags = {key: vars(args)[key] for key, _ in _FLAGS.values() if vars(args)[key]}
    files = ((args.dataset_config_file, "datasets"), (args.config_file, "trainers"))
    layers = [read_config_file(name, folder) for name, folder in files if name]
    layers += [("the command line", flags), ("the command line", overrides)]
    given = {key: value for _, layer in layers for key, value in layer.items()}
    if saved:
        layers.insert(0, _inherited(saved, given))
    elif not args.config_file:
        layers.insert(0, read_config_file(TRAINERS.get(given.get("TRAINER.NAME", "")).recipe, "trainers"))
    cfg = build_config(layers)
    unused = sorted(overrides.keys() - flatten(cfg).keys())
    require(not unused, f"{', '.join(unused)} would have no effect on the trainer {cfg.TRAINER.NAME}.")
    return cfg


def _inherited(saved: Mapping[str, Any], given: Mapping[str, Any]) -> Layer:
    names_data = "DATASET.NAME" in given
    left_out = _NOT_INHERITED if not names_data or is_same_data(saved, given) else (*_OF_ONE_DATASET, *_NOT_INHERITED)
    return "the saved model", of_saved_model(saved, left_out)
