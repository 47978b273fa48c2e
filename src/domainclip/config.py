"""Building a yacs config from files and overrides, with errors that name the key and its source."""

import ast
import difflib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from yacs.config import CfgNode

from domainclip.errors import DomainClipError, require
from domainclip.registry import TRAINERS
from domainclip.setting import Setting
from domainclip.settings import GENERAL

SHIPPED = Path(str(files("domainclip.configs")))
_KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text", tuple: "a list"}

Layer = tuple[str, Mapping[str, Any]]
"""Where some settings come from, and their values by dotted key."""


def declared() -> dict[str, Setting]:
    """The general keys and those of every registered trainer."""
    everything = dict(GENERAL)
    for trainer in TRAINERS:
        everything |= trainer.settings()
    return everything


def defaults() -> dict[str, Any]:
    return {key: setting.default for key, setting in declared().items()}


def build_config(layers: Iterable[Layer]) -> CfgNode:
    """The defaults, overridden by each layer in turn, checked and frozen."""
    known = defaults()
    values = dict(known)
    for source, layer in layers:
        for key, value in layer.items():
            if key not in known:
                close = difflib.get_close_matches(key.upper(), known, n=1)
                hint = f" Did you mean {close[0]}?" if close else ""
                raise DomainClipError(f"{source}: there is no setting {key!a}.{hint}")
            values[key] = _typed(value, type(known[key]), f"{source}: {key}")

    trainer = TRAINERS.get(values["TRAINER.NAME"])
    values["TRAINER.NAME"] = trainer.__name__
    cfg = CfgNode()
    for key, setting in (GENERAL | trainer.settings()).items():
        setting.check(key, values[key])
        set_default(cfg, key, values[key])
    trainer.settle(cfg)
    cfg.freeze()
    return cfg


def still_declared(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings without the keys that a user's trainer has dropped since."""
    TRAINERS.get(stored["TRAINER.NAME"])  # a missing extension is an error, and not a dropped key
    known = declared()
    return {key: value for key, value in stored.items() if key in known}


def anchored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """`values`, with every relative path made absolute from `folder`."""
    known = declared()
    return {key: known[key].anchored(value, folder) if key in known else value for key, value in values.items()}


def differences(stored: Mapping[str, Any], current: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """The stored values of those `keys` that would give another result now.

    A key that is missing on one side counts as its default. An entry that is no setting is compared as it is.
    """
    known, changed = declared(), {}
    for key in keys:
        setting = known.get(key, Setting(None))
        old, new = (values.get(key, setting.default) for values in (stored, current))
        if setting.effect(old) != setting.effect(new):
            changed[key] = old
    return changed


def describe(changed: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """The result of `differences` in words."""
    return "; ".join(f"{key} is {current.get(key)!r} now and was {old!r}" for key, old in changed.items())


def set_default(cfg: CfgNode, key: str, value: object) -> None:
    *sections, name = key.split(".")
    for section in sections:
        cfg = cfg.setdefault(section, CfgNode())
    cfg.setdefault(name, value)


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    def walk(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in node.items():
            if isinstance(value, Mapping):
                yield from walk(value, f"{prefix}{name}.")
            else:
                yield f"{prefix}{name}", value

    return dict(walk(nested, ""))


def read_config_file(given: str, folder: str) -> Layer:
    path = find_config_file(given, folder)
    content = read_yaml(path)
    require(isinstance(content, dict), f"{path} must hold lines of the form KEY: value.")
    return str(path), flatten(content)


def find_config_file(given: str, folder: str) -> Path:
    """A YAML file by its path, or a shipped one by its name within `configs/<folder>`."""
    name = given.removeprefix("configs/").removeprefix(f"{folder}/").removesuffix(".yaml")
    path = next(filter(Path.is_file, (Path(given).expanduser(), SHIPPED / folder / f"{name}.yaml")), None)
    if path is None:
        known = sorted(file.relative_to(SHIPPED / folder) for file in (SHIPPED / folder).rglob("*.yaml"))
        names = ", ".join(str(file.with_suffix("")) for file in known)
        raise DomainClipError(f"There is no config file {given}. Shipped in configs/{folder}: {names}.")
    return path


def read_yaml(path: Path) -> Any:
    """The file as nested mappings and lists, with every value left as text."""
    try:
        return yaml.load(path.read_bytes(), _TextLoader)
    except yaml.YAMLError as error:
        raise DomainClipError(f"{path} is not valid YAML: {error}") from error


class _TextLoader(yaml.BaseLoader):  # type: ignore[misc]
    """Leaves every value as text, and refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _typed(given: Any, kind: type, where: str) -> Any:
    given = _plain(given)
    value = os.fspath(given) if isinstance(given, os.PathLike) else given if kind is str else _literal(given)
    if kind is tuple and isinstance(value, list | int | float):
        value = tuple(value) if isinstance(value, list) else (value,)
    elif kind is float and type(value) is int:
        value = float(value)
    is_right = not (isinstance(value, float) and not math.isfinite(value)) and type(value) is kind
    require(is_right, f"{where} is {given!r}, but must be {_KINDS.get(kind, kind.__name__)}.")
    return value


def _plain(value: Any) -> Any:
    """Turn NumPy's numbers and arrays into Python's."""
    if isinstance(value, tuple | list):
        return type(value)(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _literal(value: Any) -> Any:
    """Read a number, a truth value or a sequence, in Python's spelling or YAML's."""
    if isinstance(value, list):
        return [_literal(item) for item in value]
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(value.strip())
        with suppress(yaml.YAMLError):
            return yaml.safe_load(value)
    return value
