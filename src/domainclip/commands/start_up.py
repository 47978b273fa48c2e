"""Importing the library quickly, which takes most of a short command's time."""

import atexit
import gc
import importlib
import os
import sys


def import_library() -> None:
    """PyTorch and its kin create a million lasting objects. Searching them for garbage would add a second."""
    if "torch" not in sys.modules:
        atexit.register(_mute_shutdown)  # registered first, so it runs after the libraries' own handlers
        gc.disable()
        importlib.import_module("domainclip.api")
        gc.freeze()
        gc.enable()


def _mute_shutdown() -> None:
    """Frozen objects are never freed, and Triton's bindings would list theirs as leaks once Python has shut down."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()  # while a failure can still be reported
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
