"""A small decision tree that tells on which rows something happens. Some rows grow it, and others test it."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from dxonnx.inputs.form import Array

FALSE_ALARMS = 0.01
"""The most often that a tree is reported where no feature matters. Its splits share this chance equally."""
_FEWEST_ROWS = 10
_LEAST_SHARE = 0.005
"""Of the growing rows, on either side of a split: a smaller group is too small to confirm, or to act on."""
_ROWS_FOR_DEPTH_3 = 2000
"""With fewer growing rows, a third level would rarely be confirmed, and only raise the bar for the others."""


@dataclass(frozen=True)
class Split:
    """A test on one column. The *first* side has the values up to `cut`, or the categories `among` some."""

    column: int
    cut: float = math.inf
    missing_first: bool = False
    among: frozenset[int] | None = None

    def is_first(self, values: Array) -> Array:
        """Tells for each of its column's values whether it lies on the first side."""
        if self.among is not None:
            return np.isin(values, list(self.among))
        return np.where(np.isnan(values), self.missing_first, values <= self.cut)


@dataclass(frozen=True)
class Rows:
    """Rows of a table, each with whether the event of interest happened on it."""

    values: Array
    """`(rows, columns)`, with NaN for a missing cell."""
    hits: Array
    """`(rows,)`: whether it happened."""

    def __len__(self) -> int:
        return len(self.hits)

    def where(self, kept: Array) -> "Rows":
        """Selects rows by a mask or by their indexes."""
        return Rows(self.values[kept], self.hits[kept])

    def sides(self, split: Split) -> tuple["Rows", "Rows"]:
        """Gives the rows on the first side of a split, and those on the second."""
        first = split.is_first(self.values[:, split.column])
        return self.where(first), self.where(~first)


@dataclass(frozen=True)
class Leaf:
    """A group of rows that the tree doesn't split further."""

    path: tuple[tuple[Split, bool], ...]
    """Each split above it, with whether it lies on the first side."""
    rows: int
    hits: int
    """Both among the held-out rows."""


def confirmed_leaves(growing: Rows, held_out: Rows, text_columns: Collection[int]) -> list[Leaf]:
    """Grows a tree, undoes each split that the held-out rows don't bear out, and gives the leaves that are left."""
    depth = 3 if len(growing) >= _ROWS_FOR_DEPTH_3 else 2
    level = FALSE_ALARMS / (2**depth - 1)
    fewest = max(_FEWEST_ROWS, math.ceil(_LEAST_SHARE * len(growing)))

    def leaves(grown: Rows, held: Rows, path: tuple[tuple[Split, bool], ...]) -> list[Leaf]:
        whole = [Leaf(path, len(held), int(held.hits.sum()))]
        split = _best_split(grown, text_columns, fewest) if len(path) < depth else None
        if split is None:
            return whole
        first, second = grown.sides(split)
        held_first, held_second = held.sides(split)
        below = leaves(first, held_first, (*path, (split, True))) + leaves(second, held_second, (*path, (split, False)))
        higher = held_first if first.hits.mean() > second.hits.mean() else held_second
        # A split that shows nothing by itself stays if one below it is confirmed.
        return below if len(below) > 2 or _chance_of(higher, held) <= level else whole

    return leaves(growing, held_out, ())


def _chance_of(part: Rows, whole: Rows) -> float:
    """Gives the chance that as many random rows of the whole have at least as many hits: Fisher's one-sided test."""
    # `scipy.stats` takes longer to import than most diffs take to run.
    from scipy.special import gammaln

    def log_ways(count: int, chosen: Array | int) -> Array:
        return np.asarray(gammaln(count + 1) - gammaln(chosen + 1) - gammaln(count - chosen + 1))

    hits = int(whole.hits.sum())
    counts = np.arange(part.hits.sum(), min(hits, len(part)) + 1)
    ways = log_ways(hits, counts) + log_ways(len(whole) - hits, len(part) - counts)
    return float(np.exp(ways - log_ways(len(whole), len(part))).sum())


def _best_split(rows: Rows, text_columns: Collection[int], fewest: int) -> Split | None:
    """Finds the likeliest split that leaves the `fewest` rows or more on each side, if there is one."""
    if rows.hits.all() or not rows.hits.any():
        return None
    found = [
        scored
        for column, values in enumerate(rows.values.T)
        for scored in (_text_splits if column in text_columns else _number_splits)(column, values, rows.hits, fewest)
    ]
    return max(found, key=lambda scored: scored[0])[1] if found else None


def _number_splits(column: int, values: Array, hits: Array, fewest: int) -> Iterator[tuple[float, Split]]:
    """Yields a column's best split with the missing cells on the second side and, if there are any, on the first."""
    levels, groups = np.unique(values, return_inverse=True)
    counts = np.stack([np.bincount(groups), np.bincount(groups, hits)])
    for missing_first in (False, True) if np.isnan(levels[-1]) else (False,):
        order = np.roll(np.arange(len(levels)), int(missing_first))
        if best := _best_cut(counts[:, order], fewest):
            likelihood, last = best
            low, high = levels[order[last : last + 2]]
            if not np.isnan(low):
                yield likelihood, Split(column, _round_number(low, high), missing_first)


def _text_splits(column: int, values: Array, hits: Array, fewest: int) -> Iterator[tuple[float, Split]]:
    """Yields the best split of a column's categories, which is a cut in their order by rate (Breiman's theorem).

    Rare ones go together: with a rate each, they would fit any noise.
    """
    levels, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    pools = np.unique(np.where(sizes < fewest, -1, levels), return_inverse=True)[1]
    counts = np.stack([np.bincount(pools[groups]), np.bincount(pools[groups], hits)])
    order = np.argsort(counts[1] / counts[0], kind="stable")
    if best := _best_cut(counts[:, order], fewest):
        likelihood, last = best
        lower = np.isin(pools, order[: last + 1])
        # Categories that these rows lack fall on the second side, so that has to be the rare ones'.
        named = ~lower if lower[sizes < fewest].any() else lower
        yield likelihood, Split(column, among=frozenset(levels[named].astype(int).tolist()))


def _best_cut(counts: Array, fewest: int) -> tuple[float, int] | None:
    """Gives the best cut's log-likelihood and the last group before it, from `(2, groups)` rows and hits in order."""
    from scipy.special import xlogy

    first = counts.cumsum(axis=1)[:, :-1]
    second = counts.sum(axis=1, keepdims=True) - first
    allowed = np.flatnonzero((first[0] >= fewest) & (second[0] >= fewest))
    if not len(allowed):
        return None
    rows, hits = np.stack([first[:, allowed], second[:, allowed]], axis=1)
    likelihoods = (xlogy(hits, hits / rows) + xlogy(rows - hits, 1 - hits / rows)).sum(axis=0)
    return float(likelihoods.max()), int(allowed[likelihoods.argmax()])


def _round_number(low: float, high: float) -> float:
    """Gives the number of the fewest digits from `low` up to, but not including, `high`. Any cuts the rows alike."""
    if math.isnan(high):
        return math.inf
    if low.is_integer() and high - low <= 1:
        return float(low)
    roundings = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((cut for cut in roundings if low <= cut < high), float(low))
