"""Says where in a table the models disagree, as a few groups of rows that a person can read."""

import io
import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.inputs.form import Array, Features
from dxonnx.inputs.seeds import Seeds
from dxonnx.rates import interval, rate
from dxonnx.runs.records import Breakdown, FeatureCondition, Segment
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import RunStorage, damaged
from dxonnx.runs.totals import fully_searched_seeds
from dxonnx.segments.tree import Leaf, Rows, Split, confirmed_leaves
from dxonnx.text import reason

_SHARD_ROWS = "state/rows.npz"
_MOST_CELLS = 5_000_000
"""Of a larger table a sample is used, which takes a second or two."""
_FEWEST_ROWS = 40
"""With fewer, neither half holds two groups."""
_SPARSE_COLUMNS = 200
"""Only a sparse table's commonest features are set on enough rows to make a group."""


@dataclass(frozen=True)
class SeedTable:
    """Some seeds' values of some features."""

    features: Features
    feature_indexes: Array
    """Of the columns, among the features."""
    indexes: Array
    """Of the rows, among the seeds, in rising order."""
    values: Array

    @classmethod
    def of(cls, seeds: Seeds) -> "SeedTable | None":
        """Takes a table's values, or a sparse one's commonest columns. Gives None for seeds without features."""
        features = seeds.form.features
        if features is None:
            return None
        feature_indexes = np.arange(len(features.names))
        values = seeds.values
        if seeds.form.sparse:
            feature_indexes = np.argsort(-np.bincount(values.indices), kind="stable")[:_SPARSE_COLUMNS]
            values = values[:, feature_indexes].toarray()
        return cls(features, feature_indexes, np.arange(len(seeds)), values)

    def break_down(self, indexes: Array, hits: Array) -> Breakdown | None:
        """Finds the groups of rows in which `hits` are more or less common, or None if there is nothing to tell apart.

        `hits` has an entry for each of the seeds at `indexes`.
        """
        if hits.all() or not hits.any():
            return None
        rows = self._distinct_rows(indexes, hits)
        if len(rows) < _FEWEST_ROWS:
            return None
        is_held_out = np.arange(len(rows)) % 2 == 0
        held_out = rows.where(is_held_out)
        leaves = confirmed_leaves(rows.where(~is_held_out), held_out, self._texts)
        segments = [self._segment(leaf, rows) for leaf in leaves if leaf.path and leaf.rows]
        segments.sort(key=lambda segment: -(segment.rate or 0))
        return Breakdown(chosen_on=len(rows) - len(held_out), counted_on=len(held_out), segments=segments)

    def candidates(self, indexes: Array, hits: Array) -> list[Segment]:
        """Gives the groups of these seeds in which most are hits, chosen and counted on all of them.

        The caller has to confirm them on other seeds.
        """
        rows = self._distinct_rows(indexes, hits)
        leaves = confirmed_leaves(rows, rows, self._texts)
        groups = []
        for path in dict.fromkeys(leaf.path[: depth + 1] for leaf in leaves for depth in range(len(leaf.path))):
            inside = rows
            for split, is_first in path:
                inside = inside.sides(split)[not is_first]
            if inside.hits.mean() > 0.5:
                groups.append(self._segment(Leaf(path, len(inside), int(inside.hits.sum())), rows))
        return groups

    @property
    def _texts(self) -> set[int]:
        """The columns that hold categories."""
        features = self.feature_indexes.tolist()
        return {column for column, feature in enumerate(features) if feature in self.features.categories}

    def _distinct_rows(self, indexes: Array, hits: Array) -> Rows:
        """Gives the rows in a random order. A repeated row counts once: in both halves, it would confirm itself."""
        most = max(_MOST_CELLS // max(len(self.feature_indexes), 1), _FEWEST_ROWS)
        order = np.argsort(indexes, kind="stable")[np.random.default_rng(0).permutation(len(indexes))[:most]]
        values = self.values[np.searchsorted(self.indexes, indexes[order])].astype(np.float64)
        firsts = {row.tobytes(): index for index, row in enumerate(values)}
        # By a new draw, since the index at which a row was met tells how often it is repeated.
        kept = np.random.default_rng(1).permutation(np.fromiter(firsts.values(), np.intp))
        return Rows(values, hits[order]).where(kept)

    def _segment(self, leaf: Leaf, rows: Rows) -> Segment:
        columns = dict.fromkeys(split.column for split, _ in leaf.path)
        conditions = [
            self._condition(column, [step for step in leaf.path if step[0].column == column], rows.values[:, column])
            for column in columns
        ]
        counts = (leaf.hits, leaf.rows)
        return Segment(
            conditions=conditions, rows=leaf.rows, count=leaf.hits, rate=rate(*counts), interval=interval(*counts)
        )

    def _condition(self, column: int, steps: Sequence[tuple[Split, bool]], values: Array) -> FeatureCondition:
        """Gives all that a path asks of one feature, in the fewest words."""
        feature = int(self.feature_indexes[column])
        name = self.features.names[feature]
        levels = np.unique(values)
        meets = np.all([split.is_first(levels) == first for split, first in steps], axis=0)
        if texts := self.features.categories.get(feature):
            inside, outside = ([texts[int(level)] for level in levels[side]] for side in (meets, ~meets))
            if len(inside) <= len(outside):
                return FeatureCondition(feature=name, among=inside)
            return FeatureCondition(feature=name, not_among=outside)
        missing = bool(meets[-1] and np.isnan(levels[-1]))
        present = levels[meets & ~np.isnan(levels)].tolist()
        if len(present) < 2:
            return FeatureCondition(feature=name, among=present, or_missing=missing)
        above = max((split.cut for split, first in steps if not first), default=None)
        at_most = min((split.cut for split, first in steps if first and math.isfinite(split.cut)), default=None)
        return FeatureCondition(feature=name, above=above, at_most=at_most, or_missing=missing)


def find_segments(run: RunData, table: SeedTable | None) -> None:
    """Fills in the run's `seed_segments` and `finding_segments`."""
    if table is None:
        return
    judged = np.array(list(run.logs.seeds), np.intp)
    split = np.array([record.status == "split" for record in run.logs.seeds.values()], bool)
    run.info.seed_segments = table.break_down(judged, split)
    searched = np.array(list(fully_searched_seeds(run.info, run.logs)), np.intp)
    found = np.isin(searched, [seed for seed, _ in run.logs.found_jobs()])
    run.info.finding_segments = table.break_down(searched, found)


def keep_for_merge(run: RunData, table: SeedTable | None) -> None:
    """Saves a shard's rows of the table, since `merge` is given no seeds."""
    if table is None or not run.info.shard:
        return
    indexes = np.array(sorted(run.logs.seeds), np.intp)
    buffer = io.BytesIO()
    np.savez(buffer, places=table.feature_indexes, indexes=indexes, values=table.values[indexes])
    run.storage.replace(_SHARD_ROWS, buffer.getvalue())


def joined_table(shards: Sequence[RunData]) -> SeedTable | None:
    """Joins the rows that the shards have kept, or gives None where one has kept none."""
    features = shards[0].form.features
    if features is None or not all(shard.storage.has(_SHARD_ROWS) for shard in shards):
        return None
    parts = [_kept_table(shard.storage, features, sorted(shard.logs.seeds)) for shard in shards]
    if any(not np.array_equal(part.feature_indexes, parts[0].feature_indexes) for part in parts):
        return None
    indexes = np.concatenate([part.indexes for part in parts])
    order = np.argsort(indexes, kind="stable")
    return SeedTable(
        features, parts[0].feature_indexes, indexes[order], np.concatenate([part.values for part in parts])[order]
    )


def _kept_table(storage: RunStorage, features: Features, seeds: Sequence[int]) -> SeedTable:
    """Reads the rows that a shard has kept, which have to be those of its `seeds`."""
    try:
        with np.load(io.BytesIO(storage.read(_SHARD_ROWS))) as kept:
            table = SeedTable(features, kept["places"], kept["indexes"], kept["values"])
        fits = table.indexes.tolist() == seeds and table.values.shape == (len(seeds), len(table.feature_indexes))
        if not (fits and set(table.feature_indexes.tolist()) <= set(range(len(features.names)))):
            raise ValueError("its rows are not the run's seeds")
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise damaged(storage.describe(_SHARD_ROWS), reason(error)) from error
    return table
