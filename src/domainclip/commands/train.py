"""`domainclip train`, with the command line of CoOp's train.py."""

import argparse
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from domainclip import log
from domainclip.commands.start_up import import_library
from domainclip.errors import require

if TYPE_CHECKING:
    from domainclip.engine.spec import RunSpec

_FLAGS = {
    "--root": ("DATASET.ROOT", "the folder that holds the data sets (default: data)"),
    "--output-dir": ("OUTPUT_DIR", "the run's folder (default: output)"),
    "--trainer": ("TRAINER.NAME", "the method, such as DCPL"),
    "--backbone": ("MODEL.BACKBONE.NAME", "the CLIP model (default: ViT-B/16)"),
    "--seed": ("SEED", "decides the shots, the initial values and the batches (default: 0)"),
    "--resume": ("RESUME", "another run folder to go on from; a run's own folder needs no flag"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, (key, meaning) in _FLAGS.items():
        parser.add_argument(flag, dest=key, metavar=flag[2:].upper(), help=meaning)
    add = parser.add_argument
    add("--dataset-config-file", default="", metavar="FILE", help="a YAML file, or a shipped one by name: ucm")
    add("--config-file", default="", metavar="FILE", help="the same for the method (default: its recipe)")
    add("--eval-only", action="store_true", help="evaluate the model in --model-dir")
    add("--model-dir", default="", help="a finished run's folder, domainclip's or Dassl's")
    add("--load-epoch", type=int, metavar="N", help="which epoch's model (default: the final one)")
    add("--no-train", action="store_true", help="check the settings, data and weights, and stop")
    add_settings(parser, "such as DATASET.NUM_SHOTS 16")


def add_settings(parser: argparse.ArgumentParser, example: str) -> None:
    """The arguments that `settings_in` reads."""
    parser.add_argument("--overwrite", action="store_true", help="replace a different or stale run in the folder")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help=example)


def settings_in(args: argparse.Namespace) -> dict[str, str]:
    return pairs(args.overrides) | ({"OVERWRITE": "True"} if args.overwrite else {})


def pairs(overrides: Sequence[str]) -> dict[str, str]:
    require(len(overrides) % 2 == 0, f"Overrides come as KEY VALUE pairs, but got: {' '.join(overrides)}")
    return dict(zip(overrides[::2], overrides[1::2], strict=True))


def run(args: argparse.Namespace) -> None:
    import_library()
    carry_out(spec_of(args), args.no_train)


def carry_out(spec: RunSpec, checks_only: bool = False) -> None:
    from domainclip.engine import launch

    with log.console():
        if checks_only and not spec.eval_only:  # as in CoOp, an evaluation goes ahead with --no-train
            print(launch.prepare(spec).summary(trains=True))
        else:
            launch.launch(spec)


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="domainclip train")
    add_arguments(parser)
    return parser.parse_intermixed_args(words)


def spec_of(args: argparse.Namespace) -> RunSpec:
    from domainclip.engine.spec import RunSpec

    flags = {key: vars(args)[key] for key, _ in _FLAGS.values() if vars(args)[key]}
    files = args.dataset_config_file, args.config_file
    return RunSpec(flags | settings_in(args), *files, args.eval_only, args.model_dir, args.load_epoch)


def command_for(spec: RunSpec) -> list[str]:
    """The command that carries out `spec`."""
    settings = dict(spec.settings)
    flags = {flag: settings.pop(key, None) for flag, (key, _) in _FLAGS.items()}
    flags |= {"--dataset-config-file": spec.dataset_config, "--config-file": spec.config}
    flags |= {"--model-dir": spec.model_dir, "--load-epoch": spec.load_epoch}
    given = [(flag, value) for flag, value in flags.items() if value not in (None, "")]
    words = [*chain(*given), *["--eval-only"] * spec.eval_only, *chain(*settings.items())]
    return ["domainclip", "train", *map(str, words)]
