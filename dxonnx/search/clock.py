"""The time budget."""

import math
import time
from collections.abc import Callable, Hashable


class OutOfTime(Exception):
    """The next piece of work would end after the deadline."""


class Clock:
    """Learns how long each kind of work takes a row, so that the last piece ends before the deadline."""

    def __init__(self, budget: float | None, backlog: Callable[[], float] = lambda: 0.0) -> None:
        self._started = time.perf_counter()
        self.budget = math.inf if budget is None else budget
        self._backlog = backlog
        self._pace: dict[Hashable, float] = {}

    def restart(self) -> None:
        self._started = time.perf_counter()

    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def affords(self, kind: Hashable, rows: int) -> int:
        """How many of `rows` there is time for. Raises `OutOfTime` for none."""
        if self.budget == math.inf:
            return rows
        left = self.budget - self.elapsed() - self._backlog()
        pace = self._pace.get(kind, 3 * max(self._pace.values(), default=0))
        if not self._pace:
            return min(rows, 2)
        if left < pace or left <= 0:
            raise OutOfTime
        return max(int(min(rows, left / max(pace, 1e-9))), 1)

    def record(self, kind: Hashable, rows: int, since: float) -> None:
        self._pace[kind] = (self.elapsed() - since) / rows
