"""The `random` strategy: independent random moves, as the baseline for the others."""

from collections.abc import Iterator

from dxonnx.inputs.form import Array
from dxonnx.search.attack import Attack, Pass, one_pass
from dxonnx.search.batch import BatchState
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.strategies.base import Strategy
from dxonnx.search.tools import SearchTools
from dxonnx.streams import mix

_DEFAULT_STEPS = 100
_TIMES_TO_SPARE = 6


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
    for turn in range(steps.bit_length()):
        drawn = 2**turn - 1
        yield one_pass(RandomSearch(tools, progress, drawn), min(2**turn, steps - drawn))


class RandomSearch(Attack[BatchState]):
    """Offers a fresh random move for each row at every step."""

    state = BatchState

    def __init__(self, tools: SearchTools, progress: ConstraintProgress, drawn: int) -> None:
        """`drawn` is how many random moves each seed has had."""
        super().__init__(tools, progress)
        self._drawn = drawn

    def prepare(self, batch: BatchState, work_rows: Array) -> None:
        index = self.context.on_device(batch.index)
        batch.key = mix(index, self.context.settings.rng_seed, self.progress.id, self.progress.cycle, self._drawn)

    def advance(self, batch: BatchState) -> None:
        batch.candidates = self.constraint.sample(batch.seeds, batch.streams())
        batch.ready = batch.full(True)


STRATEGY = Random()
