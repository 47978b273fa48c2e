"""The names of classes, groups and folders: how they are compared, and how they read in a prompt."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence

from domainclip.data.listing import examples
from domainclip.errors import require

logger = logging.getLogger(__name__)

# Soft hyphens, zero-width characters and direction marks, which text picks up when it is copied from elsewhere.
INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufe0f\ufeff"
_WITHOUT_INVISIBLE = str.maketrans("", "", INVISIBLE)
# Only within words: `-1`, `1-2` and `HER2-` keep their hyphens.
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NUMBERING = re.compile(r"^\d+[._]\s*(?=[^\W\d])")


def name_key(name: str) -> str:
    """Equal for the spellings of one name: `storage_tank`, `StorageTank`, `storage tank`."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name.translate(_WITHOUT_INVISIBLE)).casefold().strip())


def group_key(name: str) -> str:
    """Equal for the spellings of one patient or scene, also after a spreadsheet has turned 007 into 7."""
    key = name_key(name)
    return key.lstrip("0") or "0" if key.isdigit() else key


def words(name: str) -> list[str]:
    """The words and numbers in a name, in lower case: `TrainSet_2` has `train`, `set` and `2`."""
    return re.findall(r"[^\W\d_]+|\d+", _CAMEL_HUMP.sub(" ", unicodedata.normalize("NFKC", name)).lower())


def readable(label: str) -> str:
    """`DenseResidential` and `03_dense_residential` read `dense residential`. CLIP ignores letter case."""
    spaced = _CAMEL_HUMP.sub(" ", _NUMBERING.sub("", label))
    return " ".join(spaced.replace("_", " ").replace("&", " and ").lower().split())


def prompt_names(classes: Mapping[str, str], overrides: Sequence[str]) -> dict[str, str]:
    """Apply the `label=name` entries of DATASET.CLASS_NAMES."""
    names = dict(classes)
    labels = {name_key(label): label for label in classes}
    for override in overrides:
        label, _, name = str(override).partition("=")
        require(
            name.strip() and name_key(label) in labels,
            f"DATASET.CLASS_NAMES holds {override!r}, but each entry must be 'label=name', "
            f"with one of these labels: {examples(list(classes), most=30)}.",
        )
        names[labels[name_key(label)]] = name.strip()
    owners: dict[str, str] = {}
    for label, name in names.items():
        owner = owners.setdefault(name.lower(), label)
        require(
            owner == label,
            f"The classes {owner!r} and {label!r} are both called {name!r} in prompts, "
            "so nothing tells them apart. Rename one with DATASET.CLASS_NAMES.",
        )
    if all(name.isdigit() for name in names.values()):
        logger.warning("The labels are numbers, which tell CLIP nothing. Name them with DATASET.CLASS_NAMES.")
    return names
