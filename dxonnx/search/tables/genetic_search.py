"""A genetic search over one row's options. It proposes choices, and is told how close each came to a finding."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.search.tables.forecast import Forecast
from dxonnx.search.tables.options import UNCHANGED, Options


class Scored(NamedTuple):
    """Choices that were tried, and how near each came to a finding."""

    choices: Array
    gaps: Array
    """What is left, which is 0 or less at a finding."""
    conditions: Array
    """As `Objective.conditions` gives them."""

    def fittest(self, count: int) -> "Scored":
        """Keeps the choices with the least gaps, and one of each gap, so that a plateau can't fill the population."""
        kept = np.unique(self.gaps, return_index=True)[1][:count]
        return Scored(*(values[kept] for values in self))


Proposals = Generator[Array, Scored, None]
"""Yields `(count, units)` choices, and is sent how they did."""

GENERATION = 64
"""Enough rows that a call of the runtime costs little beside them."""
_SURVIVORS = 12
_LEAST_GENERATIONS = 8
"""A small budget gets smaller generations, so that there are this many."""
_SURVEY_SHARE = 0.25
_MOST_SURVEYED = 256
"""Single changes are tried first, to learn which units matter: up to this many, and this share of the budget."""
_MUTATIONS = (1.0, 0.5, 0.25)
"""The chances of a child's first, second and third change. Trees often have a step that only two changes reach."""
_BY_EFFECT = 0.6
"""The share of the mutations that go to units by their effect. The rest go to all alike."""
_NEARBY = 0.5
"""The chance that a unit which has changed already moves to a near value, and not to any."""
_NEWCOMERS = 0.1
"""The share of a generation that is drawn anew, and may change many units at once."""
_FORECAST = 0.25
"""The share of a generation that is picked by the sums of single effects."""
_BASES = 64
"""They build on this many of the latest choices. One that went too far is a poor parent, but a good base."""
_LEAST_PATIENCE = 6
_PATIENCE = 0.05
"""A search ends once the tries since its last gain, as a share of the budget, times its shortfall pass this."""
_RESTART_AFTER = 16
"""Generations without a gain, after which the survivors are dropped."""


def propose(options: Options, budget: int, rng: np.random.Generator) -> Proposals:
    """Proposes every choice where the `budget` of tries pays for that, and else those of a genetic search."""
    everything = options.every_choice(budget)
    if everything is None:
        yield from _GeneticSearch(options, budget, rng).run()
        return
    shuffled = rng.permutation(everything)
    fewest_changes_first = shuffled[options.cost(shuffled).argsort(kind="stable")]
    for start in range(0, len(everything), GENERATION):
        yield fewest_changes_first[start : start + GENERATION]


