"""Takes a changed row back towards its seed, feature by feature. It proposes rows, and is told which still hold."""

from collections.abc import Generator

import numpy as np

from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.inputs.form import Array, FeatureType
from dxonnx.search.tables.round_numbers import roundest

Trials = Generator[Array, Array | None, None]
"""Yields rows. For one that is still a finding it is sent that row, as its relations left it, and else None."""

_MOST_HALVINGS = 12
"""They find one value in 4,096."""
_MIDDLE = (0.375, 0.625)
"""A bisection takes the roundest number within these shares of the way."""


class Simplifier:
    """Shrinks one row's change.

    When `trials` has ended, no changed feature can be put back alone. `budget` is the tries for the amounts.
    """

    def __init__(self, constraint: FeaturesConstraint, seed: Array, found: Array, budget: int) -> None:
        self._constraint = constraint
        self._seed = seed
        self._row = found
        self._budget = budget
        related = [feature for relation in constraint.rules.relations for feature in relation.condition.features()]
        self._features = np.union1d(np.flatnonzero(np.abs(found - seed) > 0), np.array(related, np.intp))
        """The only features that a trial can differ in, which in a wide table are very few."""

    def trials(self) -> Trials:
        """Yields the rows to try.

        Features go back before amounts are cut, since after that nearly each would be needed.
        """
        yield from self._put_back_chunks()
        yield from self._put_back_each()
        before = self._row
        yield from self._cut_amounts()
        if self._row is not before:
            yield from self._put_back_each()

    def _changed(self) -> Array:
        """Lists the features in which the smallest finding so far differs from the seed."""
        return self._differing(self._row, self._seed)

    def _differing(self, row: Array, other: Array) -> Array:
        return np.asarray(self._features[np.abs(row[self._features] - other[self._features]) > 0])

    def _units(self) -> list[Array]:
        """Lists the changed features, with those of a one-hot group together."""
        changed = self._changed()
        groups = [members for group in self._constraint.rules.groups if len(members := np.intersect1d(group, changed))]
        alone = np.setdiff1d(changed, np.concatenate(groups)) if groups else changed
        return [*alone[:, None], *groups]

    def _related(self) -> list[Array]:
        """Lists each relation's changed features, of which none may be able to go back without the others."""
        changed = self._changed()
        groups = [
            np.intersect1d(list(group.condition.features()), changed) for group in self._constraint.rules.relations
        ]
        return [group for group in groups if len(group) > 1]

    def _try(self, features: Array, values: Array | float) -> Generator[Array, Array | None, bool]:
        """Proposes the row with these values, keeps it if it is still a finding, and tells whether it was."""
        trial = self._row.copy()
        trial[features] = values
        if not (self._differing(trial, self._row).size and self._differing(trial, self._seed).size):
            return False
        held = yield trial
        self._row = self._row if held is None else held
        return held is not None

    def _put_back_chunks(self) -> Trials:
        """Tries to undo halves of the changes, then quarters and so on, since most of many are usually needless."""
        size = len(self._units()) // 2
        while size > 1:
            units = self._units()
            for start in range(0, len(units), size):
                features = np.concatenate(units[start : start + size])
                yield from self._try(features, self._seed[features])
            size = min(size, len(self._units())) // 2

    def _put_back_each(self) -> Trials:
        """Tries to undo each change, and again after any success, since one may only have offset another."""
        before = None
        while self._row is not before:
            before = self._row
            for features in (*self._units(), *self._related()):
                yield from self._try(features, self._seed[features])

    def _cut_amounts(self) -> Trials:
        """Bisects each changed number towards the seed's value, through round numbers."""
        changed = self._changed()
        amounts = changed[np.isin(self._constraint.rules.types[changed], (FeatureType.REAL, FeatureType.INTEGER))]
        for feature in amounts.tolist():
            near = float(self._seed[feature])
            for _ in range(min(self._budget // len(amounts), _MOST_HALVINGS)):
                far = float(self._row[feature])
                middle = roundest(*sorted(near + share * (far - near) for share in _MIDDLE))
                middle = round(middle) if self._constraint.whole[feature] else middle
                if not min(near, far) < middle < max(near, far):
                    break
                if not (yield from self._try(np.array([feature]), middle)):
                    near = middle
