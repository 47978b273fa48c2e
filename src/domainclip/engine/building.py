"""Making a trainer, either a new one or one from a saved model."""

import logging
from collections.abc import Sequence

from yacs.config import CfgNode

from domainclip.clip import Clip
from domainclip.clip.traits import Traits, stated_traits
from domainclip.config import describe, differences, flatten
from domainclip.engine.identity import code_of
from domainclip.engine.model_file import SavedModel
from domainclip.engine.trainer import Trainer
from domainclip.errors import require
from domainclip.precision import Precision
from domainclip.randomness import reproducible
from domainclip.registry import TRAINERS

logger = logging.getLogger(__name__)


def build_trainer(cfg: CfgNode, classes: Sequence[str], plain: bool = False, clip: Clip | None = None) -> Trainer:
    """An untrained trainer. A frozen backbone that is already loaded can be given in `clip`."""
    clip = clip or _load_clip(cfg, plain, recorded={})
    with reproducible(cfg.SEED, "build"):
        return TRAINERS.get(cfg.TRAINER.NAME)(cfg, clip, classes)


def _load_clip(cfg: CfgNode, plain: bool, recorded: Traits) -> Clip:
    method, backbone = TRAINERS.get(cfg.TRAINER.NAME), cfg.MODEL.BACKBONE
    precision, traits = Precision.choose(method.options_in(cfg).PREC, cfg.USE_CUDA), stated_traits(cfg, recorded)
    with reproducible("load"):  # open_clip draws some values before it overwrites them
        return Clip.load(backbone.NAME, precision, backbone.WEIGHTS, plain, not method.tunes_backbone, traits)


def load_trainer(cfg: CfgNode, classes: Sequence[str], model: SavedModel) -> Trainer:
    """The saved model, bound to `classes`. The settings and frozen weights must be those that it was trained with."""
    if model.settings:
        own = [key for key, setting in TRAINERS.get(cfg.TRAINER.NAME).settings().items() if not setting.free_at_test]
        changed = differences(model.settings, flatten(cfg), ["TRAINER.NAME", "MODEL.BACKBONE.NAME", *own])
        require(not changed, f"{model.path} was trained with other settings: {describe(changed, flatten(cfg))}.")
    trainer = build_trainer(cfg, model.classes or classes, clip=_load_clip(cfg, False, model.backbone))
    for role, digest in model.frozen.items():
        require(
            trainer.frozen.get(role) == digest,
            f"{model.path} was trained on other {role} weights than those loaded now "
            f"(fingerprint {digest}, not {trainer.frozen.get(role)}).",
        )
    changed = differences(model.backbone, traits := trainer.clip.traits, model.backbone)
    require(not changed, f"{model.path} was trained with another backbone: {describe(changed, traits)}.")
    if model.training.get("code", code := code_of(type(trainer))) != code:
        logger.warning("The code of %s has changed since %s was trained.", cfg.TRAINER.NAME, model.path)
    with reproducible(cfg.SEED, "bind"):
        trainer.load_values(model.values, str(model.path))
        trainer.use_classes(classes)
    return trainer
