"""Finding out whether PyTorch can use this machine's NVIDIA cards, and if not, why.

PyTorch falls back to the CPU when it cannot, so the cards are looked up in the driver's own library. That works with
any build of PyTorch, respects CUDA_VISIBLE_DEVICES, and creates no context on a card.
"""

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch

from domainclip.errors import DomainClipError

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
DEVICE_FILES = Path("/dev")
_STUB_LIBRARY, _NO_DEVICE = 34, 100  # values of CUresult
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # values of CUdevice_attribute
_ON_THE_CPU = "To run on the CPU instead, set USE_CUDA False, or hide the card with CUDA_VISIBLE_DEVICES."


class Card(NamedTuple):
    number: int
    name: str
    capability: int  # 70 for compute capability 7.0
    driver: int  # the newest major version of CUDA that the driver runs


def usable_count() -> int:
    """The number of visible GPUs. It is an error if PyTorch cannot use one of them."""
    for card in _visible_cards():
        _require_usable(card)
    return torch.cuda.device_count()


def is_available() -> bool:
    """Like `torch.cuda.is_available`, but it is an error if the card that a run would take cannot be used."""
    if cards := _visible_cards():
        _require_usable(cards[torch.cuda.current_device() if torch.cuda.is_initialized() else 0])
    return torch.cuda.is_available()


def _require_usable(card: Card) -> None:
    if cause := _obstacle(card):
        raise DomainClipError(
            f"PyTorch {torch.__version__} cannot use GPU {card.number} ({card.name}): {cause}.\n"
            f"{_remedy(card)}\n{_ON_THE_CPU}"
        )


def _obstacle(card: Card) -> str:
    if not torch.version.cuda:
        return "this build has no CUDA support"
    if _major(torch.version.cuda) > card.driver:
        return f"this build is for CUDA {torch.version.cuda}, but the NVIDIA driver only runs CUDA {card.driver}"
    targets = [(kind, int(code)) for kind, code in re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))]
    # The driver compiles a "compute" target for any later card.
    is_compilable = any(kind == "compute" and code <= card.capability for kind, code in targets)
    if not (is_compilable or _has_kernels(card, (code for _, code in targets))):
        return f"this build has no kernels for compute capability {card.capability / 10}"
    return "" if torch.cuda.is_available() else "its CUDA libraries do not start with this driver"


def _remedy(card: Card) -> str:
    host = "aarch64" if platform.machine() == "aarch64" else "x86_64"
    releases = getattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", {})  # the published builds, oldest CUDA first
    builds = [cuda for cuda, codes in releases.items() if _has_kernels(card, codes[host])]
    if not builds:
        return "No build of this version is known to support the card. See https://pytorch.org/get-started/locally/."
    cuda = builds[0]
    update = f"Update the NVIDIA driver to one for CUDA {_major(cuda)} or later"
    if cuda == torch.version.cuda:
        return f"{update}."
    # Without the tag in the versions, pip would find them installed already.
    tag = f"cu{cuda.replace('.', '')}"
    packages = " ".join(f"{name}=={version(name).partition('+')[0]}+{tag}" for name in ("torch", "torchvision"))
    install = "Install" if _major(cuda) <= card.driver else f"{update}, and install"
    command = f"pip install {packages} --index-url https://download.pytorch.org/whl/{tag}"
    return f"{install} the build for CUDA {cuda}:\n  {command}"


def _has_kernels(card: Card, capabilities: Iterable[int]) -> bool:
    """A kernel runs on the cards of its own major version, from its minor version up."""
    return any(code // 10 == card.capability // 10 and code <= card.capability for code in capabilities)


def _major(cuda: str) -> int:
    return int(cuda.partition(".")[0])


def _visible_cards() -> list[Card]:
    are_hidden = not re.match(r"\s*(\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
    if are_hidden or torch.version.hip:
        return []
    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        return []
    if status := driver.cuInit(0):
        # Containers and the login nodes of clusters have the library, but no card.
        if status in (_STUB_LIBRARY, _NO_DEVICE) or not any(DEVICE_FILES.glob("nvidia[0-9]*")):
            return []
        raise DomainClipError(
            f"The NVIDIA driver does not start (CUDA error {status}), so PyTorch cannot use the GPU. "
            f"Check it with nvidia-smi; after an update of the driver, restart the machine.\n{_ON_THE_CPU}"
        )

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(driver, function)(ctypes.byref(answer), *arguments)
        return answer.value

    def card(number: int) -> Card:
        device, name = ask("cuDeviceGet", number), ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), device)
        major, minor = (ask("cuDeviceGetAttribute", key, device) for key in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
        return Card(number, name.value.decode(), 10 * major + minor, ask("cuDriverGetVersion") // 1000)

    return [card(number) for number in range(ask("cuDeviceGetCount"))]
