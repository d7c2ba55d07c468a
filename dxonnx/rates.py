"""Shares of some seeds and means over them, with their confidence intervals."""

import itertools
import math
from functools import lru_cache
from statistics import NormalDist

Interval = tuple[float, float]
CONFIDENCE = 0.95
_CLOSE_ENOUGH = 1e-12
_MOST_NEWTON_STEPS = 20
"""Five or six reach the bound. With millions of seeds, rounding keeps the later ones from becoming that small."""


def rate(count: float, total: int) -> float | None:
    """Gives `count / total`, or None where there is nothing to divide by."""
    return count / total if total else None


@lru_cache(maxsize=4096)
def interval(count: float, total: int, tail: float = (1 - CONFIDENCE) / 2) -> Interval:
    """Gives Clopper and Pearson's exact interval, each end of which is wrong with the chance `tail`.

    With no seeds, it is all of 0 to 1. Where a seed may count in part, it is wider than it need be.
    """
    count = min(count, total)
    return _lower_bound(count, total, tail), 1 - _lower_bound(total - count, total, tail)


def _lower_bound(count: float, total: float, tail: float) -> float:
    """Gives the quantile `tail` of the distribution Beta(count, total - count + 1).

    SciPy has this, but importing it would take a tenth of a small `diff`. The logarithm of the distribution function is
    concave in that of the share, so Newton's steps converge from anywhere.
    """
    if count <= 0:
        return 0.0
    a, b = count, total - count + 1
    log_scale = math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b) - math.log(tail)
    log_share = math.log((a + 1) / (a + b + 2))
    for _ in range(_MOST_NEWTON_STEPS):
        rest = -math.expm1(log_share)
        fraction = _beta_fraction(a, b, math.exp(log_share))
        excess = log_scale + a * log_share + b * math.log(rest) - math.log(fraction)
        step = excess * rest / (a * fraction)
        log_share -= step
        if abs(step) < _CLOSE_ENOUGH * abs(log_share) or not math.exp(log_share):
            break
    return math.exp(log_share)


def _beta_fraction(a: float, b: float, x: float) -> float:
    """Evaluates the continued fraction of the incomplete beta function by Lentz's method."""
    value, above, below = 1.0, 1.0, 0.0
    for index in itertools.count(1):
        half = index // 2
        factor = -(a + half) * (a + b + half) if index % 2 else half * (b - half)
        term = factor * x / ((a + (index - 1)) * (a + index))
        above, below = 1 + term / above, 1 / (1 + term * below)
        value *= above * below
        if index % 2 and not abs(above * below - 1) > _CLOSE_ENOUGH:
            break
    return value


def normal_bounds(mean: float, deviation: float, total: int) -> Interval:
    """Gives the one-sided 95% bounds of a mean over `total` seeds, from one seed's standard `deviation`."""
    reach = NormalDist().inv_cdf(CONFIDENCE) * deviation / math.sqrt(total)
    return mean - reach, mean + reach
