"""The first half of a target's search: climbs the target alone, through its own model, until an input covers it."""

import numpy as np
import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.search.ascent import StepSchedule
from dxonnx.search.batch import choose
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.targets.base import SURE, Position, TargetAttack, Targets, TargetState
from dxonnx.search.tools import SearchTools

_STEPS_BEFORE_GIVING_UP = 3
"""The first steps are too bold to show how much is left to gain."""
_FADING = 0.7
"""At each step, an earlier gain counts this much less."""


class ReachState(TargetState):
    """What `ReachAttack` keeps for each row."""

    recent_gain: Tensor
    active: Tensor
    """Whether the target's neuron was ever anything but 0."""


class ReachAttack(TargetAttack[ReachState]):
    """Climbs until each target is covered. It makes no findings: its results are `least`, `active` and `moves`."""

    state = ReachState

    def __init__(
        self,
        tools: SearchTools,
        progress: ConstraintProgress,
        targets: Targets,
        schedule: StepSchedule,
        patience: float,
    ) -> None:
        """A row is dropped once its shortfall is more than `patience` times its recent gain."""
        count = len(targets.cells)
        super().__init__(tools, progress, targets, np.arange(count), schedule)
        self._patience = patience
        self.least = np.full(count, np.nan)
        """NaN for a target that the time left no room for."""
        self.active = np.zeros(count, bool)
        self.moves: dict[int, Tensor] = {}
        """For the targets that were reached."""

    def prepare(self, batch: ReachState, work_rows: Array) -> None:
        super().prepare(batch, work_rows)
        batch.recent_gain = batch.full(0.0)
        batch.active = batch.full(False)

    def climb(self, batch: ReachState, position: Position) -> None:
        gradient = position.towards_target()
        with torch.no_grad():
            shortfall = position.shortfall.nan_to_num(torch.inf)
            self._watch(batch, position, shortfall)
            direction = self.with_momentum(batch, gradient)
            size = self.schedule.size(batch)
            # No further than it takes: a long step jumps over a narrow cell, and uses up the room for a disagreement.
            gain = self.gain(batch, self.moved(batch, direction, size), position.x, gradient)
            needed = (shortfall + self.criterion.depth) / gain
            batch.moves = self.moved(batch, direction, size * torch.where(gain > 0, needed.clamp(0, 1), 1))

    def _watch(self, batch: ReachState, position: Position, shortfall: Tensor) -> None:
        """Keeps each row's nearest move so far, and ends the rows that have arrived or stalled."""
        neurons = self.criterion.neurons(batch.cell[:, None])
        batch.active = batch.active | (neurons is None or position.activations.raw.gather(1, neurons)[:, 0] != 0)
        gained = (batch.least - shortfall).nan_to_num(0, 0).clamp(min=0)
        batch.recent_gain = torch.maximum(_FADING * batch.recent_gain, gained)
        batch.candidates = choose(shortfall < batch.least, batch.moves, batch.candidates)
        batch.least = batch.least.minimum(shortfall)
        stalled = (batch.age >= _STEPS_BEFORE_GIVING_UP) & (batch.least > self._patience * batch.recent_gain)
        batch.hopeless = stalled | (batch.least < SURE)

    def retire(self, batch: ReachState, rows: Array) -> None:
        targets = batch.target[rows]
        self.least[targets] = batch.least.cpu().numpy()[rows]
        self.active[targets] = batch.active.cpu().numpy()[rows]
        for row, target in zip(rows.tolist(), targets.tolist(), strict=True):
            if self.least[target] < 0:
                self.moves[target] = batch.candidates[row].clone()
