"""Randomness as a pure function of the seed and of what it is for, so that a resume needs no generator state."""

import hashlib
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*purpose: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:4])


def permutation(length: int, *purpose: object) -> list[int]:
    return torch.randperm(length, generator=torch.Generator().manual_seed(derive_seed(*purpose))).tolist()


@contextmanager
def reproducible(*purpose: object) -> Iterator[None]:
    """Seed every generator that a trainer may draw from, and allow deterministic kernels only."""
    seed = derive_seed(*purpose)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    mode, benchmarks = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False  # CoOp's train.py turns it on
    torch.set_deterministic_debug_mode("error")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        torch.backends.cudnn.benchmark = benchmarks
