"""DeepXplore's neuron coverage, and DLFuzz's ways of choosing neurons."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject, aim, every, per_neuron
from dxonnx.models.activations import Activations
from dxonnx.streams import Streams

_FAR = 1e6
_DLFUZZ_NEURONS = 5


class NeuronCoverage(Criterion):
    """Neurons whose scaled value was above the threshold."""

    name = "nc"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, per_neuron(subject))
        self._times = torch.zeros(len(self.covered), device=subject.device)
        self.alive = torch.zeros_like(self.covered)
        """Neurons that were ever anything but 0."""
        weights = [torch.zeros(x.neurons) if x.weights is None else x.weights for x in subject.layers]
        self._weights = torch.cat([each.to(subject.device) for each in weights])

    def cells(self, activations: Activations) -> Tensor:
        scaled = activations.scaled
        return torch.where(scaled > self.subject.settings.neuron_threshold, every(scaled), -1)

    def update(self, activations: Activations, seeds: Activations | None = None) -> Tensor:
        self._times += (activations.scaled > self.subject.settings.neuron_threshold).sum(dim=0)
        self.alive |= (activations.raw != 0).any(dim=0)
        return super().update(activations)

    def choose(self, activations: Activations, streams: Streams) -> Tensor:
        """One uncovered neuron at random, as in the paper."""
        neurons, live = self.pick(every(activations.raw), torch.ones_like(activations.raw), streams)
        return aim(neurons, _FAR, 1, live)

    def choose_by_rules(self, activations: Activations, rules: Sequence[str], streams: Streams) -> Tensor:
        """DLFuzz's choice: several neurons, shared out among its rules, each drawn from that rule's best."""
        off = (activations.scaled.detach() - self.subject.settings.neuron_threshold).abs()
        merits = {"often": self._times, "rarely": -self._times, "weights": self._weights, "threshold": -off}
        chosen = []
        for rule in rules:
            best = merits[rule].expand_as(off).topk(max(off.shape[1] // 10, 1), dim=1).indices
            chosen.append(best.gather(1, streams.integers(best.shape[1], -(-_DLFUZZ_NEURONS // len(rules)))))
        return aim(torch.cat(chosen, dim=1), _FAR, 1)
