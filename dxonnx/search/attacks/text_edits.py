"""The search under a constraint on texts: gradients say which words may matter, and the runtimes' scores which do."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dxonnx.constraints.texts.edits import NO_EDIT, EditConstraint
from dxonnx.inputs.form import Array
from dxonnx.search.attack import Attack, Pass, Settled, one_pass
from dxonnx.search.attacks.edit_planner import EditPlanner, nearness
from dxonnx.search.batch import BatchState
from dxonnx.search.gradients import gradient_of
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates

_FIRST_STEPS = 6
"""A gradient and a few tries. Each later pass doubles what a seed has had."""
_TRIES_A_GRADIENT = 12
_SURE_QUANTILE = 0.9
_HEADROOM = 1.08
_MOST_SATURATED = 0.98
"""A classifier's lead levels off a little past that on its surest seeds. Levels undo that, so that effects add up."""


def edit_passes(
    tools: SearchTools, progress: ConstraintProgress, constraint: EditConstraint, budget: int
) -> Iterator[Pass]:
    """Yields passes of `TextEditAttack`, each of which doubles the steps that a seed has had."""
    attack = TextEditAttack(tools, progress, constraint)
    done = 0
    while done < budget:
        steps = min(max(done, _FIRST_STEPS), budget - done)
        done += steps
        yield one_pass(attack, steps)


class TextEditAttack(Attack[BatchState]):
    """Tries the edits that each seed's `EditPlanner` proposes.

    A step takes one model's gradient or tries one text, never both, so it costs no more calls than a random one.
    """

    state = BatchState

    def __init__(self, tools: SearchTools, progress: ConstraintProgress, constraint: EditConstraint) -> None:
        super().__init__(tools, progress)
        self._edits = constraint
        self._planners: dict[int, EditPlanner] = {}
        """By seed. They last from pass to pass."""
        model_set = self.context.model_set
        # A float model's torch form is the faster one.
        self._guide = min(
            self.context.followed_models, key=lambda model: model_set.models[model].file.quantized, default=None
        )
        scores = model_set.sample_scores
        conditions = self.oracle.objective.conditions(np.nan_to_num(scores), self.oracle.remember(scores))
        self._saturation = _HEADROOM * float(np.quantile(np.abs(nearness(conditions)), _SURE_QUANTILE)) or 1.0

    def _levels(self, conditions: Array) -> Array:
        """Converts the objective's conditions into levels, on which the effects of edits add up."""
        if not self.oracle.objective.levels_off:
            return conditions
        return np.asarray(np.arctanh((conditions / self._saturation).clip(-_MOST_SATURATED, _MOST_SATURATED)))

    def prepare(self, batch: BatchState, work_rows: Array) -> None:
        predictions = self.tools.predictions
        for index, menu in zip(batch.index.tolist(), self._edits.menus(batch.seeds), strict=True):
            if index not in self._planners:
                levels = self._levels(predictions.conditions[self.oracle][index])
                planner = EditPlanner(menu, self._edits.most, levels)
                if (doubts := self.oracle.objective.doubts(predictions.reference[index], menu.text)) is not None:
                    planner.favour(np.array([doubts[max(x.start - 1, 0) : x.end + 1].max() for x in menu.sites]))
                self._planners[index] = planner

    def advance(self, batch: BatchState) -> None:
        rows = [self._planners[index] for index in batch.index.tolist()]
        moves = np.full((len(rows), self._edits.most), NO_EDIT)
        ready = np.zeros(len(rows), bool)
        weighing = np.array(
            [self._wants_gradient(planner, left) for planner, left in zip(rows, self._left(batch), strict=True)]
        )
        if weighing.any():
            self._weigh(batch.take(np.flatnonzero(weighing)), [rows[row] for row in np.flatnonzero(weighing)])
        keys = batch.streams().keys.cpu().numpy().view(np.uint64)
        for row in np.flatnonzero(~weighing):
            move = rows[row].propose(np.random.default_rng(keys[row])) if rows[row].menu.sites else None
            if move is not None:
                moves[row] = move
                ready[row] = True
        batch.candidates = batch.seeds.new_tensor(moves)
        batch.ready = self.context.on_device(ready)
        batch.hopeless = self.context.on_device(~ready & ~weighing)

    def _left(self, batch: BatchState) -> list[int]:
        """Gives the steps that each row's seed has left."""
        left: list[int] = (self.context.steps - self.progress.spent[batch.index]).tolist()
        return left

    def _wants_gradient(self, planner: EditPlanner, steps_left: int) -> bool:
        """Tells whether a gradient is due, there is a choice of sites, and steps are left to make use of it.

        Where the seed's own answer has shown which words matter, that takes the place of the first one.
        """
        due = planner.tries >= _TRIES_A_GRADIENT * (2**planner.weighings - 1)
        return self._guide is not None and due and len(planner.menu.sites) > 1 and steps_left >= _FIRST_STEPS

    def _weigh(self, batch: BatchState, rows: Sequence[EditPlanner]) -> None:
        """Takes a gradient at each row's nearest text so far, and updates its sites' weights."""
        assert self._guide is not None
        moves = np.stack([planner.nearest for planner in rows])
        x = self.constraint.apply(batch.seeds, batch.seeds.new_tensor(moves)).requires_grad_()
        with self.tools.usage.in_torch():
            with torch.enable_grad():
                scores = self.context.torch_model(self._guide).scores(x, {})
                if self.tools.predictions.has_rivals:
                    value = self.oracle.objective.crossing(scores, batch.reference, batch.full(-1)).value
                else:
                    value = self.oracle.objective.support(scores, batch.reference, batch.full(1.0))
            gradients = gradient_of(value, x)
        found = np.zeros(x.shape) if gradients is None else gradients.cpu().numpy()
        for planner, gradient, move in zip(rows, found, moves, strict=True):
            menu = planner.menu
            planner.weigh(menu.weights(menu.at_the_seed(gradient, move)) if gradient.any() else None)

    def settle(self, batch: BatchState, rows: Array, candidates: Candidates) -> Settled:
        scores = np.nan_to_num(candidates.verdicts.scores)
        reference = self.tools.predictions.reference[candidates.index]
        levels = self._levels(self.oracle.objective.conditions(scores, reference))
        for index, move, own in zip(candidates.index.tolist(), candidates.moves.cpu().numpy(), levels, strict=True):
            self._planners[index].learn(move, own)
        return super().settle(batch, rows, candidates)
