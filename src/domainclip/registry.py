"""Trainers and data sets by name: the shipped ones, and those in the modules that the user names."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING

from domainclip.errors import DomainClipError, require

if TYPE_CHECKING:
    from domainclip.data.dataset import Dataset
    from domainclip.engine.trainer import Trainer

EXTENSIONS_VARIABLE = "DOMAINCLIP_EXTENSIONS"


class Registry[Base]:
    """Classes by their name, in any letter case."""

    def __init__(self, kind: str, package: str) -> None:
        self._kind = kind
        self._package = package
        self._classes: dict[str, type[Base]] = {}

    def register[Class: type](self, cls: Class) -> Class:
        """Decorate a class with this to make it known by its name."""
        holder = self._classes.setdefault(cls.__name__.lower(), cls)
        require(
            holder is cls,
            f"Both {holder.__module__} and {cls.__module__} define a {self._kind} named {cls.__name__}. "
            "Rename your class.",
        )
        return cls

    def __iter__(self) -> Iterator[type[Base]]:
        for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
            importlib.import_module(f"{self._package}.{module.name}")
        _import_extensions()
        return iter([cls for _, cls in sorted(self._classes.items())])

    def get(self, name: str) -> type[Base]:
        known = {cls.__name__.lower(): cls for cls in self}
        require(
            name.lower() in known,
            f"There is no {self._kind} named {name!r}. "
            f"Known: {', '.join(cls.__name__ for cls in known.values())}. "
            f"If it is your own, name its module or file in the environment variable {EXTENSIONS_VARIABLE}.",
        )
        return known[name.lower()]


def _import_extensions() -> None:
    for entry in filter(None, map(str.strip, os.environ.get(EXTENSIONS_VARIABLE, "").split(","))):
        try:
            if entry.endswith(".py"):
                _import_file(Path(entry).expanduser().resolve())
            else:
                importlib.import_module(entry)
        except (ImportError, FileNotFoundError) as error:
            raise DomainClipError(
                f"{EXTENSIONS_VARIABLE} names {entry!r}, which cannot be imported: {error}. "
                "Give the path of a .py file, or the name of an installed module."
            ) from error


def _import_file(path: Path) -> None:
    if path.stem in sys.modules:
        require(
            Path(getattr(sys.modules[path.stem], "__file__", "")).resolve() == path,
            f"{EXTENSIONS_VARIABLE} names {path}, but another module is called {path.stem}. Rename the file.",
        )
        return
    spec = spec_from_file_location(path.stem, path)
    assert spec
    assert spec.loader
    sys.modules[path.stem] = module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[path.stem]
        raise


TRAINERS: Registry[Trainer] = Registry("trainer", "domainclip.trainers")
DATASETS: Registry[Dataset] = Registry("data set", "domainclip.datasets")
