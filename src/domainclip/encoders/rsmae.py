"""The remote-sensing masked autoencoders of Wang et al. (2022), ViT-B and ViTAE-B, from timm's layers."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timm.layers import PatchEmbed
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from domainclip.checkpoints import read_state
from domainclip.tensors import load_strictly

FILES = {
    "rsmae_vit": (
        "vit-b-checkpoint-1599.pth",
        "https://1drv.ms/u/s!AimBgYV7JjTlgUPBC6cvpo4oZDSR?e=kNCAhO",
    ),
    "rsmae_vitae": (
        "vitae-b-checkpoint-1599-transform-no-average.pth",
        "https://1drv.ms/u/s!AimBgYV7JjTlgUIde2jzcjrrWasP?e=gyLn29",
    ),
}
FEATURES = ("decoder", "encoder")
SIZE, PATCH = 224, 16

_LayerNorm: Any = partial(nn.LayerNorm, eps=1e-6)


class ViTAEBlock(Block):
    """A ViT block with a convolution module (PCM) beside attention."""

    def __init__(self, width: int, heads: int, kernel: int) -> None:
        super().__init__(width, heads, qkv_bias=True, norm_layer=_LayerNorm)
        convolution = partial(nn.Conv2d, kernel_size=kernel, padding=kernel // 2, groups=width // 4)
        self.PCM = nn.Sequential(
            convolution(width, 4 * width), nn.BatchNorm2d(4 * width), nn.SiLU(), convolution(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        grid = x[:, 1:].unflatten(1, (math.isqrt(x.shape[1] - 1), -1)).permute(0, 3, 1, 2)
        local = self.PCM(grid).flatten(2).transpose(1, 2)
        x = x + self.attn(self.norm1(x))
        x[:, 1:] += local
        return x + self.mlp(self.norm2(x))


class MaskedAutoencoder(nn.Module):
    """The whole network under its checkpoint's names, run without masking."""

    def __init__(self, feature: str, pcm_kernel: int | None = None) -> None:
        super().__init__()
        self.feature = feature
        self.num_features = 512 if feature == "decoder" else 768
        tokens = 1 + (SIZE // PATCH) ** 2
        block = partial(Block, qkv_bias=True, norm_layer=_LayerNorm)
        self.patch_embed = PatchEmbed(SIZE, PATCH, embed_dim=768)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, 768))
        self.pos_embed = nn.Parameter(torch.zeros(1, tokens, 768))
        self.blocks = nn.Sequential(
            *(ViTAEBlock(768, 12, pcm_kernel) if pcm_kernel else block(768, 12) for _ in range(12))
        )
        self.norm = _LayerNorm(768)
        self.mask_token = nn.Parameter(torch.zeros(1, 1, 512))
        self.decoder_embed = nn.Linear(768, 512)
        self.decoder_pos_embed = nn.Parameter(torch.zeros(1, tokens, 512))
        self.decoder_blocks = nn.Sequential(*(block(512, 16) for _ in range(8)))
        self.decoder_norm = _LayerNorm(512)
        self.decoder_pred = nn.Linear(512, 3 * PATCH**2)

    def forward(self, images: Tensor) -> Tensor:
        """The mean of the patch tokens."""
        x = torch.cat([self.cls_token.expand(len(images), -1, -1), self.patch_embed(images)], dim=1)
        x = self.norm(self.blocks(x + self.pos_embed))
        if self.feature == "decoder":
            x = self.decoder_norm(self.decoder_blocks(self.decoder_embed(x) + self.decoder_pos_embed))
        return x[:, 1:].mean(dim=1)


def load(name: str, path: Path, feature: str) -> MaskedAutoencoder:
    state = read_state(path)
    kernel = None
    if name == "rsmae_vitae":
        # The released file has 3 x 3 kernels, and one from the authors' pretraining 1 x 1.
        kernel = state["blocks.0.PCM.0.weight"].shape[-1] if "blocks.0.PCM.0.weight" in state else 3
        _join_attention_biases(state)
    with torch.device("meta"):
        model = MaskedAutoencoder(feature, kernel)
    load_strictly(model.to_empty(device="cpu"), state, f"{path} is not the {name} checkpoint {FILES[name][0]}")
    return model


def _join_attention_biases(state: dict[str, Tensor]) -> None:
    """ViTAE's keys have no bias, and it stores the other two apart."""
    for attention in (f"blocks.{index}.attn" for index in range(12)):
        if {f"{attention}.q_bias", f"{attention}.v_bias"} <= state.keys():
            query, value = state.pop(f"{attention}.q_bias"), state.pop(f"{attention}.v_bias")
            state[f"{attention}.qkv.bias"] = torch.cat([query, torch.zeros_like(query), value])
