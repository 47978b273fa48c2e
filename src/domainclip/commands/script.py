"""What the scripts of single experiments run: PROTOCOL TRAINER CONFIG, and then the user's arguments."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from domainclip import log
from domainclip.commands import running, train
from domainclip.commands.start_up import import_library

if TYPE_CHECKING:
    from domainclip.engine.spec import RunSpec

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
    args = train.parse(words[len(names) :])
    import_library()
    with running():
        further = train.spec_of(args)
        flags = {name: value for name, value in vars(further).items() if value and name != "settings"}
        with log.console():
            specs = _specs(protocol, trainer, config, given, further.settings)
        for spec in specs:
            train.carry_out(replace(spec, **flags), args.no_train)


def _specs(
    protocol: str, trainer: str, config: str, given: Mapping[str, str], overrides: Mapping[str, object]
) -> list[RunSpec]:
    from domainclip.experiments.protocols import Experiment
    from domainclip.experiments.trained import with_trained_encoder

    shots = str(overrides.get("DATASET.NUM_SHOTS", given["SHOTS"]))
    experiment = Experiment(
        trainer,
        config,
        given.get("SOURCE", given["DATASET"]),
        int(shots if _is_whole(shots) else given["SHOTS"]),  # the config's check says what is wrong with the override
        int(given["SEED"]),
        os.environ.get("DATA") or "data",
        Path(os.environ.get("OUTPUT") or "output"),
        overrides=overrides,
        backbone=os.environ.get("BACKBONE", ""),
    )
    if os.environ.get("LSDM") and experiment.encoder_key not in overrides:
        experiment = experiment.with_encoder(os.environ["LSDM"])
    if protocol == "transfer":
        tests = [experiment.transfer(target).spec for target in given["TARGETS"].split(",")]
        return [experiment.fewshot().spec.with_settings({"TEST.NO_TEST": True}), *tests]
    step = getattr(Experiment, protocol)
    step = partial(step, target=given["DATASET"]) if protocol == "xd_test" else step
    return [step(with_trained_encoder(experiment, step)).spec]


def _is_whole(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


if __name__ == "__main__":
    main(sys.argv[1:])
