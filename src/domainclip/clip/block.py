"""The one forward pass of a transformer block, for both towers and every method.

The residual stream and the methods' own layers are float32. Only the frozen products run in low precision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.precision import Precision

Branch = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Branches:
    """What a method adds to one block. A branch treats each token on its own, however they are laid out."""

    beside_attention: Branch | None = None
    """Reads the stream that enters the attention sub-layer, and is added to its output."""
    beside_mlp: Branch | None = None
    """Reads the stream that enters the MLP sub-layer, and is added to its output."""
    per_class: Branch | None = None
    """Text only: like `beside_mlp`, but is given [classes, tokens, width] and may treat classes differently."""
    inside_qkv: Branch | None = None
    """Reads the normalised stream, and is added to the joined query, key and value (3 x width)."""


def are_standard(blocks: nn.ModuleList) -> bool:
    return all(type(block) is ResidualAttentionBlock and type(block.ls_1) is nn.Identity for block in blocks)


def fold_activation(block: Any) -> None:
    """QuickGELU(x) = SiLU(1.702 x) / 1.702. With both factors in the frozen weights it is one kernel."""
    if isinstance(block.mlp.gelu, QuickGELU):
        block.mlp.c_fc.weight.data *= 1.702
        block.mlp.c_fc.bias.data *= 1.702
        block.mlp.c_proj.weight.data /= 1.702
        block.mlp.gelu = nn.SiLU()


def run_block(
    block: Any,
    stream: Tensor,
    branches: Branches,
    precision: Precision,
    mask: Tensor | None = None,
    read: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Map [rows, tokens, width] through an open_clip block.

    `read` picks the tokens that are wanted. The others then only serve as keys and values.
    `mask` is added to the attention scores, and has one row for each token that is wanted.
    """

    def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.linear(x.to(precision.dtype), weight.to(precision.dtype), bias.to(precision.dtype))

    attention, mlp, width = block.attn, block.mlp, stream.shape[-1]
    weight, bias = attention.in_proj_weight, attention.in_proj_bias
    normed = block.ln_1(stream)
    if read is None:
        query, key, value = linear(normed, weight, bias).chunk(3, dim=-1)
    else:
        query = linear(read(normed), weight[:width], bias[:width])
        key, value = linear(normed, weight[width:], bias[width:]).chunk(2, dim=-1)
        stream = read(stream)
    if branches.inside_qkv:
        to_query, to_key, to_value = branches.inside_qkv(normed).to(precision.dtype).chunk(3, dim=-1)
        query, key, value = query + (read(to_query) if read else to_query), key + to_key, value + to_value

    attended = _attend(query, key, value, attention.num_heads, mask, precision)
    update = linear(attended, attention.out_proj.weight, attention.out_proj.bias)
    stream = add_branches(stream, update, branches.beside_attention)

    hidden = mlp.gelu(linear(block.ln_2(stream), mlp.c_fc.weight, mlp.c_fc.bias))
    update = linear(hidden, mlp.c_proj.weight, mlp.c_proj.bias)
    return add_branches(stream, update, branches.beside_mlp, branches.per_class)


def add_branches(stream: Tensor, update: Tensor, *branches: Branch | None) -> Tensor:
    total = stream + update
    for branch in filter(None, branches):
        total += branch(stream)
    return total


def _attend(query: Tensor, key: Tensor, value: Tensor, heads: int, mask: Tensor | None, precision: Precision) -> Tensor:
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    if precision.fuses_attention:
        attended = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
    else:
        scores = (query * query.shape[-1] ** -0.5) @ key.contiguous().mT
        attended = torch.softmax(scores if mask is None else scores + mask, dim=-1) @ value
    return attended.transpose(1, 2).flatten(2)
