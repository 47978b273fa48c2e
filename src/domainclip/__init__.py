"""Few-shot adaptation of CLIP to remote-sensing and medical images."""

import importlib
from typing import TYPE_CHECKING, Any

from domainclip.errors import DomainClipError

if TYPE_CHECKING:
    from domainclip.api import Model, Prediction, Report, fit, load, train

__all__ = ["DomainClipError", "Model", "Prediction", "Report", "fit", "load", "train"]


def __getattr__(name: str) -> Any:
    """Import the interface, and with it PyTorch, on first use, so that `domainclip --help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("domainclip.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
