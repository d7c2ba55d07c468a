"""Shares of some seeds and means over them, with their confidence intervals."""

import math
from functools import lru_cache
from statistics import NormalDist

Interval = tuple[float, float]
CONFIDENCE = 0.95


def rate(count: float, total: int) -> float | None:
    """Gives `count / total`, or None where there is nothing to divide by."""
    return count / total if total else None


@lru_cache(maxsize=4096)
def interval(count: float, total: int, tail: float = (1 - CONFIDENCE) / 2) -> Interval:
    """Gives Clopper and Pearson's exact interval, each end of which is wrong with the chance `tail`.

    With no seeds, it is all of 0 to 1. Where a seed may count in part, it is wider than it need be.
    """
    from scipy.special import betaincinv

    count = min(count, total)
    low = betaincinv(count, total - count + 1, tail) if count > 0 else 0.0
    high = betaincinv(count + 1, total - count, 1 - tail) if count < total else 1.0
    return float(low), float(high)


def normal_bounds(mean: float, deviation: float, total: int) -> Interval:
    """Gives the one-sided 95% bounds of a mean over `total` seeds, from one seed's standard `deviation`."""
    reach = NormalDist().inv_cdf(CONFIDENCE) * deviation / math.sqrt(total)
    return mean - reach, mean + reach
