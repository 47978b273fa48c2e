"""Printing a grid's table, and writing its files."""

from collections.abc import Collection, Sequence
from pathlib import Path

from domainclip.errors import DomainClipError
from domainclip.experiments.grid import Grid
from domainclip.experiments.staleness import Staleness
from domainclip.files import remove, require_replaceable, write_csv, write_text
from domainclip.reports import formats
from domainclip.reports.table import Table, collect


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
    """The files of a grid's report: its table three times, and then its figure if it has one."""
    kinds = ["md", "tex", "csv", *(["pdf", "png"] if grid.figure else [])]
    return [folder / f"{grid.name.replace('/', '_')}.{kind}" for kind in kinds]


def _write(table: Table, root: str, folder: Path) -> None:
    print(f"\n{formats.as_text(table)}", flush=True)
    for run, cause in table.stale.items():
        print(f"{run} is left out, as it is stale: {cause}.")
    markdown, latex, records, *pictures = files = files_of(table.grid, folder)
    require_replaceable(*files)
    title = f"# {formats.markdown_text(table.grid.title)}"
    write_text(markdown, "\n\n".join([title, formats.as_markdown(formats.blocks(table)), formats.legend(table)]) + "\n")
    write_text(latex, formats.as_latex(table))
    write_csv(records, formats.as_records(table))
    if pictures and any(row.cells for row in table.rows):
        from domainclip.reports import figures  # matplotlib takes a while to import

        figures.draw(table, root, markdown.with_suffix(""))
    else:
        remove(*pictures)  # an earlier figure would not match this table
    print(f"Saved {markdown.with_suffix('')}.{{{','.join(file.suffix[1:] for file in files if file.exists())}}}")
