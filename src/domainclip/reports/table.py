"""A grid's cells: our runs, grouped so that no mean spans different settings, beside the published figures."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean, harmonic_mean, stdev

from domainclip.config import SHIPPED, declared, read_yaml
from domainclip.errors import require
from domainclip.experiments.grid import BASE, HARMONIC_MEAN, NOVEL, Column, Entry, Grid, Method
from domainclip.experiments.protocols import stem
from domainclip.experiments.staleness import Staleness
from domainclip.reports.finder import Found, RunFinder
from domainclip.settings import GENERAL

AVERAGE, TRAIN_TIME = "average", "train time (s)"

Place = tuple[str, str]
"""A data set and the name of a column."""
Runs = dict[Place, dict[int, Found]]
"""The runs at each place, by their seed."""


@dataclass(frozen=True)
class Cell:
    seeds: frozenset[int]
    value_for: Callable[[Collection[int]], float]

    @property
    def mean(self) -> float:
        return self.value_for(self.seeds)

    @property
    def deviation(self) -> float | None:
        """The sample deviation over the seeds."""
        return stdev(self.value_for([seed]) for seed in self.seeds) if len(self.seeds) > 1 else None


@dataclass
class Row:
    name: str
    method: Method | None = None  # None for a row that the paper itself quotes from others
    remarks: Sequence[str] = ()  # how its runs differ from those that the grid asks for
    places: list[Place] = field(default_factory=list)  # those that it should fill
    runs: Runs = field(default_factory=dict)
    cells: dict[Place, Cell] = field(default_factory=dict)
    published: Mapping[Place, float] = field(default_factory=dict)
    missing: list[Place] = field(default_factory=list)  # the places where it says that a run is missing

    @property
    def remark(self) -> str:
        return ", ".join(self.remarks)

    @property
    def label(self) -> str:
        return f"{self.name} [{self.remark}]" if self.remark else self.name

    @property
    def learns(self) -> bool:
        """False for a method that uses no training images, whose accuracy is the same at any number of shots."""
        return any(run.results["shots"] for runs in self.runs.values() for run in runs.values())

    def difference(self, place: Place) -> float | None:
        return (
            self.cells[place].mean - self.published[place] if place in self.cells and place in self.published else None
        )


@dataclass(frozen=True)
class Table:
    grid: Grid
    rows: Sequence[Row]
    places: Sequence[Place]
    accuracies: Mapping[str, Column]  # what each column of accuracies measures, by its name
    stale: Mapping[Path, str]  # the runs that were left out, each with the cause

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(dataset for dataset, _ in self.places))

    @property
    def most_left_out(self) -> int:
        """The largest number of test images that one run did not score."""
        runs = (run for row in self.rows for seeds in row.runs.values() for run in seeds.values())
        return max((sum(run.results["left_out"].values()) for run in runs), default=0)

    def columns(self, dataset: str) -> list[str]:
        return [column for own, column in self.places if own == dataset]


def collect(
    grid: Grid, outputs: Sequence[Path], staleness: Staleness | None = None, only: Collection[Path] | None = None
) -> Table:
    """The table from the runs in `outputs` that are not stale, or from `only` these among them."""
    # Runs are labelled by how they differ from the paper's, whatever weights this machine has.
    entries = [entry._replace(experiment=entry.experiment.as_published()) for entry in grid.entries("data", Path())]
    finder, rows = RunFinder(entries, outputs, staleness or Staleness(), only), []
    for method in grid.methods:
        own = [entry for entry in entries if entry.method is method]
        rows += _rows_of(method, own, grid, finder) if own else []
    places = list(dict.fromkeys(place for row in rows for place in row.places))
    published = _published().get(grid.published, {})
    if grid.has_all_methods and grid.published == grid.name:
        quoted = [Row(name) for name in published if name not in {method.label for method in grid.methods}]
        rows = [*quoted, *rows]
    for row in rows:
        row.published = _with_average(published.get(row.name, {}), grid, places)
    columns = {entry.column for entry in entries}
    columns |= {column._replace(part=HARMONIC_MEAN) for column in columns if column.part}
    shown = [row for row in rows if row.method or row.published]
    return Table(grid, shown, places, {column.name: column for column in columns}, finder.stale)


def _rows_of(method: Method, entries: list[Entry], grid: Grid, finder: RunFinder) -> list[Row]:
    # The runs by their settings, and then by their precision and weights.
    groups: dict[tuple[str, ...], dict[tuple[str, ...], Runs]] = defaultdict(dict)
    for entry in entries:
        for found in finder.runs_of(entry):
            differences = entry.job.differences(found.results).items()
            remark = tuple(f"{_short(key)} {value}" for key, value in differences if key != "DATASET.ROOT")
            weights = (f"{role} weights {digest}" for role, digest in found.results["frozen"].items())
            runs = groups[remark].setdefault((found.results["precision"], *weights), {})
            seeds = runs.setdefault((entry.dataset, entry.column.name), {})
            twin = seeds.setdefault(entry.experiment.seed, found)
            first = next(iter(seeds.values()))
            require(
                twin.results["split_fingerprint"] == found.results["split_fingerprint"],
                f"{twin.folder} and {found.folder} have the same settings and seed, but not the same images.",
            )
            require(have_same_split(first, found), f"{first.folder} and {found.folder} were tested on different data.")
    asked = list(dict.fromkeys((entry.dataset, entry.column) for entry in entries))
    rows: list[Row] = []
    for remark in sorted({(), *groups}):
        by_facts = groups.get(remark, {(): {}})  # the grid's own settings have a row even without runs
        # The precision and the weights are named only where they tell apart rows with the same settings.
        shared = set.intersection(*map(set, by_facts))
        alike = [
            _row(method, (*remark, *(fact for fact in facts if fact not in shared)), runs, asked, grid)
            for facts, runs in sorted(by_facts.items())
        ]
        _mark_missing(alike)
        rows += alike
    return rows


def _mark_missing(alike: Sequence[Row]) -> None:
    """Of rows with the same settings, one says that a run is missing, and only if none of them has that figure."""
    for place in alike[0].places:
        if not any(place in row.cells for row in alike):
            with_dataset = (row for row in alike if any(dataset == place[0] for dataset, _ in row.cells))
            next(with_dataset, alike[0]).missing.append(place)


def have_same_split(*runs: Found) -> bool:
    """Whether runs were made on one split. Format 1 does not record that, so its test sizes and classes must do."""
    results = [run.results for run in runs]
    fingerprints = {own.get("fingerprint_before_shots") for own in results}
    if all(fingerprints):
        return len(fingerprints) == 1
    return len({(own["total"] + sum(own["left_out"].values()), *own["per_class_accuracy"]) for own in results}) == 1


def _short(key: str) -> str:
    return declared()[key].label or (key if key in GENERAL else key.rpartition(".")[2])


def _row(
    method: Method,
    remarks: Sequence[str],
    runs: Runs,
    asked: list[tuple[str, Column]],
    grid: Grid,
) -> Row:
    cells: dict[Place, Cell | None] = {}
    for dataset, column in asked:
        found = runs.get((dataset, column.name), {})
        cells[dataset, column.name] = _measured({seed: run.results["accuracy"] for seed, run in found.items()})
        if column.part == NOVEL:
            halves = [cells[dataset, column._replace(part=part).name] for part in (BASE, NOVEL)]
            cells[dataset, column._replace(part=HARMONIC_MEAN).name] = combined(harmonic_mean, halves)
        elif grid.train_time:
            cells[dataset, TRAIN_TIME] = _measured({seed: run.results["times"]["train"] for seed, run in found.items()})
    if grid.average and len(grid.datasets) > 1:
        for name in dict.fromkeys(name for _, name in list(cells)):
            cells[AVERAGE, name] = combined(fmean, [cells[stem(dataset), name] for dataset in grid.datasets])
    return Row(method.label, method, remarks, list(cells), runs, {place: cell for place, cell in cells.items() if cell})


def _measured(by_seed: Mapping[int, float]) -> Cell | None:
    return Cell(frozenset(by_seed), lambda seeds: fmean(by_seed[seed] for seed in seeds)) if by_seed else None


def combined(combine: Callable[[list[float]], float], parts: Sequence[Cell | None]) -> Cell | None:
    """Combine the means of several cells, as the papers do. Only the seeds that all the cells have are used."""
    cells = [cell for cell in parts if cell]
    common = frozenset.intersection(*(cell.seeds for cell in cells)) if len(cells) == len(parts) else None
    return Cell(common, lambda seeds: combine([cell.value_for(seeds) for cell in cells])) if common else None


def _with_average(published: Mapping[Place, float], grid: Grid, places: Sequence[Place]) -> dict[Place, float]:
    """The published figures of a row. For fewer data sets than the paper's, their average is computed again."""
    figures = {place: published[place] for place in places if place in published}
    if not grid.has_all_datasets:
        for place in [place for place in places if place[0] == AVERAGE]:
            parts = [(stem(dataset), place[1]) for dataset in grid.datasets]
            figures.pop(place, None)
            if all(part in published for part in parts):
                figures[place] = fmean(published[part] for part in parts)
    return figures


@cache
def _published() -> dict[str, dict[str, dict[Place, float]]]:
    """The published figures, by table and row."""
    tables: dict[str, dict[str, dict[Place, float]]] = defaultdict(lambda: defaultdict(dict))
    for table, parts in read_yaml(SHIPPED / "published.yaml").items():
        for part in parts:
            for name, datasets in part["rows"].items():
                for dataset, figures in datasets.items():
                    pairs = zip(part["columns"], figures, strict=True)
                    tables[table][name] |= {(dataset, column): float(text) for column, text in pairs if text != "~"}
    return tables
