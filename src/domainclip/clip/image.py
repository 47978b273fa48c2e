"""The image tower."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from itertools import islice
from typing import Any

import torch
from timm.layers import to_2tuple
from torch import Tensor
from torch.nn import functional as F

from domainclip.clip.block import Branches
from domainclip.clip.image_families import ImageFamily, image_family
from domainclip.clip.tower import Tower
from domainclip.features import Images, pixels_of
from domainclip.precision import Precision

_USUAL_PATCH = 16  # sizes the passes of a tower that has no patches
_recorded: ContextVar[list[Tensor] | None] = ContextVar("recorded", default=None)  # each thread has its own


class ImageTower(Tower[ImageFamily]):
    """Takes normalised images [batch, 3, height, width] and returns float32 features, not of unit length.

    `prompts[i]` is [tokens, width]. The first is appended to the patches, and each further one overwrites
    those positions before block i. `branches[i]` is added to block i.
    """

    kind = "image"
    takes_files = True

    def __init__(self, name: str, model: Any, precision: Precision) -> None:
        self.visual = visual = model.visual
        super().__init__(name, model, precision, image_family(visual, precision))
        self.resize_mode: str = visual.preprocess_cfg["resize_mode"]
        self.size: tuple[int, int] = to_2tuple(visual.image_size)
        self.mean = tuple(visual.preprocess_cfg["mean"])
        self.std = tuple(visual.preprocess_cfg["std"])
        self._mean, self._std = (
            torch.tensor(values, device=precision.device).view(3, 1, 1) for values in (self.mean, self.std)
        )
        self.without_additions: Callable[[Any], Tensor] = self._features

    def normalize(self, pixels: Tensor) -> Tensor:
        """Convert 8-bit pixels to the tower's input."""
        return pixels.float().div_(255).sub_(self._mean).div_(self._std)

    def denormalize(self, images: Tensor) -> Tensor:
        """Convert the tower's input to values between 0 and 1."""
        return images * self._std + self._mean

    def __call__(self, images: Images, prompts: Sequence[Tensor] = (), branches: Sequence[Branches] = ()) -> Tensor:
        """The features, [batch, embedding]."""
        if prompts or branches:
            return self.record(self._features(pixels_of(images), prompts, branches))
        return self.record(self.without_additions(images))

    @contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """Yield a list that collects the features of each call within the block."""
        recorded: list[Tensor] = []
        token = _recorded.set(recorded)
        try:
            yield recorded
        finally:
            _recorded.reset(token)

    def record(self, features: Tensor) -> Tensor:
        """Add features to the present recording, if there is one, and return them."""
        if (recorded := _recorded.get()) is not None:
            recorded.append(features)
        return features

    def _features(self, images: Tensor, prompts: Sequence[Tensor] = (), branches: Sequence[Branches] = ()) -> Tensor:
        if not self.standard and not prompts and not branches:
            with self.precision.autocast():
                return self.model.encode_image(images).float()
        first_only = self.family.pools_first_token
        parts = (_last(self._run(part, prompts, branches, first_only)) for part in self.passes(images))
        return torch.cat([self.family.pooled(part) for part in parts])

    def tokens(self, images: Tensor, prompts: Sequence[Tensor] = (), branches: Sequence[Branches] = ()) -> Tensor:
        """The features and then the patch tokens in the same space, [batch, 1 + patches, embedding]."""
        family, parts = self.family, (_last(self._run(part, prompts, branches)) for part in self.passes(images))
        pairs = ((family.pooled(part)[:, None], family.projected(part[:, family.prefix :])) for part in parts)
        tokens = torch.cat([torch.cat(pair, dim=1) for pair in pairs])
        self.record(tokens[:, 0])
        return tokens

    def with_block_outputs(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The features, and what each block puts out as [batch, tokens, width]. Any class token comes first."""
        outputs = list(self._run(images))
        return self.family.pooled(outputs[-1]), outputs

    def with_patches(self, images: Tensor, depths: Sequence[Fraction]) -> tuple[Tensor, list[Tensor]]:
        """The features, and the normalised patch tokens after each share of the depth, [batch, rows, columns, width].

        This works with any tower. In a convolutional one, the stages take the place of the blocks.
        """
        if self.standard:
            features, outputs = self.with_block_outputs(images)
            stages = [self._grid(output) for output in outputs]
        else:
            with self.precision.autocast():
                found = self.visual.forward_intermediates(images)
            features = found["image_features"].float()
            stages = [stage.movedim(1, -1) for stage in found["image_intermediates"]]
        return features, [_normalised(stages[index_at(depth, len(stages))]) for depth in depths]

    def widths_at(self, depths: Sequence[Fraction]) -> list[int]:
        """The widths of the tokens that `with_patches` gives."""
        if self.standard:
            return [self.width] * len(depths)
        blank = torch.zeros(1, 3, *self.size, device=self.precision.device)
        return [patches.shape[-1] for patches in self.with_patches(blank, depths)[1]]

    def mean_patch(self, images: Tensor, depth: Fraction) -> Tensor:
        """The mean of the tokens that `with_patches` gives at one depth. The later blocks are not run."""
        output = next(islice(self._run(images), index_at(depth, self.depth), None))
        return self.patches_of(output).mean(dim=(1, 2))

    def patches_of(self, stream: Tensor) -> Tensor:
        """The normalised patch tokens of a block's output, [batch, rows, columns, width]."""
        return _normalised(self._grid(stream))

    def _grid(self, stream: Tensor) -> Tensor:
        rows = self.size[0] // self.family.patch_embedding.kernel_size[0]
        return stream[:, self.family.prefix :].unflatten(1, (rows, -1))

    def passes(self, images: Tensor) -> Sequence[Tensor]:
        """Split a batch into parts of the size that runs fastest on this device."""
        tokens = self.length if self.standard else math.prod(self.size) // _USUAL_PATCH**2
        return images.split(self.precision.items_per_pass(max(1, tokens)))

    @property
    def length(self) -> int:
        """The number of an image's tokens, without any prompt."""
        return self.family.prefix + self.family.patches

    def _run(
        self,
        images: Tensor,
        prompts: Sequence[Tensor] = (),
        branches: Sequence[Branches] = (),
        first_token_only: bool = False,
    ) -> Iterator[Tensor]:
        """Yield each block's output without the prompt. The last block may compute only the token that is pooled."""
        stream = self.first_stream(images, prompts)
        for block, prompt, added in self._with_additions(prompts, branches):
            if prompt is not None:
                stream = self._with_prompt(stream, prompt)
            stream = block(stream, added, read=_first_token if first_token_only and block is self.blocks[-1] else None)
            yield stream[:, : self.length]

    def first_stream(self, images: Tensor, prompts: Sequence[Tensor] = ()) -> Tensor:
        """What enters the first block."""
        stream = self.family.with_positions(self._embed(images))
        return self.family.first_norm(self._with_prompt(stream, prompts[0]) if prompts else stream)

    def _with_prompt(self, stream: Tensor, prompt: Tensor) -> Tensor:
        return torch.cat([stream[:, : self.length], prompt.expand(len(stream), -1, -1)], dim=1)

    def _embed(self, images: Tensor) -> Tensor:
        # A convolution whose stride is its kernel is one matrix product, which is faster on every device.
        dtype, convolution = self.precision.dtype, self.family.patch_embedding
        height, width = convolution.kernel_size
        patches = images.to(dtype).unfold(2, height, height).unfold(3, width, width)
        patches = patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
        bias = None if convolution.bias is None else convolution.bias.to(dtype)
        return F.linear(patches, convolution.weight.flatten(1).to(dtype), bias)


def _last(outputs: Iterator[Tensor]) -> Tensor:
    return deque(outputs, maxlen=1)[0]


def index_at(depth: Fraction, count: int) -> int:
    """The last of `count` blocks or stages within this share of the depth."""
    return max(0, int(depth * count) - 1)


def _normalised(patches: Tensor) -> Tensor:
    return F.layer_norm(patches.float(), patches.shape[-1:])


def _first_token(stream: Tensor) -> Tensor:
    return stream[:, :1]
