"""Reading a CSV file of images and labels, as people and spreadsheets save it."""

import csv
import io
import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from domainclip.data.formats import IMAGE_SUFFIXES
from domainclip.data.listing import PART_SPELLINGS, Entry, examples, report
from domainclip.data.names import name_key
from domainclip.errors import DomainClipError, require

logger = logging.getLogger(__name__)

_GROUPS = ("group", "patient", "subject", "scene", "slide")
HEADINGS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split", "subset"),
    "group": (*_GROUPS, *(f"{name}id" for name in _GROUPS)),
}
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_GAP = re.compile(r"nan|null|#?n/?a|#\S+[!?]", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0$")
# A note may have several lines, but not lines that hold an image's name.
_SWALLOWED_ROW = re.compile(rf"\n.*\.({'|'.join(IMAGE_SUFFIXES)})\b", re.IGNORECASE)

Row = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""


def read_table(file: Path) -> list[Entry]:
    """Paths count from the file's folder. Every faulty row is reported, with its line."""
    header, rows = _rows(file)
    columns = _columns(file, header)
    folder = str(file.parent)
    entries: dict[str, tuple[Entry, int]] = {}
    problems = []
    for line, row in rows:
        if not any(row) or row == header:
            continue
        cells = {name: _value(row[column]) if column < len(row) else "" for name, column in columns.items()}
        entry = Entry(
            os.path.normpath(os.path.join(folder, cells["path"].replace("\\", "/"))),  # noqa: PTH118
            unicodedata.normalize("NFC", " ".join(cells["label"].split())),
            PART_SPELLINGS.get(cells.get("split", "").lower(), ""),
            name_key(cells.get("group", "")),
        )
        first, first_line = entries.setdefault(entry.path, (entry, line))
        if any(_SWALLOWED_ROW.search(cell) for cell in row):
            problem = "a quote is left open, so that the rows below it are taken for one cell"
        elif any(row[len(header) :]):
            problem = "there are more cells than headings; put quotes around a cell that holds the separator"
        elif blank := [name for name in ("path", "label") if not cells[name]]:
            problem = f"the {blank[0]} is missing"
        elif "split" in cells and not entry.part:
            problem = f"the split is {cells['split']!r}, but must be train, val or test"
        elif first != entry:
            problem = f"{cells['path']} is on line {first_line} too, with another label, split or group"
        else:
            continue
        problems.append(f"{file}, line {line}: {problem}.")
    report(problems)
    if "group" in columns and (lines := [str(line) for entry, line in entries.values() if not entry.group]):
        logger.warning("%s gives no group on line %s. Each such image is split by itself.", file, examples(lines))
    return [entry for entry, _ in entries.values()]


def _value(cell: str) -> str:
    """Undo what spreadsheets and pandas do to gaps, and to the whole numbers in a column with gaps."""
    return "" if _GAP.fullmatch(cell) else _WHOLE_NUMBER.sub(r"\1", cell)


def _rows(file: Path) -> tuple[list[str], list[Row]]:
    """The header, and the numbered rows below it. The separator is the one that makes a header."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DomainClipError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    for delimiter in _DELIMITERS:
        rows = _split(file, text, delimiter)
        for _, header in islice(rows, _MOST_TITLE_ROWS):
            keys = set(map(name_key, header))
            if keys.intersection(HEADINGS["path"]) and keys.intersection(HEADINGS["label"]):
                return header, list(rows)
    raise DomainClipError(f"{file} needs a header row with the columns 'path' and 'label'.")


def _split(file: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise DomainClipError(f"{file}, line {line}: a quote is left open ({error}).") from error


def _columns(file: Path, header: list[str]) -> dict[str, int]:
    keys = [name_key(heading) for heading in header]
    columns = {}
    for name, headings in HEADINGS.items():
        found = [column for column, key in enumerate(keys) if key in ((name,) if name in keys else headings)]
        require(
            len(found) <= 1,
            f"{file}: each of the columns {', '.join(header[column] for column in found)} could be the "
            f"{name}. Call one of them, and only one, '{name}'.",
        )
        if found:
            columns[name] = found[0]
    if unused := [heading for column, heading in enumerate(header) if heading and column not in columns.values()]:
        logger.info("Columns of %s that are not used: %s", file, ", ".join(unused))
    return columns
