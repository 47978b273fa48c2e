"""The description of a run, which the commands, the grids and the Python interface all hand to `launch`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from yacs.config import CfgNode

from domainclip.config import Layer, build_config, declared, flatten, read_config_file, still_declared
from domainclip.errors import require
from domainclip.registry import TRAINERS
from domainclip.setting import Scope


@dataclass(frozen=True)
class RunSpec:
    settings: Mapping[str, object] = field(default_factory=dict)
    """Values by their dotted key. They rank above both files."""
    dataset_config: str = ""
    """A YAML file, or a shipped one by name."""
    config: str = ""
    """The same for the method. Without one, a training uses the trainer's recipe."""
    eval_only: bool = False
    model_dir: str = ""
    """The finished run whose model is evaluated."""
    load_epoch: int | None = None

    def with_settings(self, settings: Mapping[str, object]) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def configure(self, saved: Mapping[str, Any] | None = None) -> CfgNode:
        """The run's config. The settings of a `saved` model take the place of the trainer's recipe."""
        files = ((self.dataset_config, "datasets"), (self.config, "trainers"))
        layers = [read_config_file(name, folder) for name, folder in files if name]
        layers.append(("the given settings", self.settings))
        given = {key: value for _, layer in layers for key, value in layer.items()}
        if saved:
            layers.insert(0, _inherited(saved, given))
        elif not self.config:
            layers.insert(0, read_config_file(TRAINERS.get(given.get("TRAINER.NAME", "")).recipe, "trainers"))
        cfg = build_config(layers)
        unused = sorted(self.settings.keys() - flatten(cfg).keys())
        require(not unused, f"{', '.join(unused)} would have no effect on the trainer {cfg.TRAINER.NAME}.")
        return cfg


def _inherited(saved: Mapping[str, Any], given: Mapping[str, Any]) -> Layer:
    is_same_data = "DATASET.NAME" not in given or _data_of(saved) == _data_of(given)
    scopes = {Scope.RUN} if is_same_data else {Scope.RUN, Scope.DATA}
    left_out = {key for key, setting in declared().items() if setting.scope in scopes}
    return "the saved model", {key: value for key, value in still_declared(saved).items() if key not in left_out}


def _data_of(values: Mapping[str, Any]) -> tuple[str, Path | None]:
    path = values.get("DATASET.PATH")
    return str(values.get("DATASET.NAME")).lower(), Path(path).expanduser().resolve() if path else None
