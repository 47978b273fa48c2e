"""Which columns of a table hold the images, the labels, the parts and the groups."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yacs.config import CfgNode

from domainclip.data.labels.parts import part_named
from domainclip.data.labels.sheets import IMAGE_NAME, NoLabelFile
from domainclip.data.listing import examples
from domainclip.data.names import group_key, name_key
from domainclip.errors import DomainClipError, require

# Patterns of headings, as `_key` spells them. A heading that matches an earlier pattern wins.
_PATHS = (
    "path",
    "filepath|imagepath|file|filename|image",
    "(image|img|file|photo|picture|tile|patch|relative|full)(file)?(path|name)?s?|paths|fname|imageindex",
)
_IDS = ("(image|img|file|isic|sopinstance)u?id|idcode", "id|name")
_LABELS = (
    "label",
    "class|classname|category",
    "labels|classes|categories|(label|category)(name|text)|target|dx|diagnosis|finding(label)?s?|species|tags?",
    "(class|label|category)(id|idx|index|number|code)",
)
_PARTS = ("split", "subset")
_POSSIBLE_PARTS = "set|dataset|partition|part|usage|phase|splitname|traintest|fold"  # if their cells name parts
_ID = "(u?id|instanceuid|no|nr|num|number|code|name)"
_PEOPLE = (f"patient{_ID}?|pid|patid|mrn", f"(subject|participant|person){_ID}?", "group(id)?")
# The first of these that a table has is its main group. The others are checked against it.
_MAIN_GROUPS = (*_PEOPLE, f"case{_ID}?")
_OTHER_GROUPS = (
    "scene|slide|slidename|accession(no|number)"
    "|(scene|slide|wsi|lesion|study|exam|series|visit|specimen|video|volume)(u?id|instanceuid)"
)
_UNMARKED = {"", "0", "false", "no"}
_MARKED = {"1", "true", "yes", "x", "-1"}  # CheXpert writes -1 for "uncertain"
NUMBER = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class TableOptions:
    """What the user has said about a table."""

    images: str = ""
    path: str = ""
    label: str = ""
    group: str = ""

    @classmethod
    def of(cls, settings: CfgNode) -> "TableOptions":
        return cls(settings.IMAGES, settings.PATH_COLUMN, settings.LABEL_COLUMN, settings.GROUP_COLUMN)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def rate(self, headings: list[str]) -> int:
        """How many of the two needed headings, those of the paths and the labels, are among these."""
        keys = [_key(heading) for heading in headings]
        wanted = ((self.path, _PATHS + _IDS), (self.label, _LABELS))
        return sum(
            any(key == _key(given) if given else re.fullmatch("|".join(patterns), key) for key in keys)
            for given, patterns in wanted
        )


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    cells: Sequence[str] = field(repr=False)

    @property
    def key(self) -> str:
        return _key(self.heading)

    @property
    def is_numeric(self) -> bool:
        return all(NUMBER.fullmatch(cell) for cell in set(self.cells) - {""})

    @property
    def marks(self) -> list[bool]:
        """For a one-hot column, whether each row is marked."""
        return [cell.lower() in _MARKED for cell in self.cells]

    def determines(self, other: "Column") -> bool:
        """Whether rows that agree in this column always agree in the other. Empty cells are passed over."""
        pairs = {(name_key(a), name_key(b)) for a, b in set(zip(self.cells, other.cells, strict=True)) if a and b}
        return len(pairs) == len(dict(pairs))


class Columns:
    """The meaning of each column. A column that the user names comes first, then the headings, then the cells."""

    def __init__(self, file: Path, columns: list[Column], options: TableOptions) -> None:
        self.file, self.all = file, columns
        self.headings = examples([column.heading for column in columns if column.heading], most=30)
        self.unused = [column for column in columns if column.heading or any(column.cells)]
        path, label = self._named(options.path, "path"), self._named(options.label, "label")
        groups = self._named(options.group, "group")
        self.path = self._only(path or self._matching(_PATHS) or self._image_names() or self._matching(_IDS), "path")
        self.part = self._part()
        self.groups = groups or self._groups()
        self.unused = [column for column in self.unused if column not in self.groups]
        label = label or self._prefer_names(self._matching(_LABELS))
        self.one_hot = [] if label else self._one_hot()
        label = label or ([] if self.one_hot else self._last_one_left())
        self.label = self._only(label, "label") if label else None
        self.names = self._names_of(self.label) if self.label and self.label.is_numeric else None
        self.unused = [column for column in self.unused if column not in (*self.one_hot, self.names)]

    def not_found(self, role: str) -> DomainClipError:
        return NoLabelFile(
            f"{self.file}: none of the columns ({self.headings}) is known as the {role}. Name it with {_flag(role)}."
        )

    def describe(self) -> str:
        roles: dict[str, Sequence[Column | None]] = {
            "images": [self.path],
            "labels": [self.label, *self.one_hot],
            "class names": [self.names],
            "parts": [self.part],
            "groups": self.groups,
            "not used": self.unused,
        }
        headings = {role: [column.heading for column in columns if column] for role, columns in roles.items()}
        return "; ".join(f"{role}: {examples(found, most=8)}" for role, found in headings.items() if any(found))

    def _named(self, heading: str, role: str) -> list[Column]:
        if not heading:
            return []
        found = [column for column in self.all if column.heading == heading]
        found = found or [column for column in self.all if column.key == _key(heading)]
        require(
            found, f"{_flag(role)} is {heading!r}, but the columns of {self.file} are: {self.headings}.", NoLabelFile
        )
        self.unused = [column for column in self.unused if column not in found]
        return found

    def _matching(self, patterns: Sequence[str]) -> list[Column]:
        """The unused columns that match the first pattern that any matches."""
        matches = ([column for column in self.unused if re.fullmatch(pattern, column.key)] for pattern in patterns)
        return next(filter(None, matches), [])

    def _only(self, columns: list[Column], role: str) -> Column:
        if not columns:
            raise self.not_found(role)
        require(
            len(columns) == 1,
            f"{self.file}: each of the columns {', '.join(column.heading for column in columns)} could be the {role}. "
            + ("Call only one of them 'split'." if role == "split" else f"Choose one with {_flag(role)}."),
        )
        self.unused = [column for column in self.unused if column is not columns[0]]
        return columns[0]

    def _image_names(self) -> list[Column]:
        images = [column for column in self.unused if any(map(IMAGE_NAME.search, column.cells[:1]))]
        return [column for column in images if not re.search("mask|seg|url", column.key)]

    def _part(self) -> Column | None:
        possible = self._matching([_POSSIBLE_PARTS])
        found = self._matching(_PARTS) or [column for column in possible if all(map(part_named, column.cells))]
        return self._only(found, "split") if found else None

    def _groups(self) -> list[Column]:
        """All columns of groups, except those that count within a patient or name a study of many patients."""
        found = [column for pattern in (*_MAIN_GROUPS, _OTHER_GROUPS) for column in self._matching([pattern])]
        found = [column for column in found if any(column.cells)]
        main = found[0] if found and re.fullmatch("|".join(_MAIN_GROUPS), found[0].key) else None

        def is_group(column: Column) -> bool:
            if column is main or column.key == "group":
                return True
            is_constant = len(set(column.cells)) == 1
            if main is None:
                return not (is_constant and column.key.startswith("study"))
            holds_cases = main.key.startswith("case") and not is_constant and main.determines(column)
            return holds_cases or column.determines(main)

        return list(filter(is_group, found))

    def _prefer_names(self, labels: list[Column]) -> list[Column]:
        """Of two columns that say the same, in numbers and in words, keep the words."""
        return [column for column in labels if not (column.is_numeric and self._names_of(column) in labels)]

    def _names_of(self, numbers: Column) -> Column | None:
        candidates = self._matching(["|".join((*_LABELS, "name"))])
        words = (column for column in candidates if not column.is_numeric)
        return next((column for column in words if column.determines(numbers) and numbers.determines(column)), None)

    def _filled(self) -> list[Column]:
        return [column for column in self.unused if column.heading and any(column.cells)]

    def _one_hot(self) -> list[Column]:
        marked = [
            column for column in self._filled() if {cell.lower() for cell in set(column.cells)} <= _MARKED | _UNMARKED
        ]
        return marked if len(marked) > 1 else []

    def _last_one_left(self) -> list[Column]:
        """The one other column, as in `id,breed`, unless it is different in most rows, as captions are."""
        left = self._filled()
        return left if len(left) == 1 and 1 < len(set(left[0].cells)) <= len(left[0].cells) / 2 else []


def group_names(columns: Sequence[Column]) -> list[tuple[str, ...]]:
    """The groups of each row.

    Lesion 3 is not patient 3, so a plain number is named with its kind, as `lesion3`. That of the first column is
    also kept plain, as a folder or a DICOM header would have it.
    """

    def names_in(column: Column) -> list[tuple[str, ...]]:
        kind = "" if re.fullmatch("|".join(_PEOPLE), column.key) else re.sub(f"{_ID}$", "", column.key)
        kinds = ("", kind) if column is columns[0] else (kind,)
        names = {
            cell: tuple(k + group_key(cell) for k in kinds) if cell.isdigit() else (cell,) for cell in column.cells
        }
        return [names[cell] if cell and cell.upper() != "NA" else () for cell in column.cells]

    return [sum(names, ()) for names in zip(*map(names_in, columns), strict=True)]


def _key(heading: str) -> str:
    """A heading without case, spaces or punctuation: `Patient No.` is `patientno`."""
    return re.sub(r"[\W_]", "", name_key(heading)) or heading


def _flag(role: str) -> str:
    return f"--{role}-column (DATASET.{role.upper()}_COLUMN)"
