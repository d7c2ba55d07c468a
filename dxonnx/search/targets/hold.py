"""The second half of a target's search: pushes the models apart while the input keeps covering the target."""

import numpy as np
import torch
from torch import Tensor

from dxonnx.constraints.base import per_row
from dxonnx.inputs.form import Array
from dxonnx.runs.records import Target
from dxonnx.search.attack import Settled
from dxonnx.search.attacks.margin import push_nearest
from dxonnx.search.batch import choose
from dxonnx.search.gradients import gradient_of, unit
from dxonnx.search.targets.base import SURE, Position, TargetAttack, TargetState
from dxonnx.search.verifier import Candidates
from dxonnx.tasks.objective import ObjectiveValue

_HALVINGS = 6
"""They find the target's share of a step to one part in 64."""


class HoldAttack(TargetAttack[TargetState]):
    """Pushes the models apart while it keeps a target covered.

    A row ends with a disagreement that covers its target or, at its last step, with the one that came nearest.

    Either is kept only if it covers something new.
    """

    state = TargetState

    def climb(self, batch: TargetState, position: Position) -> None:
        push = self._push(batch, position)
        towards_target = position.towards_target()
        apart = gradient_of(push.value, position.x)
        with torch.no_grad():
            shortfall = position.shortfall.nan_to_num(torch.inf)
            # Scores that are not finite are a finding too.
            better = (push.gap.nan_to_num(-1.0) <= 0) & (shortfall < batch.least)
            batch.candidates = choose(better, batch.moves, batch.candidates)
            batch.least = torch.where(better, shortfall, batch.least)
            last = batch.age >= batch.steps - 1
            batch.ready = (batch.least < SURE) | (last & batch.least.isfinite())
            if apart is None:
                batch.hopeless = batch.full(True)
            else:
                batch.moves = self._step(batch, position, self.with_momentum(batch, apart), towards_target)

    def _push(self, batch: TargetState, position: Position) -> ObjectiveValue:
        """Runs the other models too, and gives the objective of pushing them all apart."""
        context = self.context
        extras = context.extras(batch.index)
        scores = {self.targets.model: position.activations.scores}
        for model in context.with_gradients:
            if model not in scores:
                scores[model] = context.torch_model(model).scores(position.x, extras)
        return push_nearest(context, context.oracle.objective, dict(sorted(scores.items())), batch.reference)

    def _step(self, batch: TargetState, position: Position, apart: Tensor, towards_target: Tensor) -> Tensor:
        """Gives the target the least share of the step that its gradient says will hold it, found by bisection.

        In a narrow cell the share may be below 0, to make up for a push that would carry the input out at the far side.
        """
        size = self.schedule.size(batch)
        pull = unit(towards_target)
        needed = position.shortfall + self.criterion.depth

        def moved(share: Tensor) -> Tensor:
            share = per_row(share, pull)
            return self.moved(batch, (1 - share.abs()) * apart + share * pull, size)

        low = batch.full(-1.0 if self.criterion.two_sided else 0.0)
        high = batch.full(1.0)
        for _ in range(_HALVINGS + self.criterion.two_sided):
            share = (low + high) / 2
            holds = self.gain(batch, moved(share), position.x, towards_target) >= needed
            low = torch.where(holds, low, share)
            high = torch.where(holds, share, high)
        return moved(high)

    def settle(self, batch: TargetState, rows: Array, candidates: Candidates) -> Settled:
        subject = self.criterion.subject
        target_indexes = batch.target[rows]
        aims = [
            Target(model=subject.name, criterion=self.criterion.name, cell=cell)
            for cell in self.targets.cells[target_indexes].tolist()
        ]
        over = self.tools.recorder.record_aimed(self.progress, candidates, aims, self.targets.steps[target_indexes])
        judged = self.context.on_device(np.isin(np.arange(len(batch)), rows))
        batch.least = batch.least.masked_fill(judged, torch.inf)
        return Settled(over, np.zeros_like(over))
