"""Gives a search that has ended more rounds, so that strategies can be compared at equal numbers of model calls."""

from collections.abc import Callable, Sequence

import numpy as np

from dxonnx.events import ignore
from dxonnx.inputs.form import Array
from dxonnx.runs.records import Finding, StopReason
from dxonnx.runs.writer import RunWriter
from dxonnx.search.ascent import Ascent, AscentState
from dxonnx.search.attack import Work
from dxonnx.search.batch import BatchState
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import FinishedWork, Search
from dxonnx.search.loop import Loop


class _RestartingLoop(Loop):
    """Starts smooth climbs from random moves, since from the seed they would end alike in every round."""

    def _fill(self, work: Work, work_rows: Array, steps: Array) -> BatchState:
        batch = super()._fill(work, work_rows, steps)
        attack = work.attack
        from_seed = work.moves is None and attack.constraint.smooth
        if from_seed and isinstance(attack, Ascent) and isinstance(batch, AscentState):
            attack.restart(batch, batch.full(True))
        return batch


class FurtherRounds(Search):
    """Takes the seeds through the strategy again and again, until `calls` are spent.

    The last rounds take only as many seeds as the rest is likely to pay for, so that no climb is cut off.
    """

    def __init__(self, context: SearchContext, writer: RunWriter, calls: int, earlier_seconds: float) -> None:
        done = FinishedWork(set(writer.logs.seeds))
        super().__init__(context, np.arange(len(context.seeds)), writer, done, ignore, earlier_seconds)
        self._loop = _RestartingLoop(self.tools, self._report_progress)
        self._calls = calls

    def _search(self, unshrunk: Sequence[Finding], read: Callable[[Finding], Array] | None) -> StopReason:
        context = self._context
        usage = self.tools.usage
        rng = np.random.default_rng(context.settings.rng_seed)
        searchable = np.flatnonzero(self.tools.predictions.searchable)
        calls_a_seed: float = context.steps * len(context.constraints)
        searched = 0
        cycle = 0
        while (affordable := round((self._calls - usage.queries) / calls_a_seed)) > 0:
            cycle += 1
            self._indexes = rng.permutation(searchable)[:affordable]
            self._cycle(cycle)
            if not usage.queries:
                break
            searched += len(self._indexes)
            calls_a_seed = usage.queries / searched
        return "finished"
