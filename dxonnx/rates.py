"""A share of some seeds, with its confidence interval.

Every command needs the interval, and scipy takes longer to import than a report takes to write. So it is worked out
here, and the tests hold it to scipy's.
"""

import math
from functools import lru_cache

Interval = tuple[float, float]
CONFIDENCE = 0.95

_TAIL = (1 - CONFIDENCE) / 2
_PRECISION = 1e-12
_MOST_STEPS = 100
"""Newton's method takes about six."""
_MOST_TERMS = 100_000
"""The continued fraction takes about the square root of the count."""
_UNDERFLOW = 1e-300


def rate(count: float, total: int) -> float | None:
    return count / total if total else None


@lru_cache(maxsize=4096)
def interval(count: float, total: int) -> Interval:
    """Clopper and Pearson's exact interval. With no seeds, it is all of 0 to 1.

    Where a seed may count in part, the interval is wider than it need be.
    """
    count = min(count, total)
    return _lower_end(count, total), 1 - _lower_end(total - count, total)


def _lower_end(count: float, total: int) -> float:
    """Where the distribution function of Beta(count, total - count + 1) reaches the tail's share."""
    if count <= 0:
        return 0.0
    a = count
    b = total - count + 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    # The logarithm of that function is concave in log x, so Newton's steps close in from below after the first.
    log_x = math.log(a / (a + b + 1))
    for _ in range(_MOST_STEPS):
        x = math.exp(log_x)
        fraction = _continued_fraction(a, b, x)
        log_share = a * log_x + b * math.log1p(-x) - log_beta + math.log(fraction / a)
        step = (log_share - math.log(_TAIL)) * (1 - x) * fraction / a
        log_x -= step
        if abs(step) < _PRECISION:
            break
    return math.exp(log_x)


def _continued_fraction(a: float, b: float, x: float) -> float:
    """That of the incomplete beta function (DLMF 8.17.22), by Lentz's method. `x` is below the mean."""
    value = 1.0
    upper = 1.0
    lower = 0.0
    for term in range(1, _MOST_TERMS):
        m = term // 2
        numerator = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        coefficient = x * numerator / ((a + (term - 1)) * (a + term))
        lower = 1 / (1 + coefficient * lower or _UNDERFLOW)
        upper = 1 + coefficient / upper or _UNDERFLOW
        value *= upper * lower
        if abs(upper * lower - 1) < _PRECISION / 100:
            break
    return 1 / value
