"""A grid: the methods, data sets, shots and seeds behind one table or figure, read from a YAML file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from domainclip.config import SHIPPED, declared, find_config_file, flatten, read_yaml
from domainclip.errors import DomainClipError, require, require_choice
from domainclip.experiments.job import Job
from domainclip.experiments.protocols import Experiment, Step, folder_name, stem
from domainclip.registry import TRAINERS
from domainclip.settings import DATA, EPISODES, GENERAL, LISTING_AND_SPLIT, RUN

PROTOCOLS = ("base2new", "cross_dataset", "fewshot", "episodes", "transfer")
FIGURES = ("shots", "bars", "umap", "alignment", "transport", "adapters")
BASE2NEW_SHOTS = 16
BASE, NOVEL, HARMONIC_MEAN = "base", "novel", "HM"
_GRID_KEYS = ("like", "title", "protocol", "source", "datasets", "shots", "seeds", "settings", "methods")
_REPORT_KEYS = ("published", "average", "train_time", "figure", "classes", "against")
_METHOD_KEYS = ("trainer", "config", "settings", "search", "protocol", "shots")
_NOT_SEARCHED = (RUN | DATA | LISTING_AND_SPLIT | EPISODES | {"TEST.SPLIT": None}).keys()  # they change what is scored


@dataclass(frozen=True)
class Method:
    label: str
    trainer: str
    config: str
    protocol: str
    shots: Sequence[int]
    settings: Mapping[str, Any]  # a value may be a mapping from the least number of shots to the value for those
    has_own_shots: bool
    search: Mapping[str, Sequence[str]]  # values to choose among on validation images, by their key

    def settings_at(self, shots: int) -> dict[str, str]:
        chosen = {}
        for key, value in self.settings.items():
            if not isinstance(value, dict):
                chosen[key] = _as_text(value)
            elif reached := [least for least in value if int(least) <= shots]:
                chosen[key] = value[max(reached, key=int)]
        return chosen


class Column(NamedTuple):
    """What a column of a table measures."""

    shots: int
    part: str = ""  # BASE, NOVEL or HARMONIC_MEAN in the base-to-novel protocol
    ways: int = 0  # for episodes

    @property
    def name(self) -> str:
        """It includes the shots, so that no figure stands beside one that was published for other shots."""
        shots = f"{self.shots}-shot"
        if self.part:
            return self.part if self.shots == BASE2NEW_SHOTS else f"{self.part}, {shots}"
        return f"{self.ways}-way {shots}" if self.ways else shots


class Entry(NamedTuple):
    """One seed of one cell."""

    method: Method
    dataset: str
    column: Column
    experiment: Experiment
    step: Step

    @property
    def job(self) -> Job:
        return self.step(self.experiment)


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
    classes: Sequence[str]  # those that the heat maps show first
    against: str  # the setting along the second panel of the figure `adapters`
    common: Mapping[str, Any]  # the protocol, shots and settings of a row that has none of its own
    backbone: str = ""  # in place of every row's
    has_all_datasets: bool = True
    has_all_methods: bool = True

    def narrowed(
        self,
        datasets: Sequence[str] = (),
        methods: Sequence[str] = (),
        shots: Sequence[int] = (),
        seeds: Sequence[int] = (),
    ) -> Self:
        """Keep only the rows named in `methods`, and replace the data sets, shots and seeds that are given."""
        picked = {method.label: method for name in methods for method in self.called(name)}
        kept = [method for method in self.methods if picked.pop(method.label, None) or not methods]
        kept += picked.values()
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

    def on_backbone(self, backbone: str) -> Self:
        """The same grid with another backbone. Its runs and its reports get names of their own."""
        name = f"{self.name}+{folder_name(backbone)}"
        return replace(self, backbone=backbone, name=name, title=f"{self.title}, on the backbone {backbone}")

    def called(self, name: str) -> list[Method]:
        """The row of this name or, without one, all rows of this trainer. A trainer that has none gets a new row."""
        by_label = [method for method in self.methods if method.label.lower() == name.lower()]
        rows = by_label or [method for method in self.methods if method.trainer.lower() == name.lower()]
        if rows or name.lower() not in {trainer.__name__.lower() for trainer in TRAINERS}:
            return rows
        trainer = TRAINERS.get(name)
        new, foreign = _method(trainer.__name__, {}, dict(self.common)), _of_other_trainers(name)
        return [replace(new, settings={key: value for key, value in new.settings.items() if key not in foreign})]

    def entries(
        self, root: str, output: Path, overrides: Mapping[str, str] | None = None, encoder: str = ""
    ) -> Iterator[Entry]:
        """An override of a trainer's key, and the `encoder`, apply only to the rows whose trainer has them."""
        for method in self.methods:
            trainer = TRAINERS.get(method.trainer)
            of_others = _of_other_trainers(method.trainer)
            given = {trainer.encoder_key(): encoder} if encoder and trainer.encoder_key() else {}
            given |= {key: value for key, value in (overrides or {}).items() if key not in of_others}
            search = {key: values for key, values in method.search.items() if key not in given}
            for dataset, shots, seed in product(self.datasets, method.shots, self.seeds):
                source = self.source if method.protocol in ("cross_dataset", "transfer") else dataset
                arguments = method.trainer, method.config, source, shots, seed, root, output
                experiment = Experiment(*arguments, method.settings_at(shots), given, self.backbone, search)
                for column, step in _steps(method.protocol, experiment, dataset).items():
                    yield Entry(method, stem(dataset), column, experiment, step)


