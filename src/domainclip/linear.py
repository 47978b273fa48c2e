"""The matrix products of the backbone and the domain encoders, which take most of a run's time."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from domainclip.precision import Precision

_INPUT_ZERO_POINT = 128  # oneDNN has no fast kernel for signed inputs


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
    def transposed(self) -> PackedLinear:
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


class Int8Linear(nn.Module):
    """A frozen matrix in 8-bit integers, with a scale for each output. The result is float32.

    Each token gets a scale of its own when it arrives. So nothing has to be calibrated, no value is clipped, and no
    image affects another.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, largest_weight: int) -> None:
        super().__init__()
        integers, scales = _quantised(weight, zero_point=0, reach=largest_weight)
        self.packed, self.scales = torch.ops.onednn.qlinear_prepack(integers, None), scales.flatten()
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.bias = torch.zeros(len(weight)) if bias is None else bias.float()

    def forward(self, x: Tensor) -> Tensor:
        integers, scales = _quantised(x, _INPUT_ZERO_POINT)
        inputs, weights = (integers.view(torch.uint8), 1.0, _INPUT_ZERO_POINT), (self.packed, self.scales)
        product = torch.ops.onednn.qlinear_pointwise(
            *inputs, *weights, self.zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, product, scales, out=product)


def _quantised(rows: Tensor, zero_point: int, reach: int = 127) -> tuple[Tensor, Tensor]:
    """Each row as bytes within `reach` of the zero point, and its scale."""
    rows = rows.float()
    largest = torch.maximum(rows.amax(dim=-1, keepdim=True), -rows.amin(dim=-1, keepdim=True))
    scales = largest.clamp_(min=1e-20) / reach
    # A float32 of this size has no fraction, so one operation scales, rounds, and leaves the result in the low byte.
    offsets = rows.new_full(rows.shape[-1:], 1.5 * 2**23 + zero_point)
    return torch.addcmul(offsets, rows, scales.reciprocal()).view(torch.int32).to(torch.int8), scales


def frozen_linear(weight: Tensor, bias: Tensor | None, precision: Precision) -> nn.Module:
    """A linear layer with fixed weights, in the form that is fastest on this device."""
    if precision.quantises:
        return Int8Linear(weight.detach(), None if bias is None else bias.detach(), precision.largest_weight)
    weight, bias = weight.detach().to(precision.dtype), None if bias is None else bias.detach().to(precision.dtype)
    return PackedLinear(weight, bias) if precision.packs_matrices else LowPrecisionLinear(weight, bias, precision.dtype)
