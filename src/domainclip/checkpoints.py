"""Finding a network's weights among the other things that a training script saves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from domainclip.errors import require
from domainclip.tensors import read_weights

USUAL_KEYS = ("state_dict", "model", "model_state_dict")
_WRAPPERS = ("module", "_orig_mod")  # DistributedDataParallel and torch.compile, around the network or a part of it
_DEEPEST = 3

State = dict[str, Tensor]


def read_state(path: Path, preferred: Sequence[str] = USUAL_KEYS) -> State:
    """The network's tensors under their own names, whatever key and prefix the file has them under.

    They are taken from the first of the `preferred` keys that the file has, or else from its largest set of tensors.
    """
    states = {place: state for place, state in _states(read_weights(path)) if state}
    require(states, f"{path} holds no named tensors.")
    most = max(map(len, states.values()))
    usual: list[tuple[str, ...]] = [place for key in preferred for place in states if place == (key,)]
    places = usual[:1] or [place for place, state in states.items() if len(state) == most]
    names = " and ".join(".".join(place) for place in places)
    require(len(places) == 1, f"{path} holds several networks, {names}. Save the one to use in a file of its own.")
    return _without_prefixes(states[places[0]])


def _states(content: dict[Any, Any], place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], State]]:
    named = {key: value for key, value in content.items() if isinstance(key, str)}  # an optimiser's are numbered
    yield place, {key: value for key, value in named.items() if isinstance(value, Tensor)}
    for key, value in named.items():
        if isinstance(value, dict) and len(place) < _DEEPEST:
            yield from _states(value, (*place, key))


def _without_prefixes(state: State) -> State:
    """Drop the wrappers' names, and a start that all names share, such as the "model." of a Lightning module."""
    names = [[part for part in key.split(".") if part not in _WRAPPERS] for key in state]
    while all(len(parts) > 1 and parts[0] == names[0][0] for parts in names):
        names = [parts[1:] for parts in names]
    return dict(zip(map(".".join, names), state.values(), strict=True))
