"""A share of some seeds, with its confidence interval."""

Interval = tuple[float, float]
CONFIDENCE = 0.95


def rate(count: float, total: int) -> float | None:
    return count / total if total else None


def interval(count: float, total: int) -> Interval:
    """Clopper and Pearson's exact interval. With no seeds, it is all of 0 to 1.

    Where a seed may count in part, the interval is wider than it need be.
    """
    # Every run needs this, and `scipy.stats` takes several times as long to import.
    from scipy.special import betaincinv

    tail = (1 - CONFIDENCE) / 2
    low = float(betaincinv(count, total - count + 1, tail)) if count else 0.0
    high = float(betaincinv(count + 1, total - count, 1 - tail)) if count < total else 1.0
    return low, high
