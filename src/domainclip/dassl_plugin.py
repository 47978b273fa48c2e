"""domainclip's trainers and data sets inside a CoOp or MaPLe checkout. That checkout is called the host.

Only this module imports Dassl.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import open_clip
import torch
from dassl.config import get_cfg_default
from dassl.data.datasets import DATASET_REGISTRY, DatasetBase, Datum, build_dataset
from dassl.engine import TRAINER_REGISTRY, TrainerX
from dassl.optim.lr_scheduler import _BaseWarmupScheduler
from torch.optim.lr_scheduler import LRScheduler
from yacs.config import CfgNode

from domainclip import log
from domainclip.config import build_config, declared, defaults, flatten, set_default
from domainclip.data.batches import Batch
from domainclip.data.digests import content_digests
from domainclip.data.splits import Sample, Split, load_split
from domainclip.encoders.names import AUTO
from domainclip.engine.identity import fingerprint_of_parts
from domainclip.engine.inputs import reader_for
from domainclip.engine.model_file import SavedModel, find_model
from domainclip.engine.run import Run
from domainclip.errors import require
from domainclip.registry import DATASETS, TRAINERS
from domainclip.settings import GENERAL, LISTING_AND_SPLIT
from domainclip.tensors import TRAINING_LEFTOVERS, Inert, is_torchscript

logger = logging.getLogger(__name__)

# Dassl's defaults for these keys suit ImageNet classifiers, so a key left at that default counts as not given.
_UNSET_AT_DEFAULT = ("DATASET.ROOT", "MODEL.BACKBONE.NAME", "INPUT.SIZE", "INPUT.PIXEL_MEAN", "INPUT.PIXEL_STD")


def register(cfg: CfgNode) -> None:
    """Add the trainers, data sets and config keys that the host does not have yet."""
    for key, value in defaults().items():
        set_default(cfg, key, value)
    for registry, ours, adapter in (
        (TRAINER_REGISTRY, TRAINERS, TrainerAdapter),
        (DATASET_REGISTRY, DATASETS, DatasetAdapter),
    ):
        for name in {cls.__name__ for cls in ours} - set(registry.registered_names()):
            registry.register(type(name, (adapter,), {}))
    # The host's zero-shot trainer has no template for a data set that it does not know.
    templates = getattr(sys.modules.get("trainers.zsclip"), "CUSTOM_TEMPLATES", {})
    for dataset in DATASETS:
        templates.setdefault(dataset.__name__, "a photo of a {}.")


def mend_dassl() -> None:
    """Let the host's own trainers load CLIP, warm up, and load their checkpoints, on current PyTorch."""

    def init(self: Any, optimizer: Any, successor: Any, warmup_epoch: int, last_epoch: int = -1, *_: Any) -> None:
        self.successor, self.warmup_epoch = successor, warmup_epoch
        LRScheduler.__init__(self, optimizer, last_epoch)  # without `verbose`, which PyTorch has dropped

    # Dassl pickles the scheduler that follows the warm-up. A restored copy would point at the old optimiser.
    def state_dict(self: Any) -> dict[str, Any]:
        return {**LRScheduler.state_dict(self), "successor": self.successor.state_dict()}

    def load_state_dict(self: Any, state: dict[str, Any]) -> None:
        saved = vars(state["successor"]) if isinstance(state["successor"], Inert) else state["successor"]
        self.successor.load_state_dict({key: value for key, value in saved.items() if key != "optimizer"})
        LRScheduler.load_state_dict(self, {**state, "successor": self.successor})

    _BaseWarmupScheduler.__init__ = init
    _BaseWarmupScheduler.state_dict = state_dict
    _BaseWarmupScheduler.load_state_dict = load_state_dict
    torch.serialization.add_safe_globals(TRAINING_LEFTOVERS)
    vars(torch.jit).setdefault("load", _openais_clip)


