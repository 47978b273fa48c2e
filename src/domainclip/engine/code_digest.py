"""A digest of the source of a user's trainer, which comments, docstrings and layout do not change.

It covers the class and every top-level statement that the class depends on by name, through imports into the user's
other modules too. So a second trainer in the same file does not count, and installed libraries count only by name.
"""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from symtable import SymbolTable, symtable
from types import FunctionType
from typing import NamedTuple

_PACKAGE = __name__.partition(".")[0]
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def code_digest(trainer: type) -> str:
    """Call this while the class is being created, when its file still holds the code that is running.

    It is empty for a trainer that ships with the package.
    """
    # A trainer or base class that was installed with pip is the user's code all the same.
    packages = {base.__module__.partition(".")[0] for base in trainer.__mro__}
    if not (packages := packages - {_PACKAGE, "torch", *sys.stdlib_module_names}):
        return ""
    found = _Dependencies(packages)
    parts: list[object] = [vars(base).get("source_digest") for base in trainer.__mro__[1:]]
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == trainer.__module__:
            found.add_line(_File(frame.f_code.co_filename, frame.f_globals.get("__package__") or ""), frame.f_lineno)
    # In a notebook, each cell is a file of its own. Code that was typed at a prompt has no source at all.
    if not hasattr(sys.modules.get(trainer.__module__), "__file__"):
        for function in _functions_used_by([trainer], trainer.__module__, set()):
            code = function.__code__
            if not found.add_line(_File(code.co_filename, ""), code.co_firstlineno):
                parts += [code.co_code, code.co_names, [own for own in code.co_consts if not inspect.iscode(own)]]
    return sha256(ascii([*parts, sorted(found.texts)]).encode()).hexdigest()[:16]


class _File(NamedTuple):
    path: str
    package: str  # where its relative imports start


class _Dependencies:
    """Collects top-level statements as text, each together with those that it depends on."""

    def __init__(self, own_packages: set[str]) -> None:
        self.texts: set[str] = set()
        self._own_packages = own_packages
        self._parsed: dict[str, list[ast.stmt]] = {}
        self._added: set[tuple[ast.stmt, frozenset[str]]] = set()

    def add_line(self, file: _File, line: int) -> bool:
        """Add the statement that holds this line. Returns whether there is one."""
        for statement in self._statements(file):
            first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
            if first <= line <= (statement.end_lineno or first):
                self._add(file, statement, frozenset())
                return True
        return False

    def _add_names(self, file: _File, names: frozenset[str]) -> None:
        for statement in self._statements(file):
            if not {"*", *names}.isdisjoint(_names_set_by(statement)):
                self._add(file, statement, names)

    def _add(self, file: _File, statement: ast.stmt, wanted: frozenset[str]) -> None:
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if (key := (statement, wanted if is_import else frozenset())) in self._added:
            return
        self._added.add(key)
        nodes = list(ast.walk(statement))
        if not is_import:
            self.texts.add(text := ast.unparse(statement))
            # With a dot, an attribute is looked for only in imported modules, as `focal` is for `losses.focal`.
            attributes = {f".{node.attr}" for node in nodes if isinstance(node, ast.Attribute)}
            self._add_names(file, frozenset({*_global_names(symtable(text, file.path, "exec")), *attributes}))
            wanted = frozenset({node.id for node in nodes if isinstance(node, ast.Name)} | attributes)
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._follow(file, node, wanted)

    def _follow(self, file: _File, node: ast.Import | ast.ImportFrom, wanted: frozenset[str]) -> None:
        attributes = frozenset(name.removeprefix(".") for name in wanted if name.startswith("."))
        for alias in node.names:
            if alias.name != "*" and _bound_by(alias) not in wanted:
                continue
            module = alias.name
            if isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                owner = resolve_name(relative, file.package) if file.package else relative.lstrip(".")
                module = f"{owner}.{alias.name}"
                if own := self._file_of(owner):
                    self._add_names(own, wanted if alias.name == "*" else frozenset([alias.name]))
            self.texts.add(f"import {module} as {_bound_by(alias)}")
            if own := self._file_of(module):
                self._add_names(own, attributes)

    def _file_of(self, module: str) -> _File | None:
        """The source of one of the user's modules, found without importing it."""
        package, *inner = module.split(".")
        if package in ("", _PACKAGE, *sys.stdlib_module_names):
            return None
        spec = getattr(sys.modules.get(package), "__spec__", None) or PathFinder.find_spec(package)
        for name in inner:
            folders = spec and spec.submodule_search_locations
            spec = PathFinder.find_spec(f"{spec.name}.{name}", list(folders)) if spec and folders else None
        if not (spec and spec.origin and spec.origin.endswith(".py")):
            return None
        is_own = package in self._own_packages or _LIBRARY_FOLDERS.isdisjoint(Path(spec.origin).parts)
        return _File(spec.origin, spec.parent or "") if is_own else None

    def _statements(self, file: _File) -> list[ast.stmt]:
        if file.path not in self._parsed:
            linecache.checkcache(file.path)
            tree = ast.Module([], [])
            with suppress(SyntaxError):  # a notebook cell may hold commands that are not Python
                tree = ast.parse("".join(linecache.getlines(file.path)))
            for node in ast.walk(tree):
                if isinstance(node, _DEFINITIONS):
                    node.body = [own for own in node.body if not _is_left_out(own, node)] or [ast.Pass()]
            self._parsed[file.path] = tree.body
        return self._parsed[file.path]


def _is_left_out(statement: ast.stmt, parent: ast.AST) -> bool:
    """True for a docstring, and for a class's `defaults`, whose values are compared as settings."""
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    return isinstance(parent, ast.ClassDef) and set(_names_set_by(statement)) == {"defaults"}


def _names_set_by(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds, and those whose value it may change, as `A` in `A["b"] = 1` or `A.pop()`."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _bound_by(node)
    else:
        is_method_call = isinstance(node, ast.Expr) and isinstance(getattr(node.value, "func", None), ast.Attribute)
        if is_method_call or isinstance(getattr(node, "ctx", None), ast.Store):
            yield from _root_name(node)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.comprehension):  # its variables are local to it
                yield from _names_set_by(child)


def _global_names(table: SymbolTable) -> Iterator[str]:
    """The module-level names that a piece of code sets or reads, without its functions' local variables."""
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global())
    for child in table.get_children():
        yield from _global_names(child)


def _root_name(node: object) -> list[str]:
    """`A` for `A.b[0].c()`. Empty if the expression does not start with a name."""
    if isinstance(node, ast.Expr | ast.Attribute | ast.Subscript):
        return _root_name(node.value)
    return _root_name(node.func) if isinstance(node, ast.Call) else [node.id] if isinstance(node, ast.Name) else []


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _functions_used_by(values: Iterable[object], module: str, seen: set[object]) -> Iterator[FunctionType]:
    """The module's functions among `values` or in its classes there, and those that these call in turn."""
    for value in values:
        is_own = isinstance(value, FunctionType | type) and value.__module__ == module
        if is_own and value not in seen:
            seen.add(value)
            if isinstance(value, FunctionType):
                yield value
                used = [value.__globals__.get(name) for name in value.__code__.co_names]
            else:
                used = list(vars(value).values())
            yield from _functions_used_by(used, module, seen)
