"""The look of every figure: sizes for a two-column paper, embedded fonts, colours that the colour-blind tell apart."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from domainclip.files import output

COLUMN, PAGE = 3.4, 7.0  # inches
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999")  # Okabe and Ito
MARKERS = "os^Dv"
_CREATOR = "drawn by domainclip"
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.4,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "savefig.bbox": "tight",  # a legend of long names may be wider than the panels
    "savefig.pad_inches": 0.03,
    "savefig.dpi": 250,
    "text.parse_math": False,  # a $ in a class name is a $
}


@contextmanager
def drawing(*paths: Path) -> Iterator[Figure]:
    with mpl.rc_context(_STYLE):
        figure = Figure(layout="constrained")
        yield figure
        for path in paths:
            with output(path) as partial:
                figure.savefig(partial, format=path.suffix[1:].lower(), metadata={"Creator": _CREATOR})


def pdf_and_png(stem: Path) -> list[Path]:
    return [Path(f"{stem}.{kind}") for kind in ("pdf", "png")]


def panels(figure: Figure, rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    """Always two-dimensional."""
    figure.set_size_inches(*size)
    return figure.subplots(rows, columns, squeeze=False, **options)


def style(number: int) -> dict[str, Any]:
    """Colour and marker are told apart for 40 series."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=4, placeholder="…")


def legend_below(figure: Figure, columns: int) -> None:
    """One entry for each label, in whichever panels it stands."""
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), [wrapped(label, 60) for label in entries], loc="outside lower center", ncols=columns
    )


def overlay(axes: Any, image: Any, heat: Any, **limits: float) -> Any:
    """A coarse map over the whole of a picture, warm where it is high."""
    shown = axes.imshow(image)
    axes.set(xticks=[], yticks=[], frame_on=False)
    return axes.imshow(heat, cmap="turbo", alpha=0.5, extent=shown.get_extent(), interpolation="bicubic", **limits)
