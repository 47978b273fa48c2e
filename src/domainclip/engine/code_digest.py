"""A digest of the code behind a user's trainer, which comments, docstrings and layout do not change.

It covers the trainer's classes outside this package, and the functions, classes and constants that they use, in
whichever of the user's modules those are defined. Installed libraries count only by name.
"""

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

_PACKAGE = __name__.partition(".")[0]
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


@cache
def code_digest(trainer: type) -> str:
    """Empty for a trainer that ships with the package."""
    # A trainer or base class that was installed with pip is the user's code all the same.
    packages = set(map(_package_of, trainer.__mro__)) - {_PACKAGE, "torch", *sys.stdlib_module_names}
    return sha256(ascii(list(_Description(packages).of(trainer))).encode()).hexdigest()[:16] if packages else ""


class _Description:
    def __init__(self, own_packages: set[str]) -> None:
        self._own_packages = own_packages
        self._visited: dict[int, object] = {}  # holds the objects, so that no id is used twice

    def of(self, value: Any) -> Iterator[str]:
        """Pieces of text, of which at least one changes if the behaviour of `value` does."""
        if value is None or isinstance(value, int | float | str | bytes | Path):
            yield repr(value)
        elif isinstance(value, Tensor | np.ndarray | np.generic):
            yield repr(value.tolist())
        elif id(value) not in self._visited:
            self._visited[id(value)] = value
            for part in self._parts(value):
                yield from self.of(part)

    def _parts(self, value: Any) -> Sequence[Any]:
        match value:
            case tuple() | list():
                return value
            case set() | frozenset():
                return sorted(value, key=repr)
            case Mapping():
                return list(value.items())
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case partial():
                return [value.func, value.args, value.keywords]
            case FunctionType() if self._is_own(value.__globals__.get("__name__", "")):
                return self._function_parts(value)
            case type() if self._is_own(value.__module__):
                # The values of `defaults` are compared as settings. The other names left out are Python's own.
                members = vars(value).items()
                kept = {name: own for name, own in members if callable(own) or not name.startswith("__")}
                return [value.__bases__, sorted((name, own) for name, own in kept.items() if name != "defaults")]
            case ModuleType():
                return [value.__name__]
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # a decorated function
            return [getattr(value, "__wrapped__", wrapped)]
        if self._is_own(type(value).__module__) or isinstance(value, nn.Module):
            return [type(value), getattr(value, "__dict__", None)]
        return [getattr(value, "__name__", type(value).__name__)]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        names = list(dict.fromkeys(_names_in(function.__code__)))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for value in used:  # the list grows, so that `package.module.function` is followed to its end
            if isinstance(value, ModuleType) and self._is_own(value.__name__):
                members = (vars(value)[name] for name in names if name in vars(value))
                used += [member for member in members if not any(member is known for known in used)]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        return [_source_of(function.__code__), function.__defaults__, function.__kwdefaults__, enclosed, used]

    def _is_own(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in (_PACKAGE, *sys.stdlib_module_names):
            return False
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        return package in self._own_packages or not _LIBRARY_FOLDERS.intersection(Path(file).parts)


def _package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _source_of(code: CodeType) -> object:
    """The function in one fixed layout. One without a `def` to read, such as a lambda, gives its bytecode."""
    try:
        source = inspect.getsource(code) if code.co_name != "<lambda>" else ""
    except OSError:
        source = ""
    if not source:
        constants = [_source_of(own) if isinstance(own, CodeType) else own for own in code.co_consts]
        return code.co_code, code.co_names, constants
    tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)  # a method is indented
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    for node in definitions:
        if ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(definitions[0] if definitions else tree)
