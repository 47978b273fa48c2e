"""Whether a finished run still holds for the code, the data and the model that are there now."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from domainclip import log
from domainclip.config import describe, flatten
from domainclip.data.splits import is_present, load_split
from domainclip.engine.folder import RunFolder
from domainclip.engine.identity import code_of, file_digests
from domainclip.engine.model_file import read_model
from domainclip.errors import DomainClipError
from domainclip.registry import TRAINERS
from domainclip.settings import DATA, LISTING_AND_SPLIT
from domainclip.tensors import fingerprint


class Staleness:
    """Looks at each data set and model once. What is not on this machine cannot be checked, and counts as unchanged."""

    def __init__(self, reads_data: bool = True) -> None:
        self._reads_data = reads_data
        self._splits: dict[str, str] = {}
        self._models: dict[Path, str] = {}

    def cause(self, results: Mapping[str, Any], cfg: CfgNode, model_folder: Path | None = None) -> str:
        """Why `results` are not what a run of `cfg` would give now, or "" if they are.

        Args:
            model_folder: for an evaluation, the run whose model it tested.
        """
        code = code_of(TRAINERS.get(cfg.TRAINER.NAME))
        if changed := {name: old for name, old in results["code"].items() if old != code[name]}:
            return describe(changed, code)
        for key, digest in file_digests(cfg, results["files"]).items():
            if digest != results["files"][key]:
                return f"the content of {key} has changed"
        if model_folder and (tested := results["model_fingerprint"]) and self._model(model_folder) not in ("", tested):
            return f"the model in {model_folder} has been trained again"
        if self._reads_data and is_present(cfg) and self._split(cfg) != results["split_fingerprint"]:
            return "the images or their labels have changed"
        return ""

    def _model(self, folder: Path) -> str:
        if folder not in self._models:
            file = RunFolder(folder).model
            self._models[folder] = fingerprint(read_model(file).values) if file.exists() else ""
        return self._models[folder]

    def _split(self, cfg: CfgNode) -> str:
        values = flatten(cfg)
        key = repr([values[key] for key in ("SEED", *DATA, *LISTING_AND_SPLIT)])
        if key not in self._splits:
            try:
                with log.silenced("domainclip"):
                    self._splits[key] = load_split(cfg).fingerprint
            except DomainClipError:  # the run itself will say what is wrong with the data
                self._splits[key] = ""
        return self._splits[key]
