"""Reading a table of images and their labels, as people and public data sets write it."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice, repeat
from pathlib import Path

from domainclip.data.labels.columns import NUMBER, Column, Columns, TableOptions, group_names
from domainclip.data.labels.folders import PATIENT_FOLDER
from domainclip.data.labels.locating import find_files, locate
from domainclip.data.labels.parts import part_named, parts_among
from domainclip.data.labels.sheets import IMAGE_NAME, NoLabelFile, Row, read_sheet
from domainclip.data.listing import Entry, examples
from domainclip.data.names import name_key
from domainclip.errors import DomainClipError, require

logger = logging.getLogger(__name__)

_GAP = re.compile(r"nan|null|#n/?a|n/a|<na>|#\S+[!?]", re.IGNORECASE)
# Such as 7.0, 1.000e+00 and 0E-01.
_WHOLE_NUMBER = re.compile(r"(-?\d+)([.,]00?|[.,]0+e\+0+|(?<=^0)([.,]0+)?e[+-]\d+)$", re.IGNORECASE)
_ROWS_TO_RECOGNISE = 20
_ONE_LABEL = "Each image takes exactly one label; multi-label data is not supported"

Fault = tuple[int, str, str]
"""A line, what is wrong with it, and details that are shown only for the first line with that fault."""


class Table:
    """A label file whose columns are understood. It may lack labels, as a table of patients does."""

    def __init__(self, file: Path, options: TableOptions, part: str = "") -> None:
        """`part` is the part that the file's name or folder stands for."""
        self.file, self.part = file, part
        self.folder = Path(options.images).expanduser().absolute() if options.images else file.parent
        require(self.folder.is_dir(), f"--images (DATASET.IMAGES) is {self.folder}, which is not a folder.")
        sheet = read_sheet(file, options.rate)
        filled = ((line, cells) for line, cells in sheet.rows if any(cells) and cells != sheet.header)
        rows = list(islice(filled, _ROWS_TO_RECOGNISE))
        require(rows, f"{file} lists no images.", NoLabelFile)
        Columns(file, _columns(sheet.header, rows), options)  # refuses a large table of other things unread
        rows += filled
        self._refuse(_malformed(rows, len(sheet.header)))
        self.lines = [line for line, _ in rows]
        self.columns = Columns(file, _columns(sheet.header, rows), options)

    @property
    def has_labels(self) -> bool:
        return bool(self.columns.one_hot or (self.columns.label and any(self.columns.label.cells)))

    def class_names(self) -> dict[str, str]:
        """The name of each label, where the labels are numbers and another column has their names."""
        label, names = self.columns.label, self.columns.names
        return {a: b for a, b in zip(label.cells, names.cells, strict=True) if b} if label and names else {}

    def entries(self, is_a_part: bool = False) -> list[Entry]:
        """The labelled images. With `is_a_part`, they are in the table's part, unless a column gives their parts."""
        if not (self.columns.label or self.columns.one_hot):
            raise self.columns.not_found("label")
        logger.info("Columns of %s: %s", self.file, self.columns.describe())
        rows = self._rows()
        self._refuse(self._faults(rows))
        self._warn_of_labels({row.label for row in rows})
        if self.columns.has_arms:
            used = self.columns.groups[0].heading
            logger.warning("%s is split by %s. To split by 'group', give --group-column group.", self.file, used)
        if self.columns.groups and not all(row.group for row in rows):
            lines = examples([str(line) for line, row in zip(self.lines, rows, strict=True) if not row.group])
            logger.warning("%s gives no group on line %s. Each such image is split by itself.", self.file, lines)
        has_parts = is_a_part or self.columns.part
        paths = locate(rows, self.folder, self.file)
        if not has_parts:
            self._warn_of_unused_split(paths)
        located = zip(paths, rows, strict=True)
        return self._distinct([Entry(path, r.label, r.part if has_parts else "", r.group) for path, r in located])

    def rows_found(self) -> list[Entry]:
        """The rows with the files that they can mean, unchecked. This is for a table that only adds to other labels."""
        rows = self._rows()
        matches = zip(find_files(rows, self.folder), rows, strict=True)
        return [row._replace(path=path) for paths, row in matches for path in paths]

    def _warn_of_labels(self, labels: set[str]) -> None:
        for gap in sorted(labels & ({"NA", "-1"} if "0" in labels else {"NA"})):
            logger.warning(
                "%s: %r is taken for a class. If it marks missing labels, delete those rows.", self.file, gap
            )
        if joined := sorted(_with_several_labels(labels, may_be_spaced=True)):
            logger.warning(
                "%s: taken for one class, though made of others: %s. %s.", self.file, examples(joined), _ONE_LABEL
            )

    def _warn_of_unused_split(self, paths: list[str]) -> None:
        folders = [set(Path(folder).parts) for folder in {path.rpartition(os.sep)[0] for path in paths}]
        parts = parts_among(set.union(*folders) - set.intersection(*folders))
        signs = [f"the column {heading}" for heading in self.columns.unused_parts()]
        signs += [f"the folders {examples(sorted(parts))}"] if len(set(parts.values())) > 1 else []
        if signs:
            logger.warning(
                "%s seems to come with a split (%s), which is not used. To keep it, add a column 'split' that holds "
                "train, val or test.",
                self.file,
                "; ".join(signs),
            )

    def _rows(self) -> list[Entry]:
        parts = map(part_named, self.columns.part.cells) if self.columns.part else repeat(self.part)
        return list(map(Entry, self._paths(), self._labels(), parts, self._groups(), strict=False))

    def _paths(self) -> list[str]:
        return [cell.replace("\\", "/") for cell in self.columns.path.cells]

    def _labels(self) -> list[str]:
        if column := self.columns.label:
            spelt = {cell: _label(cell) for cell in set(column.cells)}
            if _is_na_a_gap(column):
                spelt |= {cell: "" for cell in spelt if cell.upper() == "NA"}
            return [spelt[cell] for cell in column.cells]
        if not self.columns.one_hot:
            return [""] * len(self.lines)
        headings = [_label(column.heading) for column in self.columns.one_hot]
        marks = zip(*(column.marks for column in self.columns.one_hot), strict=True)
        return ["|".join(heading for heading, mark in zip(headings, row, strict=True) if mark) for row in marks]

    def _groups(self) -> list[tuple[str, ...]]:
        """From the columns of groups or, without any, from folders such as `patient7` in the paths."""
        if self.columns.groups:
            return group_names(self.columns.groups)
        patient_in = cache(lambda folder: tuple(filter(PATIENT_FOLDER.fullmatch, folder.split("/")))[-1:])
        patients = [patient_in(path.rpartition("/")[0]) for path in self._paths()]
        return patients if len(set(patients)) > 1 else [()] * len(patients)

    def _faults(self, rows: list[Entry]) -> Iterator[Fault]:
        is_plural = self.columns.label is not None and self.columns.label.key.endswith(("labels", "tags", "classes"))
        several = _with_several_labels({row.label for row in rows}, is_plural)
        hint = ". If that is one class, join its words with _"
        if self.columns.one_hot:
            hint = f". To use one of the columns ({self.columns.headings}) alone, name it with --label-column"
        for number, (line, row) in enumerate(zip(self.lines, rows, strict=True)):
            if not row.path:
                yield line, "the path is missing", ""
            elif not row.label and self.columns.one_hot:
                yield line, "no class is marked", f". If such rows are a class, add a column that marks them{hint}"
            elif not row.label:
                yield line, "the label is missing", ""
            elif row.label in several:
                yield line, "there are several labels", f" ({row.label}). {_ONE_LABEL}{hint}"
            elif self.columns.part and not row.part:
                yield line, "the split is", f" {self.columns.part.cells[number]!r}, but must be train, val or test"

    def _distinct(self, entries: list[Entry]) -> list[Entry]:
        """The entries without repeated rows. Rows about one image must agree in its label and its part."""
        firsts: dict[str, tuple[Entry, int]] = {}
        faults = []
        for line, entry in zip(self.lines, entries, strict=True):
            first, first_line = firsts.setdefault(entry.path, (entry, line))
            if first is entry:
                continue
            where = f" ({entry.path} is on line {first_line} too)"
            if name_key(first.label) != name_key(entry.label):
                faults.append((line, "an image has a second label", f"{where}. {_ONE_LABEL}"))
            elif first.part != entry.part:
                faults.append((line, "an image has a second split", where))
            firsts[entry.path] = first._replace(group=tuple(dict.fromkeys(first.groups + entry.groups))), first_line
        self._refuse(faults)
        return [entry for entry, _ in firsts.values()]

    def _refuse(self, faults: Iterable[Fault]) -> None:
        """Raise one error that names each cause once, with its lines."""
        causes: dict[str, tuple[str, list[str]]] = {}
        for line, cause, details in faults:
            causes.setdefault(cause, (details, []))[1].append(str(line))
        messages = [
            f"{self.file}, line {first}: {cause}{details}." + (f" The same on line {examples(rest)}." if rest else "")
            for cause, (details, (first, *rest)) in causes.items()
        ]
        if messages:
            raise DomainClipError("\n".join(messages))


