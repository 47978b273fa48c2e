"""What identifies a run: its settings, and fingerprints of the data, the code and the weights that it used."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from yacs.config import CfgNode

from domainclip.config import declared, flatten
from domainclip.data.digests import content_digests
from domainclip.data.listing import walk
from domainclip.data.partition import Item
from domainclip.data.splits import Sample, Split, fingerprint_of
from domainclip.engine.trainer import Trainer
from domainclip.registry import TRAINERS
from domainclip.setting import Role
from domainclip.settings import MODEL_AND_INPUT

DATA = "the data's fingerprint"
NAMES = "the fingerprint of the class names in the prompts"
UNLABELLED = "the unlabelled images' fingerprint"
MODEL = "the evaluated model's fingerprint"
CODE = "the fingerprint of the trainer's code"
REVISION = "the trainer's revision"


def fingerprints_of(trainer: Trainer) -> dict[str, Any]:
    """The part of a run's identity that follows from its trainer, apart from the settings."""
    # The files that shipped trainers read are frozen weights, which are compared by their values.
    located = [key for key, setting in trainer.settings().items() if setting.role is Role.LOCATION]
    located = located if trainer.source_digest else []
    digests = file_digests(trainer.cfg) if located else {}
    return {
        "the precision": trainer.clip.precision.name,
        **{f"the {role}'s fingerprint": digest for role, digest in trainer.frozen.items()},
        **trainer.clip.traits,
        **{f"the content of {key}": digests.get(key) for key in located},
        **code_of(type(trainer)),
    }


def code_of(trainer: type[Trainer]) -> dict[str, Any]:
    """A subclass gives other results whenever one of its bases does, so the revisions add up."""
    return {REVISION: sum(vars(base).get("revision", 0) for base in trainer.__mro__), CODE: trainer.source_digest}


def names_fingerprint(split: Split) -> str:
    return _digest(split.classes)


def fingerprint_of_parts(split: Split, *parts: Iterable[Sample]) -> str:
    items = [[Item(label, split.digests[path], path) for path, label in part] for part in parts]
    return fingerprint_of(split.labels, items)


def training_fingerprint(cfg: CfgNode, split: Split) -> str:
    """Covers only the images that shape the model, so that a training stays valid when test images change."""
    return fingerprint_of_parts(split, split.train, split.val if uses_validation(cfg) else ())


def unlabelled_fingerprint(split: Split) -> str | None:
    return _digest(split.digests[sample.path] for sample in split.unlabelled) if split.unlabelled else None


def uses_validation(cfg: CfgNode) -> bool:
    return TRAINERS.get(cfg.TRAINER.NAME).chooses_on_validation or cfg.TEST.FINAL_MODEL == "best_val"


def file_digests(cfg: CfgNode) -> dict[str, str]:
    """A digest of each existing file or folder that a key of the backbone or the trainer names."""
    values, digests = flatten(cfg), {}
    for key, setting in (MODEL_AND_INPUT | TRAINERS.get(cfg.TRAINER.NAME).settings()).items():
        if (path := setting.path_in(values[key])) and (path := path.absolute()).exists():
            files = [folder / name for folder, names in walk(path) for name in names] if path.is_dir() else [path]
            digests[key] = _digest(content_digests(path, list(map(str, files))))
    return digests


def comparable(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """The entries by which two identities are compared.

    A fingerprint that only one of them has is skipped, because the other is older or was not computed.
    """
    known = declared()
    return [key for key in {**stored, **current} if key in known or (key in stored and key in current)]


def _digest(texts: Iterable[str]) -> str:
    return sha256(ascii(list(texts)).encode()).hexdigest()[:16]
