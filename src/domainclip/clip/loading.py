"""Building a backbone's open_clip model and tokenizer from its name and, if one is given, its weights file."""

from pathlib import Path
from typing import Any

import open_clip
from open_clip.model import convert_to_custom_text_state_dict

from domainclip import log
from domainclip.checkpoints import State, read_state
from domainclip.errors import DomainClipError, require
from domainclip.tensors import WithoutRandomValues, load_strictly, require_readable_folder

OPENAI_NAMES = ("ViT-B/16", "ViT-B/32", "ViT-L/14", "RN50", "RN101")
# OpenAI's files hold three sizes beside the weights, and older BERT towers saved their positions.
_NOT_WEIGHTS = ("input_resolution", "context_length", "vocab_size", "text.transformer.embeddings.position_ids")
_OF_TRANSFORMERS = (
    "is in the format of Hugging Face's transformers, which is not read. Give the same model in open_clip's format, "
    f"which has an open_clip_config.json, or for one of OpenAI's its name: {', '.join(OPENAI_NAMES)}."
)


def architecture_of(name: str) -> str:
    return f"{name.replace('/', '-')}-quickgelu" if name in OPENAI_NAMES else name


def load_backbone(name: str, weights: str) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    setting = f"MODEL.BACKBONE.NAME {name!r}"
    has_own_weights = name.startswith(("hf-hub:", "local-dir:"))
    architecture = architecture_of(name)
    require(
        has_own_weights or architecture in open_clip.list_models(),
        f"{setting} is unknown. Give one of {', '.join(OPENAI_NAMES)}, hf-hub:<repository>, "
        "local-dir:<folder>, or an open_clip architecture together with MODEL.BACKBONE.WEIGHTS.",
    )
    require(
        has_own_weights or weights or name in OPENAI_NAMES,
        f"{setting} is only an architecture. Give its weights file in MODEL.BACKBONE.WEIGHTS.",
    )
    try:
        with WithoutRandomValues():
            if weights:
                model = _from_file(architecture, Path(weights).expanduser())
            else:
                tag = None if has_own_weights else "openai"
                model = open_clip.create_model(architecture, tag, require_pretrained=True)
        return model, open_clip.get_tokenizer(architecture)
    except DomainClipError:
        raise
    except Exception as error:  # open_clip passes on the errors of several libraries
        if name.startswith("local-dir:"):
            folder = Path(name.removeprefix("local-dir:"))
            require(not _is_of_transformers(folder), f"{setting} {_OF_TRANSFORMERS}")
            require_readable_folder(folder)
        raise DomainClipError(f"{setting} could not be loaded: {error}") from error


def _is_of_transformers(folder: Path) -> bool:
    return (folder / "config.json").is_file() and not (folder / "open_clip_config.json").exists()


def _from_file(architecture: str, path: Path) -> Any:
    setting = f"MODEL.BACKBONE.WEIGHTS {path}"
    if _is_of_transformers(path.parent if path.name == "config.json" else path):
        raise DomainClipError(f"{setting} {_OF_TRANSFORMERS}")
    try:
        state = read_state(path)
    except DomainClipError as error:
        raise DomainClipError(f"MODEL.BACKBONE.WEIGHTS: {error}") from error
    require(not any(key.startswith("vision_model.") for key in state), f"{setting} {_OF_TRANSFORMERS}")
    with log.silenced("open_clip.factory"):  # it would warn of random weights
        model = open_clip.create_model(architecture, load_weights=False, pretrained_text=False)
    load_strictly(model, _in_layout_of(model.state_dict(), state), f"{setting} does not fit {architecture}")
    return model


def _in_layout_of(expected: State, state: State) -> State:
    """Undo the differences between files of one network. Unlike open_clip, this never resizes or invents weights."""
    state = {key: value for key, value in state.items() if key in expected or key not in _NOT_WEIGHTS}
    if "positional_embedding" not in expected:
        state = convert_to_custom_text_state_dict(state)
    for key in {"logit_scale", "logit_bias"} & state.keys() & expected.keys():
        if state[key].numel() == expected[key].numel():
            state[key] = state[key].reshape_as(expected[key])
    return state
