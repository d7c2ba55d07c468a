"""Aims at many uncovered cells of every model at once, for criteria that have too many to search for one by one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dxonnx.constraints.base import GradientStep, per_row
from dxonnx.criteria.base import Criterion
from dxonnx.inputs.form import Array
from dxonnx.runs.records import MultiTargetBatch, Target
from dxonnx.runs.writer import RunWriter
from dxonnx.search.ascent import StepSchedule
from dxonnx.search.attack import Attack, Settled, Work
from dxonnx.search.attacks.margin import push_nearest
from dxonnx.search.batch import BatchState, choose
from dxonnx.search.gradients import gradient_of, unit
from dxonnx.search.guide import CoverageGuide
from dxonnx.search.loop import Loop
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.targets.target_queue import TargetQueue
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates

STEPS = 8
_SCHEDULE = StepSchedule(first_size=1.2, last_size=0.25, explore=True)
_CELLS_A_ROW = 1024
"""Of each model. Every row draws its own, so the rows of a batch go different ways."""
_SOFTNESS = 0.07
"""A cell with a shortfall of a few times this still pulls."""
_PUSH_WHILE_AGREED = 1.5
_PUSH_ONCE_APART = 0.4
"""The weight of the disagreement, against 1 for the cells."""
_MANY_CELLS = 2000
"""Fewer uncovered cells than this, in all the models, are better searched for one by one."""
_LEAST_GAIN = 0.15
"""In cells a step: about what the searches for single cells gain."""


class MultiTargetState(BatchState):
    """What the attack keeps for each row."""

    cells: dict[int, Tensor]
    seed_readings: dict[int, Tensor]
    """Both by model."""
    most: Tensor
    """The soft count of cells that `candidates` reach."""
    velocity: Tensor


class MultiTargetAttack(Attack[MultiTargetState]):
    """Climbs a soft count of uncovered cells and the disagreement. A row ends with its best disagreement."""

    state = MultiTargetState
    budgeted = False

    def __init__(
        self,
        tools: SearchTools,
        progress: ConstraintProgress,
        criteria: Mapping[int, Criterion],
        uncovered: Mapping[int, Array],
    ) -> None:
        """Takes `criteria` and their `uncovered` cells by model. `progress.cycle` tells a seed's tries apart."""
        super().__init__(tools, progress)
        self._criteria = criteria
        self._uncovered = {model: self.context.on_device(cells) for model, cells in uncovered.items()}

    def prepare(self, batch: MultiTargetState, work_rows: Array) -> None:
        streams = batch.streams()
        batch.cells = {
            model: cells[streams.integers(len(cells), _CELLS_A_ROW)] for model, cells in self._uncovered.items()
        }
        batch.seed_readings = {}
        batch.most = batch.full(-1.0)
        batch.velocity = torch.zeros_like(batch.seeds)
        extras = self.context.extras(batch.index)
        for model, criterion in self._criteria.items():
            activations = self.context.torch_model(model).activations(batch.seeds, extras, before=True)
            batch.seed_readings[model] = criterion.readings(activations)
        self.tools.usage.queries += len(batch)

    def _forward(self, batch: MultiTargetState, x: Tensor) -> tuple[dict[int, Tensor], Tensor]:
        """Gives the scores by model, and an estimate of how many uncovered cells each row reaches."""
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

    def advance(self, batch: MultiTargetState) -> None:
        x = self.constraint.apply(batch.seeds, batch.moves).requires_grad_()
        with self.tools.usage.in_torch(), torch.enable_grad():
            scores, count = self._forward(batch, x)
            push = push_nearest(self.context, self.context.oracle.objective, scores, batch.reference)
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

    def settle(self, batch: MultiTargetState, rows: Array, candidates: Candidates) -> Settled:
        aims = [Target(criterion=self.context.criterion)] * len(rows)
        over = self.tools.recorder.record_aimed(self.progress, candidates, aims, np.full(len(rows), STEPS))
        return Settled(over, np.zeros_like(over))


class MultiTargetScheduler:
    """Decides which seeds get a `MultiTargetAttack`, and for how long that is worth its steps."""

    def __init__(
        self,
        tools: SearchTools,
        guide: CoverageGuide,
        loop: Loop,
        writer: RunWriter,
        progresses: Sequence[ConstraintProgress],
        indexes: Array,
    ) -> None:
        self._tools = tools
        self._guide = guide
        self._loop = loop
        self._writer = writer
        self._history = list(writer.logs.multi_target)
        self._constraints = len(progresses)
        # The attack is too short for a hard seed, so it takes those that gave a finding. Constraints take turns.
        found = writer.logs.found_jobs()
        easy = [
            np.array([i for i in indexes.tolist() if (i, progress.id) in found], np.intp) for progress in progresses
        ]
        self._jobs = [
            (progress, seeds[start : start + loop.batch_size])
            for start in range(0, len(indexes), loop.batch_size)
            for progress, seeds in zip(progresses, easy, strict=True)
            if start < len(seeds)
        ]

    def _still_gains(self) -> bool:
        """Tells whether the last batch under each constraint covered enough cells for its steps."""
        recent = self._history[-self._constraints :]
        gained = sum(batch.gained for batch in recent)
        return len(recent) < self._constraints or gained >= _LEAST_GAIN * sum(batch.steps for batch in recent)

    def run_batch(self, queues: Mapping[int, TargetQueue], steps_left: int) -> int:
        """Searches one batch if that is worth it, and gives the steps that it took. `queues` are by model."""
        # Reading a seed's own neurons takes one step more.
        affordable = steps_left // (STEPS + 1)
        if not self._jobs or affordable < 1 or not self._still_gains():
            return 0
        wanting = {model: queue for model, queue in queues.items() if not self._guide.is_enough(queue.criterion)}
        uncovered = {model: cells for model, queue in wanting.items() if len(cells := queue.sample())}
        if sum(map(len, uncovered.values())) < _MANY_CELLS:
            return 0
        turn = len(self._history)
        progress, seeds = self._jobs[turn % len(self._jobs)]
        criteria = {model: queues[model].criterion for model in uncovered}
        covered = self._guide.covered()
        queries = self._tools.usage.queries
        for shape, rows in self._tools.context.seeds.by_size(seeds[:affordable]).items():
            attack = MultiTargetAttack(self._tools, replace(progress.at(shape), cycle=turn), criteria, uncovered)
            self._loop.run([Work(attack, seeds[rows], STEPS)])
        batch = MultiTargetBatch(steps=self._tools.usage.queries - queries, gained=self._guide.covered() - covered)
        self._history.append(batch)
        self._writer.add_multi_target(batch)
        return batch.steps
