"""Finding the finished runs that belong into a grid's table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from domainclip.engine.folder import RunFolder
from domainclip.experiments.grid import Entry
from domainclip.experiments.staleness import Staleness


class Found(NamedTuple):
    folder: Path
    results: Mapping[str, Any]


class RunFinder:
    def __init__(
        self, entries: Sequence[Entry], outputs: Sequence[Path], staleness: Staleness, only: Collection[Path] | None
    ) -> None:
        self.stale: dict[Path, str] = {}
        """The runs that were passed over, each with the cause."""
        self._named = {entry.job.folder for entry in entries}
        self._outputs, self._staleness, self._only = outputs, staleness, only

    def runs_of(self, entry: Entry) -> Iterator[Found]:
        for output in self._outputs:
            for folder in self._folders(entry, output):
                if (self._only is None or folder in self._only) and (results := RunFolder(folder).read_results()):
                    if cause := self._cause_of_staleness(entry, output, results):
                        self.stale[folder] = cause
                    else:
                        yield Found(folder, results)

    def _folders(self, entry: Entry, output: Path) -> list[Path]:
        """The entry's own folder and, where its row names no encoder, those of encoders that no other row names."""
        own, key = entry.job.folder, entry.experiment.encoder_key
        if not key or key in entry.method.settings:
            return [output / own]
        folders = replace(entry.experiment, output=output).folders_with_any_encoder(entry.step)
        return [
            folder for folder in folders if (below := folder.relative_to(output)) == own or below not in self._named
        ]

    def _cause_of_staleness(self, entry: Entry, output: Path, results: Mapping[str, Any]) -> str:
        encoder = results["settings"].get(entry.experiment.encoder_key, "")
        training = entry.step(replace(entry.experiment, output=output).with_encoder(encoder)).model
        if training and (trained := RunFolder(training.folder).read_results()) and self._staleness.cause(trained):
            return f"its model's run, {training.folder}, is stale"
        return self._staleness.cause(results, training.folder if training else None)
