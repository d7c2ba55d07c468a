"""Which edits to try next on one text.

A text's *levels* are its signed distances from a finding, as `(ways, conditions)`: all of one way's conditions have to
be above 0. Two models part where one has crossed a boundary and the other has not, which makes two conditions. For an
original and its copy, they hold together only in a narrow band.

The next try is the one likeliest to be a finding. That one rule explores the words that may matter, combines those that
did, and close to a band varies the edit that matters least.
"""

from collections import Counter

import numpy as np

from dxonnx.constraints.texts.edits import NO_EDIT, EditMenu
from dxonnx.inputs.form import Array
from dxonnx.search.attacks.edit_effects import EditEffects

_CANDIDATES = 400
_REMEMBERED = 64
"""Fitting more tries would take longer than a small model does. Of the older half, the furthest is forgotten."""
_NOISE = 0.03
_WIDTH_NOISE = 0.7
"""What no edit explains, beside the effect of the weightiest site. A band's width is mostly a copy's rounding."""
_FIRST_WIDTH = 0.1
"""How much a band's width is taken to vary before any try, as a share of the way to it."""
_WIDTH_QUANTILES = np.array([-1.9, -0.6, 0.0, 0.6, 1.9])
"""The middles of five equally likely parts of the distribution of `_below`."""
_NEAR_TRIES = 3
_NEAR_SHARE = 0.4
"""Of the candidates' slots, those that stay as in one of the tries which came nearest."""
_REUSED_SHARE = 0.25
_SAME_SITE_SHARE = 0.2
_EMPTY_SHARE = 0.15
"""Of the other slots in turn: those that take an edit which was tried, another edit of the same site, and none."""
_LEAST_FAVOUR = 0.2
"""A typo in a prompt's last word parts two generators several times as often as one elsewhere."""
_DOUBT_A_MISS = 0.5
"""The forecasts are rough, so each miss with the same sites counts against them. But a gap that only has to grow, as
an embedder's, grows best at the words that widened it."""


