"""A simulated second device, so that a machine without a GPU notices tensors that are on the wrong one.

Every tensor stays in the CPU's memory. Those that were made on the device, or from its tensors, carry a mark.
"""

import traceback
from pathlib import Path

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
_CHECKOUT = Path(__file__).parents[1]
_TAKE_BOTH = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as"}
_FROM_THE_HOST = {"tensor", "new_tensor"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_READ_ON_THE_HOST = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "bincount", "unique"}


class SecondDevice(TorchFunctionMode):
    """Collects `faults`, at which a GPU would raise an error, and `waits`, which a CUDA graph cannot hold."""

    def __init__(self):
        super().__init__()
        self.faults, self.waits = set(), []

    def __torch_function__(self, function, types, arguments=(), named=None):
        named, name = named or {}, function.__name__
        name = function.__self__.__name__ if name == "__get__" else name
        tensors = _tensors_in((arguments, named))
        marks = [_is_marked(tensor) for tensor in tensors]
        if name == "device":
            return DEVICE if any(marks) else function(*arguments)
        result = function(*arguments, **named)
        target = _target(name, arguments, named)
        if target is None:
            self._check(name, tensors, marks)
            target = any(marks) and name not in _TAKE_BOTH
        elif name in _FROM_THE_HOST or (name in ("to", "cpu") and marks[0] != target):
            self.waits += [_place(name)] if target or any(marks) else []
            result = result.clone()
        for tensor in _tensors_in(result) if target else ():
            _holder(tensor).is_on_the_device = True
        return result

    def _check(self, name, tensors, marks):
        if not any(marks) or name in _TAKE_BOTH:
            return
        is_mixed = any(tensor.ndim and not mark for tensor, mark in zip(tensors, marks, strict=True))
        is_masked = name in _INDEXING and any(tensor.dtype == torch.bool for tensor in tensors[1:])
        may_mix = name in _INDEXING and marks[0]
        if (is_mixed and not may_mix) or name in ("numpy", "__array__"):
            self.faults.add(_place(name))
        if is_mixed or is_masked or name in _READ_ON_THE_HOST:
            self.waits.append(_place(name))


def _target(name, arguments, named):
    """Whether the call asks for the device or for the CPU. None if it names neither."""
    if name == "cpu":
        return False
    if name == "new_tensor":
        return _is_marked(arguments[0])
    for asked in (named.get("device"), *(arguments[1:2] if name == "to" else ())):
        if isinstance(asked, Tensor):
            return _is_marked(asked)
        if isinstance(asked, str | torch.device):
            return torch.device(asked) == DEVICE
    return None


def _tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _holder(tensor):
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _is_marked(tensor):
    return getattr(_holder(tensor), "is_on_the_device", False)


def _place(name):
    """The innermost line of this project that led to the call."""
    folders = tuple(str(_CHECKOUT / folder) for folder in ("src", "trainers", "tests/test_"))
    frame = next(frame for frame in reversed(traceback.extract_stack()) if frame.filename.startswith(folders))
    return f"{name} at {Path(frame.filename).relative_to(_CHECKOUT)}:{frame.lineno}"
