"""Reading the cells of a label file: CSV, a spreadsheet, JSON, or a plain list of paths and labels."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from domainclip.data.archives import ARCHIVE_SUFFIXES
from domainclip.data.formats import IMAGE_SUFFIXES, is_image
from domainclip.data.listing import first_unsupported
from domainclip.data.names import INVISIBLE
from domainclip.errors import DomainClipError, require

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_BINARY_SUFFIXES = (".parquet", ".arrow", ".feather", ".pkl", ".pickle", ".pt", ".numbers", ".gz", ".db", ".sqlite")
_SUFFIX = rf"\.(?:{'|'.join(sorted(IMAGE_SUFFIXES))})"
IMAGE_NAME = re.compile(rf"\S{_SUFFIX}\b", re.IGNORECASE)
_LIST_LINE = re.compile(rf'"?(.+?{_SUFFIX}|[^\s"]+)"?(?:\s+|$)(.*)', re.IGNORECASE)
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_PADDING = f" \t\r\n\u00a0\u2009\u202f\u3000{INVISIBLE}"

Row = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""

Rating = Callable[[list[str]], int]
"""How many of the two needed headings, those of the paths and the labels, a row holds."""


class NoLabelFile(DomainClipError):
    """A file is not recognised as a table of images. In a folder, such a file is passed over."""


@dataclass(frozen=True)
class Sheet:
    file: Path
    header: list[str]
    rows: Iterable[Row]  # those below the header; a text file is read only when they are asked for


def read_sheet(file: Path, rate: Rating) -> Sheet:
    _require_table(file)
    suffix = file.suffix.lower()
    if suffix in SPREADSHEET_SUFFIXES:
        return _read_workbook(file, rate)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _read_json(file)
    return _read_text(file, rate)


def _require_table(file: Path) -> None:
    name, unsupported = file.name.lower(), first_unsupported([str(file)])
    require(not unsupported, unsupported)
    require(not name.endswith(ARCHIVE_SUFFIXES), f"{file} is an archive. Unpack it, and give the folder.")
    require(not name.endswith(_BINARY_SUFFIXES), f"{file}: {file.suffix} files are not read. Save the labels as CSV.")
    require(
        not is_image(str(file)),
        f"{file} is one image, but labelled images are needed: a folder of class folders, or a table. "
        "To classify an image or a scene, use domainclip predict.",
    )


def _lines(file: Path) -> Iterator[str]:
    try:
        with file.open(encoding="utf-8-sig") as text:
            yield from text
    except UnicodeDecodeError as error:
        raise DomainClipError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def _header_in(file: Path, readings: Iterable[Iterator[Row]], rate: Rating) -> Sheet | None:
    """The reading whose first rows hold the best header. A row without known headings must precede all images."""
    candidates = []
    for rows in readings:
        start = list(islice(rows, _MOST_TITLE_ROWS))
        is_above_images = True
        for number, (_, cells) in enumerate(start):
            rating, width = rate(cells), sum(map(bool, cells))
            is_above_images &= not any(map(IMAGE_NAME.search, cells))
            is_above_images &= bool(rating) or width < 2 or not _is_like(cells, start[number + 1 :])
            if rating == 2 or (is_above_images and width > 1):
                candidates.append(((rating, width), Sheet(file, cells, chain(start[number + 1 :], rows))))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _is_like(cells: list[str], below: list[Row]) -> bool:
    """Whether a row holds data: apart from their numbers, a cell of it recurs further down its column."""
    return any(
        cell and re.sub(r"\d+", "0", cell) == re.sub(r"\d+", "0", other)
        for _, row in below
        if row != cells
        for cell, other in zip(cells, row, strict=False)
    )


def _read_text(file: Path, rate: Rating) -> Sheet:
    """The separator is the one that makes a header. Without a header, each line holds a path and a label."""
    if sheet := _header_in(file, (_split(file, delimiter) for delimiter in _DELIMITERS), rate):
        return sheet
    for delimiter in _DELIMITERS:
        cells = next((cells for _, cells in _split(file, delimiter) if any(cells)), [])
        if sum(map(bool, cells)) > 1:
            return _without_header(file, list(_split(file, delimiter)))
    return _read_list(file, rate)


def _read_list(file: Path, rate: Rating) -> Sheet:
    """Values with spaces between them. More than a path and a label need a header."""
    header = next((text.split() for text in _lines(file) if text.strip()), [])
    if len(header) > 2 and rate(header) == 2:
        return Sheet(file, header, list(_split(file, " "))[1:])
    matches = ((line, _LIST_LINE.match(text.strip(_PADDING))) for line, text in enumerate(_lines(file), 1))
    rows = [(line, list(match.groups())) for line, match in matches if match and not match[0].startswith("#")]
    if rows and rate(rows[0][1]) == 2:
        return Sheet(file, rows[0][1], rows[1:])
    widths = {len(label.split()) for _, (_, label) in rows}
    if len(widths) == 1 and min(widths) > 1 and IMAGE_NAME.search(rows[0][1][0]):
        raise DomainClipError(
            f"{file} has more than a path and a label on each line ({' '.join(rows[0][1])}). Add a first line that "
            "names each value, such as 'path label split'. If the labels have spaces, put a comma after each path."
        )
    return Sheet(file, ["path", "label"], rows)


def _without_header(file: Path, rows: list[Row]) -> Sheet:
    cells = next((cells for _, cells in rows if any(cells)), [])
    require(
        len(cells) > 1 and not any(cells[2:]) and any(map(IMAGE_NAME.search, cells)),
        f"{file} needs a header row that names its columns, such as 'path' and 'label'.",
        NoLabelFile,
    )
    return Sheet(file, ["path", "label"] if IMAGE_NAME.search(cells[0]) else ["label", "path"], rows)


def _split(file: Path, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(_lines(file), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            yield line, [cell.strip(_PADDING) for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise DomainClipError(f"{file}, line {line}: a quote is left open ({error}).") from error


def _read_workbook(file: Path, rate: Rating) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(file) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            pages = {name: _cells(book, name, knows_merges=file.suffix.lower() != ".ods") for name in names}
    except CalamineError as error:
        raise DomainClipError(f"{file} is no spreadsheet, or is damaged: {error}") from error
    sheets = {name: sheet for name, rows in pages.items() if (sheet := _header_in(file, [iter(rows)], rate))}
    if not sheets:
        return _without_header(file, next(filter(None, pages.values()), []))
    best = max(rate(sheet.header) for sheet in sheets.values())
    names = [name for name, sheet in sheets.items() if rate(sheet.header) == best]
    require(len(names) == 1, f"Each of the sheets {', '.join(names)} of {file} could hold the labels. Save one alone.")
    return sheets[names[0]]


def _cells(book: Any, name: str, knows_merges: bool) -> list[Row]:
    page = book.get_sheet_by_name(name, load_merged_cells=knows_merges)
    rows = [[_text(cell) for cell in row] for row in page.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in page.merged_cell_ranges if knows_merges else ():  # a patient beside several rows
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return list(enumerate(rows, 1))


def _read_json(file: Path) -> Sheet:
    """One object on each line, a list of objects, or one object that maps paths to labels."""
    lines = list(_lines(file))
    is_whole = not re.fullmatch(r"\s*\{.*\}\s*", next(filter(str.strip, lines), "{}"))
    records: list[tuple[int, Any]] = []
    for line, text in enumerate(["".join(lines)] if is_whole else lines, 1):
        try:
            records += [(line, json.loads(text))] if text.strip() else []
        except json.JSONDecodeError as error:
            raise DomainClipError(f"{file}, line {line + error.lineno - 1} is not JSON: {error.msg}.") from error
    if len(records) == 1:
        whole = records[0][1]
        require(
            not (isinstance(whole, dict) and {"images", "annotations"} <= set(whole)),
            f"{file} holds COCO annotations, which are not read. Give a table with one label for each image.",
            NoLabelFile,
        )
        if isinstance(whole, dict) and all(map(IMAGE_NAME.search, whole)):
            whole = [{"path": path, "label": label} for path, label in whole.items()]
        records = list(enumerate(whole, 1)) if isinstance(whole, list) else records
    require(
        all(isinstance(record, dict) for _, record in records),
        f'{file} must hold one object for each image, such as {{"path": "a.jpg", "label": "forest"}}.',
        NoLabelFile,
    )
    header = list(dict.fromkeys(key for _, record in records for key in record))
    return Sheet(file, header, [(line, [_text(record.get(key)) for key in header]) for line, record in records])


def _text(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(_text, value))
    return "" if value is None else str(value).strip(_PADDING)
