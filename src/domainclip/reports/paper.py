"""A grid's table as a paper would print it: methods as rows, data sets as groups of columns, the best in bold."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from statistics import fmean
from string import ascii_lowercase
from typing import NamedTuple

from tabulate import tabulate

from domainclip.experiments.grid import BASE2NEW_SHOTS
from domainclip.registry import DATASETS
from domainclip.reports.formats import latex_text, markdown_text, remarks
from domainclip.reports.table import AVERAGE, TRAIN_TIME, Cell, Place, Row, Table, combined

_CHARACTERS_IN_A_COLUMN = 52  # a wider table spans both columns of a page, and shrinks to fit it
_MOST_IN_TERMINAL = 6  # columns


class Figure(NamedTuple):
    mean: str
    deviation: str
    is_best: bool
    seeds: str  # their number, if it is not the one that the caption gives


@dataclass(frozen=True)
class PaperTable:
    """The rows and the columns that have runs. What all those rows share is in the caption."""

    name: str
    caption: str
    rows: Sequence[Row]
    places: Sequence[Place]
    usual_seeds: int

    def figure(self, row: Row, place: Place) -> Figure | None:
        if not (cell := row.cells.get(place)):
            return None
        means = [round(own.cells[place].mean, 2) for own in self.rows if place in own.cells]
        is_best = len(means) > 1 and place[1] != TRAIN_TIME and round(cell.mean, 2) == max(means)
        deviation = "" if cell.deviation is None else f"{cell.deviation:.2f}"
        return Figure(
            f"{cell.mean:.2f}", deviation, is_best, "" if len(cell.seeds) == self.usual_seeds else str(len(cell.seeds))
        )

    def lines(self, text: Callable[[str], str], form: Callable[[Figure], str], missing: str = "") -> list[list[str]]:
        figures = ([self.figure(row, place) for place in self.places] for row in self.rows)
        cells = ([form(own) if own else missing for own in line] for line in figures)
        return [[text(row.label), *line] for row, line in zip(self.rows, cells, strict=True)]

    def heading(self, place: Place) -> str:
        """For a table with one line of headings."""
        parts = zip((dataset_name(place[0]), place[1]), zip(*self.places, strict=True), strict=True)
        return " ".join(part for part, alike in parts if len(set(alike)) > 1) or place[1]


def for_paper(table: Table) -> PaperTable:
    rows = [row for row in table.rows if row.cells]
    places = [place for place in table.places if place[0] != AVERAGE and any(place in row.cells for row in rows)]
    shared = [remark for remark in rows[0].remarks if all(remark in row.remarks for row in rows)] if rows else []
    rows = [replace(row, remarks=[own for own in row.remarks if own not in shared]) for row in rows]
    # A remark would widen the table, so a letter points to it in the caption.
    notes = dict(zip(dict.fromkeys(row.remark for row in rows if row.remark), _letters(), strict=False))
    rows = [replace(row, remarks=[notes[row.remark]] if row.remark else []) for row in rows]
    datasets = list(dict.fromkeys(dataset for dataset, _ in places))
    places.sort(key=lambda place: datasets.index(place[0]))
    # The source of a transfer is no target, so such a grid has to ask for an average.
    if len(datasets) > 1 and (table.grid.average or not table.grid.source):
        columns = list(dict.fromkeys(column for _, column in places))
        rows = [replace(row, cells=_with_averages(row, datasets, columns)) for row in rows]
        places += [place for column in columns if any((place := (AVERAGE, column)) in row.cells for row in rows)]
    counts = Counter(len(row.cells[place].seeds) for row in rows for place in places if place in row.cells)
    seeds = counts.most_common(1)[0][0] if counts else 0
    sentences = [table.grid.title.rstrip("."), *_caption(rows, places, shared, seeds, len(counts) > 1)]
    sentences += [f"[{letter}] With {remark}" for remark, letter in notes.items()]
    return PaperTable(table.grid.name, " ".join([". ".join(sentences) + ".", *remarks(table)]), rows, places, seeds)


def _letters() -> Iterator[str]:
    return (letter * length for length in count(1) for letter in ascii_lowercase)


def _with_averages(row: Row, datasets: Sequence[str], columns: Sequence[str]) -> dict[Place, Cell]:
    averages = {column: combined(fmean, [row.cells.get((name, column)) for name in datasets]) for column in columns}
    own = {place: cell for place, cell in row.cells.items() if place[0] != AVERAGE}
    return own | {(AVERAGE, column): cell for column, cell in averages.items() if cell}


def _caption(
    rows: Sequence[Row], places: Sequence[Place], shared: Sequence[str], seeds: int, vary: bool
) -> Iterator[str]:
    if not rows:
        yield "There are no finished runs"
        return
    datasets, columns = (set(own) for own in zip(*places, strict=True))
    results = [run.results for row in rows for runs in row.runs.values() for run in runs.values()]
    backbones = {own["settings"]["MODEL.BACKBONE.NAME"] for own in results}
    about = [f"backbone {name}" for name in backbones if len(backbones) == 1]
    if not any("-shot" in column for column in columns):
        about.insert(0, f"{BASE2NEW_SHOTS} shots")
    about = [*(columns if len(columns) == 1 else ()), *dict.fromkeys([*about, *shared])]
    parts = {own["settings"]["TEST.SPLIT"] for own in results}
    yield (
        " or ".join({"val": "validation"}.get(part, part) for part in sorted(parts)).capitalize()
        + " accuracy in percent"
        + (f" on {dataset_name(*datasets)}" if len(datasets) == 1 else "")
        + (f" ({', '.join(about)})" if about else "")
        + (f", as the mean ± standard deviation of {seeds} seeds" if seeds > 1 else ", with one seed")
    )
    if vary:
        yield "A figure with another number of seeds is marked with that number"
    if len(rows) > 1:
        yield "The best of each column is in bold"
    for row in rows:
        if row.method and row.method.search:
            searched = "; ".join(f"{key} among {', '.join(values)}" for key, values in row.method.search.items())
            yield f"For {row.name}, each run chose on validation images: {searched}"


def dataset_name(name: str) -> str:
    spellings = {dataset.__name__.lower(): dataset.__name__ for dataset in DATASETS}
    return "Average" if name == AVERAGE else spellings.get(name, name)


def as_text(table: PaperTable) -> str:
    def form(figure: Figure) -> str:
        return figure.mean + (figure.deviation and f" ± {figure.deviation}") + (figure.seeds and f" (n={figure.seeds})")

    parts = [table.caption.replace(" The best of each column is in bold.", "")]
    for _, own in groupby(table.places, lambda place: len(table.places) > _MOST_IN_TERMINAL and place[0]):
        lines = replace(table, places=(places := list(own))).lines(str, form)
        parts.append(tabulate(lines, ["", *map(table.heading, places)], disable_numparse=True))
    return "\n\n".join(parts)


def as_markdown(table: PaperTable) -> str:
    def form(figure: Figure) -> str:
        mean = f"**{figure.mean}**" if figure.is_best else figure.mean
        return mean + (figure.deviation and f" ± {figure.deviation}") + (figure.seeds and f" <sup>{figure.seeds}</sup>")

    header = ["Method", *(markdown_text(table.heading(place)) for place in table.places)]
    alignment = ["left", *["right"] * len(table.places)] if table.rows else None
    grid = tabulate(table.lines(markdown_text, form), header, "pipe", disable_numparse=True, colalign=alignment)
    return f"{grid}\n\n{markdown_text(table.caption)}"


def as_latex(table: PaperTable) -> str:
    def form(figure: Figure) -> str:
        mean = rf"\textbf{{{figure.mean}}}" if figure.is_best else figure.mean
        deviation = figure.deviation and rf"\,{{\scriptsize$\pm${figure.deviation}}}"
        return mean + deviation + (figure.seeds and rf"\textsuperscript{{{figure.seeds}}}")

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    groups = [(name, len(list(own))) for name, own in groupby(dataset for dataset, _ in table.places)]
    if 1 < len(groups) < len(table.places):
        starts = [2 + sum(size for _, size in groups[:at]) for at in range(len(groups))]
        header = [
            line(["", *(rf"\multicolumn{{{size}}}{{c}}{{{latex_text(dataset_name(name))}}}" for name, size in groups)]),
            " ".join(
                rf"\cmidrule(lr){{{start}-{start + size - 1}}}" for start, (_, size) in zip(starts, groups, strict=True)
            ),
            line(["Method", *(latex_text(column) for _, column in table.places)]),
        ]
    else:
        header = [line(["Method", *(latex_text(table.heading(place)) for place in table.places)])]
    tabular = [
        rf"\begin{{tabular}}{{l{'c' * len(table.places)}}}",
        *(r"\toprule", *header, r"\midrule", *map(line, table.lines(latex_text, form, "--")), r"\bottomrule"),
        r"\end{tabular}",
    ]
    lengths = table.lines(str, lambda own: f"{own.mean} {own.deviation}")
    is_wide = sum(2 + max(map(len, column)) for column in zip(*lengths, strict=True)) > _CHARACTERS_IN_A_COLUMN
    kind, fitted = "table*" if is_wide else "table", r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    lines = [
        rf"% Needs \usepackage{{booktabs{',graphicx' * is_wide}}}.",
        rf"\begin{{{kind}}}",
        r"\centering\small\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{4pt}",
        rf"\caption{{{latex_text(table.caption)}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', table.name)}}}",
        *([fitted, *tabular[:-1], tabular[-1] + "}"] if is_wide else tabular),
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"
