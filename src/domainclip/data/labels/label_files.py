"""Finding the label files that come with a folder of images, such as `metadata.csv` or `train.csv`."""

from collections import defaultdict
from pathlib import Path

from domainclip.data.labels.columns import TableOptions
from domainclip.data.labels.parts import parts_among
from domainclip.data.labels.sheets import IMAGE_NAME, SPREADSHEET_SUFFIXES, NoLabelFile
from domainclip.data.labels.table import Table
from domainclip.data.listing import examples, report
from domainclip.data.names import words
from domainclip.errors import DomainClipError, require

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", *SPREADSHEET_SUFFIXES)
_LIST_WORDS = {"label", "labels", "list", "metadata", "train", "val", "test"}  # a .txt or .json file needs one
_OUTPUT_WORDS = {"submission", "prediction", "predictions"}
_MOST_TABLES = 20  # more than this are notes on single images


class LabelFiles:
    """The tables of images among the files of a folder. Only the topmost that have labels count as `labelled`."""

    def __init__(self, paths: list[str], options: TableOptions) -> None:
        self.tables: list[Table] = []
        self.faults: list[DomainClipError] = []  # of files that are tables of images
        self._refusals: list[DomainClipError] = []  # of tables that are about something else
        files = _candidates(paths)
        by_name, by_folder = parts_among(f.stem for f in files), parts_among(f.parent.name for f in files)
        for file in files:
            is_table = file.suffix.lower() in _TABLE_SUFFIXES
            try:
                table = Table(file, options, by_name.get(file.stem) or by_folder.get(file.parent.name, ""))
            except NoLabelFile as error:
                self._refusals += [error] if is_table else []
            except DomainClipError as error:
                self.faults.append(error)
            else:
                if is_table or IMAGE_NAME.search(table.columns.path.cells[0]):  # labels.txt may list the classes
                    self.tables.append(table)
        labelled = [table for table in self.tables if table.has_labels]
        self.labelled = [table for table in labelled if len(table.file.parts) == len(labelled[0].file.parts)]

    def why_none(self) -> DomainClipError | None:
        """Why no table gives labels, if there is a table at all."""
        unlabelled = [table.columns.not_found("label") for table in self.tables]
        return next(iter([*self.faults, *unlabelled, *self._refusals]), None)

    def to_combine(self) -> list[Table]:
        """The tables that label the images together: one for each part, or one in each folder."""
        report([str(fault) for fault in self.faults])
        tables = self.labelled
        are_parts = len({table.part for table in tables} - {""}) > 1
        if are_parts:
            tables = [table for table in tables if table.part]
        are_apart = len({(table.file.parent, table.part if are_parts else "") for table in tables}) == len(tables)
        are_alike = len({table.columns.label and table.columns.label.key for table in tables}) == 1
        require(
            are_apart and are_alike,
            f"There are several label files: {examples([str(table.file) for table in tables], most=8)}. "
            "Give the one to use in place of the folder.",
        )
        return tables


def _candidates(paths: list[str]) -> list[Path]:
    """The files that may list images, from the top two levels that have any. A classifier's outputs are no labels."""
    by_depth = defaultdict(list)
    for path in paths:
        if path.lower().endswith((*_TABLE_SUFFIXES, ".txt", ".json")):
            named = set(words((file := Path(path)).stem))
            is_table = file.suffix.lower() in _TABLE_SUFFIXES or named & _LIST_WORDS
            if is_table and not named & _OUTPUT_WORDS and not file.name.startswith("~$"):  # Excel's lock file
                by_depth[len(file.parts)].append(file)
    return [file for depth in sorted(by_depth)[:2] if len(by_depth[depth]) <= _MOST_TABLES for file in by_depth[depth]]
