"""Building a backbone's open_clip model from its name and, if one is given, its weights file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import open_clip
from open_clip.model import convert_to_custom_text_state_dict
from open_clip.pretrained import download_pretrained_from_hf

from domainclip import log
from domainclip.cache import Cache
from domainclip.checkpoints import State, read_state
from domainclip.clip.named import BACKBONES, architecture_of, is_bare
from domainclip.clip.traits import Traits, open_clip_arguments
from domainclip.data.digests import content_digests
from domainclip.data.extras import needs_extra
from domainclip.errors import DomainClipError, require
from domainclip.tensors import WithoutRandomValues, fingerprint, require_fit, require_readable_folder

# OpenAI's files hold three sizes beside the weights, and older BERT towers saved their positions.
_NOT_WEIGHTS = ("input_resolution", "context_length", "vocab_size", "text.transformer.embeddings.position_ids")
_OF_TRANSFORMERS = (
    "is in the format of Hugging Face's transformers, which is not read. Give the same model in open_clip's format, "
    f"which has an open_clip_config.json, or one of these names: {', '.join(BACKBONES)}."
)


class Loaded(NamedTuple):
    model: Any
    fingerprint: str
    complete: Callable[[], None] = lambda: None
    """Copies the text tower's weights into the model. Many predictions do without that tower, the larger one."""


def load_backbone(name: str, weights: str, stated: Traits) -> Loaded:
    setting, architecture = f"MODEL.BACKBONE.NAME {name!r}", architecture_of(name)
    if is_bare(name):
        require(
            name in open_clip.list_models(),
            f"{setting} is unknown. Give one of {', '.join(BACKBONES)}, hf-hub:<repository>, "
            "local-dir:<folder>, or an open_clip architecture together with MODEL.BACKBONE.WEIGHTS.",
        )
        require(weights, f"{setting} is only an architecture. Give its weights file in MODEL.BACKBONE.WEIGHTS.")
    if name in BACKBONES and (extra := BACKBONES[name].extra):
        with needs_extra(extra, setting):
            import_module(extra)
    with naming_failures(name), WithoutRandomValues():
        if weights:
            return _from_file(name, Path(weights).expanduser(), "MODEL.BACKBONE.WEIGHTS", stated, may_change=True)
        if own := BACKBONES.get(name):
            path = Path(download_pretrained_from_hf(own.repository, own.file))
            return _from_file(name, path, setting, stated, may_change=False)
        model = open_clip.create_model(architecture, require_pretrained=True, **open_clip_arguments(name, stated))
        return Loaded(model, fingerprint(model.state_dict()))


@contextmanager
def naming_failures(name: str) -> Iterator[None]:
    """Turn the errors of the several libraries below open_clip into one that names the backbone."""
    setting = f"MODEL.BACKBONE.NAME {name!r}"
    try:
        yield
    except DomainClipError:
        raise
    except Exception as error:
        if name.startswith("local-dir:"):
            folder = Path(name.removeprefix("local-dir:"))
            require(not _is_of_transformers(folder), f"{setting} {_OF_TRANSFORMERS}")
            require_readable_folder(folder)
        raise DomainClipError(f"{setting} could not be loaded: {error}") from error


def _is_of_transformers(folder: Path) -> bool:
    return (folder / "config.json").is_file() and not (folder / "open_clip_config.json").exists()


def _from_file(name: str, path: Path, setting: str, stated: Traits, may_change: bool) -> Loaded:
    source, architecture = f"{setting} {path}", architecture_of(name)
    if _is_of_transformers(path.parent if path.name == "config.json" else path):
        raise DomainClipError(f"{source} {_OF_TRANSFORMERS}")
    try:
        state = read_state(path)
    except DomainClipError as error:
        raise DomainClipError(f"{setting}: {error}") from error
    require(not any(key.startswith("vision_model.") for key in state), f"{source} {_OF_TRANSFORMERS}")
    arguments = open_clip_arguments(name, stated)
    with log.silenced("open_clip.factory"):  # it would warn of random weights
        model = open_clip.create_model(architecture, load_weights=False, pretrained_text=False, **arguments)
    expected = model.state_dict()
    state = _in_layout_of(expected, state)
    require_fit(expected, state, f"{source} does not fit {architecture}")
    of_text = {key: value for key, value in state.items() if not key.startswith(("visual.", "logit_"))}
    stays_mapped = not may_change and _repays_mapping(state, expected)
    load = partial(model.load_state_dict, strict=False, assign=stays_mapped)
    load({key: value for key, value in state.items() if key not in of_text})
    file = path.absolute()
    digest = _digest_of(file)

    def complete() -> None:
        # The tensors of a safetensors file are mapped, and so follow any change to it.
        require(
            not file.exists() or _digest_of(file) == digest,
            f"{source} has changed since it was loaded. Run this again.",
        )
        load(of_text)
        of_text.clear()

    return Loaded(model, _fingerprint_of_file(digest, state, expected), complete)


def _repays_mapping(state: State, expected: State) -> bool:
    """Whether much of the file is one table, such as SigLIP's of words, of which only a few rows will be read."""
    sizes = [value.numel() for value in state.values()]
    return 3 * max(sizes) > sum(sizes) and all(value.dtype == expected[key].dtype for key, value in state.items())


def _digest_of(file: Path) -> str:
    return content_digests(file, [str(file)])[0]


def _fingerprint_of_file(key: str, state: State, expected: State) -> str:
    """That of the weights as the model holds them. It is remembered, so that the whole file is read only once."""
    cache = Cache("fingerprint")
    if known := cache.read([key]):
        return known[key].decode()
    digest = fingerprint({name: value.to(expected[name].dtype) for name, value in state.items()})
    cache.write({key: digest.encode()})
    return digest


def _in_layout_of(expected: State, state: State) -> State:
    """Undo the differences between files of one network. Unlike open_clip, this never resizes or invents weights."""
    state = {key: value for key, value in state.items() if key in expected or key not in _NOT_WEIGHTS}
    if "positional_embedding" not in expected:
        state = convert_to_custom_text_state_dict(state)
    for key in {"logit_scale", "logit_bias"} & state.keys() & expected.keys():
        if state[key].numel() == expected[key].numel():
            state[key] = state[key].reshape_as(expected[key])
    return state
