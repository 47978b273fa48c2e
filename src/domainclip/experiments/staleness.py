"""Whether a finished run still holds for the code, the data and the model that are there now."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from domainclip import log
from domainclip.clip.traits import RESIZE_MODE, keeps_implied_traits
from domainclip.config import build_config, describe, differences, flatten, still_declared
from domainclip.data.splits import Split, is_present, load_split
from domainclip.engine import identity
from domainclip.engine.folder import RunFolder
from domainclip.engine.inputs import reader_for
from domainclip.engine.leaks import Guard
from domainclip.engine.model_file import read_model
from domainclip.errors import DomainClipError
from domainclip.registry import TRAINERS
from domainclip.settings import DATA, LISTING_AND_SPLIT
from domainclip.tensors import fingerprint


class Staleness:
    """Looks at each split and model once. What is not on this machine cannot be checked, and counts as unchanged."""

    def __init__(self, root: str | None = "data") -> None:
        """`root` is where data is looked for if it is not where a run found it. With None, no data is read."""
        self.unchecked: set[str] = set()
        """The data sets that were not found."""
        self._root = root
        self._splits: dict[str, tuple[str, str]] = {}
        self._models: dict[Path, str] = {}

    def cause(self, results: Mapping[str, Any], model_folder: Path | None = None) -> str:
        """Why a run with the settings of `results` would give others now, or "" if it would not.

        Args:
            model_folder: for an evaluation, the run whose model it tested.
        """
        stored = results["fingerprints"]
        code = identity.code_of(TRAINERS.get(results["settings"]["TRAINER.NAME"]))
        if changed := differences(stored, code, code.keys() & stored.keys()):
            return describe(changed, code)
        if RESIZE_MODE not in stored and not keeps_implied_traits(results["settings"]["MODEL.BACKBONE.NAME"]):
            return "its backbone may now get other preprocessing, which a sweep checks"
        settings = still_declared(results["settings"])
        cfg = build_config([("the results of a run", settings)])
        for key, digest in identity.file_digests(cfg).items():
            if results["files"].get(key, digest) != digest:
                return f"the content of {key} has changed"
        if model_folder and stored[identity.MODEL] and self._model(model_folder) not in ("", stored[identity.MODEL]):
            return f"the model in {model_folder} has been trained again"
        if self._root is None:
            return ""
        if not is_present(cfg):
            cfg = build_config([("the results of a run", {**settings, "DATASET.ROOT": self._root})])
        if not is_present(cfg):
            self.unchecked.add(cfg.DATASET.PATH or cfg.DATASET.NAME)
            return ""
        try:
            with log.silenced("domainclip"):
                return self._cause_in_data(results, cfg)
        except DomainClipError as error:
            return f"its data cannot be read now ({error})"

    def _cause_in_data(self, results: Mapping[str, Any], cfg: CfgNode) -> str:
        values = flatten(cfg)
        key = repr([values[key] for key in ("SEED", *DATA, *LISTING_AND_SPLIT)])
        if key not in self._splits:
            self._splits[key] = (split := load_split(cfg)).fingerprint, identity.names_fingerprint(split)
        images, names = self._splits[key]
        if images != results["split_fingerprint"]:
            return "the images or their labels have changed"
        if names != results["fingerprints"].get(identity.NAMES, names):
            return "the class names in the prompts have changed"
        # Format 1 scored the near-copies of its training images too.
        was_trained_here = results.get("shots") and results["training"]["split_fingerprint"] == images
        if results["format"] == 1 and was_trained_here and _has_leaks(cfg, load_split(cfg)):
            return "its score includes near-copies of training images"
        return ""

    def _model(self, folder: Path) -> str:
        if folder not in self._models:
            file = RunFolder(folder).model
            self._models[folder] = fingerprint(read_model(file).values) if file.exists() else ""
        return self._models[folder]


def _has_leaks(cfg: CfgNode, split: Split) -> bool:
    guard = Guard(cfg, split, reader_for(cfg, split))
    guard.train_on(split.train)
    return any(guard.scored(cfg.TEST.SPLIT).left_out.values())
