"""All the changes to try on one row, and the rows that they make together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.inputs.form import Array

UNCHANGED = -1
_COUNTED_CHANGES = 48
"""A choice that changes this many features has millions of others within it."""


@dataclass(frozen=True)
class Unit:
    """What changes as a whole: a feature, or a one-hot group. It has an option for each of `values`."""

    columns: int | Array
    """Where each value goes."""
    values: Array
    cleared: int | None = None
    """For a one-hot group, the member that the seed has."""


class Options:
    """The changes that one row allows.

    Options are numbered through all the units. A *choice* has, for each unit, one of them or `UNCHANGED`.
    """

    def __init__(self, seed: Array, units: Sequence[Unit], max_changed: int | None) -> None:
        self._seed = seed
        self.sizes = np.array([len(unit.values) for unit in units], np.intp)
        self.starts = self.sizes.cumsum() - self.sizes
        self.unit = np.repeat(np.arange(len(units), dtype=np.int32), self.sizes)
        """Each option's."""
        self._values = np.concatenate([np.zeros(0), *(unit.values for unit in units)])
        self._columns = np.array([unit.columns if unit.cleared is None else 0 for unit in units], np.int32)[self.unit]
        for start, unit in zip(self.starts.tolist(), units, strict=True):
            if unit.cleared is not None:
                self._columns[start : start + len(unit.values)] = unit.columns
        self._cleared = np.array([UNCHANGED if unit.cleared is None else unit.cleared for unit in units], np.intp)
        self.costs = np.where(self._cleared == UNCHANGED, 1, 2)
        """How many features each unit changes."""
        self.max_changed = max_changed or int(self.costs.sum())

    def __len__(self) -> int:
        return len(self.unit)

    def nothing(self) -> Array:
        """Gives the choice that changes nothing."""
        return np.full(len(self.sizes), UNCHANGED, np.intp)

    def cost(self, choices: Array) -> Array:
        """Counts the features that each choice changes."""
        return np.asarray((choices != UNCHANGED) @ self.costs)

    def alone(self, options: Array) -> Array:
        """Gives a choice for each of `options`, which changes nothing else."""
        choices = np.tile(self.nothing(), (len(options), 1))
        choices[np.arange(len(options)), self.unit[options]] = options
        return choices

    def within_limit(self, choices: Array, worth: Array) -> Array:
        """Drops the changes of least `worth` from each choice, until it keeps to `max_changed`."""
        if self.max_changed >= self.costs.sum():
            return choices
        rows, units = np.nonzero(choices != UNCHANGED)
        units = units[np.lexsort((-worth[rows, units], rows))]
        spent = np.concatenate([[0], self.costs[units].cumsum()])
        dropped = spent[1:] - spent[rows.searchsorted(rows)] > self.max_changed
        choices = choices.copy()
        choices[rows[dropped], units[dropped]] = UNCHANGED
        return choices

    def every_choice(self, most: int) -> Array | None:
        """Lists all the choices that change something, or gives None if there are more than `most`."""
        if self._count() > most:
            return None
        choices = self.nothing()[None]
        for unit, (start, size) in enumerate(zip(self.starts, self.sizes, strict=True)):
            grown = choices[self.cost(choices) + self.costs[unit] <= self.max_changed].repeat(size, axis=0)
            grown[:, unit] = start + np.arange(len(grown)) % size
            choices = np.vstack([choices, grown])
        return choices[1:]

    def _count(self) -> float:
        """Counts the choices as far as their first few changes go, which is enough to tell few from too many."""
        by_cost = np.zeros(min(self.max_changed, _COUNTED_CHANGES) + 1)
        by_cost[0] = 1
        for size, cost in zip(self.sizes.tolist(), self.costs.tolist(), strict=True):
            by_cost[cost:] += size * by_cost[:-cost]
        return float(by_cost[1:].sum())

    def rows(self, choices: Array) -> Array:
        """Gives the row that each choice makes of the seed, as `(choices, features)`."""
        rows = np.tile(self._seed, (len(choices), 1))
        row, unit = np.nonzero(choices != UNCHANGED)
        chosen = choices[row, unit]
        rows[row, self._columns[chosen]] = self._values[chosen]
        switched = self._cleared[unit] != UNCHANGED
        rows[row[switched], self._cleared[unit[switched]]] = 0
        return rows
