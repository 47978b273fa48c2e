"""Printing a grid's table, and writing its files."""

from collections.abc import Collection, Sequence
from pathlib import Path

from domainclip.errors import DomainClipError
from domainclip.experiments.grid import Grid
from domainclip.experiments.staleness import Staleness
from domainclip.files import write_csv, write_text
from domainclip.reports import formats
from domainclip.reports.table import Table, collect


def write(
    grids: Sequence[Grid], root: str, outputs: Sequence[Path], folder: Path, only: Collection[Path] | None = None
) -> list[str]:
    """Report each grid, from all the runs in `outputs` or from `only` these run folders.

    Returns what went wrong. A problem with one grid does not stop the reports of the others.
    """
    problems, staleness = [], Staleness()
    for grid in grids:
        try:
            _write(collect(grid, outputs, staleness, only), root, folder)
        except DomainClipError as error:
            problems.append(f"{grid.name}: {error}")
    return problems


def _write(table: Table, root: str, folder: Path) -> None:
    grid, stem = table.grid, folder / table.grid.name.replace("/", "_")
    print(f"\n{formats.as_text(table)}", flush=True)
    for run, cause in table.stale.items():
        print(f"{run} is left out, as it is stale: {cause}.")
    markdown = f"# {formats.markdown_text(grid.title)}", formats.as_markdown(formats.blocks(table)), formats.LEGEND
    write_text(Path(f"{stem}.md"), "\n\n".join(markdown) + "\n")
    write_text(Path(f"{stem}.tex"), formats.as_latex(table))
    write_csv(Path(f"{stem}.csv"), formats.as_records(table))
    kinds = ["md", "tex", "csv"]
    if grid.figure and any(row.cells for row in table.rows):
        from domainclip.reports import figures  # matplotlib takes a while to import

        figures.draw(table, root, stem)
        kinds += ["pdf", "png"]
    print(f"Saved {stem}.{{{','.join(kinds)}}}")
