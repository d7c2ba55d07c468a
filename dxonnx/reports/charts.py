"""The geometry of small charts. The template draws them as SVG, and escapes their text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dxonnx.text import amount

Point = tuple[float, float]
LEFT = 52
RIGHT = 400
TOP = 10
BOTTOM = 170
"""The edges of the plot within the SVG, which leave room for the labels."""


@dataclass(frozen=True)
class Chart:
    """In SVG units. A tick is its place and its label."""

    title: str
    x_label: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    lines: Mapping[str, Sequence[Point]]
    dots: bool


def _ticks(top: float) -> list[float]:
    """Round values from 0 to the first at or above `top`."""
    top = min(max(top, 1e-9), 1e300)
    power = 10 ** math.floor(math.log10(top / 4))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor * 4.5 >= top)
    return [step * index for index in range(math.ceil(top / step - 1e-9) + 1)]


def line_chart(
    title: str, x_label: str, series: Mapping[str, Sequence[Point]], shares: bool = True, dots: bool = False
) -> Chart | None:
    points = [point for line in series.values() for point in line]
    if not points:
        return None
    across, up = (_ticks(max(values) or 1) for values in zip(*points, strict=True))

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
