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

# Patterns of headings, as `heading_key` spells them. A heading that matches an earlier pattern wins.
_PATHS = (
    "path",
    "filepath|imagepath|file|filename|image",
    "(image|img|file|photo|picture|tile|patch|relative|full)(file)?(path|name)?s?|paths|fname|imageindex",
)
_IDS = ("(image|img|file|isic|sopinstance)u?id|idcode", "id|name")
LABELS = (
    "label",
    "class|classname|category",
    "labels|classes|categories|(label|category)(name|text)|target|dx|diagnosis|finding(label)?s?|species|tags?",
    "(class|label|category)(id|idx|index|number|code)",
)
_PARTS = ("split", "subset")
_POSSIBLE_PARTS = "set|dataset|partition|part|usage|phase|splitname|traintest|fold"  # if their cells name parts
_PART_FLAG = re.compile("is(valid|val|validation|test|train|training)")
# The only other column is taken for the label, but not if it is one of these.
_NO_LABELS = "sex|gender|age|site|hospital|cent(er|re)|source|scanner|sensor|modality|view|side|date|year|fold|batch"
_MOST_ARMS = 3
_ID = "(u?id|instanceuid|no|nr|num|number|code|name)"
_PEOPLE = (f"patient{_ID}?|pid|patid|mrn", f"(subject|participant|person){_ID}?", "group(id)?")
# The first of these that a table has is its main group. The others are checked against it.
_MAIN_GROUPS = (*_PEOPLE, f"case{_ID}?")
_OTHER_GROUPS = (
    "scene|slide|slidename|accession(no|number)"
    "|(scene|slide|wsi|lesion|study|exam|series|visit|specimen|video|volume)(u?id|instanceuid)"
)
_UNMARKED = {"", "0", "false", "no"}
_MARKED = {"1", "true", "yes", "x", "-1"}
NUMBER = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class TableOptions:
    """What the user has said about a table."""

    KEYS = ("DATASET.IMAGES", "DATASET.PATH_COLUMN", "DATASET.LABEL_COLUMN", "DATASET.GROUP_COLUMN")

    images: str = ""
    path: str = ""
    label: str = ""
    group: str = ""

    @classmethod
    def of(cls, settings: CfgNode) -> TableOptions:
        return cls(settings.IMAGES, settings.PATH_COLUMN, settings.LABEL_COLUMN, settings.GROUP_COLUMN)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def rate(self, headings: list[str]) -> int:
        """How many of the two needed headings, those of the paths and the labels, are among these."""
        keys = [heading_key(heading) for heading in headings]
        wanted = ((self.path, _PATHS + _IDS), (self.label, LABELS))
        return sum(
            any(
                key in (heading_key(given), heading_key(given.partition(",")[0]))
                if given
                else re.fullmatch("|".join(patterns), key)
                for key in keys
            )
            for given, patterns in wanted
        )


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    cells: Sequence[str] = field(repr=False)

    @property
    def key(self) -> str:
        return heading_key(self.heading)

    @property
    def is_numeric(self) -> bool:
        return all(NUMBER.fullmatch(cell) for cell in set(self.cells) - {""})

    @property
    def marks(self) -> list[bool]:
        """For a one-hot column, whether each row is marked. -1 is "no" beside 1 alone, and else "uncertain"."""
        marked = _MARKED - {"-1"} if set(self.cells) <= {"1", "-1"} else _MARKED
        return [cell.lower() in marked for cell in self.cells]

    @property
    def is_flag(self) -> bool:
        return {cell.lower() for cell in set(self.cells)} <= _MARKED | _UNMARKED

    @property
    def has_categories(self) -> bool:
        """Whether the cells differ, but not in most rows, as captions do."""
        return 1 < len(set(self.cells)) <= len(self.cells) / 2

    def renames(self, other: Column) -> bool:
        return self.determines(other) and other.determines(self)

    def determines(self, other: Column) -> bool:
        """Whether rows that agree in this column always agree in the other. Empty cells are passed over."""
        pairs = {(name_key(a), name_key(b)) for a, b in set(zip(self.cells, other.cells, strict=True)) if a and b}
        return len(pairs) == len(dict(pairs))


