"""Chooses, for each open seed, which model to take across its boundary next, and to which answer."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.search.ascent import BOLD, StepSchedule
from dxonnx.search.attack import Pass, Work
from dxonnx.search.attacks.bisection import after_overshoot
from dxonnx.search.attacks.boundary import BoundaryAttack, CrossingGoal
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tables.value_attack import TRIES_A_STEP, can_try_values, value_passes
from dxonnx.search.tools import SearchTools

QUICK_STEPS = 10
"""A first try. Most seeds that can be crossed at all are crossed within it."""
_FEWEST_STEPS = 3
"""One step to measure, one to move, and one to see the result."""
_PROBE_STEPS = 8
_MOST_PROBES = 8
"""A probe tries a rival that has had no try yet."""
_RETRY_STEPS = 24
_BUDGET_A_RETRY = 20
"""Most retries end early, so the budget pays for one with each so many steps."""
_PATIENCE = 4
"""A short try gives up where the gap is more than this many steps of its recent progress."""
_THOROUGH = StepSchedule(first_size=0.8, last_size=0.03, momentum=0.75, explore=True)
"""For a retry, whose seed came close: finer steps, and more momentum to get past small bumps."""
_LEAST_REACH = 0.001
"""As a share of the margin: what a try that gained nothing counts as having taken."""

_TRIES_AT_ONCE = 6
"""Few seeds reach the long retries, and most of those fail, so in small models a seed has several side by side."""
_SHARE_FOR_VALUES = 2 / 3
"""A row of a table is bred from its features' values until it has spent this share of the budget."""

_USUAL_BUDGET = 600
_LEAST_LIMIT_SCALE = 0.5
"""The limits below are for the usual budget. They grow with it, and fall with it down to this share."""
_PROBE_LIMIT = 0.9
_RETRY_LIMIT = 0.3
_GREEDY_RETRY_LIMIT = 0.6
"""The largest shortfall that is worth another try. Greedy tries differ more from each other."""
_SHORTFALL_FLOOR = 0.02
"""A retry's rating is (shortfall + floor) * tries, so even a near miss is given up in the end."""


class _Tries(NamedTuple):
    """Some tries on one model. Arrays have an entry for each try."""

    model_slot: int
    """The model's index among the followed models."""
    seeds: Array
    ranks: Array
    """The rival's rank among the seed's."""
    earlier: Array
    """How many tries that rival has had before."""


