"""The colours of a map's classes."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import is_color_like, to_rgb
from numpy.typing import NDArray

from domainclip.data.listing import examples
from domainclip.data.names import name_key, words
from domainclip.errors import require

# The shades of a kind of cover, by the words that name it. The classes of one kind take them in turn.
_USUAL = {
    "water sea ocean lake river pond reservoir lagoon bay canal stream harbor harbour": "1f63c6 5aa9e6 0b3c8c 9fd0f5",
    "forest woodland wood tree coniferous deciduous broadleaf mangrove": "1e7a34 0f4d22 4aa356 2f9e7a",
    "grass grassland pasture meadow herbaceous vegetation lawn park shrub shrubland scrub": "a4d466 7d9a3c cfe8a0",
    "crop cropland agriculture agricultural farmland field arable orchard vineyard": "f2cf4a e08f2a f7e8a1",
    "urban built building residential settlement city town village": "d6332b f28e85 8f1d18",
    "industrial commercial": "8e44ad c39bd3",
    "road highway freeway motorway runway railway": "4d4d4d 8c8c8c",
    "bare barren soil sand desert beach rock": "c9a778 8c6a43 e8d7b5",
    "wetland marsh swamp bog": "3cb8b0 1d7f7a",
    "snow ice glacier cloud": "f0f0f5 d0d8e4",
}
_NEGATIONS = {"no", "non", "not", "without"}
_LEAST_DISTANCE = 45  # in RGB, between a further colour and one that has a meaning


def class_colours(labels: Sequence[str], names: Sequence[str], given: Mapping[str, str]) -> NDArray[np.uint8]:
    """RGBA for no data, and then for each class. `names` are the labels as they read in prompts."""
    numbers, chosen = {name_key(label): number for number, label in enumerate(labels)}, {}
    for label, colour in given.items():
        require(
            name_key(label) in numbers, f"There is a colour for {label!r}, but the classes are: {examples(labels, 30)}."
        )
        require(is_color_like(colour), f"The colour of {label!r} is {colour!r}, but must be like #1e7a34 or darkgreen.")
        chosen[numbers[name_key(label)]] = np.rint(255 * np.array(to_rgb(colour)))
    kinds = {word: shades for kind, text in _USUAL.items() for shades in [text.split()] for word in kind.split()}
    for number, name in enumerate(names):
        # In English the last word says what something is, as in "river forest".
        own = [] if _NEGATIONS.intersection(words(name)) or number in chosen else words(name)[::-1]
        if shades := next(filter(None, (kinds.get(word) or kinds.get(word.removesuffix("s")) for word in own)), None):
            chosen[number] = np.array(list(bytes.fromhex(shades.pop(0))))
    others = _other_colours(len(labels))
    are_far = [all(np.linalg.norm(own - taken) > _LEAST_DISTANCE for taken in chosen.values()) for own in others]
    free = chain(others[are_far], others[np.logical_not(are_far)])
    colours = [(*(chosen[number] if number in chosen else next(free)), 255) for number in range(len(labels))]
    return np.array([(0, 0, 0, 0), *colours], np.uint8)


def _other_colours(classes: int) -> NDArray[np.int_]:
    if classes > 60:
        return colormaps["turbo"].resampled(classes)(np.arange(classes), bytes=True)[:, :3].astype(int)
    paired = [colormaps[name](np.arange(20), bytes=True) for name in ("tab20", "tab20b", "tab20c")]
    return np.concatenate([paired[0][::2], paired[0][1::2], *paired[1:]])[:, :3].astype(int)
