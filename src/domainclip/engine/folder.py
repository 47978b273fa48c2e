"""A run's output folder, which belongs to one run with one set of settings."""

import io
import json
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from domainclip import files
from domainclip.clip.traits import implied_traits
from domainclip.config import describe, differences
from domainclip.engine import curves
from domainclip.engine.identity import DATA, MODEL, REVISION, UNLABELLED, comparable
from domainclip.engine.model_file import FINAL_MODEL, require_known_format
from domainclip.errors import DomainClipError, require
from domainclip.tensors import read_weights

logger = logging.getLogger(__name__)

IDENTITY_FORMAT, RESULTS_FORMAT, RESUME_FORMAT = 2, 2, 2
_FORMAT_1 = {REVISION: 0, MODEL: None}  # what an identity of format 1 implies, unless it says otherwise
_ELSEWHERE = "Choose another output folder"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.identity = self.path / "run.json"
        self.model = self.path / FINAL_MODEL
        self.resume = self.path / "resume.pt"
        self.results = self.path / "results.json"
        self.predictions = self.path / "predictions.csv"
        self.about = self.path / "about.txt"
        self.report = self.path / "report.html"
        self.search = self.path / "search.json"
        self.log = self.path / "log.txt"
        self.tensorboard = self.path / "tensorboard"

    @property
    def holds_training(self) -> bool:
        """Whether there is a finished or half-finished training to continue from."""
        return self.model.exists() or self.resume.exists()

    @contextmanager
    def claimed(self, identity: Mapping[str, Any], former_data: Collection[str], overwrite: bool) -> Iterator[None]:
        """Lock the folder for the run with this identity. Another run in it is refused, or deleted if `overwrite`.

        Args:
            former_data: the fingerprints under which a run of format 1 would have known the same data.
        """
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.path / ".lock").acquire(timeout=0)
            except Timeout:
                raise DomainClipError(f"Another run is at work in {self.path}.") from None
        with lock:
            self._adopt_format_1()
            if difference := self.difference(identity, former_data):
                advice = f"{_ELSEWHERE}, or give --overwrite (the setting OVERWRITE True) to replace that run."
                require(overwrite, f"{self.path} holds another run: {difference}. {advice}")
                logger.warning("Replacing the run in %s: %s.", self.path, difference)
                self._clear()
            files.require_replaceable(self.predictions, self.results, self.report)
            for leftover in self.path.glob(f".*{files.PARTIAL_SUFFIX}"):
                leftover.unlink()
            files.write_json(self.identity, {"format": IDENTITY_FORMAT, "identity": identity})
            yield

    def difference(self, identity: Mapping[str, Any], former_data: Collection[str]) -> str:
        """How the folder's run differs from `identity`. Empty if it is the same, or has left nothing to keep."""
        require(not any(self.path.glob("*/model*.pth.tar*")), f"{self.path} holds a run of Dassl's. {_ELSEWHERE}.")
        if not (self.resume.exists() or self.results.exists() or self._models()):
            return ""
        version, stored = self._read_identity()
        require(stored, f"{self.path} holds results or a model, but no readable {self.identity.name}. {_ELSEWHERE}.")
        if version == 1:
            stored = _FORMAT_1 | stored | ({DATA: identity[DATA]} if stored.get(DATA) in former_data else {})
        stored = {**implied_traits(stored.get("MODEL.BACKBONE.NAME", "")), UNLABELLED: None, **stored}
        return describe(differences(stored, identity, comparable(stored, identity)), identity)

    def read_results(self) -> dict[str, Any] | None:
        """None unless the run has been tested."""
        path = self.results
        try:
            results = json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise DomainClipError(f"{path} is damaged: {error}. Delete it, and the run is evaluated again.") from error
        require(isinstance(results, dict) and {"format", "settings"} <= results.keys(), f"{path} is not domainclip's.")
        require_known_format(path, results["format"], RESULTS_FORMAT)
        if results["format"] == 1:
            fingerprints = _FORMAT_1 | {MODEL: self._read_identity()[1].get(MODEL)}
            results = {"left_out": {}, "files": {}, "fingerprints": fingerprints, **results}
        return results

    def write_resume(self, state: Mapping[str, Any]) -> None:
        torch.save({"format": RESUME_FORMAT, **state}, buffer := io.BytesIO())  # on a full disk it names no cause
        with files.writing(self.resume), files.replacing(self.resume) as partial:
            partial.write_bytes(buffer.getbuffer())

    def read_resume(self) -> dict[str, Any]:
        state = read_weights(self.resume)
        require_known_format(self.resume, state["format"], RESUME_FORMAT)
        return state

    def _models(self) -> list[Path]:
        return sorted(self.path.glob("model*.safetensors"))

    def _read_identity(self) -> tuple[int, dict[str, Any]]:
        """The format and the identity, which is empty if there is no such file of ours."""
        try:
            stored = json.loads(self.identity.read_bytes())
            version, identity = int(stored["format"]), dict(stored["identity"])
        except FileNotFoundError, ValueError, LookupError, TypeError:
            return 0, {}
        require_known_format(self.identity, version, IDENTITY_FORMAT)
        return version, identity

    def _clear(self) -> None:
        files.remove(self.results, self.predictions, self.about, self.report, *self._models())
        for path in (self.resume, *self.tensorboard.glob(curves.FILES)):
            path.unlink(missing_ok=True)

    def _adopt_format_1(self) -> None:
        """Format 1 kept no record of what it wrote. A table that is newer than the results was edited by a user."""
        if self._read_identity()[0] != 1:
            return
        written = [self.identity, self.results, self.about, *self._models()]
        if self.predictions.exists() and (not self.results.exists() or _age_gap(self.predictions, self.results) < 2):
            written.append(self.predictions)
        for path in filter(Path.exists, written):
            files.adopt(path)


def _age_gap(newer: Path, older: Path) -> float:
    return newer.stat().st_mtime - older.stat().st_mtime
