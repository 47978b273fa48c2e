"""Reading other programs' weight files safely, and telling sets of weights apart."""

import argparse
import hashlib
import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from domainclip.errors import DomainClipError, require


class Inert:
    """Takes the attributes of a pickled object, whose own class is never run."""


class _Discarded:
    """Stands in for a pickled value that loading weights has no use for."""

    def __init__(self, *_arguments: object) -> None: ...

    def __setstate__(self, _state: object) -> None: ...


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
# Learning rates, scores and random states are often NumPy's. Its own constructors are not safe on foreign bytes.
_NUMPY = [f"{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")]
_DISCARDED = [
    *((_Discarded, f"numpy.{name}") for name in ("dtype", "ndarray", *_NUMPY)),
    *(
        (_Discarded, f"{module}.{kind}Path")
        for module in ("pathlib", "pathlib._local")
        for kind in ("Posix", "Windows")
    ),
]
_SAVE_TENSORS = "If you trust the file, load it yourself and save only the model's state_dict()."


class WithoutRandomValues(TorchFunctionMode):
    """Leaves new parameters unset, for a model that is about to be loaded strictly. Drawing them takes seconds."""

    _DRAWS = (nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_, Tensor.uniform_, Tensor.normal_)
    _TRUNCATION = (Tensor.erfinv_, Tensor.mul_, Tensor.add_, Tensor.clamp_)  # the further steps of timm's draws

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_draw = func in self._DRAWS or func in self._TRUNCATION
        if is_draw and isinstance(target := args[0] if args else kwargs["tensor"], nn.Parameter):
            return target
        return func(*args, **kwargs)


def read_weights(path: Path) -> dict[str, Any]:
    """Read a safetensors or PyTorch file under the weights-only guard."""
    try:
        with path.open("rb") as file:  # safetensors would call a file that it may not open missing
            start = file.read(64)
    except FileNotFoundError as error:
        raise DomainClipError(f"There is no file {path}.") from error
    except OSError as error:
        raise DomainClipError(f"{path} cannot be opened: {error.strerror}.") from error
    with _allowing_only([*TRAINING_LEFTOVERS, *_DISCARDED]):
        try:
            with warnings.catch_warnings(action="ignore"):  # PyTorch warns of some files just before it refuses them
                is_safetensors = path.suffix == ".safetensors"
                content = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        except Exception as error:  # on a damaged file, the unpickler raises errors of any type
            raise DomainClipError(f"{path} cannot be read as weights. {_cause(path, start)}") from error
    require(isinstance(content, dict), f"{path} holds a {type(content).__name__}, not named weights.")
    return content


def require_readable_folder(folder: Path) -> None:
    """After a library has failed on a model's folder, name the fault of its weights file, if that has one."""
    for path in sorted(folder.glob("*")):
        if path.suffix in (".safetensors", ".bin", ".pth"):
            read_weights(path)


@contextmanager
def _allowing_only(names: list[Any]) -> Iterator[None]:
    """Unlike PyTorch's `safe_globals`, this sets aside what the process has allowed, and restores it afterwards."""
    before = torch.serialization.get_safe_globals()
    torch.serialization.clear_safe_globals()
    try:
        with torch.serialization.safe_globals(names):
            yield
    finally:
        torch.serialization.add_safe_globals(before)


def _cause(path: Path, start: bytes) -> str:
    """Why a file that begins with `start` was refused."""
    is_zip, is_pickle, is_safetensors = start[:2] == b"PK", start[:1] == pickle.PROTO, start[4:9] == b"\0\0\0\0{"
    if not start:
        return "It is empty."
    if start.startswith(b"version https://git-lfs"):
        return "It is a Git LFS pointer. Fetch the file itself with `git lfs pull`."
    if not (is_zip or is_pickle or is_safetensors):
        return "It is neither a PyTorch nor a safetensors file. A failed download may have saved a web page."
    if is_safetensors != (path.suffix == ".safetensors"):
        return "Its name must end in .safetensors if, and only if, it is in that format."
    if is_pickle and not is_safetensors:  # the length of a safetensors header may begin with the same byte
        return f"It is a plain pickle, as PyTorch saved before 1.6, which cannot be read safely. {_SAVE_TENSORS}"
    if not (is_zip and zipfile.is_zipfile(path)):
        return "It is cut short or damaged. Copy or download it again."
    return _cause_in_archive(path) or "It is damaged, or has a pickle protocol other than PyTorch's default."


def is_torchscript(path: Path) -> bool:
    return zipfile.is_zipfile(path) and "constants.pkl" in _records_in(path)


def _records_in(path: Path) -> set[str]:
    with zipfile.ZipFile(path) as archive:
        return {name.rpartition("/")[2] for name in archive.namelist()}


def _cause_in_archive(path: Path) -> str | None:
    with suppress(Exception):  # the archive may be too damaged to tell
        if "data.pkl" not in _records_in(path):
            return "It is a zip archive, but not one that PyTorch saved."
        if is_torchscript(path):
            return (
                "It is a TorchScript program, as OpenAI's downloads of CLIP are, and programs are never run. "
                "Give OpenAI's models by name alone, such as ViT-B/16, and any other as a file of its state_dict()."
            )
        if objects := sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)):
            return f"It holds Python objects, which are never run: {', '.join(objects[:3])}. {_SAVE_TENSORS}"
    return None


def load_strictly(module: nn.Module, state: Mapping[str, Tensor], problem: str) -> None:
    """Load every tensor, or raise `problem` followed by the first few that do not fit."""
    require_fit(module.state_dict(), state, problem)
    module.load_state_dict(state)


def require_fit(expected: Mapping[str, Tensor], state: Mapping[str, Tensor], problem: str) -> None:
    misfits = [f"{key} is missing" for key in expected if key not in state]
    for key, value in state.items():
        if key not in expected or not isinstance(value, Tensor):
            misfits.append(f"{key} is not expected")
        elif value.shape != expected[key].shape:
            misfits.append(f"{key} has shape {list(value.shape)} instead of {list(expected[key].shape)}")
    if misfits:
        more = f", and {len(misfits) - 4} more" if len(misfits) > 4 else ""
        raise DomainClipError(f"{problem}: {', '.join(misfits[:4])}{more}.")


def fingerprint(state: Mapping[str, Tensor]) -> str:
    """A digest of the values alone, so that it outlives a library's renaming of its layers."""
    digests = (
        hashlib.sha256(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data).digest()
        for tensor in state.values()
    )
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
