"""A CLIP by name: open_clip loads the weights and the tokenizer, and the towers run them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.clip.image import ImageTower
from domainclip.clip.loading import Loaded, load_backbone
from domainclip.clip.plain import PlainImageTower, PlainTextTower
from domainclip.clip.text import TextTower
from domainclip.clip.tokenizer import load_tokenizer
from domainclip.clip.traits import Traits, traits_of
from domainclip.errors import require
from domainclip.features import Extractor, FeatureCache, Images, pixels_of
from domainclip.precision import Precision


class Clip:
    """The backbone. It is no `nn.Module`, so that it stays out of a trainer's saved values."""

    def __init__(
        self, name: str, loaded: Loaded, precision: Precision, plain: bool = False, frozen: bool = True
    ) -> None:
        self.name = name
        self.precision = precision
        self.plain, self.frozen = plain, frozen
        model, self.fingerprint, self._complete = loaded
        self._model = model.eval().requires_grad_(not frozen)
        self.logit_scale = float(model.logit_scale.detach().exp())
        self.embed_dim: int = model.embed_dim
        self.traits = traits_of(model)
        """What decides the features besides the weights. A saved model opens only with the same."""
        model.visual.to(precision.device)
        self.image = (PlainImageTower if plain else ImageTower)(name, model, precision)
        require(
            self.image.standard or not precision.quantises,
            f"The precision int8 needs a standard vision transformer, which the backbone {name!r} does not have.",
        )
        if not plain:
            self.image.take_over_blocks(frozen)
        self._uncached = self.image.without_additions
        self.image.without_additions = self.cached(self._uncached)

    @classmethod
    def load(
        cls,
        name: str,
        precision: Precision,
        weights: str = "",
        plain: bool = False,
        frozen: bool = True,
        traits: Traits | None = None,
    ) -> Self:
        """`name` is a named backbone, an open_clip hub name or folder, or an architecture for `weights`.

        `traits` take the place of the backbone's own activation and preprocessing.
        """
        with torch.inference_mode(False):  # the text tower is filled in later, perhaps outside a caller's mode
            return cls(name, load_backbone(name, weights, traits or {}), precision, plain, frozen)

    @cached_property
    def model(self) -> Any:
        """The whole open_clip model. Unless it is tuned or plain, the towers have taken its blocks' matrices."""
        self._complete()
        return self._model.to(self.precision.device)

    @cached_property
    def text(self) -> TextTower:
        """The text tower, whose weights and tokenizer are read only when it is first used."""
        with torch.inference_mode(False):
            kind = PlainTextTower if self.plain else TextTower
            precision = replace(self.precision, quantises=False)  # the few sentences would not repay the conversion
            tower = kind(self.name, self.model, precision, load_tokenizer(self.name))
            if not self.plain:
                tower.take_over_blocks(self.frozen)
        return tower

    def tuned_norms(self) -> nn.ModuleList:
        """Make every layer norm trainable, for a method to keep as its own. The matrices stay in their fast form."""
        _ = self.text  # it takes over its matrices while they count as frozen
        self.frozen = False
        self.image.without_additions = self.cached(self._uncached)
        return nn.ModuleList(own for own in self.model.modules() if isinstance(own, nn.LayerNorm)).requires_grad_()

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
