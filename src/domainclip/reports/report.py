"""Printing a grid's table, and writing its files."""

from collections.abc import Sequence
from pathlib import Path

from domainclip.errors import DomainClipError
from domainclip.experiments.grid import Grid
from domainclip.files import write_csv, write_text
from domainclip.reports import formats
from domainclip.reports.table import collect


def write(grids: Sequence[Grid], root: str, outputs: Sequence[Path], folder: Path) -> list[str]:
    """Returns what went wrong. One grid's trouble does not keep back another's report."""
    problems = []
    for grid in grids:
        try:
            _write(grid, root, outputs, folder)
        except DomainClipError as error:
            problems.append(f"{grid.name}: {error}")
    return problems


def _write(grid: Grid, root: str, outputs: Sequence[Path], folder: Path) -> None:
    table, stem = collect(grid, outputs), folder / grid.name.replace("/", "_")
    print(f"\n{formats.as_text(table)}", flush=True)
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
