"""The figures that are drawn from results and training curves."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from domainclip.config import declared, flatten
from domainclip.drawing import COLOURS, COLUMN, PAGE, drawing, legend_below, panels, pdf_and_png, style, wrapped
from domainclip.errors import require
from domainclip.experiments.grid import HARMONIC_MEAN
from domainclip.reports import probes
from domainclip.reports.table import AVERAGE, Row, Table


def draw(table: Table, root: str, stem: Path) -> None:
    rows = [row for row in table.rows if row.cells]
    with drawing(*pdf_and_png(stem)) as figure:
        if rows[0].remark and all(row.remark == rows[0].remark for row in rows):
            figure.suptitle(wrapped(f"With {rows[0].remark}", 70), fontsize=7)
            rows = [replace(row, remarks=()) for row in rows]
        if table.grid.figure in probes.FIGURES:
            probes.FIGURES[table.grid.figure](figure, table.grid, rows, root)
        else:
            _FIGURES[table.grid.figure](figure, table, rows)


def shots(figure: Figure, table: Table, rows: list[Row]) -> None:
    """Accuracy against shots, with a band of one standard deviation."""
    datasets = [name for name in table.datasets if any(name == own for row in rows for own, _ in row.cells)]
    size = (PAGE if len(datasets) > 1 else 1.3 * COLUMN, 3.4)
    for axes, dataset in zip(panels(figure, 1, len(datasets), size)[0], datasets, strict=True):
        columns = [table.accuracies[name] for name in table.columns(dataset) if name in table.accuracies]
        counts = {column.name: column.shots for column in columns if not (column.part or column.ways)}
        for number, row in enumerate(rows):
            cells = {count: row.cells[dataset, name] for name, count in counts.items() if (dataset, name) in row.cells}
            means, spreads = np.array([[cell.mean, cell.deviation or 0] for cell in cells.values()]).reshape(-1, 2).T
            if cells and not row.learns:
                axes.axhline(means[0], color="0.4", linestyle=":", label=row.label)
            elif cells:
                axes.plot(list(cells), means, label=row.label, **style(number))
                axes.fill_between(
                    list(cells), means - spreads, means + spreads, color=style(number)["color"], alpha=0.12, lw=0
                )
        axes.set_xscale("log", base=2)
        axes.set_xticks(list(counts.values()), list(map(str, counts.values())))
        axes.minorticks_off()
        axes.grid(axis="y", color="0.92")
        axes.set(title=dataset.upper(), xlabel="Training images per class", ylabel="Accuracy (%)")
    legend_below(figure, 5 if len(datasets) > 1 else 3)


def bars(figure: Figure, table: Table, rows: list[Row]) -> None:
    """The rows side by side on each data set, by the table's last column."""
    column = table.columns(table.datasets[0])[-1]
    axes, width = panels(figure, 1, 1, (PAGE if len(table.datasets) > 4 else COLUMN, 2.6))[0, 0], 0.8 / len(rows)
    for number, row in enumerate(rows):
        cells = {at: row.cells[name, column] for at, name in enumerate(table.datasets) if (name, column) in row.cells}
        drawn = axes.bar(
            [at + (number - (len(rows) - 1) / 2) * width for at in cells],
            [cell.mean for cell in cells.values()],
            width,
            yerr=[cell.deviation or 0 for cell in cells.values()],
            error_kw={"elinewidth": 0.7},
            color=style(number)["color"],
            label=row.label,
        )
        axes.bar_label(drawn, fmt="%.1f", fontsize=6, padding=1)
    names = [name.capitalize() if name == AVERAGE else name.upper() for name in table.datasets]
    axes.set_xticks(range(len(names)), names, fontsize=7)
    is_harmonic_mean = column in table.accuracies and table.accuracies[column].part == HARMONIC_MEAN
    axes.set(ylabel="Harmonic mean (%)" if is_harmonic_mean else "Accuracy (%)", ylim=(0, 105))
    legend_below(figure, 2 if len(table.datasets) > 4 else 1)


def alignment(figure: Figure, table: Table, rows: list[Row]) -> None:
    """The term `mnn` that a trainer's loss logs at every step, averaged over each epoch and over the seeds."""
    places = [place for place in table.places if any(place in row.runs for row in rows)]
    for axes, place in zip(panels(figure, 1, len(places), (COLUMN * len(places), 2.8))[0], places, strict=True):
        for number, row in enumerate(rows):
            if curves := [
                _curve(run.folder, run.results["training"]["epoch"]) for run in row.runs.get(place, {}).values()
            ]:
                mean = np.mean(curves, axis=0)
                axes.plot(range(1, len(mean) + 1), mean, label=row.label, markevery=10, **style(number))
        axes.grid(axis="y", color="0.92")
        axes.set(title=f"{place[0].upper()}, {place[1]}", xlabel="Epoch", ylabel="Mutual nearest neighbours")
    legend_below(figure, 2)


def _curve(folder: Path, epochs: int) -> list[float]:
    events = EventAccumulator(str(folder / "tensorboard"), size_guidance={"scalars": 0})
    has_curve = (folder / "tensorboard").is_dir() and "train/mnn" in events.Reload().Tags()["scalars"]
    require(has_curve, f"{folder} has no alignment curve under tensorboard/. Delete the run, and sweep again.")
    values = [event.value for event in events.Scalars("train/mnn")]
    return [float(np.mean(epoch)) for epoch in np.array_split(values, min(epochs, len(values)))]


def adapters(figure: Figure, table: Table, rows: list[Row]) -> None:
    """Left: the rows' accuracy and trained parameters. Right: the rows that vary only the grid's `against` key."""
    place = next(iter(rows[0].cells))
    rows = [row for row in rows if place in row.cells]
    runs = [next(iter(row.runs[place].values())).results for row in rows]
    changed, key = [set(flatten(row.method.settings) if row.method else ()) for row in rows], table.grid.against
    left, *right = panels(figure, 1, 2 if key else 1, (PAGE, 2.6), sharey=True)[0]

    def points(axes: Any, chosen: list[int], at: list[int]) -> None:
        cells = [rows[index].cells[place] for index in chosen]
        means, spreads = [cell.mean for cell in cells], [cell.deviation or 0 for cell in cells]
        axes.errorbar(at, means, spreads, capsize=2, elinewidth=0.7, linestyle="", **style(0))

    counted = [index for index, keys in enumerate(changed) if key not in keys]
    points(left, counted, list(range(len(counted))))
    left.set_xticks(range(len(counted)), [wrapped(rows[index].label, 14) for index in counted], fontsize=7)
    left.set(xlabel="Blocks with adapters", ylabel="Accuracy (%)")
    sizes = left.twinx()
    millions = [runs[index].get("trained_values", np.nan) / 1e6 for index in counted]
    sizes.plot(millions, linestyle="--", **style(1))
    sizes.set_ylabel("Trained parameters (millions)", color=COLOURS[1])
    sizes.spines["right"].set_visible(True)

    for axes in right:
        varied = [index for index, keys in enumerate(changed) if keys <= {key} and key in runs[index]["settings"]]
        values = [runs[index]["settings"][key] for index in varied]
        points(axes, varied, values)
        axes.set(xlabel=wrapped(declared()[key].help.rstrip(".") or key, 48), xticks=values)
        axes.tick_params(labelleft=True)
    for axes in (left, *right):
        axes.set_title(f"{place[0].upper()}, {place[1]}")


_FIGURES = {"shots": shots, "bars": bars, "alignment": alignment, "adapters": adapters}
