"""Replaying a step's forward and backward pass as one CUDA graph. At batch 4 a GPU mostly waits for launches."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from domainclip.data.batches import Batch
from domainclip.engine.trainer import Trainer

Gradients = tuple[Mapping[str, Tensor], Sequence[Tensor | None]]
"""The terms of the loss, and a gradient for each parameter."""

_EAGER_STEPS = 2  # libraries pick their kernels and take their workspaces at first use, which cannot be captured


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Batch
    result: Gradients
    attributes: Mapping[str, Tensor]


class Graphed:
    """Runs `differentiate` as a CUDA graph, which is captured once for each batch size."""

    def __init__(self, differentiate: Callable[[Batch], Gradients], trainer: Trainer) -> None:
        self._differentiate, self._trainer = differentiate, trainer
        self._steps: Counter[int] = Counter()
        self._captured: dict[int, _Captured] = {}
        self._stream = torch.cuda.Stream()

    def __call__(self, batch: Batch) -> Gradients:
        size = len(batch.labels)
        self._steps[size] += 1
        if self._steps[size] <= _EAGER_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                result = self._differentiate(batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return result
        if size not in self._captured:
            self._captured[size] = self._capture(batch)
        graph, inputs, (terms, gradients), attributes = self._captured[size]
        for fixed, latest in zip(inputs, batch, strict=True):
            fixed.copy_(latest)
        self._trainer.before_replay(inputs)
        graph.replay()
        vars(self._trainer).update(attributes)
        return {name: term.clone() for name, term in terms.items()}, gradients

    def _capture(self, batch: Batch) -> _Captured:
        graph, inputs, before = torch.cuda.CUDAGraph(), Batch(*map(torch.clone, batch)), dict(vars(self._trainer))
        self._trainer.before_replay(inputs)
        # The loader's thread goes on pinning memory meanwhile.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            result = self._differentiate(inputs)
        # A replay runs no Python, so what `loss` leaves on the trainer for `after_step` has to be put back.
        left = {name: value for name, value in vars(self._trainer).items() if value is not before.get(name)}
        return _Captured(graph, inputs, result, left)
