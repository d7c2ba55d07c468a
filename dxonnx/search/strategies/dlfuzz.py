"""DLFuzz (Guo, Jiang, Zhao, Chen and Sun, ESEC/FSE 2018), on valid inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion
from dxonnx.criteria.neurons import NeuronCoverage
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.models.activations import Activations
from dxonnx.search.ascent import BOLD, Ascent, AscentState
from dxonnx.search.attack import Pass, Work
from dxonnx.search.batch import BatchState, choose
from dxonnx.search.gradients import with_unit_slope
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.strategies.base import Strategy
from dxonnx.search.tools import SearchTools
from dxonnx.tasks.objective import ObjectiveValue

_LAMBDA = 0.5
_STEPS_A_MUTANT = 5
_NEAR = 0.02
"""A mutant is queued only within this L2 distance of its seed, relative to the seed's length.

These three are the paper's.
"""
_QUEUE_LENGTH = 4
"""A seed's steps seldom reach further down its queue."""
_FIRST_SIZE = 0.04
_GROWTH = 1.4
_LARGEST_SIZE = 0.25
"""Steps are small at first, so that the first mutants lie near enough to be queued."""
_OLDEST = 20
"""Keeps the growth from overflowing, long after it has reached the largest size."""


class DLFuzz(Strategy):
    """Fuzzes one model for each seed, by the paper's objective and its queue of mutants."""

    steps = 50

    def defaults(self, form: InputSpec) -> dict[str, float]:
        return {"lambda2": _LAMBDA}

    def plan(self, tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
        """Yields one pass, in which the seeds take turns at which model is fuzzed."""
        followed_models = tools.context.followed_models

        def by_model(index: Array) -> Iterator[Work]:
            for position, model in enumerate(followed_models):
                seeds = index[(index + progress.cycle) % len(followed_models) == position]
                yield Work(DLFuzzAttack(tools, progress, model), seeds, tools.context.steps)

        yield by_model


class DLFuzzState(AscentState):
    """What a DLFuzz climb keeps for each row."""

    signs: Tensor
    rivals: Tensor
    # The rest is there only where coverage guides.
    next_targets: Tensor
    """Those of the next mutant."""
    queue: Tensor
    """`(batch, queue length, move)`."""
    queued: Tensor


class DLFuzzAttack(Ascent[DLFuzzState]):
    """Raises the next answers and some neurons, lowers the top answer, and queues the mutants that add coverage."""

    state = DLFuzzState

    def __init__(self, tools: SearchTools, progress: ConstraintProgress, model: int) -> None:
        schedule = replace(BOLD, momentum=0.0, stride=tools.context.settings.step_size)
        super().__init__(tools, progress, [model], schedule)
        self._model = model
        self._criterion = self.criterion(model)

    def criterion(self, model: int) -> Criterion | None:
        """Gives a copy of the criterion, since DLFuzz counts what every mutant covers, and not only findings."""
        return self.guide.of_mutants(self.context.torch_model(model)) if self.guide else None

    def prepare(self, batch: DLFuzzState, work_rows: Array) -> None:
        super().prepare(batch, work_rows)
        batch.signs = batch.streams().signs()
        batch.rivals = self.context.on_device(self.tools.predictions.rivals[batch.index, self._model]).long()
        if self._criterion is not None:
            batch.next_targets = batch.targets[self._model]
            batch.queue = batch.moves[:, None].repeat(1, _QUEUE_LENGTH, 1)
            batch.queued = torch.zeros_like(batch.age)

    def choose_targets(self, criterion: Criterion, readings: Tensor, batch: DLFuzzState) -> Tensor:
        if isinstance(criterion, NeuronCoverage):
            return criterion.choose_by_rules(readings, self.context.settings.neuron_rules, batch.streams())
        return super().choose_targets(criterion, readings, batch)

    def size(self, batch: DLFuzzState) -> Tensor:
        return (_FIRST_SIZE * _GROWTH ** batch.age.clamp(max=_OLDEST)).clamp(max=_LARGEST_SIZE)

    def objective(self, batch: DLFuzzState, scores: Mapping[int, Tensor]) -> ObjectiveValue:
        model_scores = scores[self._model].double()
        departure = self.oracle.objective.departure(
            model_scores, self._model, batch.reference, batch.rivals, batch.signs
        )
        return ObjectiveValue(with_unit_slope(departure.value, [model_scores]), departure.gap.float())

    @torch.no_grad()
    def observe(self, batch: DLFuzzState, activations: Activations, readings: Tensor, x: Tensor) -> None:
        """Queues the mutants that add coverage and lie near their seeds."""
        criterion = self._criterion
        assert criterion is not None
        # Only the pair criteria look at the seed, and their readings are the values before the activations.
        origin = Activations((), {}, activations.scores)
        origin.before = batch.seed_readings[self._model]
        seeds = batch.seeds.nan_to_num().flatten(1)
        near = (x.nan_to_num().flatten(1) - seeds).norm(dim=1) < _NEAR * seeds.norm(dim=1)
        joins = criterion.update(activations, origin) & near & (batch.age > 0) & (batch.queued < _QUEUE_LENGTH)
        slot = joins[:, None] & (torch.arange(_QUEUE_LENGTH, device=x.device) == batch.queued[:, None])
        batch.queue = torch.where(slot[..., None], batch.moves[:, None], batch.queue)
        batch.queued = batch.queued + joins
        if _is_mutants_last_step(batch).any():
            batch.next_targets = self.choose_targets(criterion, readings.detach(), batch)

    def advance(self, batch: DLFuzzState) -> None:
        """Steps, and after a mutant's last step goes on from the next in the queue, if there is one."""
        super().advance(batch)
        if self._criterion is None:
            return
        pops = _is_mutants_last_step(batch) & (batch.queued > 0)
        batch.moves = choose(pops, batch.queue[:, 0], batch.moves)
        batch.queue = choose(pops, batch.queue.roll(-1, dims=1), batch.queue)
        batch.queued = batch.queued - pops.long()
        batch.targets = {
            self._model: choose(_is_mutants_last_step(batch), batch.next_targets, batch.targets[self._model])
        }


def _is_mutants_last_step(batch: BatchState) -> Tensor:
    return batch.age % _STEPS_A_MUTANT == _STEPS_A_MUTANT - 1


STRATEGY = DLFuzz()
