"""DeepXplore's neuron coverage, and DLFuzz's ways of choosing neurons."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject, column_indexes, layer_scales, per_neuron
from dxonnx.models.activations import Activations
from dxonnx.streams import Streams

_DLFUZZ_NEURONS = 5
"""As its authors chose."""
_BEST_OF = 10
"""A rule draws from its best neuron in so many, so that the seeds don't all get the same ones."""


class NeuronCoverage(Criterion):
    """Covers each neuron whose scaled value has been above the threshold."""

    name = "nc"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, per_neuron(subject))
        self._times = torch.zeros(len(self.covered), device=subject.device)
        self.alive = torch.zeros_like(self.covered)
        """Neurons that were ever anything but 0."""
        weights = [torch.zeros(x.neurons) if x.weights is None else x.weights for x in subject.layers]
        self._weights = torch.cat([of_layer.to(subject.device) for of_layer in weights])

    def cells(self, activations: Activations) -> Tensor:
        scaled = activations.scaled
        return torch.where(scaled > self.subject.settings.neuron_threshold, column_indexes(scaled), -1)

    def update(self, activations: Activations, seeds: Activations | None = None) -> Tensor:
        self._times += (activations.scaled > self.subject.settings.neuron_threshold).sum(dim=0)
        self.alive |= (activations.raw != 0).any(dim=0)
        return super().update(activations)

    def fork(self) -> Self:
        forked = super().fork()
        forked._times = self._times.clone()
        forked.alive = self.alive.clone()
        return forked

    def readings(self, activations: Activations) -> Tensor:
        """Gives the scaled values. A neuron that is off reads as its input, which is below 0 and has a gradient."""
        below = activations.before / layer_scales(self.subject, activations.before)
        return torch.where(activations.off & (activations.scaled == 0), below, activations.scaled)

    def shortfall(self, readings: Tensor, cells: Tensor, of_seeds: Tensor) -> Tensor:
        return self.subject.settings.neuron_threshold - readings.gather(1, cells)

    def neurons(self, cells: Tensor) -> Tensor:
        return cells

    def effort(self, readings: Tensor, cells: Tensor) -> Tensor:
        """Makes any uncovered neuron as likely as another, as in the paper."""
        return torch.ones_like(cells, dtype=readings.dtype)

    def choose_by_rules(self, readings: Tensor, rules: Sequence[str], streams: Streams) -> Tensor:
        """Chooses several neurons as DLFuzz does: shared out among its rules, each drawn from that rule's best."""
        off = (readings - self.subject.settings.neuron_threshold).abs()
        merits = {"often": self._times, "rarely": -self._times, "weights": self._weights, "threshold": -off}
        chosen = []
        for rule in rules:
            best = merits[rule].expand_as(off).topk(max(off.shape[1] // _BEST_OF, 1), dim=1).indices
            chosen.append(best.gather(1, streams.integers(best.shape[1], math.ceil(_DLFUZZ_NEURONS / len(rules)))))
        return torch.cat(chosen, dim=1)