class _GeneticSearch:
    """Breeds choices for one row by crossover and mutation, and restarts when it stalls."""

    def __init__(self, options: Options, budget: int, rng: np.random.Generator) -> None:
        self._options = options
        self._budget = budget
        self._rng = rng
        self._size = min(max(budget // _LEAST_GENERATIONS, 1), GENERATION)
        self._weights = np.ones(len(options.sizes))
        """Cumulative: how likely each unit is to mutate."""

    def run(self) -> Proposals:
        """Proposes single changes, to learn which units matter, and then one generation after another."""
        singles = self._singles()
        survey = yield np.vstack([self._options.nothing(), self._options.alone(singles)])
        self._weigh(singles, np.abs(survey.gaps[1:] - survey.gaps[0]))
        forecast = Forecast(self._options, singles, survey.conditions)
        parents = survey.fittest(_SURVIVORS)
        bases = survey.fittest(_BASES)
        least = parents.gaps[0]
        stalled = 0
        while not self._is_hopeless(survey.gaps[0], least, stalled):
            picked = forecast.best(bases.choices, bases.conditions, int(_FORECAST * self._size))
            children = yield np.vstack([picked, self._children(parents.choices, self._size - len(picked))])
            stalled = 0 if children.gaps.min() < least else stalled + 1
            least = min(least, children.gaps.min())
            pool = Scored(*map(np.concatenate, zip(children, parents, strict=True)))
            parents = pool.fittest(_SURVIVORS)
            if stalled and stalled % _RESTART_AFTER == 0:
                parents = survey.fittest(_SURVIVORS)
            bases = pool.fittest(_BASES)

    def _is_hopeless(self, at_seed: float, least: float, stalled: int) -> bool:
        """Tells whether it has stalled too long for the gap that is left, measured against the gap that was closed.

        Scores that never move tell nothing.
        """
        if stalled < _LEAST_PATIENCE or least >= at_seed:
            return False
        shortfall = least / (at_seed - least)
        return stalled * self._size / self._budget * shortfall > _PATIENCE

    def _singles(self) -> Array:
        """Picks the options to try alone. Each unit's two ends come before any of its other values."""
        options = self._options
        rank = self._rng.random(len(options))
        rank[options.starts] -= 1
        rank[options.starts + options.sizes - 1] -= 1
        count = max(min(int(_SURVEY_SHARE * self._budget), _MOST_SURVEYED), 1)
        return np.asarray(rank.argsort(kind="stable")[:count])

    def _weigh(self, singles: Array, effects: Array) -> None:
        """Makes the units whose single changes had larger `effects` likelier to mutate."""
        largest = np.zeros(len(self._weights))
        np.maximum.at(largest, self._options.unit[singles], effects)
        by_effect = largest / largest.sum() if largest.any() else 0
        self._weights = np.cumsum(np.full(len(largest), (1 - _BY_EFFECT) / len(largest)) + _BY_EFFECT * by_effect)

    def _children(self, parents: Array, size: int) -> Array:
        """Breeds `size` choices. A lone parent means that all choices scored alike, so then they are drawn anew."""
        rng = self._rng
        newcomers = size if len(parents) == 1 else int(_NEWCOMERS * self._size)
        count = size - newcomers
        # Squaring favours the fittest.
        first, second = parents[(rng.random((2, count)) ** 2 * len(parents)).astype(np.intp)]
        crossed = (rng.random(first.shape) < 0.5) & (rng.random((count, 1)) < 0.5) & (second != UNCHANGED)
        children = np.vstack([np.where(crossed, second, first), self._drawn(newcomers)])
        mutated = self._mutate(children)
        return self._options.within_limit(children, rng.random(children.shape) + mutated)

    def _drawn(self, count: int) -> Array:
        """Draws `count` random choices. Half of the values lie at an end, where the change is largest."""
        options = self._options
        where, chosen = self._rng.random((2, count, len(options.sizes)))
        values = options.starts + ((2 * where - 0.5) * options.sizes).astype(np.intp).clip(0, options.sizes - 1)
        return np.where(chosen < np.sqrt(self._rng.random((count, 1))), values, UNCHANGED)

    def _mutate(self, children: Array) -> Array:
        """Mutates the children in place, and tells which units it changed."""
        options = self._options
        rows = np.nonzero(self._rng.random((len(_MUTATIONS), len(children))) < np.array(_MUTATIONS)[:, None])[1]
        which, where, nearby = self._rng.random((3, len(rows)))
        units = self._weights.searchsorted(which * self._weights[-1])
        starts = options.starts[units]
        sizes = options.sizes[units]
        present = children[rows, units]
        # Short and long steps are equally likely on a log scale.
        steps = np.copysign(sizes ** np.abs(2 * where - 1), where - 0.5).astype(np.intp)
        near = (present + steps).clip(starts, starts + sizes - 1)
        values = np.where((present != UNCHANGED) & (nearby < _NEARBY), near, starts + (where * sizes).astype(np.intp))
        children[rows, units] = np.where(values == present, UNCHANGED, values)
        mutated = np.zeros(children.shape, bool)
        mutated[rows, units] = True
        return mutated
