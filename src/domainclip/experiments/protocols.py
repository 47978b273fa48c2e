"""The experiments of both papers as `domainclip train` commands, with CoOp's output folders."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from domainclip import settings
from domainclip.commands import train
from domainclip.config import flatten, read_config_file
from domainclip.encoders.names import encoder_name
from domainclip.engine.descriptions import RESULTS_FORMAT
from domainclip.engine.model_file import require_known_format
from domainclip.errors import DomainClipError, require
from domainclip.registry import TRAINERS

ENCODER = "TRAINER.DCPL.ENCODER"
OTAT_SPLIT = "(0.3, 0.2, 0.5)"


@dataclass(frozen=True)
class Job:
    folder: Path
    words: tuple[str, ...]  # the arguments of `domainclip train`
    model: "Job | None" = None  # the job whose model this one evaluates

    @cached_property
    def cfg(self) -> CfgNode:
        return train.configure(train.parse(self.words), flatten(self.model.cfg) if self.model else {})

    def differences(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """The settings of `results` that this job would not have. Another file may hold other images or weights."""
        stored, own = {**settings.defaults(), **results["settings"]}, flatten(self.cfg)
        moved = [key for key in own if settings.names_a_file(key) and key != "DATASET.ROOT" and stored[key] != own[key]]
        return {key: stored[key] for key in (*settings.differing_keys(stored, own, own), *moved)}

    @property
    def is_finished(self) -> bool:
        """If a path has changed, the run is tried again, and its folder decides by the fingerprints."""
        if (results := read_results(self.folder)) is None or self.differences(results):
            return False
        return Path(results["settings"]["DATASET.ROOT"]).resolve() == Path(self.cfg.DATASET.ROOT).resolve()


def read_results(folder: Path) -> dict[str, Any] | None:
    path = folder / "results.json"
    try:
        results = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise DomainClipError(f"{path} is damaged: {error}. Delete it, and the run is evaluated again.") from error
    require(isinstance(results, dict) and {"format", "settings"} <= results.keys(), f"{path} is not domainclip's.")
    require_known_format(path, results["format"], RESULTS_FORMAT)
    return results


@dataclass(frozen=True)
class Experiment:
    """One method trained on one data set. Each protocol gives the job that ends in one accuracy."""

    trainer: str
    config: str
    dataset: str
    shots: int
    seed: int
    root: str = "data"
    output: Path = Path("output")
    ablation: Mapping[str, str] = field(default_factory=dict)  # settings that get a folder of their own
    overrides: Sequence[str] = ()  # a user's further arguments

    def base2new_train(self) -> Job:
        return self._training(self._base2new("train_base"), "DATASET.SUBSAMPLE_CLASSES", "base")

    def base2new_test(self) -> Job:
        classes = overridden(self.overrides, "DATASET.SUBSAMPLE_CLASSES", "new")
        return self._test(
            self._base2new(f"test_{classes}"), self.base2new_train(), "DATASET.SUBSAMPLE_CLASSES", classes
        )

    def xd_train(self) -> Job:
        return self._training(Path(stem(self.dataset), self.trainer, self._variant_and_shots))

    def xd_test(self, target: str) -> Job:
        folder = Path("evaluation", self.trainer, self._variant_and_shots, stem(target), f"from_{stem(self.dataset)}")
        return self._test(folder, self.xd_train(), dataset=target)

    def fewshot(self) -> Job:
        return self._training(self._below("fewshot", stem(self.dataset)), "DATASET.SPLIT", OTAT_SPLIT)

    def episodes(self) -> Job:
        return self._training(self._below("episodes", stem(self.dataset)))

    def transfer(self, target: str) -> Job:
        # The model brings its settings, and those of the source's data do not suit a target.
        kept = [pair for pair in pairwise(self.overrides) if pair[0] in ("TEST.SPLIT", "USE_CUDA")]
        folder = self._below("transfer", stem(target), f"from_{stem(self.dataset)}")
        plain = replace(self, overrides=[*chain(*kept), *self._encoder_words])
        return plain._test(folder, self.fewshot(), dataset=target)

    @cached_property
    def encoder(self) -> str:
        """DCPL's, which is part of the folder's name."""
        if ENCODER not in TRAINERS.get(self.trainer).settings():
            return ""
        in_config = read_config_file(self.config, "trainers")[1].get(ENCODER, "auto")
        asked = overridden(self.overrides, ENCODER, self.ablation.get(ENCODER, in_config))
        return encoder_name(asked, read_config_file(self.dataset, "datasets")[1].get("DATASET.NAME", ""))

    @property
    def _encoder_words(self) -> tuple[str, ...]:
        return (ENCODER, self.encoder) if self.encoder else ()

    @property
    def _variant(self) -> str:
        changes = sorted(f"{key.rpartition('.')[2]}-{value}" for key, value in self.ablation.items() if key != ENCODER)
        name = f"{stem(self.config)}_{folder_name(self.encoder)}" if self.encoder else stem(self.config)
        return "+".join([name, *map(folder_name, changes)])

    @property
    def _variant_and_shots(self) -> str:
        return f"{self._variant}_{self.shots}shots"

    def _base2new(self, stage: str) -> Path:
        return self._below("base2new", stage, stem(self.dataset))

    def _below(self, *folders: str) -> Path:
        return Path(*folders, f"shots_{self.shots}", self.trainer, self._variant)

    def _training(self, folder: Path, *words: str) -> Job:
        return self._job(folder, self.dataset, ["--config-file", self.config, *words, *chain(*self.ablation.items())])

    def _test(self, folder: Path, model: Job, *words: str, dataset: str = "") -> Job:
        flags = ["--eval-only", "--model-dir", str(model.folder)]
        return replace(self._job(folder, dataset or self.dataset, [*flags, *words]), model=model)

    def _job(self, folder: Path, dataset: str, words: Sequence[str]) -> Job:
        folder = self.output / folder / f"seed{self.seed}"
        flags = ["--root", self.root, "--seed", self.seed, "--trainer", self.trainer, "--output-dir", folder]
        own = [*flags, "--dataset-config-file", dataset, *words, "DATASET.NUM_SHOTS", self.shots]
        return Job(folder, (*map(str, own), *self.overrides, *self._encoder_words))


def overridden(words: Sequence[str], key: str, default: str) -> str:
    return dict(pairwise(words)).get(key, default)


def stem(config: str) -> str:
    return Path(config).name.removesuffix(".yaml")


def folder_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", text)
