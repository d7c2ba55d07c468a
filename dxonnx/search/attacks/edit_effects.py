"""What the tries on one text have shown of its edits, and which edits to try next.

A text's *level* is its signed distance from a disagreement: below 0 while the models keep their answer, and above 0
where they have all changed it. It is modelled as the seed's level, plus an effect for each edited site, plus one for
each edit, all of them Gaussian. The next try is the one likeliest to land on 0. That one rule explores the words that
may matter, combines those that did, and after an overshoot tries milder edits of the same words.
"""

import numpy as np

from dxonnx.constraints.texts.edits import NO_EDIT, EditMenu
from dxonnx.inputs.form import Array

_CANDIDATES = 400
_MEAN_EFFECT = 0.3
_SITE_SPREAD = 0.45
_EDIT_SPREAD = 0.3
"""In levels, for the site that matters most. A seed that the models are sure of lies at about -1.5."""
_LEAST_WEIGHT = 0.12
"""A word that the gradient passes over may still turn into one that matters."""
_NOISE = 0.12
"""What the sum of the effects leaves unexplained, since edits interact."""
_WEIGHT_AN_EFFECT = 1.5
"""Where a site proves to have a large effect, its edits differ widely too."""
_REUSED_SHARE = 0.5
_EMPTY_SHARE = 0.15
"""Of the candidates' slots: those that take an edit which was tried, and those that take none."""


class EditEffects:
    """A Gaussian model of how each edit moves one text's level, fitted to the tries so far."""

    def __init__(self, menu: EditMenu, most: int, seed_level: float, can_overshoot: bool) -> None:
        self.menu = menu
        self._most = most
        self._seed_level = seed_level
        self._can_overshoot = can_overshoot
        self._weights = np.ones(len(menu.sites))
        self._moves = np.zeros((0, most), np.intp)
        self._levels = np.zeros(0)
        self._seen = {menu.text}
        self.gradients = 0
        """How many it has been shown."""

    @property
    def tries(self) -> int:
        """Counts the moves whose levels are known."""
        return len(self._levels)

    @property
    def nearest(self) -> Array:
        """Gives the move that has come nearest to a disagreement."""
        if not self.tries or np.abs(self._levels).min() >= abs(self._seed_level):
            return np.full(self._most, NO_EDIT)
        return np.asarray(self._moves[np.abs(self._levels).argmin()])

    def weigh(self, gradient: Array, move: Array) -> None:
        """Updates the sites' weights by the gradient at `move`'s text.

        With one word gone, a model may lean on others.
        """
        weights = self.menu.weights(self.menu.at_the_seed(gradient, move)) if gradient.any() else self._weights
        self._weights = np.maximum(weights, self._weights) if self.gradients else weights
        self.gradients += 1

    def learn(self, move: Array, level: float) -> None:
        """Records the level that a move led to."""
        self._moves = np.vstack([self._moves, move.astype(np.intp)])
        self._levels = np.append(self._levels, level)

    def propose(self, rng: np.random.Generator) -> Array | None:
        """Gives the most promising move that makes a new text, or None where it finds none."""
        weights = np.maximum(self._weights**2, _LEAST_WEIGHT)
        singles = np.full((len(weights), self._most), NO_EDIT)
        singles[:, 0] = self.menu.edits_at(np.arange(len(weights)), rng.random(len(weights)))
        effects = np.abs(self._predict(singles, weights)[0] - self._seed_level)
        weights = np.maximum(weights, np.minimum(_WEIGHT_AN_EFFECT * effects, 1))
        moves = self._draw(weights, rng)
        mean, variance = self._predict(moves, weights)
        # The logarithm of the density at 0, or else a rank by the chance to get past 0.
        promise = -(mean**2 / variance + np.log(variance)) if self._can_overshoot else mean / np.sqrt(variance)
        for move in moves[np.argsort(-promise, kind="stable")]:
            if (text := self.menu.edited(move)) not in self._seen:
                self._seen.add(text)
                return np.asarray(move)
        return None

    def _draw(self, weights: Array, rng: np.random.Generator) -> Array:
        """Draws moves to choose from, which mix edits at weighty sites with edits that were tried."""
        shape = (_CANDIDATES, self._most)
        moves = self.menu.edits_at(rng.choice(len(weights), shape, p=weights / weights.sum()), rng.random(shape))
        if self.tries:
            tried = self._moves[self._moves > NO_EDIT]
            moves = np.where(rng.random(shape) < _REUSED_SHARE, rng.choice(tried, shape), moves)
        moves[rng.random(shape) < _EMPTY_SHARE] = NO_EDIT
        sites = self._sites(moves)
        repeated = np.tril(sites[:, :, None] == sites[:, None, :], -1).any(axis=2)
        return np.where(repeated, NO_EDIT, moves)

    def _sites(self, moves: Array) -> Array:
        return np.where(moves > NO_EDIT, self.menu.site_of[moves], NO_EDIT)

    def _predict(self, moves: Array, weights: Array) -> tuple[Array, Array]:
        """Gives the mean and the variance of each move's level, given the tries so far."""

        def sizes(of: Array) -> Array:
            return np.where(of > NO_EDIT, weights[self._sites(of)], 0)

        def covariance(first: Array, second: Array) -> Array:
            same_site = self._sites(first)[:, None, :, None] == self._sites(second)[None, :, None, :]
            same_edit = first[:, None, :, None] == second[None, :, None, :]
            shared = _SITE_SPREAD**2 * same_site + _EDIT_SPREAD**2 * same_edit
            return np.asarray((shared * sizes(first)[:, None, :, None] ** 2).sum(axis=(2, 3)))

        def expected(of: Array) -> Array:
            return np.asarray(self._seed_level + _MEAN_EFFECT * sizes(of).sum(axis=1))

        prior = (_SITE_SPREAD**2 + _EDIT_SPREAD**2) * np.square(sizes(moves)).sum(axis=1) + _NOISE**2
        across = covariance(moves, self._moves)
        gains = np.linalg.solve(covariance(self._moves, self._moves) + _NOISE**2 * np.eye(self.tries), across.T).T
        return expected(moves) + gains @ (self._levels - expected(self._moves)), prior - (gains * across).sum(axis=1)
