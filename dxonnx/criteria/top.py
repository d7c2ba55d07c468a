"""DeepGauge's criteria on each layer's k highest neurons. Of equal neurons, the first ranks higher."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject, column_indexes, layer_scales, per_neuron, pick
from dxonnx.criteria.state import State
from dxonnx.models.activations import Activations
from dxonnx.streams import Streams, mix


def _top_neurons(subject: Subject, raw: Tensor) -> Tensor:
    """Gives every layer's top neurons, `(batch, any)`, by their index among all neurons."""
    chosen = []
    start = 0
    for values in raw.split(subject.sizes, dim=1):
        chosen.append(values.argsort(dim=1, descending=True, stable=True)[:, : subject.settings.top_k] + start)
        start += values.shape[1]
    return torch.cat(chosen, dim=1)


class _Ranked(Criterion):
    """A criterion on which neurons are the highest of their layers."""

    def readings(self, activations: Activations) -> Tensor:
        """Gives how far each neuron is ahead of the one that it has to beat to be among the top."""
        top_k = self.subject.settings.top_k
        raw = activations.raw
        to_beat = []
        for values in raw.split(self.subject.sizes, dim=1):
            if values.shape[1] <= top_k:
                to_beat.append(values.detach() - 1)
                continue
            last_in, first_out = values.topk(top_k + 1, dim=1).values[:, -2:].split(1, dim=1)
            to_beat.append(torch.where(values >= last_in, first_out, last_in))
        # A neuron that is off reads as its input, which has a gradient.
        effective = torch.where(activations.off, activations.before, raw)
        return (effective - torch.cat(to_beat, dim=1)) / layer_scales(self.subject, raw)

    def shortfall(self, readings: Tensor, cells: Tensor, of_seeds: Tensor) -> Tensor:
        return -readings.gather(1, cells)


class TopNeurons(_Ranked):
    """Covers each neuron that has been among its layer's top k."""

    name = "tknc"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, per_neuron(subject))

    def cells(self, activations: Activations) -> Tensor:
        return _top_neurons(self.subject, activations.raw)

    def neurons(self, cells: Tensor) -> Tensor:
        return cells


class TopPatterns(_Ranked):
    """Counts the distinct tuples of the layers' top sets. A cell is a 63-bit hash of one.

    There is no list of the tuples that are missing, so its term aims at neurons, as that of `tknc` does.
    """

    name = "tknp"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, ())
        self._seen: set[int] = set()

    def cells(self, activations: Activations) -> Tensor:
        return mix(_top_neurons(self.subject, activations.raw), 0).sum(dim=1, keepdim=True) & (2**63 - 1)

    def update(self, activations: Activations, seeds: Activations | None = None) -> Tensor:
        patterns = self.cells(activations)[:, 0].tolist()
        new = torch.tensor([pattern not in self._seen for pattern in patterns], device=self.subject.device)
        self._seen.update(patterns)
        return new

    def state(self) -> State:
        return State(self.subject.name, self.name, (), np.array(sorted(self._seen), np.int64))

    def restore(self, state: State) -> None:
        self._seen = set(self.state().merge(state).covered.tolist())

    def count(self) -> int:
        return len(self._seen)

    def fork(self) -> Self:
        forked = super().fork()
        forked._seen = set(self._seen)
        return forked

    def choose(self, readings: Tensor, streams: Streams) -> Tensor:
        """Draws a neuron that is not among the input's top ones."""
        return pick(column_indexes(readings), (-readings).masked_fill(readings > 0, torch.inf), streams)
