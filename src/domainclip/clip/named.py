"""The backbones that have a name of their own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from open_clip.constants import INCEPTION_MEAN, INCEPTION_STD


@dataclass(frozen=True)
class Backbone:
    model: str
    """An open_clip architecture, whose name tells its activation, or a hub model that has its own config."""
    repository: str
    licence: str
    file: str = "open_clip_pytorch_model.bin"
    """open_clip takes the safetensors file in place of this default, where there is one."""
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    """In open_clip's terms, where it differs from OpenAI's."""
    seen: tuple[str, ...] = ()
    """The shipped data sets whose images it was pretrained on."""
    extra: str = ""
    """A library that it needs, which the package's extra of the same name installs."""


def _openai(architecture: str, repository: str) -> Backbone:
    return Backbone(f"{architecture}-quickgelu", f"timm/{repository}.openai", "MIT")


_BIOMEDCLIP, _QUILTNET = "microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224", "wisdomik/QuiltNet-B-32"

BACKBONES = {
    "ViT-B/16": _openai("ViT-B-16", "vit_base_patch16_clip_224"),
    "ViT-B/32": _openai("ViT-B-32", "vit_base_patch32_clip_224"),
    "ViT-L/14": _openai("ViT-L-14", "vit_large_patch14_clip_224"),
    "RN50": _openai("RN50", "resnet50_clip"),
    "RN101": _openai("RN101", "resnet101_clip"),
    "SigLIP2": Backbone(
        "ViT-B-16-SigLIP2",
        "timm/ViT-B-16-SigLIP2",
        "Apache-2.0",
        preprocessing={"mean": INCEPTION_MEAN, "std": INCEPTION_STD, "resize_mode": "squash"},
    ),
    "BiomedCLIP": Backbone(f"hf-hub:{_BIOMEDCLIP}", _BIOMEDCLIP, "MIT", extra="transformers"),
    # The authors' evaluation builds on OpenAI's model, although their README leaves out its activation.
    "RemoteCLIP": Backbone(
        "ViT-B-32-quickgelu",
        "chendelong/RemoteCLIP",
        "Apache-2.0 (the code's)",
        "RemoteCLIP-ViT-B-32.pt",
        seen=("UCM", "RSICD", "AID"),
    ),
    "GeoRSCLIP": Backbone("ViT-B-32-quickgelu", "Zilun/GeoRSCLIP", "MIT (the code's)", "ckpt/RS5M_ViT-B-32.pt"),
    "QuiltNet": Backbone(f"hf-hub:{_QUILTNET}", _QUILTNET, "MIT"),
}


def architecture_of(name: str) -> str:
    """The name under which open_clip builds this backbone."""
    return BACKBONES[name].model if name in BACKBONES else name


def is_bare(name: str) -> bool:
    """Whether the name is only an architecture, and so stands for no pretrained model."""
    return name not in BACKBONES and not name.startswith(("hf-hub:", "local-dir:"))


def note_on_seen_data(name: str, dataset: str) -> str:
    """Say that the backbone was pretrained on this data set's images. Otherwise empty."""
    seen = [own for own in BACKBONES[name].seen if own.lower() == dataset.lower()] if name in BACKBONES else []
    return f"{name} was pretrained on images of {seen[0]}, so the test images may not be new to it." if seen else ""
