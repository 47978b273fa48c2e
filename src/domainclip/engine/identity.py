"""What identifies a run: its settings, and fingerprints of the data, the code and the weights that it used."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from domainclip.config import declared, flatten
from domainclip.data.digests import content_digests
from domainclip.data.partition import Item
from domainclip.data.splits import Sample, Split, fingerprint_of
from domainclip.engine.code_digest import code_digest
from domainclip.engine.trainer import Trainer
from domainclip.registry import TRAINERS
from domainclip.setting import Role
from domainclip.settings import MODEL_AND_INPUT

DATA = "the data's fingerprint"
MODEL = "the evaluated model's fingerprint"
CODE = "the fingerprint of the trainer's code"
REVISION = "the trainer's revision"


def identity_of(trainer: Trainer, data_fingerprint: str) -> dict[str, Any]:
    cfg, own = trainer.cfg, trainer.settings()
    located = [key for key, setting in own.items() if setting.role is Role.LOCATION]
    return {
        **flatten(cfg),
        DATA: data_fingerprint,
        "the precision": trainer.clip.precision.name,
        **{f"the {role}'s fingerprint": digest for role, digest in trainer.frozen.items()},
        **{f"the backbone's {name}": value for name, value in trainer.clip.traits.items()},
        **{f"the content of {key}": digest for key, digest in file_digests(cfg, located).items()},
        **code_of(type(trainer)),
    }


def code_of(trainer: type) -> dict[str, Any]:
    """A subclass gives other results whenever one of its bases does, so the revisions add up."""
    return {REVISION: sum(vars(base).get("revision", 0) for base in trainer.__mro__), CODE: code_digest(trainer)}


def fingerprint_of_parts(split: Split, *parts: Iterable[Sample]) -> str:
    items = [[Item(label, split.digests[path], path) for path, label in part] for part in parts]
    return fingerprint_of(split.labels, items)


def training_fingerprint(cfg: CfgNode, split: Split) -> str:
    """Covers only the images that shape the model, so that a training stays valid when test images change."""
    return fingerprint_of_parts(split, split.train, split.val if uses_validation(cfg) else ())


def uses_validation(cfg: CfgNode) -> bool:
    return TRAINERS.get(cfg.TRAINER.NAME).chooses_on_validation or cfg.TEST.FINAL_MODEL == "best_val"


def file_digests(cfg: CfgNode, keys: Iterable[str] | None = None) -> dict[str, str]:
    """A digest of the file or model folder that each key names. By default, of all keys but those of the data."""
    known, values, digests = declared(), flatten(cfg), {}
    for key in [*MODEL_AND_INPUT, *TRAINERS.get(cfg.TRAINER.NAME).settings()] if keys is None else keys:
        if (path := known[key].path_in(values[key])) and path.exists():
            files = sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]
            digests[key] = " ".join(content_digests(path.absolute(), [str(file.absolute()) for file in files]))
    return digests


def shared_entries(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """The entries by which two identities are compared. A fingerprint that one of them lacks says nothing."""
    known = declared()
    return [key for key in {**stored, **current} if key in known or key == MODEL or (key in stored and key in current)]
