"""Mends rows that break a relation, by solving it for one feature at a time."""

import functools
from collections.abc import Mapping, Sequence

from dxonnx.constraints.features.relations import Relation, Term
from dxonnx.constraints.lazy import Tensor, torch

Columns = dict[int, Tensor]

_RELATIVE_TOLERANCE = 1e-13
_ABSOLUTE_TOLERANCE = 1e-9
"""The check's own. A mended row keeps a factor of 2 clear of them, so that the check agrees with it."""
_MOST_ROUNDS = 2
"""Mending one relation may break another, which a second round mends."""
_NEWTON_STEPS = 3
"""One solves a linear relation, and two more come close on a product."""
_NUDGE = 1e-6
"""As a share of the value: the step over which a slope is taken."""
_CLEARANCE = 1e-7
"""As a share of the value: how far past its root a real feature goes, to satisfy a strict comparison."""


def _amount(term: Term, columns: Columns) -> Tensor:
    """Evaluates an arithmetic term on every row."""
    if term.kind == "feature":
        return columns[int(term.value)]
    if term.kind == "number":
        return torch.full_like(columns[-1], term.value)
    if term.kind == "product":
        result = _amount(term.parts[0], columns)
        for part in term.parts[1:]:
            if part.kind == "inverse":
                divisor = _amount(part.parts[0], columns)
                result = result / divisor.masked_fill(divisor == 0, torch.nan)
            else:
                result = result * _amount(part, columns)
        return result
    parts = [_amount(part, columns) for part in term.parts]
    if term.kind in ("neg", "abs"):
        return parts[0].neg() if term.kind == "neg" else parts[0].abs()
    if term.kind == "sum":
        return functools.reduce(torch.add, parts)
    return functools.reduce(torch.minimum if term.kind == "min" else torch.maximum, parts)


def _holds(term: Term, columns: Columns) -> Tensor:
    """Tells which rows meet a condition, with room to spare for the check's tolerance."""
    if term.kind in ("and", "or"):
        results = torch.stack([_holds(part, columns) for part in term.parts])
        return results.all(dim=0) if term.kind == "and" else results.any(dim=0)
    left, right = (_amount(part, columns) for part in term.parts)
    if term.kind in ("==", "!="):
        apart = (left - right).abs()
        close = (_RELATIVE_TOLERANCE * left.abs()).clamp(min=_ABSOLUTE_TOLERANCE)
        return apart <= close / 2 if term.kind == "==" else apart > close * 2
    return {"<": torch.lt, "<=": torch.le, ">": torch.gt, ">=": torch.ge}[term.kind](left, right)


class RelationSolver:
    """Mends one batch of rows.

    `low` and `high` are their bounds. `solvable` has the features that it may change, and whether each is whole.
    """

    def __init__(
        self,
        relations: Sequence[Relation],
        low: Tensor,
        high: Tensor,
        solvable: Mapping[int, bool],
        backwards: bool,
    ) -> None:
        self._conditions = [relation.condition for relation in relations]
        self._low = low
        self._high = high
        self._solvable = solvable
        self._backwards = backwards
        self._features = sorted({feature for term in self._conditions for feature in term.features()})

    def _columns(self, rows: Tensor) -> Columns:
        """Gives the related features' columns by index. Key -1 holds a column to take the shape from."""
        return {feature: rows[:, feature].double() for feature in (-1, *self._features)}

    def holds(self, rows: Tensor) -> Tensor:
        """Tells which rows meet every relation."""
        return _holds(Term("and", tuple(self._conditions)), self._columns(rows))

    def __call__(self, rows: Tensor, valid: Tensor) -> Tensor:
        """Mends `rows` as far as that works. The features of a relation that stays broken go back to `valid`."""
        columns = self._columns(rows)
        for term in self._conditions * min(len(self._conditions), _MOST_ROUNDS):
            columns = self._mend(term, columns)
        for term in self._conditions * min(len(self._conditions), _MOST_ROUNDS):
            kept = _holds(term, columns)
            columns |= {feature: torch.where(kept, columns[feature], valid[:, feature]) for feature in term.features()}
        rows = rows.clone()
        for feature in self._features:
            rows[:, feature] = columns[feature]
        return rows

    def _mend(self, term: Term, columns: Columns) -> Columns:
        """Makes a condition hold, by solving each of its comparisons for one feature after another."""
        if term.kind == "and":
            return functools.reduce(lambda so_far, part: self._mend(part, so_far), term.parts, columns)
        if term.kind == "or":
            for part in term.parts:
                tried = self._mend(part, columns)
                take = ~_holds(term, columns) & _holds(part, tried)
                columns = columns | {p: torch.where(take, tried[p], columns[p]) for p in part.features()}
            return columns
        features = [feature for feature in dict.fromkeys(term.features()) if feature in self._solvable]
        for feature in features[::-1] if self._backwards else features:
            columns = columns | {feature: self._solve(term, columns, feature)}
        return columns

    def _solve(self, term: Term, columns: Columns, feature: int) -> Tensor:
        """Gives the feature's value that satisfies a comparison, or comes nearest to that within its bounds."""

        def gap(value: Tensor) -> Tensor:
            changed = columns | {feature: value}
            return _amount(term.parts[0], changed) - _amount(term.parts[1], changed)

        best = root = columns[feature]
        for _ in range(_NEWTON_STEPS):
            nudge = _NUDGE * (1 + root.abs())
            here = gap(root)
            root = root - (here * nudge / (gap(root + nudge) - here)).nan_to_num(0, 0, 0)
        spacing = 1.0 if self._solvable[feature] else _CLEARANCE * (1 + root.abs())
        root = root.round() if self._solvable[feature] else root
        low = self._low[:, feature].double()
        high = self._high[:, feature].double()
        for option in (root, root - spacing, root + spacing):
            option = torch.where(low <= high, option.clamp(low, high), best)
            better = _holds(term, columns | {feature: option}) | (gap(option).abs() < gap(best).abs())
            best = torch.where(better & ~_holds(term, columns | {feature: best}), option, best)
        return best
