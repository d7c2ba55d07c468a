"""The batch that the loop works on: one row for each seed being searched."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.streams import Streams, mix


@dataclass
class Slots:
    """`state` holds whatever an attempt keeps for each row, beside the entries that the loop puts there."""

    index: Array
    """Each row's seed."""
    steps_left: Array
    state: dict[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> Tensor:
        return self.state[name]

    def __setitem__(self, name: str, value: Tensor) -> None:
        self.state[name] = value

    def take(self, rows: Array) -> "Slots":
        chosen = torch.from_numpy(rows).to(self["seeds"].device)
        state = {name: value.index_select(0, chosen) for name, value in self.state.items()}
        return Slots(self.index[rows], self.steps_left[rows], state)

    def join(self, other: "Slots") -> "Slots":
        if not len(self):
            return other
        state = {name: torch.cat([self[name], value]) for name, value in other.state.items()}
        return Slots(np.append(self.index, other.index), np.append(self.steps_left, other.steps_left), state)

    def streams(self) -> Streams:
        """Random numbers of each row's present step."""
        return Streams(lambda: mix(self["key"], self["age"]))

    def full(self, value: float | bool) -> Tensor:
        return torch.full((len(self),), value, device=self["seeds"].device)


def choose(mask: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """Row by row."""
    return torch.where(mask.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, other)
