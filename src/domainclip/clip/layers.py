"""Where each family of transformer keeps the layers of a block."""

from collections.abc import Callable
from typing import Any, NamedTuple

from open_clip.transformer import ResidualAttentionBlock
from timm.layers import Attention, Mlp
from timm.models.vision_transformer import Block as TimmBlock
from torch import Tensor, nn


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor | None


class Layers(NamedTuple):
    norm_1: nn.Module
    qkv: tuple[Affine, ...]  # one joined map, or three
    heads: int
    out: Affine
    norm_2: nn.Module
    up: Affine
    activation: Callable[[Tensor], Tensor]
    down: Affine
    norms_follow: bool = False
    """Whether each norm follows its sub-layer's residual sum, as in BERT, instead of preceding the sub-layer."""


def of_open_clip(block: Any) -> Layers | None:
    """None for a block with any further layer."""
    if type(block) is not ResidualAttentionBlock or type(block.ls_1) is not nn.Identity:
        return None
    attention, mlp = block.attn, block.mlp
    qkv, out = Affine(attention.in_proj_weight, attention.in_proj_bias), _affine(attention.out_proj)
    return Layers(
        block.ln_1, (qkv,), attention.num_heads, out, block.ln_2, _affine(mlp.c_fc), mlp.gelu, _affine(mlp.c_proj)
    )


def of_timm(block: Any) -> Layers | None:
    """None for a block with any further layer."""
    if (
        type(block) is not TimmBlock
        or type(attention := block.attn) is not Attention
        or type(mlp := block.mlp) is not Mlp
    ):
        return None
    optional = (block.ls1, attention.q_norm, attention.norm, getattr(attention, "gate", None), mlp.norm)
    if any(layer is not None and type(layer) is not nn.Identity for layer in optional):
        return None
    qkv, out = _affine(attention.qkv), _affine(attention.proj)
    return Layers(
        block.norm1, (qkv,), attention.num_heads, out, block.norm2, _affine(mlp.fc1), mlp.act, _affine(mlp.fc2)
    )


def of_bert(block: Any) -> Layers:
    attention, attended = block.attention.self, block.attention.output
    return Layers(
        attended.LayerNorm,
        (_affine(attention.query), _affine(attention.key), _affine(attention.value)),
        attention.num_attention_heads,
        _affine(attended.dense),
        block.output.LayerNorm,
        _affine(block.intermediate.dense),
        block.intermediate.intermediate_act_fn,
        _affine(block.output.dense),
        norms_follow=True,
    )


def _affine(linear: Any) -> Affine:
    return Affine(linear.weight, linear.bias)
