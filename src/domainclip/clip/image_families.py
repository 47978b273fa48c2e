"""What differs between the families of vision transformer: the embedding, and the way from tokens to features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from open_clip.timm_model import TimmModel
from open_clip.transformer import VisionTransformer
from timm.layers import PatchEmbed
from timm.models.vision_transformer import VisionTransformer as TimmTransformer
from torch import Tensor, nn

from domainclip.clip import layers
from domainclip.precision import Precision


class ImageFamily(ABC):
    """A stream is [batch, prefix + patches, width]."""

    blocks: Sequence[layers.Layers | None]
    patch_embedding: nn.Conv2d
    first_norm: nn.Module
    prefix: int  # the class token and any registers
    patches: int
    pools_first_token: bool

    @abstractmethod
    def with_positions(self, patches: Tensor) -> Tensor:
        """The stream, from the embedded patches."""

    @abstractmethod
    def pooled(self, stream: Tensor) -> Tensor:
        """The image features, from the last block's output."""

    @abstractmethod
    def projected(self, patches: Tensor) -> Tensor:
        """The last block's patch tokens in the space of the features."""


class OpenClipViT(ImageFamily):
    prefix, pools_first_token = 1, True

    def __init__(self, visual: Any) -> None:
        self._visual = visual
        self.blocks = [layers.of_open_clip(block) for block in visual.transformer.resblocks]
        self.patch_embedding, self.first_norm = visual.conv1, visual.ln_pre
        self.patches = len(visual.positional_embedding) - 1

    def with_positions(self, patches: Tensor) -> Tensor:
        class_token = self._visual.class_embedding.expand(len(patches), 1, -1)
        return torch.cat([class_token, patches], dim=1) + self._visual.positional_embedding

    def pooled(self, stream: Tensor) -> Tensor:
        return self.projected(stream[:, 0])

    def projected(self, patches: Tensor) -> Tensor:
        return self._visual.ln_post(patches) @ self._visual.proj


class TimmViT(ImageFamily):
    """BiomedCLIP's tower, which has a class token, and SigLIP's, which pools its patches by attention."""

    def __init__(self, visual: Any, precision: Precision) -> None:
        self._trunk = trunk = visual.trunk
        self._head, self._precision = visual.head, precision
        self.blocks = [layers.of_timm(block) for block in trunk.blocks]
        self.patch_embedding, self.first_norm = trunk.patch_embed.proj, trunk.norm_pre
        self.prefix, self.patches = trunk.num_prefix_tokens, trunk.patch_embed.num_patches
        self.pools_first_token = trunk.global_pool == "token"

    def with_positions(self, patches: Tensor) -> Tensor:
        return self._trunk._pos_embed(patches.float())

    def pooled(self, stream: Tensor) -> Tensor:
        with self._precision.autocast():
            return self._head(self._trunk.forward_head(self._trunk.norm(stream))).float()

    def projected(self, patches: Tensor) -> Tensor:
        """Each patch is pooled as if every token of its image were this one."""
        alone = patches.flatten(0, 1)[:, None].expand(-1, 1 if self.pools_first_token else self.prefix + 1, -1)
        return self.pooled(alone).unflatten(0, patches.shape[:2])


def image_family(visual: Any, precision: Precision) -> ImageFamily | None:
    """None for a tower that only open_clip can run, such as a ResNet."""
    family: ImageFamily
    if type(visual) is VisionTransformer and visual.attn_pool is None and visual.pool_type == "tok":
        family = OpenClipViT(visual)
    elif type(visual) is TimmModel and _is_plain_vit(visual.trunk):
        family = TimmViT(visual, precision)
    else:
        return None
    return family if all(family.blocks) else None


def _is_plain_vit(trunk: Any) -> bool:
    return (
        type(trunk) is TimmTransformer
        and type(trunk.patch_embed) is PatchEmbed
        and type(trunk.patch_embed.norm) is nn.Identity
        and not trunk.dynamic_img_size
        and trunk.global_pool in ("token", "avg", "map")
    )
