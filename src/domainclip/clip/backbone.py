"""A CLIP by name: open_clip loads the weights and the tokenizer, and the towers run them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import open_clip
import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip import log
from domainclip.clip.image import ImageTower
from domainclip.clip.plain import PlainImageTower, PlainTextTower
from domainclip.clip.text import TextTower
from domainclip.errors import DomainClipError, require
from domainclip.features import Extractor, FeatureCache, Images, pixels_of
from domainclip.precision import Precision
from domainclip.tensors import WithoutRandomValues, fingerprint, load_strictly, read_weights

OPENAI_NAMES = ("ViT-B/16", "ViT-B/32", "ViT-L/14", "RN50", "RN101")


class Clip:
    """The backbone. It is no `nn.Module`, so that it stays out of a trainer's saved values."""

    def __init__(
        self, name: str, model: Any, tokenizer: Any, precision: Precision, plain: bool = False, frozen: bool = True
    ) -> None:
        self.name = name
        self.precision = precision
        self.plain, self.frozen = plain, frozen
        self.fingerprint = fingerprint(model.state_dict())
        self.logit_scale = float(model.logit_scale.detach().exp())
        self.embed_dim: int = model.embed_dim
        self.model = model.eval().requires_grad_(not frozen).to(precision.device)
        self.image = (PlainImageTower if plain else ImageTower)(name, model, precision)
        self.text = (PlainTextTower if plain else TextTower)(name, model, precision, tokenizer)
        self.traits = _traits(model)
        """What decides the features besides the weights. A saved model opens only with the same."""
        if not plain:
            self.image.take_over_blocks(frozen)
            self.text.take_over_blocks(frozen)
        self.image.without_additions = self.cached(self.image.without_additions)

    @classmethod
    def load(cls, name: str, precision: Precision, weights: str = "", plain: bool = False, frozen: bool = True) -> Self:
        """`name` is one of OpenAI's, an open_clip hub name or folder, or an architecture for `weights`."""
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
        path = Path(weights).expanduser()
        require(not weights or path.is_file(), f"MODEL.BACKBONE.WEIGHTS: there is no file {path}.")
        try:
            with WithoutRandomValues():
                if weights:
                    model = _from_file(architecture, path)
                else:
                    tag = None if has_own_weights else "openai"
                    model = open_clip.create_model(architecture, tag, require_pretrained=True)
            tokenizer = open_clip.get_tokenizer(architecture)
        except (RuntimeError, OSError, ValueError, ImportError) as error:
            raise DomainClipError(f"{setting} could not be loaded: {error}") from error
        return cls(name, model, tokenizer, precision, plain, frozen)

    def cached(self, extract: Extractor, weights: str = "") -> Callable[[Images], Tensor]:
        """Put a frozen function of images behind the feature cache.

        Args:
            weights: the fingerprint of the function's own weights, if it uses others than CLIP's.
        """
        if self.plain or not self.frozen:
            return lambda images: extract(pixels_of(images))
        return FeatureCache(extract, weights or self.fingerprint, self.precision, self.image.size)

    def cached_in_passes(self, extract: Extractor) -> Callable[[Images], Tensor]:
        """Like `cached`, but gives `extract` a few images at a time, for when it needs much memory for each."""
        return self.cached(lambda images: torch.cat([extract(part) for part in self.image.passes(images)]))

    def logits(self, image_features: Tensor, text_features: Tensor) -> Tensor:
        """Scaled cosines of [images, embedding] with [classes, embedding] or [images, classes, embedding]."""
        image, text = F.normalize(image_features, dim=-1), F.normalize(text_features, dim=-1)
        return self.logit_scale * (image[:, None] @ text.mT)[:, 0]


def _traits(model: Any) -> dict[str, Any]:
    modules, preprocessing = list(model.modules()), model.visual.preprocess_cfg
    return {
        "the backbone's activation": "QuickGELU"
        if any("QuickGELU" in type(module).__name__ for module in modules)
        else "GELU",
        "the backbone's attention heads": sorted(
            {module.num_heads for module in modules if hasattr(module, "num_heads")}
        ),
        "the backbone's pixel mean": [round(value, 6) for value in preprocessing["mean"]],
        "the backbone's pixel standard deviation": [round(value, 6) for value in preprocessing["std"]],
    }


def architecture_of(name: str) -> str:
    return f"{name.replace('/', '-')}-quickgelu" if name in OPENAI_NAMES else name


def _from_file(architecture: str, path: Path) -> Any:
    content = read_weights(path)
    state = {key.removeprefix("module."): value for key, value in content.get("state_dict", content).items()}
    with log.silenced("open_clip.factory"):  # it would warn of random weights
        model = open_clip.create_model(architecture, load_weights=False, pretrained_text=False)
    load_strictly(model, state, f"MODEL.BACKBONE.WEIGHTS {path} does not fit {architecture}")
    return model
