"""Tries many rows for each seed at once, and offers the one that is the deepest finding."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from dxonnx.constraints.base import Constraint
from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.inputs.form import Array, FeatureType
from dxonnx.search.attack import Attack, Pass, one_pass
from dxonnx.search.batch import BatchState
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.tables.genetic_search import GENERATION, Proposals, Scored, propose
from dxonnx.search.tables.options import Options
from dxonnx.search.tables.values import MOST_OPTIONS, FeatureValues
from dxonnx.search.tools import SearchTools

TRIES_A_STEP = 8
"""A row that is scored among dozens of its seed's costs far less than another attack's step, so it gets more."""
_LEVELS = 11
"""For a model without thresholds, a feature's range is tried in tenths."""
_MOST_FEATURES = 4096
"""Each try is a whole row. Past this width, thousands of tries a seed take too long."""
_FIRST_GENERATIONS = 4
"""They find most of what there is. Each later pass doubles what a seed has had."""
_VALUES_AT_ONCE = 2**20
"""The rows that are scored together hold about this many numbers."""
_COLUMN_LEVELS = 1024
"""The columns of a property share this many evenly spaced values, which leaves tries for their categories."""
_FEWEST_LEVELS = 5


def can_try_values(constraint: Constraint) -> TypeGuard[FeaturesConstraint]:
    """Tells whether the constraint is on a table that is narrow enough for `ValueAttack`."""
    return isinstance(constraint, FeaturesConstraint) and constraint.form.shape[0] <= _MOST_FEATURES


def value_passes(
    tools: SearchTools, progress: ConstraintProgress, constraint: FeaturesConstraint, most: int, tries_a_step: int = 1
) -> Iterator[Pass]:
    """Yields passes of `ValueAttack` that double in length.

    They go on until a seed has spent `most` steps, each of which pays for `tries_a_step` rows.
    """
    attack = ValueAttack(tools, progress, constraint, _LEVELS, most, tries_a_step)
    done = 0
    while done * GENERATION < most * tries_a_step:
        generations = max(done, _FIRST_GENERATIONS)
        done += generations
        yield one_pass(attack, generations)
    yield one_pass(attack, tools.context.steps * tries_a_step)


def column_pass(tools: SearchTools, progress: ConstraintProgress) -> Pass:
    """Makes the pass for a property of some columns.

    It tries all their values where it can, so few `steps` don't weaken it.
    """
    constraint = progress.constraint
    assert isinstance(constraint, FeaturesConstraint)
    rules = constraint.rules
    amounts = (rules.movable & np.isin(rules.types, (FeatureType.REAL, FeatureType.INTEGER))).sum()
    levels = max(round(_COLUMN_LEVELS ** (1 / max(amounts, 1))), _FEWEST_LEVELS)
    most = max(MOST_OPTIONS, tools.context.steps)
    return one_pass(ValueAttack(tools, progress, constraint, levels, most), most)


@dataclass
class _SeedSearch:
    """Where the search of one seed stands."""

    options: Options
    proposals: Proposals
    choices: Array
    """Those to try next."""
    outcome: tuple[Array, Array] | None = None
    """How they did, if one looked like a finding. The search is told only if the verifier refuses that."""


