"""Takes a changed row back towards its seed, feature by feature. It proposes rows, and is told which still hold."""

from collections.abc import Generator, Iterable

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
        self._budget = budget
        related = [feature for relation in constraint.rules.relations for feature in relation.condition.features()]
        self._features = np.union1d(np.flatnonzero(np.abs(found - seed) > 0), np.array(related, np.intp))
        """The only features that a trial can differ in, which in a wide table are very few."""
        self._take(found)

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

    def _take(self, row: Array) -> None:
        """Goes on from `row`, the smallest finding so far."""
        self._row = row
        features = self._features
        self._changed: list[int] = features[np.abs(row[features] - self._seed[features]) > 0].tolist()

    def _units(self) -> list[list[int]]:
        """Lists the changed features, with those of a one-hot group together."""
        groups = self._changed_of(group.tolist() for group in self._constraint.rules.groups)
        grouped = {feature for group in groups for feature in group}
        return [*([feature] for feature in self._changed if feature not in grouped), *groups]

    def _related(self) -> list[list[int]]:
        """Lists each relation's changed features, of which none may be able to go back without the others."""
        groups = self._changed_of(relation.condition.features() for relation in self._constraint.rules.relations)
        return [group for group in groups if len(group) > 1]

    def _changed_of(self, groups: Iterable[Iterable[int]]) -> list[list[int]]:
        """Gives the changed features of each group that has any."""
        changed = set(self._changed)
        return [members for group in groups if (members := sorted(changed.intersection(group)))]

    def _try(self, features: list[int], values: Array | float) -> Generator[Array, Array | None, bool]:
        """Proposes the row with these values, keeps it if it is still a finding, and tells whether it was."""
        trial = self._row.copy()
        trial[features] = values
        held = yield trial
        if held is not None:
            self._take(held)
        return held is not None

    def _put_back(self, features: list[int]) -> Trials:
        """Tries to undo the changes to `features`, unless that is none of the changes or all."""
        if 0 < len(set(features).intersection(self._changed)) < len(self._changed):
            yield from self._try(features, self._seed[features])

    def _put_back_chunks(self) -> Trials:
        """Tries to undo halves of the changes, then quarters and so on, since most of many are usually needless."""
        size = len(self._units()) // 2
        while size > 1:
            units = self._units()
            for start in range(0, len(units), size):
                yield from self._put_back([feature for unit in units[start : start + size] for feature in unit])
            size = min(size, len(self._units())) // 2

    def _put_back_each(self) -> Trials:
        """Tries to undo each change, and again after any success, since one may only have offset another."""
        before = None
        while self._row is not before:
            before = self._row
            for features in (*self._units(), *self._related()):
                yield from self._put_back(features)

    def _cut_amounts(self) -> Trials:
        """Bisects each changed number towards the seed's value, through round numbers."""
        types = self._constraint.rules.types
        amounts = [feature for feature in self._changed if types[feature] in (FeatureType.REAL, FeatureType.INTEGER)]
        for feature in amounts:
            near = float(self._seed[feature])
            for _ in range(min(self._budget // len(amounts), _MOST_HALVINGS)):
                far = float(self._row[feature])
                middle = roundest(*sorted(near + share * (far - near) for share in _MIDDLE))
                middle = round(middle) if self._constraint.whole[feature] else middle
                if not min(near, far) < middle < max(near, far):
                    break
                if not (yield from self._try([feature], middle)):
                    near = middle
