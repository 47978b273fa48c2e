"""A run's output folder, which belongs to one run with one set of settings."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from domainclip.config import describe, differences
from domainclip.engine.model_file import FINAL_MODEL, require_known_format
from domainclip.errors import DomainClipError, require
from domainclip.files import PARTIAL_SUFFIX, replacing, write_json
from domainclip.tensors import read_weights

FORMAT = 1
RESULTS_FORMAT = 1


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.identity = self.path / "run.json"
        self.model = self.path / FINAL_MODEL
        self.resume = self.path / "resume.pt"
        self.results = self.path / "results.json"
        self.predictions = self.path / "predictions.csv"
        self.about = self.path / "about.txt"
        self.log = self.path / "log.txt"
        self.tensorboard = self.path / "tensorboard"

    @contextmanager
    def claimed(self, identity: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for the run with these settings and fingerprints."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise DomainClipError(f"Another run is at work in {self.path}.") from None
        with lock:
            self.require_same_run(identity)
            for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            write_json(self.identity, {"format": FORMAT, "identity": identity})
            yield

    def require_same_run(self, identity: Mapping[str, Any]) -> None:
        """An attempt that left nothing to keep does not count."""
        advice = "Choose another output folder, or delete this one."
        require(not any(self.path.glob("*/model*.pth.tar*")), f"{self.path} holds a run of Dassl's. {advice}")
        if not (self.resume.exists() or self.results.exists() or any(self.path.glob("model*.safetensors"))):
            return
        try:
            stored = json.loads(self.identity.read_bytes())
        except (OSError, ValueError) as error:
            raise DomainClipError(f"{self.path} holds a run with unknown settings: {error}. {advice}") from error
        require_known_format(self.identity, stored["format"], FORMAT)
        changed = differences(stored["identity"], identity, {**stored["identity"], **identity})
        require(not changed, f"{self.path} holds another run: {describe(changed, identity)}. {advice}")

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
        return results

    def write_resume(self, state: Mapping[str, Any]) -> None:
        with replacing(self.resume) as partial:
            torch.save({"format": FORMAT, **state}, partial)

    def read_resume(self) -> dict[str, Any]:
        state = read_weights(self.resume)
        require_known_format(self.resume, state["format"], FORMAT)
        return state
