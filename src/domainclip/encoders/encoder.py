"""The domain encoder, which computes the feature R from the images that CLIP sees (DCPL, eq. 4)."""

from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timm.layers import Attention, Mlp
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.weak import WeakTensorKeyDictionary

from domainclip.clip import Clip
from domainclip.data.download import fetch_file
from domainclip.encoders import medsam, pretrained, rsmae
from domainclip.encoders.names import OF_THE_PAPER, OWN
from domainclip.errors import require
from domainclip.linear import frozen_linear
from domainclip.precision import Precision
from domainclip.tensors import fingerprint


class OwnEncoder:
    """The backbone's own image tower without prompts, up to its middle block. It needs no second network."""

    name = OWN

    def __init__(self, clip: Clip) -> None:
        self.width, self.fingerprint = clip.image.width, clip.fingerprint
        self._cached = clip.cached_in_passes(partial(clip.image.mean_patch, depth=Fraction(1, 2)))

    def __call__(self, images: Tensor) -> Tensor:
        return self._cached(images)


class DomainEncoder:
    """A frozen network, always in eval mode. It is not an `nn.Module`, so that it stays out of a saved model."""

    def __init__(self, name: str, clip: Clip, weights: Path | None, size: int = 0, feature: str = "decoder") -> None:
        self.name = name
        self._clip = clip
        with torch.random.fork_rng(devices=[]):  # timm's initialisation must not change the trainer's draws
            self._model, self._size = _load(name, weights, size, feature)
        self.width: int = self._model.num_features
        self.fingerprint = fingerprint(self._model.state_dict())
        self._model.eval().requires_grad_(False).to(clip.precision.device)
        if not clip.plain:
            _speed_up(self._model, clip.precision)
        self._cached = clip.cached(self._features, self.fingerprint)
        self._held = WeakTensorKeyDictionary()

    def __call__(self, images: Tensor) -> Tensor:
        """The feature R of each image, [batch, width] in float32."""
        return self._held[images] if images in self._held else self._cached(images)

    def hold(self, images: Tensor) -> None:
        """Compute the features of a CUDA graph's input outside the graph, into the tensor that the graph reads.

        timm's SAM indexes with a tensor on the CPU, which cannot be captured.
        """
        features = self._features(images)
        self._held.setdefault(images, features).copy_(features)

    @torch.no_grad()
    def _features(self, images: Tensor) -> Tensor:
        precision = self._clip.precision
        # MedSAM's attention scores take memory with the square of the token count.
        tokens = (self._size // 16) ** 2
        parts = images.split(precision.items_per_pass(max(tokens, tokens**2 // 1024)))
        inputs = map(self._input, parts)
        with precision.autocast():
            return torch.cat([self._model(part).float() for part in inputs])

    def _input(self, images: Tensor) -> Tensor:
        """The paper's encoders take CLIP's normalised image, as in the authors' code."""
        if self.name not in OF_THE_PAPER:
            images = self._clip.image.denormalize(images)
        size = (self._size, self._size)
        if images.shape[-2:] == size:
            return images
        if self.name == "medsam":
            return F.interpolate(images, size, mode="nearest")
        return F.interpolate(images, size, mode="bicubic", antialias=True)


def load_encoder(name: str, clip: Clip, weights: Path | None, size: int, feature: str) -> OwnEncoder | DomainEncoder:
    if name != OWN:
        return DomainEncoder(name, clip, weights, size, feature)
    require(
        not (weights or size),
        f"The encoder {OWN} is the backbone, so it takes no ENCODER_WEIGHTS or ENCODER_SIZE. "
        "Set ENCODER to the one that they are for.",
    )
    return OwnEncoder(clip)


def _speed_up(model: nn.Module, precision: Precision) -> None:
    """Cast the weights of matrix products once instead of at every call. Norms stay in float32."""
    module: Any
    for module in list(model.modules()):
        if getattr(module, "fused_attn", False):
            module.fused_attn = precision.fuses_attention
        if type(module) in (Attention, Mlp):  # other owners may read a layer's weights without calling it
            for name, layer in module.named_children():
                if type(layer) is nn.Linear:
                    setattr(module, name, frozen_linear(layer.weight, layer.bias, precision))
        elif isinstance(module, nn.Linear | nn.Conv2d):
            module.to(precision.dtype)


def _load(name: str, weights: Path | None, size: int, feature: str) -> tuple[Any, int]:
    require(size == 0 or size >= 16, f"ENCODER_SIZE is {size}, but must be 0 (the default) or at least 16.")
    if name not in OF_THE_PAPER:
        return pretrained.load(name, size or pretrained.SIZE, weights), size or pretrained.SIZE
    assert weights
    if name == "medsam":
        if not weights.is_file():
            fetch_file(medsam.URL, medsam.CHECKSUM, weights)
        return medsam.load(weights), size or medsam.SIZE
    require(size in (0, rsmae.SIZE), f"ENCODER_SIZE is {size}, but {name} takes {rsmae.SIZE} only.")
    return rsmae.load(name, weights, feature), rsmae.SIZE
