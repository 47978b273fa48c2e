"""One run of an experiment, and whether its folder already holds the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from domainclip.config import declared, differences, flatten
from domainclip.engine.folder import RunFolder
from domainclip.engine.spec import RunSpec


@dataclass(frozen=True)
class Job:
    folder: Path
    spec: RunSpec
    model: "Job | None" = None  # the job whose model this one evaluates

    @cached_property
    def cfg(self) -> CfgNode:
        return self.spec.configure(flatten(self.model.cfg) if self.model else None)

    def differences(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """The settings of `results` that are not this job's, including paths, which may lead to other content."""
        stored, own = results["settings"], flatten(self.cfg)
        moved = {key: stored.get(key) for key in self._moved(stored) if key != "DATASET.ROOT"}
        return differences(stored, own, own) | moved

    @property
    def is_finished(self) -> bool:
        """If a path has changed, the run is started again, and its folder then compares the files' content."""
        results = RunFolder(self.folder).read_results()
        return results is not None and not self.differences(results) and not self._moved(results["settings"])

    def _moved(self, stored: Mapping[str, Any]) -> list[str]:
        known, moved = declared(), []
        for key, value in flatten(self.cfg).items():
            paths = (known[key].path_in(own) for own in (value, stored.get(key, known[key].default)))
            if len({path and path.resolve() for path in paths}) > 1:
                moved.append(key)
        return moved
