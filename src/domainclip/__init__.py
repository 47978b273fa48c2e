"""Few-shot adaptation of CLIP to remote-sensing and medical images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from domainclip.inference.model import Model


def load(
    folder: str | Path, classes: Sequence[str] | None = None, settings: Mapping[str, object] | None = None
) -> "Model":
    """The model in a folder of `domainclip fit`, or of any finished run.

    Args:
        classes: other class names to score, where the method allows it.
        settings: what is different now, such as `{"INPUT.BANDS": (4, 3, 2)}` or the place of a weights file.
    """
    from domainclip.inference.model import Model  # and with it torch, which `--help` does without

    return Model(folder, classes, settings or {})
