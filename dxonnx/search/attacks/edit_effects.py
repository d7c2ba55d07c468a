"""What the tries on one text have shown of its edits' effects on one number, such as a score.

The number's change is modelled as a drift that all edits share, plus an effect for each edited site, plus one for each
edit, plus one for each set of sites that are edited together, all of them Gaussian. Their variances are learnt too:
those of two texts differ ten thousandfold, and so do those of one text's words.
"""

from typing import NamedTuple

import numpy as np

from dxonnx.constraints.texts.edits import NO_EDIT, EditMenu
from dxonnx.inputs.form import Array

_DRIFT = 0.3
_VARIETY = 0.3
"""The variance of the drift, and that among one site's edits, beside that of a site's effect."""
_INTERACTION = 0.25
"""Edits that are made together miss the sum of their effects by this share of the lesser ones' variance."""
_TRUST_IN_SCALE = 0.5
_TRUST_IN_WEIGHTS = 1.0
"""How many tries a first guess counts for."""
_MOST_REVISION = 20.0
"""One round changes a variance by at most this factor, since an effect may be tiny by chance."""
_ROUNDS = 2
_LEAST_WEIGHT = 0.3
"""A word that the gradient passes over may still turn into one that matters."""
_TINY = 1e-12


class ExpectedChange(NamedTuple):
    """The change that each of some moves is expected to make. Both fields are `(moves, numbers)`."""

    mean: Array
    spread: Array


class _Fit(NamedTuple):
    """The inverse of the tries' covariance, and its product with their changes."""

    inverse: Array
    residuals: Array

    def revised(self, variances: Array, prior: Array, used: Array, sites: Array) -> Array:
        """Revises each site's variance by MacKay's rule, and draws its logarithm towards that of the `prior`.

        `used` is `(tries, effects)`, and says which tries had each effect. `sites` has each effect's site.
        """
        seen = np.bincount(sites, (self.residuals @ used) ** 2, len(variances))
        expected = np.bincount(sites, (used * (self.inverse @ used)).sum(axis=0), len(variances))
        fitted = variances * (seen / (expected + _TINY)).clip(1 / _MOST_REVISION, _MOST_REVISION)
        evidence = variances * expected
        return np.asarray(prior * (fitted / prior) ** (evidence / (evidence + _TRUST_IN_WEIGHTS)))


class EditEffects:
    """A Gaussian model of how each edit of one text changes some numbers that move together, fitted to tries.

    Its methods take the tries' `changes`, a first `guess` at the size of the weightiest site's effect, and the `noise`
    that no edit explains, as a share of that size.
    """

    def __init__(self, menu: EditMenu, most: int) -> None:
        self._menu = menu
        self._moves = np.zeros((0, most), np.intp)
        self._weights = np.ones(len(menu.sites))
        """How much each site was thought to matter before it was tried, up to 1."""
        self._site_variances = self._weights
        self._edit_variances = _VARIETY * self._weights

    @property
    def sizes(self) -> Array:
        """Gives the size of each site's effects, in a unit that they share."""
        return np.asarray(np.sqrt(self._site_variances + self._edit_variances))

    def weigh(self, weights: Array) -> None:
        """Takes how much each site seems to matter, up to 1. With one word gone, a model may lean on others."""
        if len(self._moves):
            self._weights = np.maximum(weights, self._weights)
        else:
            self._weights = weights.clip(_LEAST_WEIGHT)
            self._site_variances = self._weights**2
            self._edit_variances = _VARIETY * self._site_variances

    def fit(self, moves: Array, changes: Array, guess: float, noise: float) -> None:
        """Takes the tries to go by, and fits each site's variances to one number's `(tries,)` changes."""
        self._moves = moves
        edits = np.unique(moves[moves > NO_EDIT])
        sites_of_edits = self._menu.site_of[edits]
        sites = np.unique(sites_of_edits)
        with_edits = (moves[..., None] == edits).sum(axis=1)
        at_sites = (self._menu.sites_of(moves)[..., None] == sites).sum(axis=1)
        for _ in range(_ROUNDS):
            inverse, scale = self._solve(changes[:, None], guess, noise)
            fit = _Fit(inverse, inverse @ changes / scale)
            self._site_variances = fit.revised(self._site_variances, self._weights**2, at_sites, sites)
            prior = _VARIETY * self._site_variances
            self._edit_variances = fit.revised(self._edit_variances, prior, with_edits, sites_of_edits)

    def forecast(self, moves: Array, changes: Array, guess: float, noise: float) -> ExpectedChange:
        """Predicts what `moves` do to some numbers, from their `(tries, numbers)` changes."""
        inverse, scale = self._solve(changes, guess, noise)
        across = self._covariance(moves, self._moves)
        gains = across @ inverse
        sites, edits = (self._of(moves, each) for each in (self._site_variances, self._edit_variances))
        prior = (sites + edits).sum(axis=1) + _interaction(sites) + _DRIFT * self._drift(moves) ** 2
        variance = prior - (gains * across).sum(axis=1) + _interaction(edits) + noise**2
        return ExpectedChange(gains @ changes, np.sqrt(variance)[:, None] * scale)

    def _solve(self, changes: Array, guess: float, noise: float) -> tuple[Array, Array]:
        """Gives the inverse of the tries' covariance, and each number's unit."""
        unexplained = _interaction(self._of(self._moves, self._edit_variances)) + noise**2
        inverse = np.linalg.inv(self._covariance(self._moves, self._moves) + np.diag(unexplained))
        squares = _TRUST_IN_SCALE * guess**2 + (changes * (inverse @ changes)).sum(axis=0)
        return inverse, np.sqrt(squares / (_TRUST_IN_SCALE + len(changes)) + _TINY)

    def _of(self, moves: Array, by_site: Array) -> Array:
        """Gives a value for the site of each of the moves' edits, and 0 for an empty slot."""
        return np.where(moves > NO_EDIT, by_site[self._menu.sites_of(moves)], 0)

    def _drift(self, moves: Array) -> Array:
        return np.asarray(self._of(moves, self._weights).sum(axis=1))

    def _covariance(self, first: Array, second: Array) -> Array:
        ours, theirs = self._menu.sites_of(first), self._menu.sites_of(second)
        sites, edits = (self._of(first, each) for each in (self._site_variances, self._edit_variances))
        same_site = (ours[:, None, :, None] == theirs[None, :, None, :]).any(axis=3)
        same_edit = (first[:, None, :, None] == second[None, :, None, :]).any(axis=3)
        same_sites = (np.sort(ours)[:, None] == np.sort(theirs)).all(axis=2)
        shared = (same_site * sites[:, None] + same_edit * edits[:, None]).sum(axis=2)
        drift = _DRIFT * np.outer(self._drift(first), self._drift(second))
        return np.asarray(shared + same_sites * _interaction(sites)[:, None] + drift)


def _interaction(variances: Array) -> Array:
    """Gives the variance that each move's edits add by being made together, from their own `(moves, slots)`."""
    return np.asarray(_INTERACTION * (variances.sum(axis=1) - variances.max(axis=1)))
