"""The one forward pass of a transformer block, for both towers and every method.

The residual stream and the methods' own layers are float32. Only the backbone's matrix products run in low precision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.linear import LowPrecisionLinear, frozen_linear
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


class Block:
    """Runs an open_clip block. The weights of a frozen one are moved here and converted to their fastest form."""

    def __init__(self, block: Any, precision: Precision, frozen: bool) -> None:
        attention, mlp = block.attn, block.mlp
        self.ln_1, self.ln_2, self.activation = block.ln_1, block.ln_2, mlp.gelu
        self.heads, self.precision = attention.num_heads, precision
        if frozen and isinstance(mlp.gelu, QuickGELU):
            # QuickGELU(x) = SiLU(1.702 x) / 1.702. With both factors in the weights it is one kernel.
            mlp.c_fc.weight.data *= 1.702
            mlp.c_fc.bias.data *= 1.702
            mlp.c_proj.weight.data /= 1.702
            self.activation = F.silu
        linear = (
            partial(frozen_linear, precision=precision)
            if frozen
            else partial(LowPrecisionLinear, dtype=precision.dtype)
        )
        self.qkv = linear(attention.in_proj_weight, attention.in_proj_bias)
        self.out, self.up, self.down = (
            linear(layer.weight, layer.bias) for layer in (attention.out_proj, mlp.c_fc, mlp.c_proj)
        )
        if frozen:
            del block.attn, block.mlp

    def __call__(
        self, stream: Tensor, branches: Branches, mask: Tensor | None = None, read: Branch | None = None
    ) -> Tensor:
        """The block's output for a stream of [rows, tokens, width].

        Args:
            mask: added to the attention scores, with one row for each token that is computed.
            read: selects the tokens to compute. The others then serve only as keys and values.
        """
        normed = self.ln_1(stream)
        joined = self.qkv(normed)
        if branches.inside_qkv:
            joined = joined + branches.inside_qkv(normed).to(joined.dtype)
        query, key, value = joined.chunk(3, dim=-1)
        if read:
            query, stream = read(query), read(stream)
        stream = _add(stream, self.out(self._attend(query, key, value, mask)), branches.beside_attention)
        update = self.down(self.activation(self.up(self.ln_2(stream))))
        return _add(stream, update, branches.beside_mlp, branches.per_class)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (query, key, value))
        if self.precision.fuses_attention:
            attended = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        else:
            scores = (query * query.shape[-1] ** -0.5) @ key.contiguous().mT
            attended = torch.softmax(scores if mask is None else scores + mask, dim=-1) @ value
        return attended.transpose(1, 2).flatten(2)


def _add(stream: Tensor, update: Tensor, *branches: Branch | None) -> Tensor:
    total = stream + update
    for branch in filter(None, branches):
        total += branch(stream)
    return total
