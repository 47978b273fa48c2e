"""Which names of folders, files and table cells stand for the training, validation and test parts."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from domainclip.data.names import words

_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trainset", "trainingset", "traindata"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "testdata", "holdout"), "test"),
}
_PHRASES: dict[tuple[str, ...], str] = {("public", "test"): "val", ("private", "test"): "test"}  # as in competitions
_FILLERS = {"data", "dataset", "image", "images", "img", "imgs", "labels", "list", "set", "split"}


@lru_cache(maxsize=1024)
def part_named(name: str) -> str:
    """The part that a name such as `Training`, `test_set` or `val2017` stands for by itself, or ""."""
    part, rest = _take_apart(name)
    return "" if rest else part


def parts_among(names: Iterable[str]) -> dict[str, str]:
    """The part of each name that stands for one, among names that occur side by side.

    Further words must be the same for two parts: `seg_train` and `seg_test` are parts, while `train_station` and
    `test_tube` are not.
    """
    by_rest: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        part, rest = _take_apart(name)
        if part:
            by_rest[rest][name] = part
    several = [parts for parts in by_rest.values() if len(set(parts.values())) > 1]
    return max(several, key=len, default=by_rest[()])


def _take_apart(name: str) -> tuple[str, tuple[str, ...]]:
    """The part that a name mentions, and its other words, without numbers and words such as `set`."""
    all_words = tuple(words(name))
    if all_words in _PHRASES:
        return _PHRASES[all_words], ()
    parts = {_SPELLINGS[word] for word in all_words if word in _SPELLINGS}
    rest = tuple(word for word in all_words if not (word in _SPELLINGS or word in _FILLERS or word.isdigit()))
    return parts.pop() if len(parts) == 1 else "", rest
