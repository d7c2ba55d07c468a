"""Which of a model's uncovered cells get a search next, and when one is given up."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from dxonnx.criteria.base import Criterion
from dxonnx.inputs.form import Array
from dxonnx.runs.records import Attempt
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.targets.starts import StartSeeds

_TRIES_BY_ROUND = (1, 3, 7)
"""The tries that a cell has had under one constraint after each round. A round's tries run side by side."""
_MAX_REMAINING_DISTANCE_BY_ROUND = (math.inf, 0.7, 0.3)
"""A cell gets a round of tries only if its best attempt left at most this share of the way to it."""
_DRAWN = 65_536
"""Of more untried cells, this many are drawn at a time."""
_WEIGHED = 1024
"""The cells to try are the nearest of so many, so that a short budget goes where it can gain."""
_NEAR_MISS = 0.2
"""A cell whose first try left at most this share of the way is likelier to be covered than one that has had none."""


class TargetQueue:
    """Orders one model's uncovered cells for search.

    Near cells go first, and near misses get a second round at once. It follows from the attempts, and so resumes.
    """

    def __init__(
        self,
        criterion: Criterion,
        starts: StartSeeds,
        progresses: Sequence[ConstraintProgress],
        rng: np.random.Generator,
    ) -> None:
        self.criterion = criterion
        self._starts = starts
        self._progresses = progresses
        self._rng = rng
        self._left: dict[int, dict[int, list[float]]] = defaultdict(dict)
        """By cell and constraint, what each try left."""
        self._untried = np.zeros(0, np.int64)

    @cached_property
    def constraints(self) -> list[ConstraintProgress]:
        """Lists the constraints whose rules some seed keeps to. Read it only once the seeds are measured."""
        return [progress for progress in self._progresses if progress.open[self._starts.seeds].any()]

    def add(self, attempts: Iterable[Attempt]) -> None:
        """Notes how much of the way to its cell each attempt left."""
        for attempt in attempts:
            self._left[attempt.cell].setdefault(attempt.constraint_id, []).append(attempt.left)

    def next_tries(self, cell: int, constraint: int) -> range:
        """Gives the numbers of a cell's next round of tries under a constraint, and none once it is given up."""
        left = self._left.get(cell, {}).get(constraint, ())
        turn = bisect.bisect_right(_TRIES_BY_ROUND, len(left))
        if turn == len(_TRIES_BY_ROUND) or min(left, default=0) > _MAX_REMAINING_DISTANCE_BY_ROUND[turn]:
            return range(0)
        return range(len(left), _TRIES_BY_ROUND[turn])

    def uncovered(self, cells: Array) -> Array:
        """Keeps those of `cells` that are not covered yet."""
        return np.asarray(cells[~self.criterion.covered[cells].cpu().numpy()])

    def take(self, count: int) -> Array:
        """Gives at most `count` cells to search for next, and none once all are covered or given up."""
        retries = self._retries()
        near_misses = [cell for cell in retries if self._rank(cell) <= (len(self.constraints), _NEAR_MISS)][:count]
        cells = [*near_misses, *self._take_untried(count - len(near_misses)).tolist()]
        return np.array(cells or retries[:count], np.int64)

    def sample(self) -> Array:
        """Gives the cells that can be covered and are not yet, or of many a random sample."""
        return self._draw(without=[])

    def _take_untried(self, count: int) -> Array:
        """Takes the `count` nearest of the next untried cells."""
        self._untried = self.uncovered(self._untried)
        if not len(self._untried):
            self._untried = self._draw(without=list(self._left))
        weighed, rest = np.split(self._untried, [max(_WEIGHED, count)])
        if len(weighed) > count > 0:
            weighed = weighed[self._starts.shortfalls(weighed).min(axis=0).argsort(kind="stable")]
        self._untried = np.append(rest, weighed[count:])
        return weighed[:count]

    def _draw(self, without: list[int]) -> Array:
        """Draws uncovered, possible cells in a random order, `without` those given."""
        wanted = (self.criterion.possible() & ~self.criterion.covered).cpu().numpy()
        wanted[without] = False
        cells = np.flatnonzero(wanted)
        return self._rng.choice(cells, min(len(cells), _DRAWN), replace=False)

    def _rank(self, cell: int) -> tuple[int, float]:
        """Gives how many tries a cell has had, and the least share of the way that one left."""
        left = [share for tries in self._left[cell].values() for share in tries]
        return len(left), min(left)

    def _retries(self) -> list[int]:
        """Lists the uncovered cells that deserve another round, the least tried and nearest first."""
        cells = self.uncovered(np.array(list(self._left), np.int64)).tolist()
        wanted = [cell for cell in cells if any(self.next_tries(cell, progress.id) for progress in self.constraints)]
        return sorted(wanted, key=self._rank)
