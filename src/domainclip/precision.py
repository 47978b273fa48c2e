"""The device, and the number format of the frozen matrices on it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import torch

from domainclip import gpu

# "fp16" and "amp" are CoOp's words for "fast".
CHOICES = ("auto", "fp16", "amp", "bf16", "fp32")
_ONEDNN_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise")
_INTEGER_OPERATORS = ("qlinear_prepack", "qlinear_pointwise")


@dataclass(frozen=True)
class Precision:
    device: torch.device
    dtype: torch.dtype
    quantises: bool = False
    """Whether frozen matrices are multiplied in 8-bit integers, which gives no gradients. The rest uses `dtype`."""

    @classmethod
    def choose(cls, asked: str = "auto", use_cuda: bool = True) -> Self:
        device = torch.device("cuda" if use_cuda and gpu.is_available() else "cpu")
        forced = {"fp32": torch.float32, "bf16": torch.bfloat16}
        quantises = asked == "int8" and device.type == "cpu" and _multiplies_integers()
        return cls(device, forced.get(asked) or _fastest_dtype(device), quantises)

    @property
    def name(self) -> str:
        return "int8" if self.quantises else str(self.dtype).removeprefix("torch.")

    @property
    def fuses_attention(self) -> bool:
        """PyTorch's fused CPU kernel is two to three times slower in bfloat16 than two plain products."""
        return self.device.type != "cpu" or self.dtype == torch.float32

    @property
    def packs_matrices(self) -> bool:
        """Whether frozen matrices are kept in oneDNN's layout. Its operators are private, and may go at any time."""
        is_native = self.device.type == "cpu" and self.dtype == torch.bfloat16 and _has("avx512_bf16", "amx_bf16")
        return is_native and all(hasattr(torch.ops.mkldnn, name) for name in _ONEDNN_OPERATORS)

    @property
    def largest_weight(self) -> int:
        """Of an integer matrix. Without VNNI, two products are added in 16 bits, which larger weights overflow."""
        return 127 if _has("avx512_vnni", "avx_vnni", "amx_int8") else 64

    def items_per_pass(self, tokens_per_item: int) -> int:
        """How much of a batch to run at once: a CPU works best from its cache, and a GPU has finite memory."""
        return max(1, (800 if self.device.type == "cpu" else 32_768) // tokens_per_item)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else torch.float32
    # Emulated bfloat16, and float16, are slower on a CPU than float32.
    return torch.bfloat16 if _has("avx512_bf16", "amx_bf16", "bf16") else torch.float32


def _multiplies_integers() -> bool:
    has_operators = all(hasattr(torch.ops.onednn, name) for name in _INTEGER_OPERATORS)
    return has_operators and _has("avx2")


def _has(*instructions: str) -> bool:
    """Whether the CPU has one of these, and PyTorch the library that uses them."""
    return torch.backends.mkldnn.is_available() and any(map(torch.cpu.get_capabilities().get, instructions))
