"""Making a trainer, fresh or from a saved model that must fit the settings."""

from collections.abc import Sequence

from yacs.config import CfgNode

from domainclip import settings
from domainclip.clip import Clip
from domainclip.config import flatten
from domainclip.engine.model_file import SavedModel
from domainclip.engine.trainer import Trainer
from domainclip.errors import require
from domainclip.precision import Precision
from domainclip.randomness import reproducible
from domainclip.registry import TRAINERS


def build_trainer(cfg: CfgNode, classes: Sequence[str], plain: bool = False) -> Trainer:
    method, backbone = TRAINERS.get(cfg.TRAINER.NAME), cfg.MODEL.BACKBONE
    precision = Precision.choose(method.options_in(cfg).PREC, cfg.USE_CUDA)
    clip = Clip.load(backbone.NAME, precision, backbone.WEIGHTS, plain, frozen=not method.tunes_backbone)
    with reproducible(cfg.SEED, "build"):
        return method(cfg, clip, classes)


def load_trainer(cfg: CfgNode, classes: Sequence[str], model: SavedModel) -> Trainer:
    """The saved model, bound to `classes`."""
    if model.settings:
        method = TRAINERS.get(cfg.TRAINER.NAME)
        own = [key for key in method.settings() if key.rpartition(".")[2] not in method.free_at_test]
        changed = settings.differences(model.settings, flatten(cfg), ["TRAINER.NAME", "MODEL.BACKBONE.NAME", *own])
        require(not changed, f"{model.path} was trained with other settings: {'; '.join(changed)}.")
    trainer = build_trainer(cfg, model.classes or classes)
    for role, digest in model.frozen.items():
        require(
            trainer.frozen.get(role) == digest,
            f"{model.path} was trained on other {role} weights than those loaded now "
            f"(fingerprint {digest}, not {trainer.frozen.get(role)}).",
        )
    trainer.load_values(model.values, str(model.path))
    trainer.use_classes(classes)
    return trainer
