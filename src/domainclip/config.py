"""Building a yacs config from files and overrides, with errors that name the key and its source."""

import ast
import difflib
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from yacs.config import CfgNode

from domainclip import settings
from domainclip.errors import DomainClipError, require, require_choice
from domainclip.registry import TRAINERS

SHIPPED = Path(str(files("domainclip.configs")))
_KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text", tuple: "a list"}

Layer = tuple[str, Mapping[str, Any]]
"""Where some settings come from, and their values by dotted key."""


def build_config(layers: Iterable[Layer]) -> CfgNode:
    """The defaults, overridden by each layer in turn, checked and frozen."""
    defaults = settings.defaults()
    values: dict[str, Any] = dict(defaults)
    for source, layer in layers:
        for key, value in layer.items():
            if key not in defaults:
                close = difflib.get_close_matches(key.upper(), defaults, n=1)
                hint = f" Did you mean {close[0]}?" if close else ""
                raise DomainClipError(f"{source}: there is no setting {key!a}.{hint}")
            values[key] = _typed(value, type(defaults[key]), f"{source}: {key}")
    for key, least in settings.LEAST.items():
        require(values[key] >= least, f"{key} is {values[key]}, but must be at least {least}.")
    for key, choices in settings.CHOICES.items():
        require_choice(key, values[key], choices)

    trainer = TRAINERS.get(values["TRAINER.NAME"])
    values["TRAINER.NAME"] = trainer.__name__
    cfg = CfgNode()
    for key in [*settings.GENERAL, *trainer.settings()]:
        set_default(cfg, key, values[key])
    trainer.settle(cfg)
    cfg.freeze()
    return cfg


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
    """Mappings, lists and text."""
    try:
        return yaml.load(path.read_bytes(), _TextLoader)
    except yaml.YAMLError as error:
        raise DomainClipError(f"{path} is not valid YAML: {error}") from error


class _TextLoader(yaml.BaseLoader):  # type: ignore[misc]
    """Leaves every value as text, to be read by its key's type. YAML itself would drop a repeated section."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _typed(given: Any, kind: type, where: str) -> Any:
    value = given if kind is str else _literal(given)
    if kind is tuple and isinstance(value, list | int | float):
        value = tuple(value) if isinstance(value, list) else (value,)
    elif kind is float and type(value) is int:
        value = float(value)
    is_right = not (isinstance(value, float) and not math.isfinite(value)) and type(value) is kind
    require(is_right, f"{where} is {given!r}, but must be {_KINDS.get(kind, kind.__name__)}.")
    return value


def _literal(value: Any) -> Any:
    """Numbers, truth values and sequences, in Python's spelling or YAML's."""
    if isinstance(value, list):
        return [_literal(item) for item in value]
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(value.strip())
        with suppress(yaml.YAMLError):
            return yaml.safe_load(value)
    return value
