"""Saved models: the trained tensors as safetensors, with a description as JSON in the same file's header."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from domainclip.clip.traits import implied_traits
from domainclip.config import anchored
from domainclip.engine.leaks import Seen
from domainclip.engine.trust import Trust
from domainclip.errors import DomainClipError, require
from domainclip.files import write_bytes
from domainclip.tensors import read_weights

FORMAT = 3
FINAL_MODEL = "model.safetensors"
_REFERENCES = "domainclip/references"  # no parameter can have this name

# Dassl's checkpoints also hold the class names' embeddings and, for MaPLe, all of CLIP.
_FROZEN_IN_DASSL = ("token_prefix", "token_suffix", "image_encoder.", "text_encoder.", "logit_scale")


@dataclass(frozen=True)
class SavedModel:
    """A model's tensors and description. A checkpoint of Dassl's has only the tensors."""

    path: Path
    values: Mapping[str, Tensor]
    settings: Mapping[str, Any] = field(default_factory=dict)
    classes: tuple[str, ...] = ()  # as they read in prompts
    labels: tuple[str, ...] = ()  # as the user wrote them
    frozen: Mapping[str, str] = field(default_factory=dict)
    reader: Mapping[str, Any] | None = None
    training: Mapping[str, Any] = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen)
    backbone: Mapping[str, Any] = field(default_factory=dict)  # `Clip.traits`
    trust: Trust = field(default_factory=Trust)


def epoch_model(epoch: int) -> str:
    return f"model-epoch{epoch}.safetensors"


def write_model(model: SavedModel) -> None:
    described = {key: value for key, value in vars(model).items() if key not in ("path", "values", "seen")}
    described["trust"] = {"temperature": model.trust.temperature, "limit": model.trust.limit}
    header = {"domainclip": json.dumps({"format": FORMAT, **described, **model.seen.to_header()})}
    tensors = {**model.values, **({_REFERENCES: model.trust.references} if model.trust.knows_familiar else {})}
    # The library's own save_file would make a file that only its owner can read.
    write_bytes(model.path, save({key: value.cpu().clone().contiguous() for key, value in tensors.items()}, header))


def read_model(path: Path) -> SavedModel:
    values = {key: value.clone() for key, value in read_weights(path).items()}
    references = values.pop(_REFERENCES, None)
    with safe_open(path, "pt") as file:
        header = (file.metadata() or {}).get("domainclip")
    require(header, f"{path} was not saved by domainclip.")
    saved = json.loads(header or "")
    require_known_format(path, saved["format"], FORMAT)
    return SavedModel(
        path,
        values,
        saved["settings"] if saved["format"] > 1 else _anchored_format_1(saved["settings"], path),
        tuple(saved["classes"]),
        tuple(saved["labels"]),
        saved["frozen"],
        saved["reader"],
        saved["training"],
        Seen.from_header(saved),
        {**implied_traits(saved["settings"]["MODEL.BACKBONE.NAME"]), **saved.get("backbone", {})},
        Trust() if references is None else Trust(references=references, **saved["trust"]),
    )


def _anchored_format_1(settings: Mapping[str, Any], path: Path) -> Mapping[str, Any]:
    """Format 1 kept relative paths. A model that is still in its relative OUTPUT_DIR shows where they start."""
    folder, output = path.absolute().parent, Path(settings["OUTPUT_DIR"]).parts
    is_in_place = output and folder.parts[-len(output) :] == output and not Path(*output).is_absolute()
    return anchored(settings, folder.parents[len(output) - 1]) if is_in_place else settings


def require_known_format(path: Path, stored: int, known: int) -> None:
    require(stored <= known, f"{path} has format {stored}, and this domainclip reads up to {known}. Upgrade it.")


def find_model(folder: str | Path, epoch: int | None = None) -> SavedModel:
    """The model of a run folder, ours or Dassl's: the final one, or that of an epoch counted from 1.

    The path of a model's file is taken too.
    """
    folder = Path(folder).expanduser()
    if folder.is_file():
        return read_model(folder) if folder.suffix == ".safetensors" else _read_dassl_checkpoint(folder)
    if epoch is not None and (folder / epoch_model(epoch)).is_file():
        return read_model(folder / epoch_model(epoch))
    if (folder / FINAL_MODEL).is_file():
        model = read_model(folder / FINAL_MODEL)
        require(
            epoch in (None, model.training["epoch"]),
            f"{folder} has no model of epoch {epoch}. Its final model is that of epoch {model.training['epoch']}.",
        )
        return model
    if path := _find_in_dassl_layout(folder, epoch):
        return _read_dassl_checkpoint(path)
    of_epoch = "" if epoch is None else f" of epoch {epoch}"
    raise DomainClipError(f"There is no model{of_epoch} in {folder}. Train it first, or let its training finish.")


def _find_in_dassl_layout(folder: Path, epoch: int | None) -> Path | None:
    if epoch is not None:
        return next(folder.glob(f"*/model.pth.tar-{epoch}"), None)
    by_epoch = sorted(folder.glob("*/model.pth.tar-*"), key=lambda path: (len(path.name), path.name))
    return next(folder.glob("*/model-best.pth.tar"), by_epoch[-1] if by_epoch else None)


def _read_dassl_checkpoint(path: Path) -> SavedModel:
    content = read_weights(path)
    require("state_dict" in content, f"{path} is no checkpoint of Dassl's: it has no state_dict.")
    state = {key.removeprefix("prompt_learner."): value for key, value in content["state_dict"].items()}
    values = {key: value for key, value in state.items() if not key.startswith(_FROZEN_IN_DASSL)}
    epoch = content.get("epoch")
    return SavedModel(path, values, training={"epoch": epoch if isinstance(epoch, int) else None})
