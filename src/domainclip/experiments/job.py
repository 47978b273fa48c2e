"""One run of an experiment, and whether its folder already holds the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from yacs.config import CfgNode

from domainclip.config import declared, differences, flatten
from domainclip.engine.folder import RunFolder
from domainclip.engine.spec import RunSpec
from domainclip.experiments.staleness import Staleness


class Candidate(NamedTuple):
    """One combination of the values that a grid's row searches."""

    values: Mapping[str, str]
    training: Job  # which tests nothing
    validation: Job


@dataclass(frozen=True)
class Job:
    folder: Path
    spec: RunSpec
    model: Job | None = None  # the job whose model this one evaluates
    candidates: Sequence[Candidate] = ()  # of a search. Until that is decided, `spec` has the first one's values.

    @cached_property
    def cfg(self) -> CfgNode:
        return self.spec.configure(flatten(self.model.cfg) if self.model else None)

    def differences(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """The settings of `results` that are not this job's. A path counts too, as it may lead to other content."""
        stored, own, known = results["settings"], flatten(self.cfg), declared()
        changed = differences(stored, own, own)
        for key, value in own.items():
            old = stored.get(key, known[key].default)
            if len({path and path.resolve() for path in map(known[key].path_in, (value, old))}) > 1:
                changed[key] = old
        searched = {key for candidate in (self.model or self).candidates for key in candidate.values}
        return {key: old for key, old in changed.items() if key not in searched}

    def is_finished(self, staleness: Staleness) -> bool:
        """If not, the run is started, and its folder decides whether it resumes, is evaluated again or is refused."""
        results = self._own_results()
        return results is not None and not staleness.cause(results, self.model.folder if self.model else None)

    def redone(self) -> Job:
        """The job, allowed to overwrite its folder if that holds only a stale evaluation with the same settings."""
        if not (self.model and self._own_results()):
            return self
        return replace(self, spec=self.spec.with_settings({"OVERWRITE": True}))

    def _own_results(self) -> Mapping[str, Any] | None:
        results = RunFolder(self.folder).read_results()
        return results if results and not self.differences(results) else None
