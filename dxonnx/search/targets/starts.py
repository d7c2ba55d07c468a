"""The seeds that a model's targets can be searched from, and which of them is nearest to each."""

import numpy as np
import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion
from dxonnx.inputs.form import Array
from dxonnx.models.activations import Activations

_MOST_SEEDS = 2048
_MOST_VALUES = 30_000_000
"""Readings are kept of a sample of the seeds, so that memory and the work for each target stay bounded."""
_VALUES_AT_ONCE = 2_000_000


class StartSeeds:
    """Keeps one criterion's readings of a sample of the seeds, to tell which is nearest to a cell."""

    def __init__(self, criterion: Criterion) -> None:
        self._criterion = criterion
        neurons = sum(criterion.subject.sizes)
        self._room = max(min(_MOST_SEEDS, _MOST_VALUES // neurons), 1)
        self._parts: list[Tensor] = []
        self.seeds = np.zeros(0, np.intp)
        self.active = torch.zeros(neurons, dtype=torch.bool, device=criterion.subject.device)
        """The neurons that were anything but 0 on some seed."""

    def add(self, seeds: Array, activations: Activations, searchable: Array) -> None:
        """Measures a batch of seeds. They have to come in a random order, since the first are kept."""
        self.active |= (activations.raw != 0).any(dim=0)
        rows = np.flatnonzero(searchable)[: self._room - len(self.seeds)]
        if len(rows):
            self._parts.append(self._criterion.readings(activations)[rows])
            self.seeds = np.append(self.seeds, seeds[rows])

    @property
    def readings(self) -> Tensor:
        """Gives the criterion's readings, with a row for each of `seeds`."""
        if len(self._parts) > 1:
            self._parts = [torch.cat(self._parts)]
        return self._parts[0]

    def shortfalls(self, cells: Array) -> Array:
        """Gives how far each seed is from each cell, as `(seeds, cells)`, and infinity where it has no reading."""
        wanted = torch.from_numpy(cells).to(self.readings.device)
        rows = max(_VALUES_AT_ONCE // max(self.readings.shape[1], len(cells)), 1)
        parts = [
            self._criterion.shortfall(part, wanted.expand(len(part), -1), part) for part in self.readings.split(rows)
        ]
        return torch.cat(parts).nan_to_num(torch.inf, torch.inf).cpu().numpy()
