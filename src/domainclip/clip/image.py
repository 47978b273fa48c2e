"""The image tower."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from open_clip.transformer import VisionTransformer
from timm.layers import to_2tuple
from torch import Tensor
from torch.nn import functional as F

from domainclip.clip.block import Branches, are_standard
from domainclip.clip.tower import Tower
from domainclip.features import Images, pixels_of
from domainclip.precision import Precision


class ImageTower(Tower):
    """Takes normalised images [batch, 3, height, width] and returns float32 features, not of unit length.

    `prompts[i]` is [tokens, width]. The first is appended to the patches, and each further one overwrites
    those positions before block i. `branches[i]` is added to block i.
    """

    kind = "image"
    takes_files = True

    def __init__(self, name: str, model: Any, precision: Precision) -> None:
        self.visual = visual = model.visual
        standard = (
            type(visual) is VisionTransformer
            and visual.attn_pool is None
            and visual.pool_type == "tok"
            and are_standard(visual.transformer.resblocks)
        )
        super().__init__(name, model, precision, visual, standard)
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
        """The projected class token, [batch, embedding]."""
        if prompts or branches:
            return self._features(pixels_of(images), prompts, branches)
        return self.without_additions(images)

    def _features(self, images: Tensor, prompts: Sequence[Tensor] = (), branches: Sequence[Branches] = ()) -> Tensor:
        if not self.standard and not prompts and not branches:
            with self.precision.autocast():
                return self.model.encode_image(images).float()
        parts = [self._run(part, prompts, branches, class_token_only=True) for part in self.passes(images)]
        return self._project(torch.cat(parts)[:, 0])

    def tokens(self, images: Tensor, prompts: Sequence[Tensor] = (), branches: Sequence[Branches] = ()) -> Tensor:
        """The projected class token and patch tokens, [batch, 1 + patches, embedding]."""
        parts = [self._run(part, prompts, branches) for part in self.passes(images)]
        return torch.cat([self._project(part[:, : self._length]) for part in parts])

    def with_block_outputs(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The projected class token, and what each block puts out as [batch, 1 + patches, width]."""
        self.require_standard()
        outputs: list[Tensor] = []
        return self._project(self._run(images, (), (), outputs=outputs)[:, 0]), outputs

    def passes(self, images: Tensor) -> Sequence[Tensor]:
        """Split a batch into parts of the size that runs fastest on this device."""
        return images.split(self.precision.items_per_pass(self._length))

    @property
    def _length(self) -> int:
        self.require_standard()
        return len(self.visual.positional_embedding)

    def _project(self, stream: Tensor) -> Tensor:
        return self.visual.ln_post(stream) @ self.visual.proj

    def _run(
        self,
        images: Tensor,
        prompts: Sequence[Tensor],
        branches: Sequence[Branches],
        class_token_only: bool = False,
        outputs: list[Tensor] | None = None,
    ) -> Tensor:
        stream = self._embed(images)
        if prompts:
            stream = self._with_prompt(stream, prompts[0])
        stream = self.visual.ln_pre(stream)
        for block, prompt, added in self._with_additions(prompts, branches):
            if prompt is not None:
                stream = self._with_prompt(stream, prompt)
            read = _class_token if class_token_only and block is self.blocks[-1] else None
            stream = block(stream, added, read=read)
            if outputs is not None:
                outputs.append(stream)
        return stream

    def _with_prompt(self, stream: Tensor, prompt: Tensor) -> Tensor:
        return torch.cat([stream[:, : self._length], prompt.expand(len(stream), -1, -1)], dim=1)

    def _embed(self, images: Tensor) -> Tensor:
        # A convolution whose stride is its kernel is one matrix product, which is faster on every device.
        dtype, (height, width) = self.precision.dtype, self.visual.patch_size
        patches = images.to(dtype).unfold(2, height, height).unfold(3, width, width)
        patches = patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
        embedded = F.linear(patches, self.visual.conv1.weight.flatten(1).to(dtype))
        class_token = self.visual.class_embedding.expand(len(images), 1, -1)
        return torch.cat([class_token, embedded], dim=1) + self.visual.positional_embedding


def _class_token(stream: Tensor) -> Tensor:
    return stream[:, :1]
