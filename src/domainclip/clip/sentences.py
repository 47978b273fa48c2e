"""The classes' sentences as token ids, and how they are laid out for the text tower.

Attention in the text tower is causal, so nothing after an end token matters, and a prefix that all sentences
share has the same value in all of them. A row therefore holds that prefix once, followed by the remainders
of many sentences, under a mask that shows each remainder only the prefix and itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from domainclip.precision import Precision

# Attention within a row is quadratic. Rows of about this many tokens keep the cost linear in the classes.
ROW_LENGTH = 128
_PREFIX, _PADDING = -1, -2


class Slots(NamedTuple):
    """Places in a sentence for `length` rows of a learned prompt, from row `first` on."""

    length: int
    first: int = 0


Part = str | Slots | list[int]
"""Words, places for a prompt, or token ids."""


@dataclass(frozen=True)
class Layout:
    """Rows of equal length. A cell is a position in the rows laid end to end."""

    ids: Tensor  # [rows, length]
    positions: Tensor  # [rows, length], within the sentence
    mask: Tensor  # [rows, 1, length, length], added to the attention scores
    slot_cells: Tensor  # the cells that are filled from a prompt
    slot_rows: Tensor  # the prompt's row for each of those cells
    token_cells: Tensor  # [classes, longest sentence]
    ends: Tensor  # [rows, most sentences in a row], where the end tokens are
    end_order: Tensor  # [classes], into the flattened `ends`


class Sentences:
    """One sentence for each class. The id -1 - n stands for row n of a prompt."""

    def __init__(self, ids: Sequence[Sequence[int]], precision: Precision) -> None:
        self.ids = ids
        self.lengths = torch.tensor([len(sentence) for sentence in ids], device=precision.device)
        self.prompt_rows = max(0, -min(map(min, ids)))
        self._precision = precision

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def packed(self) -> Layout:
        columns = zip(*(sentence[:-1] for sentence in self.ids), strict=False)
        prefix = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
        starts = [0]
        for sentence in self.ids:
            starts.append(starts[-1] + len(sentence) - prefix)
        share = starts[-1] / math.ceil(starts[-1] / ROW_LENGTH)
        rows = groupby(range(len(self)), key=lambda index: starts[index] // share)
        return self._lay_out([list(row) for _, row in rows], prefix)

    @cached_property
    def one_per_row(self) -> Layout:
        return self._lay_out([[index] for index in range(len(self))], prefix=0)

    def _lay_out(self, rows: list[list[int]], prefix: int) -> Layout:
        cells_of_rows, columns_of_sentences = [], []
        for row in rows:
            cells = [(_PREFIX, position, token) for position, token in enumerate(self.ids[0][:prefix])]
            for index in row:
                remainder = list(enumerate(self.ids[index]))[prefix:]
                columns_of_sentences.append([*range(prefix), *range(len(cells), len(cells) + len(remainder))])
                cells += [(index, position, token) for position, token in remainder]
            cells_of_rows.append(cells)
        length, most = max(map(len, cells_of_rows)), max(map(len, rows))
        padded = [cells + [(_PADDING, 0, 0)] * (length - len(cells)) for cells in cells_of_rows]
        owners, positions, ids = torch.tensor(padded).unbind(-1)

        visible = (owners[:, :, None] == owners[:, None]) | (owners[:, None] == _PREFIX)
        mask = torch.where(visible.tril(), 0, -math.inf)[:, None].to(self._precision.dtype)
        (slot_cells,) = torch.where(ids.flatten() < 0)
        row_of = torch.tensor([number for number, row in enumerate(rows) for _ in row])
        tensors = (
            ids.clamp(min=0),
            positions,
            mask,
            slot_cells,
            -1 - ids.flatten()[slot_cells],
            _padded(columns_of_sentences) + row_of[:, None] * length,
            _padded([[columns_of_sentences[index][-1] for index in row] for row in rows]),
            torch.tensor([place for row in rows for place in range(len(row))]) + row_of * most,
        )
        return Layout(*(tensor.to(self._precision.device) for tensor in tensors))


def _padded(rows: list[list[int]]) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
