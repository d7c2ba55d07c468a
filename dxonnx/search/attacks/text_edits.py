"""The search under a constraint on texts: gradients say which words may matter, and the runtimes' scores which do."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dxonnx.constraints.texts.edits import NO_EDIT, EditConstraint
from dxonnx.inputs.form import Array
from dxonnx.search.attack import Attack, Pass, Settled, one_pass
from dxonnx.search.attacks.edit_effects import EditEffects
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
    """Tries the edits that each seed's `EditEffects` proposes.

    A step takes one model's gradient or tries one text, never both, so it costs no more calls than a random one.
    """

    state = BatchState

    def __init__(self, tools: SearchTools, progress: ConstraintProgress, constraint: EditConstraint) -> None:
        super().__init__(tools, progress)
        self._edits = constraint
        self._effects: dict[int, EditEffects] = {}
        """By seed. They last from pass to pass."""
        model_set = self.context.model_set
        # A float model's torch form is the faster one.
        self._guide = min(
            self.context.followed_models, key=lambda model: model_set.models[model].file.quantized, default=None
        )
        self._can_overshoot = tools.predictions.has_rivals and len(model_set.models) > 1
        self._threshold = self.oracle.objective.threshold
        scores = np.nan_to_num(model_set.sample_scores)
        distances = np.abs(self.oracle.objective.closeness(scores, self.oracle.remember(scores)) - self._threshold)
        self._saturation = _HEADROOM * float(np.quantile(distances, _SURE_QUANTILE)) or 1.0

    def _levels(self, closeness: Array) -> Array:
        """Converts the task's closeness to a finding into levels, on which the effects of edits add up."""
        shares = (closeness - self._threshold) / self._saturation
        return np.asarray(np.arctanh(shares.clip(-_MOST_SATURATED, _MOST_SATURATED)))

    def prepare(self, batch: BatchState, work_rows: Array) -> None:
        levels = self._levels(self.tools.predictions.closeness[batch.index])
        for index, menu, level in zip(batch.index.tolist(), self._edits.menus(batch.seeds), levels, strict=True):
            if index not in self._effects:
                self._effects[index] = EditEffects(menu, self._edits.most, level, self._can_overshoot)

    def advance(self, batch: BatchState) -> None:
        rows = [self._effects[index] for index in batch.index.tolist()]
        moves = np.full((len(rows), self._edits.most), NO_EDIT)
        ready = np.zeros(len(rows), bool)
        weighing = np.array(
            [self._wants_gradient(effects, left) for effects, left in zip(rows, self._left(batch), strict=True)]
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

    def _wants_gradient(self, effects: EditEffects, steps_left: int) -> bool:
        """Tells whether a gradient is due, there is a choice of sites, and steps are left to make use of it."""
        due = effects.tries >= _TRIES_A_GRADIENT * (2**effects.gradients - 1)
        return self._guide is not None and due and len(effects.menu.sites) > 1 and steps_left >= _FIRST_STEPS

    def _weigh(self, batch: BatchState, rows: Sequence[EditEffects]) -> None:
        """Takes a gradient at each row's nearest text so far, and updates its sites' weights."""
        assert self._guide is not None
        moves = np.stack([effects.nearest for effects in rows])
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
        for effects, gradient, move in zip(rows, found, moves, strict=True):
            effects.weigh(gradient, move)

    def settle(self, batch: BatchState, rows: Array, candidates: Candidates) -> Settled:
        scores = np.nan_to_num(candidates.verdicts.scores)
        reference = self.tools.predictions.reference[candidates.index]
        levels = self._levels(self.oracle.objective.closeness(scores, reference))
        levels = np.where(self.oracle.objective.overshot(scores, reference), -levels, levels)
        for index, move, level in zip(candidates.index.tolist(), candidates.moves.cpu().numpy(), levels, strict=True):
            self._effects[index].learn(move, level)
        return super().settle(batch, rows, candidates)