def _openais_clip(file: Any, *_arguments: Any, **_named: Any) -> torch.nn.Module:
    """The hub's copy of a model that OpenAI published as TorchScript, which PyTorch 2.16 cannot read."""
    path = Path(file.name if hasattr(file, "read") else file)
    name = f"{path.stem.removesuffix('px')}-quickgelu"
    if not (is_torchscript(path) and open_clip.is_pretrained_cfg(name, "openai")):
        raise RuntimeError(f"{path} is not one of OpenAI's downloads.")  # the host then reads it as a state_dict
    logger.warning("This PyTorch cannot read %s, so OpenAI's weights for it are taken from the hub.", path)
    with torch.random.fork_rng(devices=[]):  # the host's seeded prompts must not depend on this
        return open_clip.create_model(name, "openai")


class DatasetAdapter(DatasetBase):  # type: ignore[misc]
    """One of our data sets, for the host's trainers."""

    def __init__(self, cfg: CfgNode) -> None:
        cfg = _with_our_defaults(cfg)
        with log.console():
            split = load_split(cfg)
            reader = reader_for(cfg, split)
        require(
            not (reader.bands or reader.value_range),
            f"The images of {cfg.DATASET.NAME} need INPUT.BANDS or INPUT.VALUE_RANGE, which Dassl's reader "
            "ignores. Use one of domainclip's trainers on them.",
        )
        train, val, test = (
            [Datum(impath=path, label=label, classname=split.classes[label]) for path, label in part]
            for part in (split.train, split.val, split.test)
        )
        # Dassl finds the classes in train_x. CoOp's evaluation-only data sets give it the test images too.
        super().__init__(train_x=train or test, val=val, test=test)


@dataclass
class _Epochs:
    """Dassl's `train_loader_x`: each pass yields what is left of the learner's current epoch."""

    run: Run
    batches: Iterator[Batch]

    def __len__(self) -> int:
        learner = self.run.learner
        left = learner.steps_per_epoch - learner.steps_done % learner.steps_per_epoch
        return min(left, learner.total_steps - learner.steps_done)

    def __iter__(self) -> Iterator[Batch]:
        return islice(self.batches, len(self))


