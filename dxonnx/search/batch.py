"""The batch that the loop works on: one row for each seed being searched."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dxonnx.constraints.base import per_row
from dxonnx.inputs.form import Array
from dxonnx.streams import Streams, mix


@dataclass(eq=False, repr=False)
class BatchState:
    """An attack that keeps more for each row declares it in a subclass, and fills it in `prepare`.

    Every attribute has one entry a row: it is an array, a tensor, a dict of tensors, or None.
    """

    index: Array
    """Each row's seed."""
    steps_left: Array
    seeds: Tensor
    reference: Tensor
    """What the task remembers of each seed."""
    moves: Tensor
    candidates: Tensor
    """The moves to have judged, in the rows that are `ready`."""
    ready: Tensor
    hopeless: Tensor
    """These rows leave, whatever steps they have left."""
    age: Tensor
    """The steps taken so far, out of `steps`."""
    steps: Tensor
    key: Tensor
    """Names each row's random numbers."""

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Array) -> Self:
        chosen = torch.from_numpy(rows).to(self.seeds.device)
        return self._combined(self, lambda own, _: own[rows], lambda own, _: own.index_select(0, chosen))

    def join(self, other: Self) -> Self:
        return self._combined(other, np.append, lambda own, theirs: torch.cat([own, theirs]))

    def _combined(
        self, other: Self, arrays: Callable[[Array, Array], Array], tensors: Callable[[Tensor, Tensor], Tensor]
    ) -> Self:
        def combine(own: Any, theirs: Any) -> Any:
            if isinstance(own, Tensor):
                return tensors(own, theirs)
            if isinstance(own, dict):
                return {key: combine(value, theirs[key]) for key, value in own.items()}
            return None if own is None else arrays(own, theirs)

        result = copy.copy(self)
        vars(result).update(combine(vars(self), vars(other)))
        return result

    def streams(self) -> Streams:
        """Random numbers of each row's present step."""
        return Streams(lambda: mix(self.key, self.age))

    def full(self, value: float | bool) -> Tensor:
        return torch.full((len(self),), value, device=self.seeds.device)


def choose(mask: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """Row by row."""
    return torch.where(per_row(mask, chosen), chosen, other)
