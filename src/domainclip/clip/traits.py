"""What decides a backbone's features besides its weights: the activation and the preprocessing.

A weights file records neither, and the wrong ones load without an error.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import open_clip
from open_clip.constants import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD
from yacs.config import CfgNode

from domainclip.clip.named import BACKBONES, is_bare
from domainclip.errors import SettingNeeded, require
from domainclip.setting import LOCAL_MODEL

# Saved models and run identities hold these names.
ACTIVATION, HEADS = "the backbone's activation", "the backbone's attention heads"
MEAN, STD = "the backbone's pixel mean", "the backbone's pixel standard deviation"
RESIZE_MODE = "the backbone's resize mode"

Traits = Mapping[str, Any]

_OF_OPENAI: Traits = {
    MEAN: [round(value, 6) for value in OPENAI_DATASET_MEAN],
    STD: [round(value, 6) for value in OPENAI_DATASET_STD],
    RESIZE_MODE: "shortest",
}
_IN_OPEN_CLIP = {MEAN: "mean", STD: "std", RESIZE_MODE: "resize_mode"}
_KEYS = {
    ACTIVATION: "MODEL.BACKBONE.ACTIVATION",
    MEAN: "INPUT.PIXEL_MEAN",
    STD: "INPUT.PIXEL_STD",
    RESIZE_MODE: "INPUT.RESIZE_MODE",
}


def traits_of(model: Any) -> dict[str, Any]:
    modules, preprocessing = list(model.modules()), model.visual.preprocess_cfg
    return {
        ACTIVATION: _activation(any("QuickGELU" in type(module).__name__ for module in modules)),
        HEADS: sorted({module.num_heads for module in modules if hasattr(module, "num_heads")}),
        MEAN: [round(value, 6) for value in preprocessing["mean"]],
        STD: [round(value, 6) for value in preprocessing["std"]],
        RESIZE_MODE: preprocessing["resize_mode"],
    }


def stated_traits(cfg: CfgNode, recorded: Traits) -> dict[str, Any]:
    """The traits that the settings give, and those that a saved model has `recorded` and its backbone leaves open."""
    backbone, options = cfg.MODEL.BACKBONE, cfg.INPUT
    stated = {trait: value for trait, value in recorded.items() if trait == RESIZE_MODE or is_bare(backbone.NAME)}
    require(
        backbone.WEIGHTS or backbone.ACTIVATION == "auto",
        f"{_KEYS[ACTIVATION]} is for a file in MODEL.BACKBONE.WEIGHTS. {backbone.NAME} has its own, so leave it out.",
    )
    for trait, value in ((ACTIVATION, backbone.ACTIVATION), (RESIZE_MODE, options.RESIZE_MODE)):
        if value != "auto":
            stated[trait] = value
    for trait, value in ((MEAN, options.PIXEL_MEAN), (STD, options.PIXEL_STD)):
        are_numbers = len(value) == 3 and all(type(own) in (int, float) and (own > 0 or trait == MEAN) for own in value)
        require(
            not value or are_numbers, f"{_KEYS[trait]} is {value}, but must be three numbers like {_OF_OPENAI[trait]}."
        )
        # CoOp's config files all state OpenAI's statistics, so those do not correct another pretrained model's.
        is_openais = agree(value, _OF_OPENAI[trait])
        if value and backbone.WEIGHTS and (is_bare(backbone.NAME) or not is_openais):
            stated[trait] = _OF_OPENAI[trait] if is_openais else list(value)
    return stated


def implied_traits(name: str) -> dict[str, Any]:
    """What a model or a run that has not recorded a trait was made with."""
    if not is_bare(name):
        return {RESIZE_MODE: _OF_OPENAI[RESIZE_MODE]}
    return {ACTIVATION: _activation("quickgelu" in name.lower()), **_OF_OPENAI}


def keeps_implied_traits(name: str) -> bool:
    """Whether it is known, without loading the backbone, that it still has its `implied_traits`."""
    if not name.startswith(LOCAL_MODEL):
        return name in BACKBONES
    file = Path(name.removeprefix(LOCAL_MODEL), "open_clip_config.json")
    preprocessing = json.loads(file.read_bytes()).get("preprocess_cfg", {}) if file.is_file() else {}
    return preprocessing.get("resize_mode") in (None, _OF_OPENAI[RESIZE_MODE])


def open_clip_arguments(name: str, stated: Traits) -> dict[str, Any]:
    """The arguments of `open_clip.create_model` that give the backbone its own traits, or the `stated` ones."""
    traits = {**(_of_architecture(name, stated) if is_bare(name) else {}), **stated}
    preprocessing = dict(BACKBONES[name].preprocessing) if name in BACKBONES else {}
    preprocessing |= {key: traits[trait] for trait, key in _IN_OPEN_CLIP.items() if trait in traits}
    activation = {"quick_gelu": traits[ACTIVATION] == "QuickGELU"} if ACTIVATION in traits else {}
    return {"force_preprocess_cfg": preprocessing, **activation}


def agree(stated: Any, own: Any) -> bool:
    """Whether two lists of numbers are the same, apart from rounding."""
    return len(stated) == len(own) and all(
        isinstance(value, int | float) and abs(value - true) < 1e-3 for value, true in zip(stated, own, strict=True)
    )


def _of_architecture(architecture: str, stated: Traits) -> dict[str, Any]:
    """The traits on which all of open_clip's pretrained models of an architecture agree. The rest must be stated."""
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    configs = [open_clip.get_pretrained_cfg(architecture, tag) for tag in tags]
    own = open_clip.get_model_config(architecture)
    choices: dict[str, set[Any]] = {ACTIVATION: {_activation(config.get("quick_gelu")) for config in (own, *configs)}}
    choices |= {trait: {config[key] for config in configs} for trait, key in _IN_OPEN_CLIP.items() if configs}
    questions = [
        f"{_KEYS[trait]} ({' or '.join(map(str, sorted(values)))})"
        for trait, values in choices.items()
        if len(values) > 1 and trait not in stated
    ]
    require(
        not questions,
        f"Pretrained models of the architecture {architecture} differ in what a weights file does not record. In "
        "MODEL.BACKBONE.NAME, give the model that the file was tuned from, such as OpenAI's ViT-B/32 or "
        f"hf-hub:<repository>. Or set {', '.join(questions)}.",
        SettingNeeded,
    )
    return {trait: min(values) for trait, values in choices.items()}


def _activation(is_quick: object) -> str:
    return "QuickGELU" if is_quick else "GELU"