class EditPlanner:
    """Proposes one text's moves, by what the earlier ones have shown."""

    def __init__(self, menu: EditMenu, most: int, seed_levels: Array) -> None:
        self.menu = menu
        self._most = most
        self._effects = EditEffects(menu, most)
        self._seed_levels = seed_levels
        self._distance = abs(float(nearness(seed_levels)))
        """From the seed to a finding. It is the first guess at the size of the edits' effects."""
        self._moves: Array = np.zeros((0, most), np.intp)
        self._levels: Array = np.zeros((0, *seed_levels.shape))
        """The tries that are remembered, and where they led."""
        self._misses: Counter[bytes] = Counter()
        """By the sites that were edited."""
        self._favours = np.ones(len(menu.sites))
        self._doubt_a_miss = _DOUBT_A_MISS if seed_levels.shape[1] > 1 else 0.0
        self._seen = {menu.text}
        self.weighings = 0
        """How often it has been told which sites matter."""

    @property
    def tries(self) -> int:
        """Counts the moves whose levels are known."""
        return self._misses.total()

    @property
    def nearest(self) -> Array:
        """Gives the move that has come nearest to a finding."""
        if not self.tries or nearness(self._levels).max() <= nearness(self._seed_levels):
            return np.full(self._most, NO_EDIT)
        return np.asarray(self._moves[nearness(self._levels).argmax()])

    def weigh(self, weights: Array | None) -> None:
        """Takes how much each site seems to matter, up to 1, or None where a gradient showed nothing."""
        if weights is not None:
            self._effects.weigh(weights)
        self.weighings += 1

    def favour(self, doubts: Array) -> None:
        """Takes the task's word for how readily an edit at each site makes a finding.

        Findings lie in the tail of the effects, of which a few tries show little, so it counts beside them to the end.
        """
        shares = doubts / (doubts.max(initial=0) or 1)
        self._favours = shares.clip(_LEAST_FAVOUR)
        self._doubt_a_miss = _DOUBT_A_MISS
        self.weigh(shares)

    def learn(self, move: Array, levels: Array) -> None:
        """Records the levels that a move led to."""
        self._misses.update(self._names_of_sites(move[None].astype(np.intp)))
        if len(self._moves) == _REMEMBERED:
            furthest = nearness(self._levels[: _REMEMBERED // 2]).argmin()
            self._moves, self._levels = (np.delete(each, furthest, axis=0) for each in (self._moves, self._levels))
        self._moves = np.vstack([self._moves, move.astype(np.intp)])
        self._levels = np.concatenate([self._levels, levels[None]])
        way = self._seed_levels.min(axis=1).argmax()
        self._effects.fit(self._moves, _middles(self._levels - self._seed_levels)[:, way], self._distance, _NOISE)

    def _names_of_sites(self, moves: Array) -> list[bytes]:
        """Gives each move a name that those with the same sites share."""
        return [sites.tobytes() for sites in np.sort(self.menu.sites_of(moves))]

    def propose(self, rng: np.random.Generator) -> Array | None:
        """Gives the most promising move that makes a new text, or None where it finds none."""
        moves = self._draw(rng)
        misses = np.array([self._misses[name] for name in self._names_of_sites(moves)])
        favours = np.where(moves > NO_EDIT, self._favours[self.menu.sites_of(moves)], 0).max(axis=1)
        promise = self._chances(moves) * favours / (1 + self._doubt_a_miss * misses)
        for move in moves[np.argsort(-promise, kind="stable")]:
            if (text := self.menu.edited(move)) not in self._seen:
                self._seen.add(text)
                return np.asarray(move)
        return None

    def _draw(self, rng: np.random.Generator) -> Array:
        """Draws moves to choose from, which mix new edits with those that were tried, and most of all the nearest."""
        shape = (_CANDIDATES, self._most)

        def mixed(share: float, chosen: Array, others: Array) -> Array:
            return np.where(rng.random(shape) < share, chosen, others)

        sizes, tried = self._effects.sizes, self._moves
        moves = self.menu.edits_at(rng.choice(len(sizes), shape, p=sizes / sizes.sum()), rng.random(shape))
        moves[rng.random(shape) < _EMPTY_SHARE] = NO_EDIT
        if self.tries:
            near = tried[rng.choice(np.argsort(-nearness(self._levels), kind="stable")[:_NEAR_TRIES], _CANDIDATES)]
            varied = np.where(near > NO_EDIT, self.menu.edits_at(self.menu.site_of[near], rng.random(shape)), moves)
            moves = mixed(_SAME_SITE_SHARE, varied, moves)
            moves = mixed(_REUSED_SHARE, rng.choice(tried[tried > NO_EDIT], shape), moves)
            moves = mixed(_NEAR_SHARE, near, moves)
        sites = self.menu.sites_of(moves)
        repeated = np.tril(sites[:, :, None] == sites[:, None, :], -1).any(axis=2)
        return np.where(repeated, NO_EDIT, moves)

    def _chances(self, moves: Array) -> Array:
        """Gives each move's chance to be a finding, summed over the ways."""
        changes = self._levels - self._seed_levels
        moved, spread = self._effects.forecast(moves, _middles(changes), self._distance, _NOISE)
        middle = _middles(self._seed_levels) + moved
        if self._seed_levels.shape[1] == 1:
            return np.asarray(_below(middle / spread).sum(axis=1))
        widened = self._effects.forecast(moves, changes.mean(axis=2), _FIRST_WIDTH * self._distance, _WIDTH_NOISE)
        reach = self._seed_levels.mean(axis=1) + widened.mean + widened.spread * _WIDTH_QUANTILES[:, None, None]
        inside = _below((reach - middle) / spread) - _below((-reach - middle) / spread)
        return np.asarray(inside.clip(min=0).mean(axis=0).sum(axis=1))


def nearness(levels: Array) -> Array:
    """Gives the level of the condition that is furthest from holding, in the best way."""
    return np.asarray(levels.min(axis=-1).max(axis=-1))


def _middles(levels: Array) -> Array:
    """Gives, for each way, the signed distance from the middle of its band, or else its one level."""
    return np.asarray((levels[..., 0] - levels[..., 1]) / 2 if levels.shape[-1] == 2 else levels[..., 0])


def _below(x: Array) -> Array:
    """Gives the chance of a value below `x` by Student's t with two degrees of freedom, whose tails effects have."""
    return np.asarray(0.5 + x / (2 * np.sqrt(2 + x * x)))
