"""Aims at many uncovered cells of every model at once, for criteria that have too many to search for one by one."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from dxonnx.constraints.base import GradientStep, per_row
from dxonnx.criteria.base import Criterion
from dxonnx.inputs.form import Array
from dxonnx.runs.records import Target
from dxonnx.search.ascent import Schedule
from dxonnx.search.attack import Attack, Settled
from dxonnx.search.attacks.margin import push_nearest
from dxonnx.search.batch import BatchState, choose
from dxonnx.search.gradients import gradient_of, unit
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates

STEPS = 8
_SCHEDULE = Schedule(first_size=1.2, last_size=0.25, explore=True)
_CELLS_A_ROW = 1024
"""Of each model. Every row draws its own, so the rows of a batch go different ways."""
_SOFTNESS = 0.07
"""A cell with a shortfall of a few times this still pulls."""
_PUSH_WHILE_AGREED = 1.5
_PUSH_ONCE_APART = 0.4
"""The weight of the disagreement, against 1 for the cells."""


class SweepState(BatchState):
    cells: dict[int, Tensor]
    seed_readings: dict[int, Tensor]
    """Both by model."""
    most: Tensor
    """The soft count of cells that `candidates` reach."""
    velocity: Tensor


class Sweep(Attack[SweepState]):
    """Climbs a soft count of uncovered cells and the disagreement. A row ends with its best disagreement."""

    state = SweepState
    budgeted = False

    def __init__(
        self,
        tools: SearchTools,
        progress: ConstraintProgress,
        criteria: Mapping[int, Criterion],
        uncovered: Mapping[int, Array],
    ) -> None:
        """Both are by model. `progress.cycle` tells a seed's sweeps apart."""
        super().__init__(tools, progress)
        self._criteria = criteria
        self._uncovered = {model: self.context.on_device(cells) for model, cells in uncovered.items()}

    def prepare(self, batch: SweepState, places: Array) -> None:
        streams = batch.streams()
        batch.cells = {model: own[streams.integers(len(own), _CELLS_A_ROW)] for model, own in self._uncovered.items()}
        batch.seed_readings = {}
        batch.most = batch.full(-1.0)
        batch.velocity = torch.zeros_like(batch.seeds)
        extras = self.context.extras(batch.index)
        for model, criterion in self._criteria.items():
            activations = self.context.torch_model(model).activations(batch.seeds, extras, before=True)
            batch.seed_readings[model] = criterion.readings(activations)
        self.tools.usage.queries += len(batch)

    def _forward(self, batch: SweepState, x: Tensor) -> tuple[dict[int, Tensor], Tensor]:
        """The scores by model, and an estimate of how many uncovered cells each row reaches."""
        extras = self.context.extras(batch.index)
        scores = {}
        count = batch.full(0.0)
        for model in self.context.with_gradients:
            torch_model = self.context.torch_model(model)
            if model not in self._criteria:
                scores[model] = torch_model.scores(x, extras)
                continue
            criterion = self._criteria[model]
            activations = torch_model.activations(x, extras, before=True)
            scores[model] = activations.scores
            shortfall = criterion.shortfall(
                criterion.readings(activations), batch.cells[model], batch.seed_readings[model]
            )
            reached = (-shortfall.nan_to_num(torch.inf) / _SOFTNESS).sigmoid()
            count = count + reached.mean(dim=1) * len(self._uncovered[model])
        return scores, count

    def advance(self, batch: SweepState) -> None:
        x = self.constraint.apply(batch.seeds, batch.moves).requires_grad_()
        with self.tools.usage.in_torch(), torch.enable_grad():
            scores, count = self._forward(batch, x)
            push = push_nearest(self.context, scores, batch.reference)
            wider = gradient_of(count, x, keep_graph=True)
            apart = gradient_of(push.value, x)
        # Scores that are not finite are a finding too.
        disagree = push.gap.nan_to_num(-1.0) <= 0
        better = disagree & (count > batch.most)
        batch.candidates = choose(better, batch.moves, batch.candidates)
        batch.most = torch.where(better, count.detach(), batch.most)
        batch.ready = (batch.age >= batch.steps - 1) & (batch.most >= 0)
        if wider is None or apart is None:
            batch.hopeless = batch.full(True)
            return
        weight = torch.where(disagree, _PUSH_ONCE_APART, _PUSH_WHILE_AGREED)
        direction = unit(wider) + per_row(weight, apart) * unit(apart)
        batch.velocity = _SCHEDULE.momentum * self.constraint.smooth * batch.velocity + direction
        step = GradientStep(batch.velocity, _SCHEDULE.size(batch), batch.age == 0, _SCHEDULE.explore)
        batch.moves = self.constraint.step(batch.seeds, batch.moves, step, batch.streams())

    def settle(self, batch: SweepState, rows: Array, candidates: Candidates) -> Settled:
        aims = [Target(criterion=self.context.criterion)] * len(rows)
        over = self.tools.recorder.record_aimed(self.progress, candidates, aims, np.full(len(rows), STEPS))
        return Settled(over, np.zeros_like(over))
