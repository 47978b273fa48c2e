"""The errors that a user can put right."""

from collections.abc import Collection


class DomainClipError(Exception):
    """Names the file or setting at fault and the cause. The commands print it without a traceback."""


class SettingNeeded(DomainClipError):
    """An image can be used once the setting that the message names is given."""


class Diverged(DomainClipError):
    """The loss or a parameter has become NaN or infinite."""


def require(condition: object, message: str, kind: type[DomainClipError] = DomainClipError) -> None:
    if not condition:
        raise kind(message)


def require_choice(setting: str, value: object, choices: Collection[str]) -> None:
    require(value in choices, f"{setting} is {value!r}, but must be one of: {', '.join(choices)}.")
