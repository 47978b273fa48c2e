"""A CLIP by name: open_clip loads the weights and the tokenizer, and the towers run them."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from domainclip.clip.image import ImageTower
from domainclip.clip.loading import load_backbone
from domainclip.clip.plain import PlainImageTower, PlainTextTower
from domainclip.clip.text import TextTower
from domainclip.features import Extractor, FeatureCache, Images, pixels_of
from domainclip.precision import Precision
from domainclip.tensors import fingerprint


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
        model, tokenizer = load_backbone(name, weights)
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
