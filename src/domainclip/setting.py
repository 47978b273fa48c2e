"""The declaration of one config key. Checks, a run's identity and the table of settings all follow from it."""

from dataclasses import KW_ONLY, dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from domainclip.errors import require, require_choice

LOCAL_MODEL = "local-dir:"


class Role(Enum):
    RESULT = "changes the result"
    LOCATION = "says where something is"
    """A path. Runs are compared by the content of the files, so these may move."""
    PRETRAINED = "names a pretrained model"
    """The name changes the result. After `local-dir:` it is a path, and counts as a location."""
    EXECUTION = "affects only how the run is carried out"


class Scope(Enum):
    """What a key describes, which decides whether an evaluation takes it from the saved model."""

    MODEL = "always taken"
    DATA = "taken for the same data set only"
    RUN = "never taken"


@dataclass(frozen=True)
class Setting:
    """A config key's default, which also gives its type, with one line of help and the values that it allows."""

    default: Any
    help: str = ""
    role: Role = Role.RESULT
    _: KW_ONLY
    choices: tuple[str, ...] = ()
    at_least: float | None = None
    above: float | None = None
    below: float | None = None
    scope: Scope = Scope.MODEL
    label: str = ""
    """What tables and figures call it, in place of the key."""
    free_at_test: bool = False
    """For a trainer's key: whether an evaluation may use another value than the training did."""
    names_encoder: bool = False
    """For a trainer's key: `LSDM` and `--encoder` set it, and its value is part of the run folder's name."""

    @property
    def bounds(self) -> str:
        """The allowed range in words, such as "at least 0 and below 1"."""
        ends = {"at least": self.at_least, "above": self.above, "below": self.below}
        return " and ".join(f"{words} {end}" for words, end in ends.items() if end is not None)

    def check(self, key: str, value: Any) -> None:
        if self.choices:
            require_choice(key, value, self.choices)
        is_within = (
            (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.below is None or value < self.below)
        )
        require(is_within, f"{key} is {value}, but must be {self.bounds}.")

    def path_in(self, value: Any) -> Path | None:
        """The file or folder that `value` names, if it names one."""
        if self.role is Role.PRETRAINED and value.startswith(LOCAL_MODEL):
            return Path(value.removeprefix(LOCAL_MODEL)).expanduser()
        return Path(value).expanduser() if self.role is Role.LOCATION and value else None

    def anchored(self, value: Any, folder: Path) -> Any:
        """`value`, with a relative path made absolute from `folder`."""
        if (path := self.path_in(value)) is None:
            return value
        return f"{LOCAL_MODEL if self.role is Role.PRETRAINED else ''}{(folder / path).absolute()}"

    def effect(self, value: Any) -> Any:
        """The part of `value` that bears on the result. Two runs are compared by this."""
        if self.role in (Role.LOCATION, Role.EXECUTION) or self.path_in(value):
            return None
        return list(value) if isinstance(value, tuple) else value
