"""Tries every move of a constraint that can list them."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.search.attack import Attack, Pass, one_pass
from dxonnx.search.batch import BatchState
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tools import SearchTools

_FIRST_STEPS = 2
"""The two ends of a range. Each later pass doubles what has been tried."""


def scan(tools: SearchTools, progress: ConstraintProgress, listing: Tensor) -> Iterator[Pass]:
    """Yields passes that go through the listed moves, each of which doubles what has been tried."""
    attack = Scan(tools, progress, listing)
    done = 0
    while done < len(attack.moves):
        steps = min(max(done, _FIRST_STEPS), len(attack.moves) - done)
        done += steps
        yield one_pass(attack, steps)


def _furthest_first(points: Array, most: int) -> list[int]:
    """Orders up to `most` points so that each is the furthest from the origin and from those before it."""
    apart = np.linalg.norm(points, axis=1)
    order: list[int] = []
    while len(order) < most and apart.max() > 0:
        order.append(int(apart.argmax()))
        apart = np.minimum(apart, np.linalg.norm(points - points[order[-1]], axis=1))
    return order


class ScanState(BatchState):
    """What a scan keeps for each row."""

    tried: Tensor
    """How many moves each seed had in earlier passes."""


class Scan(Attack[ScanState]):
    """Tries one listed move a step, the most different ones first."""

    state = ScanState

    def __init__(self, tools: SearchTools, progress: ConstraintProgress, listing: Tensor) -> None:
        super().__init__(tools, progress)
        self.moves = listing[_furthest_first(listing.numpy(), self.context.steps)].to(self.context.device)

    def prepare(self, batch: ScanState, work_rows: Array) -> None:
        batch.tried = self.context.on_device(self.progress.spent[batch.index])

    def advance(self, batch: ScanState) -> None:
        position = batch.tried + batch.age
        last = len(self.moves) - 1
        batch.candidates = self.moves[position.clamp(max=last)].to(batch.seeds)
        batch.ready = batch.full(True)
        batch.hopeless = position >= last
