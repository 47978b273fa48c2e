"""A table beside the published figures, as text and as Markdown; its CSV file; and the escaping of text."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tabulate import tabulate

from domainclip.reports.table import Cell, Place, Row, Table

LEGEND = "Mean ± standard deviation (number of seeds). Square brackets say how runs differ from those of the grid."
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be read as its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "\n": " ",
    }
)

Missing = Callable[[Row, Place], str]
"""What stands in a cell without a figure."""


class Block(NamedTuple):
    header: list[str]
    lines: list[list[str]]


def blocks(table: Table, missing: Missing = lambda *_: "missing") -> list[Block]:
    """Split a table into one block for each data set. If each has a single column, one block holds them all."""
    if len(table.places) == len(table.datasets) > 1:
        return [Block([table.places[0][1], "", *table.datasets], list(_lines(table.rows, table.places, missing)))]
    by_dataset = {name: [(name, column) for column in table.columns(name)] for name in table.datasets}
    return [
        Block([name, "", *table.columns(name)], list(_lines(table.rows, places, missing)))
        for name, places in by_dataset.items()
    ]


def _lines(rows: Sequence[Row], places: Sequence[Place], missing: Missing) -> Iterator[list[str]]:
    previous = None
    for row in rows:
        ours = [
            _figure(row.cells[place]) if place in row.cells else missing(row, place) if place in row.missing else ""
            for place in places
        ]
        published = [f"{row.published[place]:.2f}" if place in row.published else "" for place in places]
        differences = ["" if (gap := row.difference(place)) is None else f"{gap:+z.2f}" for place in places]
        if not row.method:
            parts = {"quoted": published}
        elif row.name == previous and not any(place in row.cells for place in places):
            continue
        else:
            parts = {"here": ours, "paper": published * (row.name != previous), "difference": differences}
        filled = [(kind, texts) for kind, texts in parts.items() if any(texts)]
        for number, (kind, texts) in enumerate(filled):
            yield ["" if number else row.label, kind, *texts]
        previous = row.name


def _figure(cell: Cell) -> str:
    spread = "" if cell.deviation is None else f" ± {cell.deviation:.2f}"
    return f"{cell.mean:.2f}{spread} ({len(cell.seeds)})"


def remarks(table: Table) -> list[str]:
    """What a reader must know about the runs behind a table, if anything."""
    count = table.most_left_out
    cause = "as near-copies of its training images or as images of patients that it trained on"
    return [f"A run left up to {count:,} test image(s) out of its score, {cause}."] if count else []


def legend(table: Table) -> str:
    return " ".join([LEGEND, *remarks(table)])


def as_text(table: Table) -> str:
    tables = (tabulate(block.lines, block.header, disable_numparse=True) for block in blocks(table))
    return "\n\n".join(["Beside the published figures:", *tables, legend(table)])


def as_markdown(parts: Sequence[Block]) -> str:
    def line(texts: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown_text, texts))} |"

    tables = ([line(block.header), "|---" * len(block.header) + "|", *map(line, block.lines)] for block in parts)
    return "\n\n".join(map("\n".join, tables))


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))


def latex_text(text: str) -> str:
    return text.translate(_LATEX)


def as_records(table: Table) -> Iterator[Sequence[object]]:
    yield "method", "remark", "dataset", "column", "status", "mean", "deviation", "seeds", "published", "difference"
    for row in table.rows:
        for place in row.places or row.published:
            if row.method and place not in row.cells and place not in row.missing:
                continue  # another row with the same settings speaks for it
            cell = row.cells.get(place)
            status = "measured" if cell else "missing" if row.method else "quoted"
            ours = (cell.mean, cell.deviation, len(cell.seeds)) if cell else (None, None, 0)
            figures = (*ours, row.published.get(place), row.difference(place))
            yield row.name, row.remark, *place, status, *(figure and round(figure, 4) for figure in figures)
