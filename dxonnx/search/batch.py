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
    """The rows under search.

    An attack that keeps more for each row declares it in a subclass, and fills it in `prepare`.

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
        """Gives a batch of only these rows."""
        chosen = torch.from_numpy(rows).to(self.seeds.device)
        return self._combined(self, lambda mine, _: mine[rows], lambda mine, _: mine.index_select(0, chosen))

    def join(self, other: Self) -> Self:
        """Gives a batch of this one's rows followed by the other's."""
        return self._combined(other, np.append, lambda mine, theirs: torch.cat([mine, theirs]))

    def _combined(
        self, other: Self, arrays: Callable[[Array, Array], Array], tensors: Callable[[Tensor, Tensor], Tensor]
    ) -> Self:
        """Builds a batch whose every attribute is `arrays` or `tensors` of this batch's and the other's."""

        def combine(mine: Any, theirs: Any) -> Any:
            if isinstance(mine, Tensor):
                return tensors(mine, theirs)
            if isinstance(mine, dict):
                return {key: combine(value, theirs[key]) for key, value in mine.items()}
            return None if mine is None else arrays(mine, theirs)

        result = copy.copy(self)
        vars(result).update(combine(vars(self), vars(other)))
        return result

    def streams(self) -> Streams:
        """Gives the random numbers of each row's present step."""
        return Streams(lambda: mix(self.key, self.age))

    def full(self, value: float | bool) -> Tensor:
        """Gives a `(batch,)` tensor filled with `value`."""
        return torch.full((len(self),), value, device=self.seeds.device)


def choose(mask: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """Takes each row from `chosen` where `mask` `(batch,)` is true, and else from `other`."""
    return torch.where(per_row(mask, chosen), chosen, other)
