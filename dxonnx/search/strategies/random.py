"""The `random` strategy: independent random moves, as the baseline for the others."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.search.attack import Attack, Pass, Settled, Work
from dxonnx.search.batch import BatchState
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.strategies.base import Strategy
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates
from dxonnx.streams import mix

_DEFAULT_STEPS = 100
_TIMES_TO_SPARE = 6
_MOVES_AT_ONCE = 16
"""Few seeds are left for the late passes, so where a row is cheap, each seed has this many moves side by side."""
_MOST_VALUES_AT_ONCE = 4096
"""A larger input is never cheap, whatever the models."""
_FLAT = 0.05
"""Gradients that took less than this share off a gap were on a plateau, and can't tell where it ends."""


class Random(Strategy):
    """Tries independent random moves, and learns nothing from them."""

    steps = _DEFAULT_STEPS
    needs_gradients = False

    def plan(self, tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
        return random_passes(tools, progress, tools.context.steps)


def chance_steps(budget: int) -> int:
    """Gives the steps that a strategy keeps for all the moves of `random`. A small budget is better spent without."""
    return _DEFAULT_STEPS if budget >= _TIMES_TO_SPARE * _DEFAULT_STEPS else 0


def random_passes(tools: SearchTools, progress: ConstraintProgress, steps: int) -> Iterator[Pass]:
    """Gives each seed up to `steps` random moves, the same ones in the same order under every strategy.

    So a strategy that ends with them finds whatever `random` finds in the steps that are left. The passes double,
    so that a run which is cut short has tried every seed.
    """
    return _Draws(tools, progress, steps, for_all=steps).passes()


def closing_passes(tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
    """Spends the steps that are left on the moves of `random`, and on more for the seeds where those can matter."""
    return _Draws(tools, progress, tools.context.steps, for_all=_DEFAULT_STEPS).passes()


class _Draws:
    """Plans `steps` random moves for each seed. After the first `for_all`, it gets them only while they promise."""

    def __init__(self, tools: SearchTools, progress: ConstraintProgress, steps: int, for_all: int) -> None:
        self.tools = tools
        self.progress = progress
        self._steps = steps
        self._for_all = for_all
        self._least_gap = np.full(len(progress.open), np.inf)
        self._largest_gap = np.full(len(progress.open), -np.inf)
        small = math.prod(progress.constraint.form.shape) <= _MOST_VALUES_AT_ONCE
        self._at_once = _MOVES_AT_ONCE if small and tools.context.has_cheap_rows else 1

    def passes(self) -> Iterator[Pass]:
        for turn in range(self._steps.bit_length()):
            yield partial(self._works, 2**turn - 1, min(2 ** (turn + 1) - 1, self._steps))

    def _works(self, first: int, end: int, index: Array) -> Iterator[Work]:
        """Yields one step after another, for the moves with the numbers from `first` up to `end`."""
        drawn = first
        while drawn < end:
            budget = self.tools.context.steps + (self.progress.reserve if drawn < self._for_all else 0)
            index = index[self.progress.open[index] & (self.progress.spent[index] < budget)]
            if drawn >= self._for_all:
                index = index[self._promise(index)]
            if not len(index):
                return
            count = min(self._at_once, *(stop - drawn for stop in (end, self._for_all) if stop > drawn))
            rows, turns = np.nonzero(self.progress.spent[index, None] + np.arange(count) < budget)
            yield Work(RandomSearch(self, first, turns + drawn - first), index[rows], 1)
            drawn += count

    def _promise(self, index: Array) -> Array:
        """Tells which seeds get more moves: those that chance came near on, and those that the gradients failed on."""
        least = self._least_gap[index]
        gained = np.array([self.progress.gained.get(seed, 0.0) for seed in index.tolist()])
        with np.errstate(invalid="ignore"):
            spread = self._largest_gap[index] - least
        needless = (least > spread) & (gained > np.maximum(spread, _FLAT * least))
        return np.asarray(~needless)

    def observe(self, attack: "RandomSearch", candidates: Candidates) -> None:
        """Notes how far the judged moves were from a finding, where a later choice rests on that."""
        if self._for_all < self._steps:
            expected = self.tools.verifier.expect(
                attack.constraint, candidates.index, candidates.moves, candidates.inputs
            )
            gaps = attack.oracle.gap(candidates.verdicts.scores, expected)
            np.fmin.at(self._least_gap, candidates.index, gaps)
            np.fmax.at(self._largest_gap, candidates.index, gaps)


class RandomSearch(Attack[BatchState]):
    """Offers one random move for each row."""

    state = BatchState
    spends_the_reserve = True

    def __init__(self, draws: _Draws, first: int, numbers: Array) -> None:
        """`first` is the number of the pass's first move, and `numbers` counts each row's move from there."""
        super().__init__(draws.tools, draws.progress)
        self._draws = draws
        self._first = first
        self._numbers = numbers

    def prepare(self, batch: BatchState, work_rows: Array) -> None:
        index = self.context.on_device(batch.index)
        batch.key = mix(index, self.context.settings.rng_seed, self.progress.id, self.progress.cycle, self._first)
        batch.age = self.context.on_device(self._numbers[work_rows])

    def advance(self, batch: BatchState) -> None:
        batch.candidates = self.constraint.sample(batch.seeds, batch.streams())
        batch.ready = batch.full(True)

    def settle(self, batch: BatchState, rows: Array, candidates: Candidates) -> Settled:
        self._draws.observe(self, candidates)
        return super().settle(batch, rows, candidates)


STRATEGY = Random()
