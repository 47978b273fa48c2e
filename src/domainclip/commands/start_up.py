"""Importing the library quickly, which takes most of a short command's time."""

import gc
import importlib
import sys


def import_library() -> None:
    """PyTorch and its kin create a million lasting objects. Searching them for garbage would add half to the time."""
    if "torch" not in sys.modules:
        gc.disable()
        importlib.import_module("domainclip.api")
        gc.freeze()
        gc.enable()
