"""A mixed-integer linear program that is built up row by row, and solved by the HiGHS that comes with SciPy."""

import ctypes
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dxonnx.inputs.form import Array
from dxonnx.proofs.base import Deadline
from dxonnx.proofs.errors import NotCovered

ONE = 0
"""The variable that is always 1, which carries the constants."""
_SOLVED, _OUT_OF_TIME, _INFEASIBLE = 0, 1, 2
"""SciPy's statuses."""
_STANDARD_OUTPUT = 1
_SHORTEST_RUN = 0.01
"""In seconds. A thread's clock may be as coarse as this."""


@dataclass(frozen=True, eq=False)
class Expressions:
    """Some weighted sums of variables, as the entries of a sparse matrix. Entries in one place add up."""

    count: int
    rows: Array
    variables: Array
    weights: Array

    @classmethod
    def of(cls, variables: Array, weights: Array | float = 1.0) -> "Expressions":
        """Gives one for each variable."""
        return cls(len(variables), np.arange(len(variables)), variables, np.broadcast_to(weights, len(variables)))

    @classmethod
    def constants(cls, values: Array) -> "Expressions":
        return cls.of(np.full(len(values), ONE), values)

    @classmethod
    def stacked(cls, parts: "list[Expressions]") -> "Expressions":
        starts = np.cumsum([0, *(each.count for each in parts)])
        rows = np.concatenate([each.rows + start for each, start in zip(parts, starts, strict=False)])
        variables = np.concatenate([each.variables for each in parts])
        return cls(int(starts[-1]), rows, variables, np.concatenate([each.weights for each in parts]))

    def __add__(self, other: "Expressions") -> "Expressions":
        pairs = ((self.rows, other.rows), (self.variables, other.variables), (self.weights, other.weights))
        return Expressions(self.count, *map(np.concatenate, pairs))

    def __sub__(self, other: "Expressions") -> "Expressions":
        return self + other.times(np.full(other.count, -1.0))

    def times(self, factors: Array) -> "Expressions":
        """Multiplies each by its own factor."""
        return Expressions(self.count, self.rows, self.variables, self.weights * factors[self.rows])

    def matrix(self, variables: int) -> Any:
        return sparse.csr_array((self.weights, (self.rows, self.variables)), shape=(self.count, variables))

    def combined(self, weights: Array) -> "Expressions":
        """Gives the sums of them that `weights` `(sums, count)` describe."""
        product = (sparse.csr_array(weights) @ self.matrix(int(self.variables.max(initial=ONE)) + 1)).tocoo()
        return Expressions(len(weights), product.row, product.col, product.data)


class IntegerProgram:
    """Holds variables with their bounds, and expressions that have to be at least 0."""

    def __init__(self) -> None:
        self._bounds = [np.array([[1.0], [1.0], [0.0]])]
        self.size = 1
        self.required: list[Expressions] = []

    def variables(self, count: int, low: Array | float = 0, high: Array | float = 1, whole: bool = False) -> Array:
        """Adds variables, and gives their numbers. Those that no expression uses cost nothing."""
        self._bounds.append(np.stack([np.broadcast_to(each, count) for each in (low, high, whole)]))
        self.size += count
        return np.arange(self.size - count, self.size)

    def require_equal(self, first: Expressions, second: Expressions) -> None:
        self.required += [first - second, second - first]

    def maximise(self, variable: int, further: list[Expressions], deadline: Deadline, gap: float) -> Array | None:
        """Gives values for all the variables that also meet `further`, or None if there are none.

        It stops once `variable` is within the share `gap` of its most. Raises `TimeoutError` if there is no answer.
        """
        matrix = Expressions.stacked(self.required + further).matrix(self.size)
        matrix.eliminate_zeros()
        used = np.union1d(matrix.indices, [ONE, variable])
        low, high, whole = np.hstack(self._bounds)[:, used]
        problem = {
            "c": -1.0 * (used == variable),
            "integrality": whole,
            "bounds": (low, high),
            "constraints": (matrix[:, used], 0, np.inf),
        }
        result = _run_in_time(problem, deadline, gap)
        # SciPy gives the same status where HiGHS refuses the program, as for a coefficient of 1e15.
        if result.status == _INFEASIBLE and "is infeasible" in result.message:
            return None
        if result.x is None:
            raise TimeoutError if result.status == _OUT_OF_TIME else NotCovered("HiGHS could not solve its program")
        values = np.full(self.size, np.nan)
        values[used] = result.x
        return values


def _run_in_time(problem: dict[str, Any], deadline: Deadline, gap: float) -> Any:
    """Runs HiGHS, which goes by the clock. If a busy machine has left it little of its time, it runs again."""
    slowdown = 1.0
    while True:
        started, worked = time.perf_counter(), time.thread_time()
        result = _run_highs(problem, {"time_limit": deadline.on_the_clock(slowdown), "mip_rel_gap": gap})
        worked = max(time.thread_time() - worked, _SHORTEST_RUN)
        if result.status != _OUT_OF_TIME or result.x is not None or deadline.left <= worked:
            return result
        slowdown = max((time.perf_counter() - started) / worked, 1.0)


def _run_highs(problem: dict[str, Any], options: dict[str, float]) -> Any:
    # It is slow to import, and a search without proofs has no use for it.
    from scipy import optimize

    with warnings.catch_warnings(action="ignore"), _without_output():
        # A fork lacks its parent's threads, and would wait for them. SciPy passes the option on, with a warning.
        result = optimize.milp(**problem, options=options | {"threads": 1})
        if result.status not in (_SOLVED, _OUT_OF_TIME, _INFEASIBLE):
            # HiGHS refuses that option if other code has started its threads already.
            result = optimize.milp(**problem, options=options)
    return result


@contextmanager
def _without_output() -> Iterator[None]:
    """Hides the lines that HiGHS prints whatever its options, which would spoil the output of `--json`."""
    try:
        kept = os.dup(_STANDARD_OUTPUT)
    except OSError:
        yield
        return
    with suppress(AttributeError, ValueError):
        sys.stdout.flush()
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), _STANDARD_OUTPUT)
    try:
        yield
    finally:
        with suppress(OSError, TypeError, AttributeError):
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, _STANDARD_OUTPUT)
        os.close(kept)