class Columns:
    """The meaning of each column. A column that the user names comes first, then the headings, then the cells."""

    def __init__(self, file: Path, columns: list[Column], options: TableOptions) -> None:
        self.file, self.all = file, columns
        self.headings = examples([column.heading for column in columns if column.heading], most=30)
        self.unused = [column for column in columns if column.heading or any(column.cells)]
        self.one_hot = self._named_one_hot(options.label)
        path, label = self._named(options.path, "path"), self._named("" if self.one_hot else options.label, "label")
        groups = self._named(options.group, "group")
        self.path = self._only(path or self._matching(_PATHS) or self._image_names() or self._matching(_IDS), "path")
        self.part = self._part()
        self.groups = groups or self._groups()
        self.unused = [column for column in self.unused if column not in self.groups]
        self.has_arms = bool(self.groups and not groups and self._matching(["group"]))
        label = label or ([] if self.one_hot else self._prefer_names(self._matching(LABELS)))
        self.is_guess = not (label or self.one_hot)  # neither a heading nor the user says which the labels are
        if self.is_guess:
            self.one_hot = self._one_hot()
            label = [] if self.one_hot else self._last_one_left()
        self.label = self._only(label, "label") if label else None
        self.names = self._names_of(self.label) if self.label and self.label.is_numeric else None
        self.unused = [column for column in self.unused if column not in (*self.one_hot, self.names)]

    def not_found(self, role: str) -> DomainClipError:
        has_flags = role == "label" and sum(column.is_flag for column in self._filled()) > 1
        hint = " Name one-hot columns together, with commas between them." if has_flags else ""
        return NoLabelFile(
            f"{self.file}: no {role} column was recognised among {self.headings}. Name it with {_flag(role)}.{hint}"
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
        found = found or [column for column in self.all if column.key == heading_key(heading)]
        require(
            found, f"{_flag(role)} is {heading!r}, but the columns of {self.file} are: {self.headings}.", NoLabelFile
        )
        self.unused = [column for column in self.unused if column not in found]
        return found

    def _named_one_hot(self, headings: str) -> list[Column]:
        if "," not in headings or any(column.key == heading_key(headings) for column in self.all):
            return []
        columns = [column for heading in headings.split(",") for column in self._named(heading.strip(), "label")]
        require(
            all(column.is_flag for column in columns),
            f"{_flag('label')} names several columns of {self.file}, so they must be one-hot, with only 0 and 1.",
        )
        return columns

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
        return self._only(found, "split") if found else self._flagged_part()

    def _flagged_part(self) -> Column | None:
        """The parts from a column such as fastai's `is_valid`. One that holds out most rows means something else."""
        for column in self._matching([_PART_FLAG.pattern]):
            marked = part_named(column.key.removeprefix("is"))
            cells = [marked if mark else "test" if marked == "train" else "train" for mark in column.marks]
            if column.is_flag and len(cells) / 2 <= cells.count("train") < len(cells):
                return Column(self._only([column], "split").heading, cells)
        return None

    def unused_parts(self) -> list[str]:
        """The headings of the unused columns that look like a split."""
        return [
            column.heading
            for column in self.unused
            if _PART_FLAG.fullmatch(column.key)
            or (len(cells := set(column.cells)) < 10 and len(set(map(part_named, cells)) - {""}) > 1)
        ]

    def _groups(self) -> list[Column]:
        """All columns of groups, except those that count within a patient or name a study of many patients."""
        found = [column for pattern in (*_MAIN_GROUPS, _OTHER_GROUPS) for column in self._matching([pattern])]
        found = [column for column in found if any(column.cells)]
        main = found[0] if found and re.fullmatch("|".join(_MAIN_GROUPS), found[0].key) else None

        def is_group(column: Column) -> bool:
            if column is main:
                return True
            if column.key == "group":  # beside patients, two or three groups are the arms of a study
                return main is None or len(set(column.cells)) > min(_MOST_ARMS, len(set(main.cells)) - 1)
            is_constant = len(set(column.cells)) == 1
            if main is None:
                return not (is_constant and column.key.startswith("study"))
            holds_cases = main.key.startswith("case") and not is_constant and main.determines(column)
            return holds_cases or column.determines(main)

        return list(filter(is_group, found))

    def _prefer_names(self, labels: list[Column]) -> list[Column]:
        """Of two columns that say the same, in numbers and in words, keep the words, unless a third says it too."""

        def has_one_wording(numbers: Column) -> bool:
            return sum(not other.is_numeric and other.renames(numbers) for other in self._filled()) == 1

        return [c for c in labels if not (c.is_numeric and self._names_of(c) in labels and has_one_wording(c))]

    def _names_of(self, numbers: Column) -> Column | None:
        candidates = self._matching(["|".join((*LABELS, "name"))])
        words = (column for column in candidates if not column.is_numeric)
        return next((column for column in words if column.renames(numbers)), None)

    def _filled(self) -> list[Column]:
        return [column for column in self.unused if column.heading and any(column.cells)]

    def _one_hot(self) -> list[Column]:
        """The columns of 0 and 1, unless another column could be the label."""
        flags = [column for column in self._filled() if column.is_flag]
        return flags if len(flags) > 1 and all(column in flags for column in self._could_be_labels()) else []

    def _could_be_labels(self) -> list[Column]:
        columns = self._filled() + [column for column in self.groups if column.key == "group"]
        return [column for column in columns if column.has_categories and not re.fullmatch(_NO_LABELS, column.key)]

    def _last_one_left(self) -> list[Column]:
        """The one other column, as in `id,breed`, if it holds words or the numbers 0 to 9, and so no measurements."""
        left = self._filled()
        if len(left) != 1 or left != self._could_be_labels():
            return []
        return [] if left[0].is_numeric and max(map(len, left[0].cells)) > 1 else left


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


def heading_key(heading: str) -> str:
    """A heading without case, spaces or punctuation: `Patient No.` is `patientno`."""
    return re.sub(r"[\W_]", "", name_key(heading)) or heading


def _flag(role: str) -> str:
    return f"--{role}-column (DATASET.{role.upper()}_COLUMN)"
