"""Fog, rain and snow. Lengths are shares of the image's side."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dxonnx.config.condition_specs import FogSpec, RainSpec, SnowSpec
from dxonnx.constraints.conditions.base import PATTERNS, Veil
from dxonnx.constraints.conditions.shapes import clouds, random_numbers, strokes
from dxonnx.inputs.form import Array

_FOG_COLOUR = (0.80, 0.82, 0.84)
_FOG_PATCHINESS = 0.2
_FOG_SMOOTHNESS = 1.8
_FOG_STRETCH = 2
"""Banks of fog are wider than they are high."""
_FOG_DEPTHS = (1.35, 0.65)
"""At the top and the bottom of a picture, against the middle. What is higher up is usually further away."""
_OVERSCAN = 0.1
"""Drops also start this far outside the frame, so that its edges get their share."""
_LENGTHS = (0.6, 1.4)
_BRIGHTNESSES = (0.35, 1.0)
"""Drops of one sheet differ by these factors."""


class Fog(Veil):
    """Adds fog by Koschmieder's law: the scene's light fades with distance, and the fog's light takes its place."""

    kind = "fog"
    Settings = FogSpec
    amount = "depth"
    variants = PATTERNS

    def layers(self, amount: float, **variant: Any) -> tuple[Array, Array]:
        banks = clouds(random_numbers(self.kind, variant["pattern"]), self.form.shape, _FOG_SMOOTHNESS, _FOG_STRETCH)
        distance = np.linspace(*_FOG_DEPTHS, len(banks))[:, None] * np.exp(_FOG_PATCHINESS * banks)
        through = np.exp(-amount * distance)[..., None]
        return through, (1 - through) * self.tint(_FOG_COLOUR)


@dataclass(frozen=True, kw_only=True)
class DropLayer:
    """The drops or flakes at one distance. Nearer ones are fewer, larger and further out of focus."""

    count: int
    """At an intensity of 1."""
    length: float
    """How far one falls during the exposure."""
    radius: float
    opacity: float


class _Precipitation(Veil):
    """Sheets of drops in front of a haze, which stands for all those that are too far away to be seen."""

    amount = "intensity"
    variants = PATTERNS
    sheets: tuple[DropLayer, ...]
    most_slant: float
    """In radians from the vertical, for the wind of a whole picture."""
    flutter: float
    """In radians, for each drop."""
    colour: float
    haze_colour: tuple[float, float, float]
    haze: float
    """Its opacity at an intensity of 1."""

    def layers(self, amount: float, **variant: Any) -> tuple[Array, Array]:
        rng = random_numbers(self.kind, variant["pattern"])
        wind = rng.uniform(-self.most_slant, self.most_slant)
        cover = sum(self._cover(sheet, rng, wind, amount) for sheet in self.sheets)
        between = np.exp(-cover)[..., None]
        haze = self.haze * amount
        return between * (1 - haze), between * haze * self.tint(self.haze_colour) + (1 - between) * self.colour

    def _cover(self, sheet: DropLayer, rng: np.random.RandomState, wind: float, intensity: float) -> Array:
        """Draws one layer of drops, and gives how much it hides of each pixel."""
        from scipy.ndimage import gaussian_filter

        centres = rng.uniform(-_OVERSCAN, 1 + _OVERSCAN, (sheet.count, 2)) * self.form.shape[:2]
        angles = rng.normal(wind, self.flutter, sheet.count)
        lengths = rng.uniform(*_LENGTHS, sheet.count) * sheet.length * self.side
        spans = np.column_stack([np.cos(angles), np.sin(angles)]) * lengths[:, None]
        sigma = sheet.radius * self.side
        width = np.sqrt(2 * np.pi) * sigma
        ink = sheet.opacity * rng.uniform(*_BRIGHTNESSES, sheet.count) * width * (lengths + width)
        # Heavier weather adds drops to those of lighter weather, and each one fades in.
        present = (intensity * sheet.count - np.arange(sheet.count)).clip(0, 1)
        falling = present > 0
        layer = strokes(self.form.shape, centres[falling], spans[falling], (ink * present)[falling])
        return np.asarray(gaussian_filter(layer, sigma))


class Rain(_Precipitation):
    """Adds long, thin streaks in front of a dark haze."""

    kind = "rain"
    Settings = RainSpec
    sheets = (
        DropLayer(count=1800, length=0.045, radius=0.001, opacity=0.4),
        DropLayer(count=450, length=0.1, radius=0.0016, opacity=0.5),
        DropLayer(count=50, length=0.22, radius=0.003, opacity=0.45),
    )
    most_slant = 0.4
    flutter = 0.03
    colour = 0.88
    haze_colour = (0.36, 0.39, 0.43)
    haze = 0.45


class Snow(_Precipitation):
    """Adds short, fluttering flakes in front of a bright haze."""

    kind = "snow"
    Settings = SnowSpec
    sheets = (
        DropLayer(count=2000, length=0.006, radius=0.0018, opacity=1.8),
        DropLayer(count=380, length=0.014, radius=0.0035, opacity=2.4),
        DropLayer(count=36, length=0.025, radius=0.008, opacity=1.8),
    )
    most_slant = 0.8
    flutter = 0.35
    colour = 1.0
    haze_colour = (0.78, 0.81, 0.86)
    haze = 0.42