def _malformed(rows: list[Row], width: int) -> Iterator[Fault]:
    for line, cells in rows:
        # A note may have several lines, but not lines that hold an image's name.
        if "\n" in "".join(cells) and any(IMAGE_NAME.search(cell.partition("\n")[2]) for cell in cells):
            yield line, "a quote is left open, so that the rows below it are taken for one cell", ""
        elif any(cells[width:]):
            yield line, "there are more cells than headings; put quotes around a cell that holds the separator", ""


def _columns(header: list[str], rows: list[Row]) -> list[Column]:
    return [
        Column(heading, _values([cells[number] if number < len(cells) else "" for _, cells in rows]))
        for number, heading in enumerate(header)
    ]


def _values(cells: list[str]) -> list[str]:
    """Undo what spreadsheets, pandas and NumPy do to gaps and to whole numbers."""
    changed = dict.fromkeys(filter(_GAP.fullmatch, cells), "")
    changed |= {match[0]: match[1] for match in filter(None, map(_WHOLE_NUMBER.match, cells))}
    return [changed.get(cell, cell) for cell in cells] if changed else cells


def _label(cell: str) -> str:
    """A label with plain spaces. A list as Python prints it, `['a', 'b']`, becomes `a|b`."""
    if re.fullmatch(r"""\[(['"\d].*)?\]""", cell):
        cell = "|".join(item.strip(" '\"") for item in cell[1:-1].split(","))
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def _is_na_a_gap(column: Column) -> bool:
    """R writes NA for a gap, but it is also a code, as for North America. No class has one row or is among numbers."""
    rows = sum(cell.upper() == "NA" for cell in column.cells)
    return rows == 1 or all(NUMBER.fullmatch(cell) for cell in set(column.cells) if cell and cell.upper() != "NA")


def _with_several_labels(labels: set[str], may_be_spaced: bool) -> set[str]:
    """The cells that list several labels. `a, b` does if both also occur alone, and so `Melanoma, NOS` does not."""
    known = set(map(name_key, labels))

    def lists_several(label: str) -> bool:
        pieces = [piece for piece in re.split(r"[,;+/&\s]" if may_be_spaced else "[,;+/&]", label) if piece]
        are_labels = len(set(pieces)) > 1 and known.issuperset(map(name_key, pieces))
        return "|" in label or are_labels or bool(re.fullmatch(r"\d+([ ;]+\d+)+", label))

    return set(filter(lists_several, labels))
