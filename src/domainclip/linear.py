"""The matrix products of the backbone and the domain encoders, which take most of a run's time."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.precision import Precision


class LowPrecisionLinear(nn.Module):
    """A linear layer that computes in `dtype`. Weights that are being trained stay float32, and are cast per call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.bias, self.dtype = weight, bias, dtype

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(self.dtype)
        return F.linear(x.to(self.dtype), self.weight.to(self.dtype), bias)


class PackedLinear(nn.Module):
    """A frozen matrix in the layout of oneDNN's kernels. PyTorch would convert it again for every product."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.packed, self.bias = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous()), bias

    @cached_property
    def transposed(self) -> "PackedLinear":
        return PackedLinear(self.packed.to_dense().T)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.packed.dtype)
        return _PackedProduct.apply(x, self) if x.requires_grad else self.product(x)

    def product(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: PackedLinear) -> Tensor:
        ctx.linear = linear
        return linear.product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.linear.transposed(gradient), None


def frozen_linear(weight: Tensor, bias: Tensor | None, precision: Precision) -> nn.Module:
    """A linear layer with fixed weights, in the form that is fastest on this device."""
    weight, bias = weight.detach().to(precision.dtype), None if bias is None else bias.detach().to(precision.dtype)
    return PackedLinear(weight, bias) if precision.packs_matrices else LowPrecisionLinear(weight, bias, precision.dtype)