class CrossingPlanner:
    """Plans boundary attacks by how near the earlier ones came. Arrays are `(seeds, followed models, rivals)`.

    A try's *shortfall* is the lead that was left over the lead that it took away, so it compares across models:
    0.1 came close, and 1 got halfway.
    """

    def __init__(self, tools: SearchTools, progress: ConstraintProgress, budget: int, breeds: bool = False) -> None:
        """With `breeds`, it also searches a table's values where the gradients overshoot."""
        self._breeds = breeds
        self._tools = tools
        self._progress = progress
        self._budget = budget
        self._limit_scale = max(budget / _USUAL_BUDGET, _LEAST_LIMIT_SCALE)
        self._models = tools.context.followed_models
        self._smooth = progress.constraint.smooth
        self._follow_up = after_overshoot(tools, progress)
        shape = (len(progress.open), len(self._models), tools.predictions.leads.shape[2])
        self._least_gap = np.full(shape, np.inf, np.float32)
        self._tries = np.zeros(shape, np.int16)
        self._at_once = _TRIES_AT_ONCE if tools.context.has_cheap_rows else 1

    def passes(self) -> Iterator[Pass]:
        """Yields the passes: each model's nearest boundary, a short retry, probes of other rivals, and long retries."""
        if not self._models:
            return
        greedy = self._progress.constraint.greedy_steps
        quick = min(QUICK_STEPS if self._smooth else greedy, max(self._budget // len(self._models), _FEWEST_STEPS))
        for turn in range(len(self._models)):
            yield partial(self._nearest, turn, quick)
        yield from self._between_boundaries()
        steps = _RETRY_STEPS if self._smooth else 2 * greedy
        retries = math.ceil(self._budget / min(steps, _BUDGET_A_RETRY))
        if not retries:
            return
        yield partial(self._retry, steps // 2, 1)
        for _ in range(min(_MOST_PROBES, self._tries[0].size - len(self._models))):
            yield partial(self._probe, _PROBE_STEPS if self._smooth else greedy)
        for _ in range(retries - 1):
            yield partial(self._retry, steps, self._at_once)

    def _between_boundaries(self) -> Iterator[Pass]:
        """Yields passes that breed a table's row, for the seeds on which a try took every model across at once.

        A greedy step changes the feature that moves the models most, and so jumps over the narrow band in which they
        part. The changes that land in it are middling ones, which no gradient singles out.
        """
        constraint = self._progress.constraint
        if self._smooth or not self._breeds or not can_try_values(constraint):
            return
        most = int(_SHARE_FOR_VALUES * self._budget)
        for breed in value_passes(self._tools, self._progress, constraint, most, TRIES_A_STEP):
            yield partial(self._if_crossed, breed)

    def _if_crossed(self, attempt: Pass, index: Array) -> Iterable[Work]:
        return attempt(index[self._least_gap[index].min(axis=(1, 2)) <= 0])

    def _leads(self, index: Array) -> Array:
        """Gives how far each rival is from winning on these seeds, with the margin that a finding needs."""
        leads = self._tools.predictions.leads[index][:, self._models]
        return np.asarray(leads.clip(0) + self._tools.context.task.threshold)

    def _reach(self, index: Array) -> Array:
        """Gives the most lead that a try has taken from each model, as `(seeds, followed models, 1)`."""
        taken = (self._leads(index) - self._least_gap[index]).max(axis=2, keepdims=True)
        return np.asarray(taken.clip(_LEAST_REACH * self._tools.context.task.threshold))

    def _nearest(self, turn: int, steps: int, index: Array) -> Iterator[Work]:
        """Yields a try on each seed's softest model that has had none yet, towards whichever answer is nearest."""
        torch_models = [self._tools.context.torch_model(model) for model in self._models]
        stiffness = np.array([torch_model.stiffness if len(torch_models) > 1 else 1 for torch_model in torch_models])
        model_slot = (self._leads(index)[:, :, 0] * stiffness).argsort(axis=1, kind="stable")[:, turn]
        for tries in self._group_by_model(index, model_slot, np.zeros_like(model_slot), np.zeros_like(model_slot)):
            goal = CrossingGoal(
                self._models[tries.model_slot], np.full_like(tries.ranks, -1), patience=_PATIENCE * self._smooth
            )
            yield self._work(tries, goal, BOLD, steps)

    def _probe(self, steps: int, index: Array) -> Iterator[Work]:
        """Yields tries on the untried rivals that look best, if they give way as easily as their model's others did."""
        rating = np.where(self._tries[index] == 0, self._leads(index) / self._reach(index) - 1, np.inf)
        for tries in self._best(index, rating[..., None], _PROBE_LIMIT, steps, 1):
            goal = CrossingGoal(self._models[tries.model_slot], self._rivals(tries), patience=_PATIENCE * self._smooth)
            yield self._work(tries, goal, BOLD, steps)

    def _retry(self, steps: int, at_once: int, index: Array) -> Iterator[Work]:
        """Yields a longer try where one came close, and later ones from other starts."""
        shortfall = self._least_gap[index].clip(0) / self._reach(index)
        earlier = self._tries[index][..., None] + np.arange(at_once)
        rating = (shortfall[..., None] + _SHORTFALL_FLOOR) * earlier.clip(1)
        may_restart = self._smooth and self._progress.constraint.gains_from_restarts
        limit = _RETRY_LIMIT if self._smooth else _GREEDY_RETRY_LIMIT
        for tries in self._best(index, rating, limit, steps, at_once):
            goal = CrossingGoal(
                self._models[tries.model_slot], self._rivals(tries), restarts=(tries.earlier > 1) & may_restart
            )
            yield self._work(tries, goal, _THOROUGH, steps)

    def _best(self, index: Array, rating: Array, limit: float, steps: int, at_once: int) -> Iterator[_Tries]:
        """Picks the tries with the lowest ratings under the limit. Those of one seed are all on one model.

        `rating` has a further axis: for the next try of a rival, the one after that, and so on.
        """
        model_slot = rating.min(axis=(2, 3)).argmin(axis=1)
        of_model = rating[np.arange(len(index)), model_slot].reshape(len(index), -1)
        best = of_model.argsort(axis=1, kind="stable")[:, :at_once]
        spent = self._progress.spent[index, None] + steps * np.arange(best.shape[1])
        hopeful = (np.take_along_axis(of_model, best, 1) < limit * self._limit_scale) & (spent < self._budget)
        # Where a try has crossed before, the next will soon too, and end those beside it for nothing.
        hopeful[:, 1:] &= self._least_gap[index].min(axis=(1, 2))[:, None] > 0
        rows = hopeful.nonzero()[0]
        return self._group_by_model(index[rows], model_slot[rows], *np.divmod(best[hopeful], rating.shape[3]))

    def _group_by_model(self, index: Array, model_slot: Array, ranks: Array, repeats: Array) -> Iterator[_Tries]:
        """Counts the tries, and yields them by model. `repeats` says how many of the same come before each."""
        earlier = self._tries[index, model_slot, ranks] + repeats
        np.add.at(self._tries, (index, model_slot, ranks), 1)
        for slot in np.unique(model_slot).tolist():
            on_model = model_slot == slot
            yield _Tries(slot, index[on_model], ranks[on_model], earlier[on_model])

    def _rivals(self, tries: _Tries) -> Array:
        """Gives the answer that each try is to cross to."""
        return np.asarray(self._tools.predictions.rivals[tries.seeds, self._models[tries.model_slot], tries.ranks])

    def _work(self, tries: _Tries, goal: CrossingGoal, schedule: StepSchedule, steps: int) -> Work:
        """Builds the attack for these tries, which reports back the least gap that each reached."""

        def report(work_rows: Array, gaps: Array) -> None:
            np.minimum.at(self._least_gap[:, tries.model_slot], (tries.seeds[work_rows], tries.ranks[work_rows]), gaps)

        attack = BoundaryAttack(self._tools, self._progress, goal, schedule, self._follow_up, report)
        return Work(attack, tries.seeds, steps)
