"""The one forward pass of a transformer block, for both towers and every method.

The residual stream and the methods' own layers are float32. Only the backbone's matrix products run in low precision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from open_clip.transformer import QuickGELU
from torch import Tensor
from torch.nn import functional as F

from domainclip.clip.layers import Affine, Layers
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


class Block:
    """Runs a block's layers. The matrices of a frozen one are moved here and converted to their fastest form."""

    def __init__(self, layers: Layers, precision: Precision, frozen: bool) -> None:
        self.norm_1, self.norm_2, self.activation = layers.norm_1, layers.norm_2, layers.activation
        self.heads, self.norms_follow, self.precision = layers.heads, layers.norms_follow, precision
        if frozen and isinstance(layers.activation, QuickGELU) and layers.up.bias is not None:
            # QuickGELU(x) = SiLU(1.702 x) / 1.702. With both factors in the weights it is one kernel.
            layers.up.weight.data *= 1.702
            layers.up.bias.data *= 1.702
            layers.down.weight.data /= 1.702
            self.activation = F.silu
        linear = partial(_frozen if frozen else _trained, precision=precision)
        self.qkv, self.out = linear(*layers.qkv), linear(layers.out)
        self.up, self.down = linear(layers.up), linear(layers.down)

    def __call__(
        self, stream: Tensor, branches: Branches, mask: Tensor | None = None, read: Branch | None = None
    ) -> Tensor:
        """The block's output for a stream of [rows, tokens, width].

        Args:
            mask: added to the attention scores, with one row for each token that is computed.
            read: selects the tokens to compute. The others then serve only as keys and values.
        """
        normed = stream if self.norms_follow else self.norm_1(stream)
        joined = self.qkv(normed)
        if branches.inside_qkv:
            joined = joined + branches.inside_qkv(normed).to(joined.dtype)
        query, key, value = joined.chunk(3, dim=-1)
        if read:
            query, stream = read(query), read(stream)
        stream = _add(stream, self.out(self._attend(query, key, value, mask)), branches.beside_attention)
        if self.norms_follow:
            stream = self.norm_1(stream)
            return self.norm_2(_add(stream, self._mlp(stream), branches.beside_mlp, branches.per_class))
        return _add(stream, self._mlp(self.norm_2(stream)), branches.beside_mlp, branches.per_class)

    def _mlp(self, normed: Tensor) -> Tensor:
        return self.down(self.activation(self.up(normed)))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        heads = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (query, key, value))
        query, key, value = (x.to(self.precision.dtype, memory_format=torch.contiguous_format) for x in heads)
        if self.precision.fuses_attention:
            attended = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        else:
            scores = (query * query.shape[-1] ** -0.5) @ key.contiguous().mT
            attended = torch.softmax(scores if mask is None else scores + mask, dim=-1) @ value
        return attended.transpose(1, 2).flatten(2)


def _frozen(*maps: Affine, precision: Precision) -> Branch:
    """The maps joined into one. Their own weights are released."""
    biases = [own.bias for own in maps if own.bias is not None]
    weight = maps[0].weight if len(maps) == 1 else torch.cat([own.weight for own in maps])
    linear = frozen_linear(weight, torch.cat(biases) if biases else None, precision)
    for own in maps:
        own.weight.data = own.weight.new_empty(0)
    return linear


def _trained(*maps: Affine, precision: Precision) -> Branch:
    linears = [LowPrecisionLinear(*own, precision.dtype) for own in maps]
    return linears[0] if len(maps) == 1 else lambda x: torch.cat([linear(x) for linear in linears], dim=-1)


def _add(stream: Tensor, update: Tensor, *branches: Branch | None) -> Tensor:
    total = stream + update
    for branch in filter(None, branches):
        total += branch(stream)
    return total
