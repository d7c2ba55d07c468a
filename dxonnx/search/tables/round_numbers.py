"""Numbers with few digits: a person can read them, and every CSV parser gives the same float for them."""

import math

_MOST_DIGITS = 17


def roundest(low: float, high: float) -> float:
    """Gives the number with the fewest digits from `low` to `high`, and of several the one nearest the middle."""
    middle = (low + high) / 2
    if low <= 0 <= high:
        return 0.0
    size = math.floor(math.log10(abs(middle)))
    rounded = (round(middle, digits - size) for digits in range(_MOST_DIGITS))
    return next((number for number in rounded if low <= number <= high), middle)
