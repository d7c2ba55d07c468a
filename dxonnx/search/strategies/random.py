"""The `random` strategy: independent random moves, as the baseline for the others."""

from collections.abc import Iterator

from dxonnx.search.attack import Attack, Pass, one_pass
from dxonnx.search.batch import BatchState
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.strategies.base import Strategy
from dxonnx.search.tools import SearchTools


class Random(Strategy):
    name = "random"
    steps = 100
    needs_gradients = False

    def plan(self, tools: SearchTools, progress: ConstraintProgress) -> Iterator[Pass]:
        """In passes that double, so that a run which is cut short has tried every seed."""
        for turn in range(tools.context.steps.bit_length()):
            yield one_pass(RandomSearch(tools, progress), 2**turn)


class RandomSearch(Attack[BatchState]):
    state = BatchState

    def advance(self, batch: BatchState) -> None:
        batch.candidates = self.constraint.sample(batch.seeds, batch.streams())
        batch.ready = batch.full(True)
