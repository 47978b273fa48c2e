"""Printing a grid's table, and writing its files."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from domainclip.errors import DomainClipError
from domainclip.experiments.grid import Grid
from domainclip.experiments.staleness import Staleness
from domainclip.files import remove, require_replaceable, write_csv, write_text
from domainclip.reports import formats, paired, paper
from domainclip.reports.table import AVERAGE, Table, collect


def write(
    grids: Sequence[Grid], root: str, outputs: Sequence[Path], folder: Path, only: Collection[Path] | None = None
) -> list[str]:
    """Report each grid, from all the runs in `outputs` or from `only` these run folders.

    Returns what went wrong. A problem with one grid does not stop the reports of the others.
    """
    problems, staleness = [], Staleness(root)
    for grid in grids:
        try:
            table = collect(grid, outputs, staleness, only)
            if only is None or any(row.cells for row in table.rows):  # a failure is not to blank an earlier report
                _write(table, root, folder)
        except DomainClipError as error:
            problems.append(f"{grid.name}: {error}")
    if staleness.unchecked:
        print(f"Not checked for changes, as they were not found: {', '.join(sorted(staleness.unchecked))}. See --root.")
    return problems


def files_of(grid: Grid, folder: Path) -> list[Path]:
    """The files of a grid's report: its table three times, the comparison with a paper, and any figure."""
    endings = [".md", ".tex", ".csv", "_published.md", *([".pdf", ".png"] if grid.figure else [])]
    return [folder / f"{grid.name.replace('/', '_')}{ending}" for ending in endings]


def _write(table: Table, root: str, folder: Path) -> None:
    own, is_published = paper.for_paper(table), any(row.published for row in table.rows)
    views = [paper.as_text(own), paired.as_text(own), formats.as_text(table) if is_published else ""]
    print("\n" + "\n\n".join(filter(None, [*views, *_choices(table), _without_runs(table)])), flush=True)
    for run, cause in table.stale.items():
        print(f"{run} is left out, as it is stale: {cause}.")
    markdown, latex, records, comparison, *pictures = files = files_of(table.grid, folder)
    require_replaceable(*files)
    title = f"# {formats.markdown_text(table.grid.title)}"
    notes = map(formats.markdown_text, [*_choices(table), _without_runs(table)])
    write_text(
        markdown, "\n\n".join(filter(None, [title, paper.as_markdown(own), paired.as_markdown(own), *notes])) + "\n"
    )
    write_text(latex, paper.as_latex(own))
    write_csv(records, formats.as_records(table))
    if is_published:
        write_text(
            comparison, "\n\n".join([title, formats.as_markdown(formats.blocks(table)), formats.legend(table)]) + "\n"
        )
    else:
        remove(comparison)
    if pictures and any(row.cells for row in table.rows):
        from domainclip.reports import figures  # matplotlib takes a while to import

        figures.draw(table, root, markdown.with_suffix(""))
    else:
        remove(*pictures)  # an earlier figure would not match this table
    print(f"Saved in {folder}: {', '.join(file.name for file in files if file.exists())}")


def _choices(table: Table) -> Iterator[str]:
    """How often each searched value won."""
    for row in table.rows:
        found = [run.results for runs in row.runs.values() for run in runs.values()]
        for key in row.method.search if row.method and found else ():
            # A training and the evaluations of its model share one choice.
            chosen = {(own["training"]["split_fingerprint"], own["seed"]): str(own["settings"][key]) for own in found}
            counts = (f"{value} in {count} run(s)" for value, count in Counter(chosen.values()).most_common())
            yield f"{row.name} chose {key} {', '.join(counts)}."


def _without_runs(table: Table) -> str:
    """What the grid asks for, and the table for a paper leaves out."""
    measured = {name for row in table.rows for dataset, _ in row.cells for name in (row.name, dataset)}
    asked = [*(method.label for method in table.grid.methods if method.shots), *table.datasets]
    missing = [name for name in asked if name not in {*measured, AVERAGE}]
    return f"Runs are missing for: {', '.join(missing)}." if missing else ""
