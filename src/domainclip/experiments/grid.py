"""A grid: the methods, data sets, shots and seeds behind one table or figure, read from a YAML file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple, Self

from domainclip.config import SHIPPED, find_config_file, flatten, read_yaml
from domainclip.errors import DomainClipError, require, require_choice
from domainclip.experiments.protocols import Experiment, Job, stem
from domainclip.registry import TRAINERS

PROTOCOLS = ("base2new", "cross_dataset", "fewshot", "episodes", "transfer")
FIGURES = ("shots", "bars", "umap", "alignment", "transport", "adapters")
BASE2NEW_SHOTS = 16
_GRID_KEYS = ("like", "title", "protocol", "source", "datasets", "shots", "seeds", "methods")
_REPORT_KEYS = ("published", "average", "train_time", "figure")
_METHOD_KEYS = ("trainer", "config", "settings", "protocol", "shots")


@dataclass(frozen=True)
class Method:
    label: str
    trainer: str
    config: str
    protocol: str
    shots: Sequence[int]
    settings: Mapping[str, Any]  # a value may be a mapping: from so many shots on, this value
    has_own_shots: bool

    def settings_at(self, shots: int) -> dict[str, str]:
        chosen = {}
        for key, value in self.settings.items():
            if not isinstance(value, dict):
                chosen[key] = value if isinstance(value, str) else f"[{', '.join(value)}]"
            elif reached := [least for least in value if int(least) <= shots]:
                chosen[key] = value[max(reached, key=int)]
        return chosen


class Entry(NamedTuple):
    """One seed of one cell."""

    method: Method
    dataset: str
    column: str
    experiment: Experiment
    job: Job


@dataclass(frozen=True)
class Grid:
    name: str
    title: str
    methods: Sequence[Method]
    datasets: Sequence[str]
    seeds: Sequence[int]
    source: str  # where the cross-dataset protocols train
    published: str  # the table in configs/published.yaml
    average: bool
    train_time: bool
    figure: str
    has_all_datasets: bool = True
    has_all_methods: bool = True

    def narrowed(
        self,
        datasets: Sequence[str] = (),
        methods: Sequence[str] = (),
        shots: Sequence[int] = (),
        seeds: Sequence[int] = (),
    ) -> Self:
        """`methods` picks among the grid's own. The others take the place of the grid's."""
        picked = {method.label for name in methods for method in self.called(name)}
        kept = [method for method in self.methods if method.label in picked or not methods]
        if shots:
            kept = [replace(method, shots=_narrowed_shots(method, shots)) for method in kept]
        return replace(
            self,
            methods=kept,
            datasets=datasets or self.datasets,
            seeds=seeds or self.seeds,
            has_all_datasets=set(datasets or self.datasets) == set(self.datasets),
            has_all_methods=not methods,
        )

    def called(self, name: str) -> list[Method]:
        """The row of this name or, without one, all rows of this trainer."""
        by_label = [method for method in self.methods if method.label.lower() == name.lower()]
        return by_label or [method for method in self.methods if method.trainer.lower() == name.lower()]

    def entries(self, root: str, output: Path, overrides: Mapping[str, str] | None = None) -> Iterator[Entry]:
        for method in self.methods:
            # An override for one trainer must not stop the other rows.
            own = TRAINERS.get(method.trainer).settings()
            pairs = [pair for pair in (overrides or {}).items() if pair[0] in own or not pair[0].startswith("TRAINER.")]
            for dataset, shots, seed in product(self.datasets, method.shots, self.seeds):
                source = self.source if method.protocol in ("cross_dataset", "transfer") else dataset
                arguments = method.trainer, method.config, source, shots, seed, root, output
                experiment = Experiment(*arguments, method.settings_at(shots), list(chain(*pairs)))
                for column, job in _jobs(method.protocol, experiment, dataset).items():
                    yield Entry(method, stem(dataset), column, experiment, job)


def _narrowed_shots(method: Method, shots: Sequence[int]) -> Sequence[int]:
    return [count for count in shots if count in method.shots] if method.has_own_shots else shots


def _jobs(protocol: str, experiment: Experiment, dataset: str) -> dict[str, Job]:
    """By column. Its name has the shots, so that no figure is set beside one that was published for others."""
    column, is_source = f"{experiment.shots}-shot", dataset == experiment.dataset
    match protocol:
        case "base2new":
            remark = "" if experiment.shots == BASE2NEW_SHOTS else f", {column}"
            return {f"base{remark}": experiment.base2new_train(), f"novel{remark}": experiment.base2new_test()}
        case "cross_dataset":
            return {column: experiment.xd_train() if is_source else experiment.xd_test(dataset)}
        case "episodes":
            return {f"5-way {column}": experiment.episodes()}
    return {column: experiment.fewshot() if is_source else experiment.transfer(dataset)}


def read_grid(given: str) -> Grid:
    path = find_config_file(given, "grids")
    shipped = (SHIPPED / "grids").resolve()
    below = path.resolve().relative_to(shipped) if path.resolve().is_relative_to(shipped) else Path(path.name)
    name = below.with_suffix("").as_posix()
    try:
        return _grid(name, _with_base(path, ()))
    except DomainClipError as error:
        raise DomainClipError(f"{path}: {error}") from error


def _with_base(path: Path, seen: Collection[Path]) -> dict[str, Any]:
    require(path not in seen, "the grids named in `like` form a circle.")
    content = _mapping(read_yaml(path), "the grid", (*_GRID_KEYS, *_REPORT_KEYS))
    if "like" not in content:
        return content
    like = _text(content, "like")
    base = find_config_file(str(path.parent / like) if (path.parent / like).is_file() else like, "grids")
    inherited = _with_base(base, [*seen, path])
    return {key: inherited[key] for key in _GRID_KEYS if key in inherited} | content


def _grid(name: str, content: dict[str, Any]) -> Grid:
    rows = _mapping(content.get("methods"), "methods")
    methods = [_method(label, _mapping(row, label, _METHOD_KEYS), content) for label, row in rows.items()]
    needs_source = any(method.protocol in ("cross_dataset", "transfer") for method in methods)
    figure = _text(content, "figure", "")
    if figure:
        require_choice("figure", figure, FIGURES)
    return Grid(
        name,
        _text(content, "title", name),
        methods,
        _texts(content, "datasets"),
        _numbers(content, "seeds"),
        _text(content, "source", None if needs_source else ""),
        _text(content, "published", name),
        _truth(content, "average"),
        _truth(content, "train_time"),
        figure,
    )


def _method(label: str, row: dict[str, Any], grid: dict[str, Any]) -> Method:
    trainer = TRAINERS.get(_text(row, "trainer", label))
    protocol = _text(grid | row, "protocol")
    require_choice("protocol", protocol, PROTOCOLS)
    settings: dict[str, Any] = {}
    for key, value in _mapping(row["settings"], f"{label}: settings").items() if "settings" in row else ():
        by_shots = isinstance(value, dict) and all(map(str.isdecimal, value))
        settings |= {key: value} if by_shots else flatten({key: value})
    config, shots = _text(row, "config", trainer.recipe), _numbers(grid | row, "shots")
    return Method(label, trainer.__name__, config, protocol, shots, settings, "shots" in row)


def _mapping(value: Any, what: str, keys: Collection[str] = ()) -> dict[str, Any]:
    require(isinstance(value, dict) and value, f"{what} must hold lines of the form key: value.")
    for key in value if keys else ():
        require_choice(f"A key of {what}", key, keys)
    return value


def _text(content: Mapping[str, Any], key: str, default: str | None = None) -> str:
    value = content.get(key, default)
    require(value is not None, f"{key} is missing.")
    require(isinstance(value, str), f"{key} is {value}, but must be one name.")
    return value


def _texts(content: Mapping[str, Any], key: str) -> list[str]:
    value = content.get(key)
    values = [word.strip() for word in value.split(",")] if isinstance(value, str) else value
    are_words = isinstance(values, list) and values and all(word and isinstance(word, str) for word in values)
    require(are_words, f"{key} is {value or 'missing'}, but must be a list such as [a, b].")
    return list(dict.fromkeys(values or ()))


def _numbers(content: Mapping[str, Any], key: str) -> list[int]:
    words = _texts(content, key)
    require(all(map(str.isdecimal, words)), f"{key} is {', '.join(words)}, but must be whole numbers.")
    return [int(word) for word in words]


def _truth(content: Mapping[str, Any], key: str) -> bool:
    word = _text(content, key, "false").lower()
    require_choice(key, word, ("true", "false"))
    return word == "true"
