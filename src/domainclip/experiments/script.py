"""What the scripts of single experiments run: PROTOCOL TRAINER CONFIG, and then the user's arguments."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from domainclip.commands import main as domainclip
from domainclip.commands import running

ARGUMENTS = {
    "base2new_train": "DATASET SEED",
    "base2new_test": "DATASET SEED",
    "xd_train": "DATASET SEED",
    "xd_test": "DATASET SEED SOURCE",
    "fewshot": "DATASET SHOTS SEED",
    "episodes": "DATASET SHOTS SEED",
    "transfer": "DATASET TARGETS SHOTS SEED",  # the targets are separated by commas
}


def main(argv: Sequence[str]) -> None:
    protocol, trainer, config, *words = argv
    names = ARGUMENTS[protocol].split()
    given = {"SHOTS": os.environ.get("SHOTS") or "16", **dict(zip(names, words, strict=False))}
    if len(words) < len(names) or not (given["SEED"].isdecimal() and _is_whole(given["SHOTS"])):
        print(f"usage: bash {protocol}.sh {ARGUMENTS[protocol]} [KEY VALUE]...", file=sys.stderr)
        sys.exit(2)
    with running():
        for command in _commands(protocol, trainer, config, given, words[len(names) :]):
            domainclip(["train", *command])


def _commands(
    protocol: str, trainer: str, config: str, given: dict[str, str], overrides: list[str]
) -> list[tuple[str, ...]]:
    from domainclip.experiments.protocols import ENCODER, Experiment, overridden

    shots = overridden(overrides, "DATASET.NUM_SHOTS", given["SHOTS"])
    experiment = Experiment(
        trainer,
        config,
        given.get("SOURCE", given["DATASET"]),
        int(shots if _is_whole(shots) else given["SHOTS"]),  # `train` says what is wrong with such an override
        int(given["SEED"]),
        os.environ.get("DATA") or "data",
        Path(os.environ.get("OUTPUT") or "output"),
        overrides=overrides,
    )
    if experiment.encoder and os.environ.get("LSDM"):
        experiment = replace(experiment, overrides=[ENCODER, os.environ["LSDM"], *overrides])
    if protocol == "xd_test":
        return [experiment.xd_test(given["DATASET"]).words]
    if protocol == "transfer":
        tests = [experiment.transfer(target).words for target in given["TARGETS"].split(",")]
        return [(*experiment.fewshot().words, "TEST.NO_TEST", "True"), *tests]
    return [getattr(experiment, protocol)().words]


def _is_whole(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


if __name__ == "__main__":
    main(sys.argv[1:])