class ValueAttack(Attack[BatchState]):
    """Scores the rows that each seed's genetic search proposes.

    The rows that are scored count towards their seed's steps, so a call of `advance` spends many.
    """

    state = BatchState
    budgeted = False

    def __init__(
        self,
        tools: SearchTools,
        progress: ConstraintProgress,
        constraint: FeaturesConstraint,
        levels: int,
        most: int,
        tries_a_step: int = 1,
    ) -> None:
        super().__init__(tools, progress)
        self._features = constraint
        self._levels = levels
        self._most_spent = most
        self._tries_a_step = tries_a_step
        self._seeds: dict[int, _SeedSearch | None] = {}
        """They last from pass to pass. None stands for one that has nothing left to try."""

    def prepare(self, batch: BatchState, work_rows: Array) -> None:
        prepared = self.progress.prepared
        if FeatureValues not in prepared:
            prepared[FeatureValues] = FeatureValues(self.context, self._features, self._levels)
        fresh = np.array([index not in self._seeds for index in batch.index.tolist()])
        if not fresh.any():
            return
        indexes = batch.index[fresh]
        keys = batch.key.cpu().numpy().view(np.uint64)[fresh]
        by_seed = prepared[FeatureValues].options(self.context.seeds.take(indexes))
        for index, options, key in zip(indexes.tolist(), by_seed, keys, strict=True):
            proposals = propose(options, self._left(index), np.random.default_rng(key))
            self._seeds[index] = _SeedSearch(options, proposals, options.nothing()[None])
            self._next_choices(index, None)

    def _left(self, index: int) -> int:
        """Gives the tries that a seed has left for this attack."""
        return (self._most_spent - int(self.progress.spent[index])) * self._tries_a_step

    def _next_choices(self, index: int, outcome: tuple[Array, Array] | None) -> None:
        """Sends a seed's search the gaps and conditions of its last choices, and takes its next, or ends it."""
        seed = self._seeds[index]
        assert seed is not None
        try:
            if self._left(index) > 0:
                choices = (
                    next(seed.proposals) if outcome is None else seed.proposals.send(Scored(seed.choices, *outcome))
                )
                seed.choices = choices[: self._left(index)]
                return
        except StopIteration:
            pass
        self._seeds[index] = None

    def advance(self, batch: BatchState) -> None:
        indexes = batch.index.tolist()
        for index in indexes:
            if (seed := self._seeds[index]) and (outcome := seed.outcome):
                seed.outcome = None
                self._next_choices(index, outcome)
        waiting = [index for index in indexes if self._seeds[index]]
        size = max(_VALUES_AT_ONCE // (GENERATION * batch.seeds.shape[1]), 1)
        found: dict[int, Array] = {}
        for start in range(0, len(waiting), size):
            found |= self._try(waiting[start : start + size])
        ready = np.isin(batch.index, list(found))
        seeds = zip(indexes, self.context.stored(batch.seeds), strict=True)
        rows = self.context.tensor(np.stack([found.get(index, row) for index, row in seeds]))
        batch.candidates = self._features.moves_for(batch.seeds, rows)
        batch.ready = self.context.on_device(ready)
        batch.hopeless = self.context.on_device(np.array([self._seeds[index] is None for index in indexes]))
        # The loop counts one query for each row, and only those that are ready will have one.
        self.tools.usage.queries -= int((~ready).sum())

    def _try(self, indexes: Sequence[int]) -> dict[int, Array]:
        """Scores each seed's next choices. Gives the deepest row of each seed that has findings among them."""
        context = self.context
        by_seed = [seed.options.rows(seed.choices) for index in indexes if (seed := self._seeds[index])]
        counts = list(map(len, by_seed))
        owners = np.repeat(indexes, counts)
        rows = np.concatenate(by_seed)
        if self._features.rules.relations:
            seeds = context.tensor(context.seeds.take(owners))
            rows = context.stored(self._features.mended(seeds, seeds, context.tensor(rows)))
        expected = self.tools.verifier.expect(self.constraint, owners, inputs=rows)
        verdicts = self.oracle.judge(context.model_set.scores(rows, context.extras(owners)), expected)
        gaps = self.oracle.gap(verdicts.scores, expected)
        if context.properties:
            conditions = -gaps[:, None, None]
        else:
            conditions = self.oracle.objective.conditions(verdicts.scores, expected.reference)
        depths = np.where(verdicts.non_finite, np.inf, np.where(verdicts.found, verdicts.margin, -np.inf))
        self.tools.usage.queries += len(rows)
        found = {}
        for index, end, count in zip(indexes, np.cumsum(counts), counts, strict=True):
            of_seed = slice(end - count, end)
            self.progress.spent[index] += math.ceil(count / self._tries_a_step)
            outcome = gaps[of_seed], conditions[of_seed]
            if verdicts.found[of_seed].any() and (seed := self._seeds[index]):
                found[index] = rows[of_seed][depths[of_seed].argmax()]
                seed.outcome = outcome
            else:
                self._next_choices(index, outcome)
        return found

    def retire(self, batch: BatchState, rows: Array) -> None:
        leaving = batch.index[rows]
        self._seeds.update(dict.fromkeys(leaving[~self.progress.open[leaving]].tolist()))
