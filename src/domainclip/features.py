"""The cache of what frozen networks compute from images."""

from collections.abc import Callable, Sequence
from functools import cached_property
from hashlib import sha256
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from domainclip.cache import Cache
from domainclip.precision import Precision
from domainclip.tensors import fingerprint

Extractor = Callable[[Tensor], Tensor]
"""A frozen function from a batch of images to a row of features for each."""

# The cache keys of each tensor that `ImageFiles.pixels` has returned, with the tensor's version counter at that time.
_decoded = WeakTensorKeyDictionary()


class ImageFiles:
    """A batch of images that has not been decoded yet. Each key stands for an image's content and its transform."""

    def __init__(
        self, keys: Sequence[str], decode: Callable[[], Tensor], measure: Callable[[], Tensor] | None = None
    ) -> None:
        self.keys, self._decode, self._measure = keys, decode, measure

    @cached_property
    def band_statistics(self) -> Tensor | None:
        """[images, 2 x bands]: the means and standard deviations, if the model uses more bands than the pixels show."""
        return self._measure() if self._measure else None

    @cached_property
    def pixels(self) -> Tensor:
        """An ordinary tensor. The feature cache recognises it for as long as it is not changed in place."""
        pixels = self._decode()
        if not pixels.is_inference():
            _decoded[pixels] = self.keys, pixels._version
        return pixels


Images = Tensor | ImageFiles


def pixels_of(images: Images) -> Tensor:
    return images.pixels if isinstance(images, ImageFiles) else images


def selected(images: Images, chosen: Tensor) -> Images:
    """The images that a mask chooses. Files are still decoded only if their pixels are needed."""
    if not isinstance(images, ImageFiles):
        return images[chosen]
    return ImageFiles(list(compress(images.keys, chosen.tolist())), lambda: images.pixels[chosen])


def takes_files[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that only passes its images on to `clip.image` or to a cached function.

    It is then given `ImageFiles` in place of a tensor, so that images whose features are cached are never decoded.
    """
    vars(function)["takes_files"] = True
    return function


def argument_for(function: object, files: ImageFiles) -> Any:
    """`files` if `function` is marked with `takes_files`, and otherwise their pixels."""
    return files if getattr(function, "takes_files", False) else files.pixels


class FeatureCache:
    """Calls `extract` only for the images whose features are not on disk yet."""

    takes_files = True

    def __init__(self, extract: Extractor, weights: str, precision: Precision, size: tuple[int, int]) -> None:
        self._extract, self._weights, self._precision, self._size = extract, weights, precision, size

    def __call__(self, images: Images) -> Tensor:
        if not _keys_of(images):
            return self._extract(pixels_of(images))
        features, missing = self._read(images)
        if missing.any():
            features[missing] = self._extract(pixels_of(images)[missing]).detach()
            self.store(images, features, missing)
        return features

    def stored(self, images: Images) -> Tensor:
        """The features that are on disk. The others are NaN, which may be only some of an image's."""
        return self._read(images)[0]

    def _read(self, images: Images) -> tuple[Tensor, Tensor]:
        """The stored features, and a mask of the images that lack any."""
        keys, blank = _keys_of(images), torch.full(self._response.shape, torch.nan).to(self._response.dtype)
        rows, unknown = self._cache.read(keys) if keys else {}, _as_bytes(blank)
        found = [rows.get(key) for key in keys] or [None] * len(pixels_of(images))
        joined = torch.frombuffer(bytearray().join(row or unknown for row in found), dtype=blank.dtype)
        missing = torch.tensor([row is None for row in found]) | joined.view(len(found), -1).isnan().any(dim=1)
        return joined.view(len(found), *blank.shape[1:]).to(self._precision.device), missing.to(self._precision.device)

    def store(self, images: Images, features: Tensor, chosen: Tensor) -> None:
        """Keep the features of the images that a mask chooses."""
        if keys := list(compress(_keys_of(images), chosen.tolist())):
            self._cache.write(dict(zip(keys, map(_as_bytes, features[chosen].cpu()), strict=True)))

    @cached_property
    def _response(self) -> Tensor:
        """The features of a fixed image. They also depend on the activation and the kernels, unlike the weights."""
        probe = torch.arange(3 * self._size[0] * self._size[1]).sin().view(1, 3, *self._size)
        return self._extract(probe.to(self._precision.device))

    @cached_property
    def _cache(self) -> Cache:
        identity = f"{self._weights} {self._precision.name} {fingerprint({'': self._response})}"
        return Cache(sha256(identity.encode()).hexdigest()[:24])


def _keys_of(images: Images) -> Sequence[str]:
    """Empty for a tensor that is not exactly what some files gave, such as an augmented batch."""
    if isinstance(images, ImageFiles):
        return images.keys
    keys, version = _decoded.get(images, ((), 0))
    return keys if keys and version == images._version and not images.requires_grad else ()


def _as_bytes(row: Tensor) -> bytes:
    return row.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
