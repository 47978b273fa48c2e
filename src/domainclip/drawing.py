"""The look of every figure: sizes for a two-column paper, embedded fonts, colours that the colour-blind tell apart."""

import logging
import textwrap
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.text import Text

from domainclip.files import output, require_replaceable
from domainclip.fonts import fallback_fonts

logger = logging.getLogger(__name__)

COLUMN, PAGE = 3.4, 7.0  # inches
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999")  # Okabe and Ito
MARKERS = "os^Dv"
LONGEST_TICK, LONGEST_LINE, MOST_LINES = 40, 80, 4  # widths are counted in Latin letters
_LEGEND_WIDTH = 160
_CREATOR = "drawn by domainclip"
_NO_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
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
    "svg.hashsalt": _CREATOR,  # the default gives the elements random names
    "text.parse_math": False,  # a $ in a class name is a $
}


@contextmanager
def drawing(*paths: Path) -> Iterator[Figure]:
    """Yield a figure, and save it to each path with its texts made to fit. The same figure gives the same bytes."""
    require_replaceable(*paths)
    with mpl.rc_context(_STYLE):
        figure = Figure(layout="constrained")
        yield figure
        _fit_texts(figure)
        for path in paths:
            kind = path.suffix[1:].lower()
            with output(path) as partial:
                figure.savefig(partial, format=kind, metadata={"Creator": _CREATOR, **_NO_DATE.get(kind, {})})


def _fit_texts(figure: Figure) -> None:
    """Give every text the fonts that it needs, and shorten it if it would blow up the figure."""
    ticks = {axis: axis.get_ticklabels() for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)}
    texts = figure.findobj(Text)
    families, missing = fallback_fonts(set("".join(text.get_text() for text in texts)) - {"\n"})
    codes = {ord(character): ascii(character)[1:-1] for character in missing}
    if unwritten := sorted(filter(str.isprintable, missing)):
        logger.warning(
            "No installed font has the characters %s, so the figure shows their codes. Install one that has them, "
            "such as Noto (on Debian or Ubuntu: apt install fonts-noto-cjk fonts-noto-core), and draw it again.",
            " ".join(unwritten[:8]),
        )

    def fitted(text: Text, width: int) -> str:
        lines = text.get_text().translate(codes).split("\n")[:MOST_LINES]
        return "\n".join(shortened(line, width) for line in lines)

    for axis, labels in ticks.items():  # an axis writes its labels anew whenever it is drawn
        if (short := [fitted(label, LONGEST_TICK) for label in labels]) != [label.get_text() for label in labels]:
            axis.set_ticks(axis.get_ticklocs(), short)
    for text in texts:
        text.set(text=fitted(text, LONGEST_LINE), fontfamily=[*text.get_fontfamily(), *families])


def pdf_and_png(stem: Path) -> list[Path]:
    return [Path(f"{stem}.{kind}") for kind in ("pdf", "png")]


def panels(figure: Figure, rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    """Set the figure's size in inches, and return its axes as an array of [rows, columns]."""
    figure.set_size_inches(*size)
    return figure.subplots(rows, columns, squeeze=False, **options)


def style(number: int) -> dict[str, Any]:
    """The colour and marker of a series. The first 40 series each get a different pair."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def width_of(text: str) -> int:
    """The width of the longest line in Latin letters. A Chinese, Japanese or Korean character counts as two."""
    return max(sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in line) for line in text.split("\n"))


def wrapped(text: str, width: int) -> str:
    """The text in a few lines of about that width, without its end if it needs more."""
    line = text.replace("\n", " ")
    return textwrap.fill(line, _characters_in(width, line), max_lines=MOST_LINES, placeholder="…")


def shortened(line: str, width: int) -> str:
    """The line in about that width. Its middle is left out, because long names often differ only at their ends."""
    if width_of(line) <= width:
        return line
    half = (_characters_in(width, line) - 1) // 2
    return f"{line[:half]}…{line[-half:]}"


def _characters_in(width: int, line: str) -> int:
    return width * len(line) // width_of(line) if line else width


def legend_below(figure: Figure, columns: int) -> None:
    """A legend for all panels, with each label once. Long labels get fewer columns."""
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    labels = [wrapped(label, 60) for label in entries]
    fitting = _LEGEND_WIDTH // max([1, *map(width_of, labels)])
    figure.legend(entries.values(), labels, loc="outside lower center", ncols=min(columns, fitting))


def overlay(axes: Any, image: Any, heat: Any, **limits: float) -> Any:
    """Draw an image with a coarse heat map stretched over it."""
    shown = axes.imshow(image)
    axes.set(xticks=[], yticks=[], frame_on=False)
    return axes.imshow(heat, cmap="turbo", alpha=0.5, extent=shown.get_extent(), interpolation="bicubic", **limits)
