"""The time budget."""

import math
import time
from collections.abc import Callable, Hashable

_FIRST_ROWS = 2
"""Until any pace is known, this many rows are risked."""
_UNKNOWN_PACE = 3
"""Work of a new kind is taken to be this many times as slow as the slowest so far."""


class OutOfTime(Exception):
    """The next piece of work would end after the deadline."""


class Clock:
    """Learns how long each kind of work takes a row, so that the last piece ends before the deadline."""

    def __init__(self, budget: float | None, backlog: Callable[[], float], earlier_seconds: float) -> None:
        """`backlog` gives the seconds of writing that are still to do. `earlier_seconds` were searched before."""
        self._earlier_seconds = earlier_seconds
        self._started = time.perf_counter()
        self.budget = math.inf if budget is None else budget
        self._backlog = backlog
        self._stopped = False
        self._pace: dict[Hashable, float] = {}

    def restart(self) -> None:
        """Starts the budget anew from now."""
        self._started = time.perf_counter()

    def stop(self) -> None:
        """Declares the time up, whatever the budget."""
        self._stopped = True

    def elapsed(self) -> float:
        """Gives the seconds since the clock was started."""
        return time.perf_counter() - self._started

    def run_seconds(self) -> float:
        """Gives the seconds since the search of the whole run began, with those before a resume."""
        return self._earlier_seconds + self.elapsed()

    def affords(self, kind: Hashable, rows: int) -> int:
        """Gives how many of `rows` there is time for, and raises `OutOfTime` for none."""
        if self._stopped:
            raise OutOfTime
        if self.budget == math.inf:
            return rows
        left = self.budget - self.elapsed() - self._backlog()
        pace = self._pace.get(kind, _UNKNOWN_PACE * max(self._pace.values(), default=0))
        if not self._pace:
            return min(rows, _FIRST_ROWS)
        if left < pace or left <= 0:
            raise OutOfTime
        return max(int(min(rows, left / max(pace, 1e-9))), 1)

    def record(self, kind: Hashable, rows: int, since: float) -> None:
        """Learns the pace of one kind of work from `rows` that began at the elapsed time `since`."""
        self._pace[kind] = (self.elapsed() - since) / rows
