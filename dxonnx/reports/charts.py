"""The geometry of small charts. The template draws them as SVG, and escapes their text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dxonnx.text import amount

Point = tuple[float, float]
LEFT = 52
RIGHT = 400
TOP = 10
BOTTOM = 220
"""The edges of the plot within the SVG, which leave room for the labels."""
_STEPS = 4
_MOST_STEPS = 4.5
"""An axis has about the first many steps. Just past that, one more reads better than a coarser step."""
_ROUND_FACTORS = (1, 2, 2.5, 5, 10)
_TINY = 1e-9
_HUGE = 1e300
"""An axis's top stays between these, so that its logarithm and its ticks are finite."""
_POINTS = 60
"""About as many as a line of a small chart can show."""


@dataclass(frozen=True)
class Chart:
    """A line chart, laid out in SVG units. A tick is its position and its label."""

    title: str
    x_label: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    lines: Mapping[str, Sequence[Point]]
    dots: bool
    first_style: int = 0
    """That of the first line, so that a model has the same colour, dashes and marks in every chart."""


def _ticks(top: float) -> list[float]:
    """Gives round values from 0 to the first at or above `top`."""
    top = min(max(top, _TINY), _HUGE)
    power = 10 ** math.floor(math.log10(top / _STEPS))
    step = next(power * factor for factor in _ROUND_FACTORS if power * factor * _MOST_STEPS >= top)
    return [step * index for index in range(math.ceil(top / step - _TINY) + 1)]


def thinned_line(points: Sequence[Point]) -> list[Point]:
    """Keeps about `_POINTS` evenly spaced points, and the last."""
    return [*points[: -1 : max(len(points) // _POINTS, 1)], *points[-1:]]


def line_chart(
    title: str,
    x_label: str,
    series: Mapping[str, Sequence[Point]],
    shares: bool = True,
    dots: bool = False,
    x_ticks: Sequence[float] = (),
    y_top: float = 0,
) -> Chart | None:
    """Lays out a line for each of `series`, or gives None if they have no points.

    The axes fit the points, unless `x_ticks` and `y_top` fix them, so that charts compare.
    """
    points = [point for line in series.values() for point in line]
    if not points:
        return None
    right, top = map(max, zip(*points, strict=True))
    across = x_ticks or _ticks(right or 1)
    up = _ticks(max(top, y_top) or 1)

    def x(value: float) -> float:
        return round(LEFT + value / across[-1] * (RIGHT - LEFT), 1)

    def y(value: float) -> float:
        return round(BOTTOM - value / up[-1] * (BOTTOM - TOP), 1)

    return Chart(
        title,
        x_label,
        [(x(value), amount(value)) for value in across],
        [(y(value), f"{value * 100:g}%" if shares else amount(value)) for value in up],
        {name: [(x(a), y(b)) for a, b in line] for name, line in series.items()},
        dots,
    )