def _of_other_trainers(trainer: str) -> set[str]:
    return declared().keys() - GENERAL.keys() - TRAINERS.get(trainer).settings().keys()


def _narrowed_shots(method: Method, shots: Sequence[int]) -> Sequence[int]:
    return [count for count in shots if count in method.shots] if method.has_own_shots else shots


def _steps(protocol: str, experiment: Experiment, dataset: str) -> dict[Column, Step]:
    shots, is_source = experiment.shots, dataset == experiment.dataset
    match protocol:
        case "base2new":
            return {Column(shots, BASE): Experiment.base2new_train, Column(shots, NOVEL): Experiment.base2new_test}
        case "cross_dataset":
            return {Column(shots): Experiment.xd_train if is_source else partial(Experiment.xd_test, target=dataset)}
        case "episodes":
            return {Column(shots, ways=experiment.episodes().cfg.EPISODES.WAYS): Experiment.episodes}
    return {Column(shots): Experiment.fewshot if is_source else partial(Experiment.transfer, target=dataset)}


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
    against = _text(content, "against", "")
    require(not against or against in declared(), f"against is {against!r}, which is no setting.")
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
        _texts(content, "classes") if "classes" in content else [],
        against,
        {"protocol": methods[0].protocol, "shots": list(map(str, methods[0].shots)), **content},
    )


def _method(label: str, row: dict[str, Any], grid: dict[str, Any]) -> Method:
    trainer = TRAINERS.get(_text(row, "trainer", label))
    protocol = _text(grid | row, "protocol")
    require_choice("protocol", protocol, PROTOCOLS)
    settings: dict[str, Any] = {}
    for owner, what in ((grid, "settings"), (row, f"{label}: settings")):
        for key, value in _mapping(owner["settings"], what).items() if "settings" in owner else ():
            by_shots = isinstance(value, dict) and all(map(str.isdecimal, value))
            settings |= {key: value} if by_shots else flatten({key: value})
    config, shots = _text(row, "config", trainer.recipe), _numbers(grid | row, "shots")
    search = _search(label, row["search"]) if "search" in row else {}
    settings = {key: value for key, value in settings.items() if key not in search}
    return Method(label, trainer.__name__, config, protocol, shots, settings, "shots" in row, search)


def _search(label: str, given: Any) -> dict[str, list[str]]:
    search = {}
    for key, values in flatten(_mapping(given, f"{label}: search")).items():
        require(key not in _NOT_SEARCHED, f"{label} cannot search {key}, which changes the run or its images.")
        require(isinstance(values, list) and values, f"{label}: search needs a list for {key}, such as [0.001, 0.01].")
        search[key] = list(dict.fromkeys(map(_as_text, values)))
    return search


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else f"[{', '.join(map(_as_text, value))}]"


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
