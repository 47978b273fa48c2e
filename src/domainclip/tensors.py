"""Reading other programs' weight files safely, and telling sets of weights apart."""

import argparse
import hashlib
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from domainclip.errors import DomainClipError


class Inert:
    """Takes the attributes of a pickled object, whose own class is never run."""


def _plain_dict(_factory: object) -> dict[Any, Any]:
    return OrderedDict()


# MAE pickles its arguments beside the weights. Dassl pickles a scheduler, and the optimiser inside it.
_OPTIMIZERS = ("SGD", "Adam", "AdamW", "RMSprop")
TRAINING_LEFTOVERS: list[Any] = [
    argparse.Namespace,
    dict,
    (_plain_dict, "collections.defaultdict"),
    (Inert, "dassl.optim.radam.RAdam"),
    *((Inert, f"torch.optim.{name.lower()}.{name}") for name in _OPTIMIZERS),
    *((Inert, f"torch.optim.lr_scheduler.{name}LR") for name in ("CosineAnnealing", "Step", "MultiStep")),
]


class WithoutRandomValues(TorchFunctionMode):
    """Leaves new parameters unset, for a model that is about to be loaded strictly. Drawing them takes seconds."""

    _DRAWS = (nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_, Tensor.uniform_, Tensor.normal_)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self._DRAWS and isinstance(target := args[0] if args else kwargs["tensor"], nn.Parameter):
            return target
        return func(*args, **kwargs)


def read_weights(path: Path) -> dict[str, Any]:
    """Read a safetensors or PyTorch file under the weights-only guard."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        # Leaving the block withdraws its names, also those that somebody had allowed before.
        allowed = torch.serialization.get_safe_globals()
        with torch.serialization.safe_globals([name for name in TRAINING_LEFTOVERS if name not in allowed]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise DomainClipError(
            f"{path} cannot be read as weights. It is cut short, is another kind of file, "
            f"or holds Python objects, which are never run ({type(error).__name__})."
        ) from error
    if not isinstance(content, dict):
        raise DomainClipError(f"{path} holds a {type(content).__name__}, not named weights.")
    return content


def load_strictly(module: nn.Module, state: Mapping[str, Tensor], problem: str) -> None:
    """Load every tensor, or raise `problem` followed by the first few that do not fit."""
    expected = module.state_dict()
    misfits = [f"{key} is missing" for key in expected if key not in state]
    for key, value in state.items():
        if key not in expected or not isinstance(value, Tensor):
            misfits.append(f"{key} is not expected")
        elif value.shape != expected[key].shape:
            misfits.append(f"{key} has shape {list(value.shape)} instead of {list(expected[key].shape)}")
    if misfits:
        more = f", and {len(misfits) - 4} more" if len(misfits) > 4 else ""
        raise DomainClipError(f"{problem}: {', '.join(misfits[:4])}{more}.")
    module.load_state_dict(state)


def fingerprint(state: Mapping[str, Tensor]) -> str:
    """A digest of the values alone, so that it outlives a library's renaming of its layers."""
    digests = (
        hashlib.sha256(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data).digest()
        for tensor in state.values()
    )
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
