"""The classes' sentences as token ids, and how they are laid out for the text tower.

Where attention is causal, nothing after an end token matters, and a prefix that all sentences share has the same
value in all of them. A row therefore holds that prefix once, followed by the remainders of many sentences, under a
mask that shows each remainder only the prefix and itself. BERT's sentences share a row but no prefix. SigLIP's
attend to their padding, so each keeps a whole row.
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


class Reading(NamedTuple):
    """How a text tower reads a sentence, which decides the work that can be left out."""

    context_length: int
    pad: int
    is_causal: bool
    sees_padding: bool
    pooled: int | None  # the position of the token that gives the feature, or None for the end token


class Padded(NamedTuple):
    """Every sentence at the tower's full length, as open_clip runs it."""

    ids: Tensor  # [classes, context length]
    slots: tuple[Tensor, ...]  # where those are negative
    token_positions: Tensor  # [classes, longest sentence]


@dataclass(frozen=True)
class Layout:
    """Rows of equal length. A cell is a position in the rows laid end to end."""

    ids: Tensor  # [rows, length]
    positions: Tensor  # [rows, length], within the sentence
    mask: Tensor  # [rows, 1, length, length], added to the attention scores
    slot_cells: Tensor  # the cells that are filled from a prompt
    slot_rows: Tensor  # the prompt's row for each of those cells
    token_cells: Tensor  # [classes, longest sentence]
    ends: Tensor  # [rows, most sentences in a row], where the pooled tokens are
    end_order: Tensor  # [classes], into the flattened `ends`


class Sentences:
    """One sentence for each class. The id -1 - n stands for row n of a prompt."""

    def __init__(self, ids: Sequence[Sequence[int]], precision: Precision, reading: Reading) -> None:
        self.ids = ids
        self.lengths = torch.tensor([len(sentence) for sentence in ids], device=precision.device)
        self.prompt_rows = max(0, -min(map(min, ids)))
        self._precision, self._reading = precision, reading

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def packed(self) -> Layout:
        if self._reading.sees_padding:
            return self.one_per_row
        columns = zip(*(sentence[:-1] for sentence in self.ids), strict=False) if self._reading.is_causal else ()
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

    @cached_property
    def padded(self) -> Padded:
        ids = torch.tensor([self._with_padding(sentence) for sentence in self.ids], device=self._precision.device)
        positions = _padded([self._token_positions(sentence) for sentence in self.ids])
        return Padded(ids, torch.where(ids < 0), positions.to(ids.device))

    def _with_padding(self, sentence: Sequence[int]) -> list[int]:
        return [*sentence, *[self._reading.pad] * (self._reading.context_length - len(sentence))]

    def _token_positions(self, sentence: Sequence[int]) -> list[int]:
        """One position for each token. The pooled one comes last, so that a method finds it in the same place."""
        end = len(sentence) - 1
        pooled = end if self._reading.pooled is None else self._reading.pooled
        return [*(position for position in range(len(sentence)) if position != min(pooled, end)), pooled]

    def _lay_out(self, rows: list[list[int]], prefix: int) -> Layout:
        cells_of_rows, columns_of_sentences = [], []
        for row in rows:
            cells = [(_PREFIX, position, token) for position, token in enumerate(self.ids[0][:prefix])]
            for index in row:
                sentence = self.ids[index]
                remainder = list(enumerate(self._with_padding(sentence) if self._reading.sees_padding else sentence))
                remainder = remainder[prefix:]
                columns = [*range(prefix), *range(len(cells), len(cells) + len(remainder))]
                columns_of_sentences.append([columns[position] for position in self._token_positions(sentence)])
                cells += [(index, position, token) for position, token in remainder]
            cells_of_rows.append(cells)
        length, most = max(map(len, cells_of_rows)), max(map(len, rows))
        padded = [cells + [(_PADDING, 0, 0)] * (length - len(cells)) for cells in cells_of_rows]
        owners, positions, ids = torch.tensor(padded).unbind(-1)

        visible = (owners[:, :, None] == owners[:, None]) | (owners[:, None] == _PREFIX)
        visible = visible.tril() if self._reading.is_causal else visible
        mask = torch.where(visible, 0, -math.inf)[:, None].to(self._precision.dtype)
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
