"""Picks the combinations of a row's changes that look like findings, if their single effects add up."""

from functools import reduce

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.search.tables.options import UNCHANGED, Options

_MOST_WAYS = 6
"""Of more ways to a finding, only those that are nearest at the seed are followed. Three models have six."""
_MOST_SWAPPED = 6
"""A choice of more changes is only added to: the sum of so many effects says little."""
_FAR = 1e30
"""Stands for infinity, so that sums stay numbers."""
_LOOKED_AT = 4
"""So many of the best are looked at for each that is wanted, since some will have been tried."""


class Forecast:
    """Adds up what single changes did to the `Objective.conditions`, which follow each model apart.

    Where models part only in a narrow band, a finding takes changes that sum to just enough, or that nearly cancel.
    Neither looks good alone, so breeding finds them only by chance.
    """

    def __init__(self, options: Options, singles: Array, conditions: Array) -> None:
        """`conditions` are those of the seed, and then of each option in `singles`."""
        self._options = options
        self._ways = np.argsort(-conditions[0].min(axis=1), kind="stable")[:_MOST_WAYS]
        followed = self._followed(conditions)
        self._effects = np.zeros((len(options), *followed.shape[1:]), np.float32)
        self._effects[singles] = followed[1:] - followed[0]
        self._effective = np.flatnonzero(self._effects.any(axis=(1, 2)))
        self._offered: set[int] = set()

    def _followed(self, conditions: Array) -> Array:
        return conditions[:, self._ways].clip(-_FAR, _FAR).astype(np.float32)

    def best(self, choices: Array, conditions: Array, count: int) -> Array:
        """Gives up to `count` new choices, each of which adds a change to one of `choices`, or swaps one for it."""
        options = self._options
        bases, levels = self._with_one_undone(choices, self._followed(conditions))
        units = options.unit[self._effective]
        effects = self._effects[self._effective]
        depth = np.full((len(bases), len(units)), -np.inf, np.float32)
        for way in range(levels.shape[1]):
            sums = (levels[:, way, at, None] + effects[:, way, at] for at in range(levels.shape[2]))
            np.maximum(depth, reduce(np.minimum, sums), out=depth)
        too_many = options.cost(bases)[:, None] + options.costs[units] > options.max_changed
        depth[too_many | (bases[:, units] != UNCHANGED)] = -np.inf
        flat = depth.reshape(-1)
        most = min(_LOOKED_AT * count, len(flat))
        # Sorting them all would take most of the search's time.
        near = np.flatnonzero(-flat <= np.partition(-flat, most - 1)[most - 1]) if most else np.zeros(0, np.intp)
        top = near[np.argsort(-flat[near], kind="stable")[:most]]
        base, added = np.divmod(top[np.isfinite(flat[top])], max(len(units), 1))
        children = bases[base]
        children[np.arange(len(base)), units[added]] = self._effective[added]
        return children[self._first_new(children, count)]

    def _with_one_undone(self, choices: Array, levels: Array) -> tuple[Array, Array]:
        """Adds to the choices each that lacks one of their several changes, with its conditions as forecast."""
        changed = choices != UNCHANGED
        counts = changed.sum(axis=1, keepdims=True)
        row, unit = np.nonzero(changed & (counts > 1) & (counts <= _MOST_SWAPPED))
        undone = choices[row]
        undone[np.arange(len(row)), unit] = UNCHANGED
        return np.vstack([choices, undone]), np.vstack([levels, levels[row] - self._effects[choices[row, unit]]])

    def _first_new(self, choices: Array, count: int) -> list[int]:
        """Lists the first `count` of the choices that were not offered before, and notes that they are now."""
        rows: list[int] = []
        for row, choice in enumerate(choices):
            if len(rows) == count:
                break
            if (key := hash(choice.tobytes())) not in self._offered:
                self._offered.add(key)
                rows.append(row)
        return rows
