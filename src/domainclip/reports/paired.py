"""The differences between methods on the same draws, from which the variation between the draws drops out."""

import math
from collections.abc import Iterator
from statistics import fmean, stdev
from typing import NamedTuple

from tabulate import tabulate

from domainclip.reports.formats import markdown_text
from domainclip.reports.paper import PaperTable
from domainclip.reports.table import AVERAGE, TRAIN_TIME, Place, Row, have_same_split

LEGEND = (
    "Paired differences in points: the mean over the seeds that both have, with its 95% interval (Student's t). "
    "If an interval holds 0, these runs do not show which method is better."
)


class Difference(NamedTuple):
    mean: float
    low: float
    high: float


def paired_difference(first: Row, second: Row, place: Place) -> Difference | None:
    """`first` minus `second`. None unless they share two seeds or more, and were tested on the same images."""
    from scipy.special import stdtrit

    if place[1] == TRAIN_TIME or not (place in first.cells and place in second.cells):
        return None
    own, other = first.cells[place], second.cells[place]
    tested = [at for at in first.runs.keys() & second.runs.keys() if place[0] in (at[0], AVERAGE)]
    are_alike = all(have_same_split(*first.runs[at].values(), *second.runs[at].values()) for at in tested)
    if len(seeds := own.seeds & other.seeds) < 2 or not are_alike:
        return None
    gaps = [own.value_for([seed]) - other.value_for([seed]) for seed in seeds]
    half = float(stdtrit(len(gaps) - 1, 0.975)) * stdev(gaps) / math.sqrt(len(gaps))
    return Difference(fmean(gaps), fmean(gaps) - half, fmean(gaps) + half)


def _lines(table: PaperTable) -> Iterator[list[str]]:
    """The last row, where papers put their own method, against each of the others."""
    for row in table.rows[:-1]:
        gaps = [paired_difference(table.rows[-1], row, place) for place in table.places]
        if any(gaps):
            texts = (f"{gap.mean:+z.2f} ({gap.low:+.2f} to {gap.high:+.2f})" if gap else "" for gap in gaps)
            yield [f"{table.rows[-1].label} minus {row.label}", *texts]


def as_text(table: PaperTable) -> str:
    """Empty if no two rows can be paired. Each pair has a line for each column, as the intervals are wide."""
    headings = [table.heading(place) for place in table.places]
    lines = [[pair, *cell] for pair, *texts in _lines(table) for cell in zip(headings, texts, strict=True) if cell[1]]
    return f"{LEGEND}\n\n{tabulate(lines, tablefmt='plain', disable_numparse=True)}" if lines else ""


def as_markdown(table: PaperTable) -> str:
    header = ["", *(markdown_text(table.heading(place)) for place in table.places)]
    lines = [[markdown_text(pair), *texts] for pair, *texts in _lines(table)]
    return f"{tabulate(lines, header, 'pipe', disable_numparse=True)}\n\n{LEGEND}" if lines else ""
