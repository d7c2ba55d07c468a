"""DeepGauge's criteria on each layer's k highest neurons. Of equal neurons, the first ranks higher."""

import numpy as np
import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject, aim, every, per_neuron
from dxonnx.criteria.state import State
from dxonnx.models.activations import Activations
from dxonnx.streams import Streams, mix


def _top(subject: Subject, raw: Tensor) -> Tensor:
    """`(batch, any)`: every layer's top neurons, by their place among all neurons."""
    chosen, start = [], 0
    for values in raw.split(subject.sizes, dim=1):
        chosen.append(values.argsort(dim=1, descending=True, stable=True)[:, : subject.settings.top_k] + start)
        start += values.shape[1]
    return torch.cat(chosen, dim=1)


def _climb(subject: Subject, raw: Tensor) -> tuple[Tensor, Tensor]:
    """For each neuron, a value that would put it among the top, and the effort of getting there."""
    goals, efforts = [], []
    for values in raw.split(subject.sizes, dim=1):
        last = values.topk(min(subject.settings.top_k, values.shape[1]), dim=1).values[:, -1:]
        spread = values.amax(dim=1, keepdim=True) - values.amin(dim=1, keepdim=True)
        goals.append((last + spread / 2).expand_as(values))
        efforts.append(((last - values) / spread).masked_fill(values >= last, torch.inf))
    return torch.cat(goals, dim=1), torch.cat(efforts, dim=1)


class TopNeurons(Criterion):
    """Neurons that were ever among their layer's top k."""

    name = "tknc"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, per_neuron(subject))

    def cells(self, activations: Activations) -> Tensor:
        return _top(self.subject, activations.raw)

    def choose(self, activations: Activations, streams: Streams) -> Tensor:
        goals, effort = _climb(self.subject, activations.raw)
        neurons, live = self.pick(every(effort), effort, streams)
        return aim(neurons, goals.gather(1, neurons), 1, live)


class TopPatterns(Criterion):
    """How many distinct tuples of the layers' top sets there were. A cell is a 63-bit hash of one."""

    name = "tknp"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, ())
        self._seen: set[int] = set()

    def cells(self, activations: Activations) -> Tensor:
        return mix(_top(self.subject, activations.raw), 0).sum(dim=1, keepdim=True) & (2**63 - 1)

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

    def choose(self, activations: Activations, streams: Streams) -> Tensor:
        goals, effort = _climb(self.subject, activations.raw)
        effort = ((effort + 0.05) * (0.02 + streams.uniform(effort.shape[1]))).nan_to_num(torch.inf, torch.inf)
        least, neurons = effort.min(dim=1, keepdim=True)
        return aim(neurons, goals.gather(1, neurons), 1, least.isfinite())
