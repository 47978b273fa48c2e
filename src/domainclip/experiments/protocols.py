"""The experiments of both papers as jobs, with CoOp's output folders."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Self

from domainclip.config import flatten, read_config_file
from domainclip.encoders.names import AUTO, PAPER
from domainclip.engine.spec import RunSpec
from domainclip.experiments.job import Candidate, Job
from domainclip.registry import TRAINERS
from domainclip.setting import Scope
from domainclip.settings import RUN, TRAINING_AND_TEST

FEW_SHOT_SPLIT = "(0.3, 0.2, 0.5)"
_ANY_ENCODER = "ANY-ENCODER"

type Step = Callable[[Experiment], Job]
"""A step of a protocol, such as `Experiment.base2new_test`."""
type FolderOf = Callable[[Experiment], Path]


@dataclass(frozen=True)
class Experiment:
    """One method trained on one data set. Each step of a protocol gives the job that ends in one accuracy."""

    trainer: str
    config: str
    dataset: str
    shots: int
    seed: int
    root: str = "data"
    output: Path = Path("output")
    ablation: Mapping[str, str] = field(default_factory=dict)  # settings that get a folder of their own
    overrides: Mapping[str, object] = field(default_factory=dict)  # a user's further settings
    backbone: str = ""  # in place of the config's, with a folder of its own
    search: Mapping[str, Sequence[str]] = field(default_factory=dict)  # values to choose among, by their key

    def base2new_train(self) -> Job:
        return self._training(lambda own: own._base2new("train_base"), {"DATASET.SUBSAMPLE_CLASSES": "base"})

    def base2new_test(self) -> Job:
        classes = self.overrides.get("DATASET.SUBSAMPLE_CLASSES", "new")
        folder, model = self._base2new(f"test_{classes}"), self.base2new_train()
        return self._test(folder, model, self.dataset, {"DATASET.SUBSAMPLE_CLASSES": classes})

    def xd_train(self) -> Job:
        return self._training(lambda own: Path(stem(own.dataset), own.trainer, own._variant_and_shots), {})

    def xd_test(self, target: str) -> Job:
        folder = Path("evaluation", self.trainer, self._variant_and_shots, stem(target), f"from_{stem(self.dataset)}")
        return self._test(folder, self.xd_train(), target, {})

    def fewshot(self) -> Job:
        return self._training(lambda own: own._below("fewshot", stem(self.dataset)), {"DATASET.SPLIT": FEW_SHOT_SPLIT})

    def episodes(self) -> Job:
        return self._training(lambda own: own._below("episodes", stem(self.dataset)), {})

    def transfer(self, target: str) -> Job:
        # The model brings its own settings, and a user's settings for the source's data would not suit a target.
        of_the_run = {key for key, setting in (RUN | TRAINING_AND_TEST).items() if setting.scope is Scope.RUN}
        plain = replace(self, overrides={key: value for key, value in self.overrides.items() if key in of_the_run})
        folder = self._below("transfer", stem(target), f"from_{stem(self.dataset)}")
        return plain.with_encoder(self.encoder)._test(folder, self.fewshot(), target, {})

    @cached_property
    def encoder_key(self) -> str:
        return TRAINERS.get(self.trainer).encoder_key()

    @cached_property
    def encoder(self) -> str:
        """The domain encoder's full name, which is part of the folder's name. Empty for a method without one."""
        if not self.encoder_key:
            return ""
        settings = {"TRAINER.NAME": self.trainer, "DATASET.ROOT": self.root, **self.ablation, **self.overrides}
        return flatten(RunSpec(settings, self.dataset, self.config).configure())[self.encoder_key]

    @property
    def leaves_encoder_open(self) -> bool:
        """Whether the encoder is `auto`, and so depends on the files that a machine has."""
        if not self.encoder_key:
            return False
        given = {**read_config_file(self.config, "trainers")[1], **self.ablation, **self.overrides}
        return given.get(self.encoder_key, AUTO) == AUTO

    def with_encoder(self, name: str) -> Self:
        return replace(self, overrides={**self.overrides, self.encoder_key: name}) if self.encoder_key else self

    def as_published(self) -> Self:
        """The experiment with the paper's encoder in place of `auto`."""
        return self.with_encoder(PAPER) if self.leaves_encoder_open else self

    def folders_with_any_encoder(self, step: Step) -> Iterator[Path]:
        """The existing folders of this step whose names differ from its own in the encoder at most."""
        own = step(self.with_encoder(_ANY_ENCODER)).folder.relative_to(self.output).as_posix()
        for folder in sorted(self.output.glob(glob.escape(own).replace(_ANY_ENCODER, "*"))):
            if folder.relative_to(self.output).as_posix().count("+") == own.count("+"):  # not a further ablation
                yield folder

    @property
    def _variant(self) -> str:
        ablated = {key: value for key, value in self.ablation.items() if key != self.encoder_key}
        changes = sorted(f"{key.rpartition('.')[2]}-{value}" for key, value in ablated.items())
        changes += sorted(f"best_{key.rpartition('.')[2]}-{'_'.join(values)}" for key, values in self.search.items())
        name = f"{stem(self.config)}_{folder_name(self.encoder)}" if self.encoder else stem(self.config)
        return "+".join([name, *map(folder_name, filter(None, [self.backbone, *changes]))])

    @property
    def _variant_and_shots(self) -> str:
        return f"{self._variant}_{self.shots}shots"

    def _base2new(self, stage: str) -> Path:
        return self._below("base2new", stage, stem(self.dataset))

    def _below(self, *folders: str) -> Path:
        return Path(*folders, f"shots_{self.shots}", self.trainer, self._variant)

    def _training(self, folder_of: FolderOf, settings: Mapping[str, object]) -> Job:
        combinations = product(*self.search.values()) if self.search else ()
        candidates = [
            self._candidate(dict(zip(self.search, own, strict=True)), folder_of, settings) for own in combinations
        ]
        first = candidates[0].values if candidates else {}
        job = self._job(folder_of(self), RunSpec({**settings, **self.ablation, **first}, self.dataset, self.config))
        return replace(job, candidates=candidates)

    def _candidate(self, values: Mapping[str, str], folder_of: FolderOf, settings: Mapping[str, object]) -> Candidate:
        own = replace(self, search={}, ablation={**self.ablation, **values}, output=self.output / "search")
        training = replace(own, overrides={**self.overrides, "TEST.NO_TEST": True})._training(folder_of, settings)
        validating = replace(own, overrides={**self.overrides, "TEST.SPLIT": "val"})
        return Candidate(
            values, training, validating._test("validation" / folder_of(own), training, self.dataset, settings)
        )

    def _test(self, folder: Path, model: Job, dataset: str, settings: Mapping[str, object]) -> Job:
        return self._job(folder, RunSpec(settings, dataset, eval_only=True, model_dir=str(model.folder)), model)

    def _job(self, folder: Path, spec: RunSpec, model: Job | None = None) -> Job:
        folder = self.output / folder / f"seed{self.seed}"
        run = {"DATASET.ROOT": self.root, "OUTPUT_DIR": str(folder), "TRAINER.NAME": self.trainer, "SEED": self.seed}
        encoder = {self.encoder_key: self.encoder} if self.encoder else {}
        backbone = {"MODEL.BACKBONE.NAME": self.backbone} if self.backbone else {}
        settings = {**run, "DATASET.NUM_SHOTS": self.shots, **backbone, **self.overrides, **encoder}
        return Job(folder, spec.with_settings(settings), model)


def stem(config: str) -> str:
    return Path(config).name.removesuffix(".yaml")


def folder_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", text)