class TrainerAdapter(TrainerX):  # type: ignore[misc]
    """Any of our trainers. Dassl drives the epochs and logs them; the run does the rest, as in our own loop."""

    def check_cfg(self, cfg: CfgNode) -> None:
        known, values, unchanged = declared(), flatten(cfg), flatten(get_cfg_default())
        ignored = [
            key
            for key, default in unchanged.items()
            if key not in known and not key.startswith(("DATASET.", "TRAINER.")) and values[key] != default
        ]
        require(not ignored, f"{type(self).__name__} does not support these settings: {', '.join(ignored)}.")
        self.given = {key: value for key, value in flatten(_with_our_defaults(cfg)).items() if key in known}
        self.settings = build_config([("Dassl's config", self.given)])
        TRAINERS.get(self.settings.TRAINER.NAME).require_files(self.settings)

    def build_data_loader(self) -> None:
        name = self.cfg.DATASET.NAME
        if name in DATASET_REGISTRY.registered_names() and issubclass(DATASET_REGISTRY.get(name), DatasetAdapter):
            with log.console():
                self.split = load_split(self.settings)
        else:
            self.split = _split_of_host(self.cfg)
        self.num_classes, self.lab2cname = len(self.split.classes), dict(enumerate(self.split.classes))

    def build_model(self) -> None:
        """Build nothing yet, because the kind of run is known only once the host calls `train` or `load_model`."""
        self.run: Run | None = None

    def train(self) -> None:
        with log.console():
            self.run = run = Run.for_training(self.settings, self.split)
            with self._claimed(run):
                logger.info(run.summary(trains=True))
                run.begin()
                learner = run.learner
                self.model = learner.trainer
                self.register_model("model", self.model, learner.optimizer if learner.total_steps else None)
                self.train_loader_x = _Epochs(run, learner.remaining_batches())
                self.start_epoch, self.max_epoch = learner.epochs_done, learner.epochs
                super().train()

    def before_train(self) -> None:
        self.init_writer(str(Path(self.output_dir, "tensorboard")))

    def forward_backward(self, batch: Batch) -> dict[str, float]:
        assert self.run
        terms = self.run.step(batch)
        self.run.learner.require_finite()
        return {name: float(term) for name, term in terms.items()}

    def after_epoch(self) -> None:
        """Do nothing, because the run has already validated and saved in the epoch's last step."""

    def after_train(self) -> None:
        assert self.run
        self.run.end()
        logger.info("Finish training")
        if self.run.is_tested:
            self.write_scalar(f"{self.cfg.TEST.SPLIT}/accuracy", self.run.test().accuracy, self.epoch)
        self.close_writer()

    def load_model(self, directory: str, epoch: int | None = None) -> None:
        with log.console():
            model = find_model(directory, epoch) if directory else None
            self.run = Run.for_evaluation(self._settings_for(model), self.split, model)
        self.model = self.run.learner.trainer

    def _settings_for(self, model: SavedModel | None) -> CfgNode:
        """In a test, the encoder `auto` is the one that the model was trained with."""
        key = TRAINERS.get(self.settings.TRAINER.NAME).encoder_key()
        if not (model and key in model.settings and self.given[key] == AUTO):
            return self.settings
        return build_config([("Dassl's config", self.given), ("the saved model", {key: model.settings[key]})])

    def test(self, split: str | None = None) -> float:
        if self.run is None:
            self.load_model("")
        assert self.run
        with log.console(), self._claimed(self.run):
            logger.info(self.run.summary(trains=False))
            return self.run.test(split).accuracy

    def _claimed(self, run: Run) -> AbstractContextManager[None]:
        run.former_fingerprints.add(_format_1_fingerprint(self.split))
        return run.claimed()


def _with_our_defaults(cfg: CfgNode) -> CfgNode:
    values, unchanged = flatten(cfg), flatten(get_cfg_default())
    values["SEED"] = max(values["SEED"], 0)  # the host leaves -1 for no seed, and for seed 0
    ours = CfgNode()
    for key, value in values.items():
        unset = key in _UNSET_AT_DEFAULT and value == unchanged[key]
        set_default(ours, key, GENERAL[key].default if unset else value)
    return ours


def _split_of_host(cfg: CfgNode) -> Split:
    values = flatten(cfg)
    ignored = [key for key, setting in LISTING_AND_SPLIT.items() if values[key] != setting.default]
    require(not ignored, f"{cfg.DATASET.NAME} is the host's data set, which ignores {', '.join(ignored)}.")
    if any(values[key] != GENERAL[key].default for key in ("DATASET.FULL_VAL", "DATASET.MOST_VAL_SHOTS")):
        # Some recipes set these.
        logger.warning(
            "%s is the host's data set, which decides how many validation images there are.", cfg.DATASET.NAME
        )
    dataset, root = build_dataset(cfg), Path(cfg.DATASET.ROOT).expanduser().absolute()
    train, val, test = parts = [
        [Sample(item.impath, item.label) for item in part or ()]
        for part in (dataset.train_x, dataset.val, dataset.test)
    ]
    paths = [sample.path for part in parts for sample in part]
    digests = dict(zip(paths, content_digests(root / cfg.DATASET.NAME, paths), strict=True))
    classes = tuple(dataset.classnames)
    split = Split(classes, classes, train, val, test, "", root, digests)
    return replace(split, fingerprint=fingerprint_of_parts(split, *parts))


def _format_1_fingerprint(split: Split) -> str:
    """How run folders of format 1 identify a data set of the host's."""
    contents = [[(split.digests[path], label) for path, label in part] for part in (split.train, split.val, split.test)]
    return sha256(ascii(contents).encode()).hexdigest()[:16]
