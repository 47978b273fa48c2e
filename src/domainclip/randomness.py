"""Random draws that depend only on the seed and their purpose, so that resuming needs no generator state."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch.utils import deterministic

# CoOp's train.py turns the first on, which makes kernels vary. Deterministic mode turns on the second, which is slow.
_FLAGS_TURNED_OFF = ((torch.backends.cudnn, "benchmark"), (deterministic, "fill_uninitialized_memory"))


def derive_seed(*purpose: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:4])


def permutation(length: int, *purpose: object) -> list[int]:
    return torch.randperm(length, generator=torch.Generator().manual_seed(derive_seed(*purpose))).tolist()


@contextmanager
def reproducible(*purpose: object) -> Iterator[None]:
    """Seed every generator that a trainer may draw from, and allow deterministic kernels only.

    Afterwards the generators and PyTorch's flags are as they were before.
    """
    seed = derive_seed(*purpose)
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        np.random.seed(seed)
        for generator in generators:
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        restore.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        torch.set_deterministic_debug_mode("error")
        for owner, flag in _FLAGS_TURNED_OFF:
            restore.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, False)
        yield
