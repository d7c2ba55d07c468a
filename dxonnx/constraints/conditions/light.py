"""Cast shadows, and glare. Lengths are shares of the image's side."""

from typing import Any

import numpy as np

from dxonnx.config.condition_specs import GlareSpec, ShadowSpec
from dxonnx.constraints.conditions.base import PATTERNS, Veil
from dxonnx.constraints.conditions.shapes import clouds, places, random_numbers
from dxonnx.inputs.form import Array

_SHADED_SHARES = (0.3, 0.55)
_LEAF_SMOOTHNESS = 1.1
_LEAF_STRETCH = 1.6
"""A shadow on the ground is foreshortened."""
_EDGES = ((0.004, 0.016), (0.16, 0.06))
"""How far the edge strays from a straight line, and how soft it is: for a wall, and for a tree. Patterns take turns."""
_SKYLIGHT = (1.05, 1.0, 0.88)
"""As powers of what is left in a shadow, which only the blue sky lights."""

_SUNLIGHT = (1.0, 0.9, 0.72)
_SUN_BRIGHTNESS = 0.55
_SUN_CORE = 0.25
"""As a share of the halo's radius. Within it the sensor is saturated."""
_BLADES = 7
"""An iris with so many blades gives a star of twice as many rays."""
_RAY_SHARPNESS = 10
_RAY_BRIGHTNESS = 0.45
_GHOSTS = ((0.55, 0.1), (1.25, 0.2), (1.7, 0.13))
"""Reflections between the lenses: each one's place from the sun (0) through the centre (1), and its radius in halos."""
_GHOST_BRIGHTNESS = 0.16
_GHOST_EDGE = 8


class Shadow(Veil):
    """Darkens a part of the image, with the straight edge of a wall's shadow or the ragged one of a tree's."""

    kind = "shadow"
    Settings = ShadowSpec
    amount = "darkness"
    variants = PATTERNS

    def layers(self, amount: float, **variant: Any) -> tuple[Array, Array]:
        rng = random_numbers(self.kind, variant["pattern"])
        y, x = places(self.form.shape)
        angle = rng.uniform(0, 2 * np.pi)
        leaves = clouds(rng, self.form.shape, _LEAF_SMOOTHNESS, _LEAF_STRETCH)
        raggedness, softness = _EDGES[variant["pattern"] % len(_EDGES)]
        depth = y * np.sin(angle) + x * np.cos(angle) + raggedness * leaves
        edge = np.quantile(depth, 1 - rng.uniform(*_SHADED_SHARES))
        shade = (1 + np.tanh((depth - edge) / softness)) / 2
        return 1 - shade[..., None] * (1 - (1 - amount) ** self.tint(_SKYLIGHT)), np.zeros(1)


class Glare(Veil):
    """Adds a sun: a bright core in a halo, with a star of rays and a row of ghosts.

    `x` and `y` are shares of width and height.
    """

    kind = "glare"
    Settings = GlareSpec
    amount = "radius"
    variants = tuple({"x": x, "y": y} for x in (0.1, 0.3, 0.5, 0.7, 0.9) for y in (0.08, 0.22, 0.36))

    def layers(self, amount: float, **variant: Any) -> tuple[Array, Array]:
        height, width, _ = self.form.shape
        sun_y = (variant["y"] - 0.5) * height / self.side
        sun_x = (variant["x"] - 0.5) * width / self.side
        y, x = places(self.form.shape)
        away = np.hypot(y - sun_y, x - sun_x) / amount
        # Each place has its star turned another way.
        bearing = np.arctan2(y - sun_y, x - sun_x) + variant["x"] + variant["y"]
        rays = np.cos(_BLADES * bearing) ** _RAY_SHARPNESS * (1.5 + np.cos(3 * bearing)) / 2
        light = _SUN_BRIGHTNESS * (1 + _RAY_BRIGHTNESS * rays) / (away**2 + _SUN_CORE**2)
        for position, radius in _GHOSTS:
            within = np.hypot(y - sun_y * (1 - position), x - sun_x * (1 - position)) / (radius * amount)
            light += _GHOST_BRIGHTNESS / (1 + within**_GHOST_EDGE)
        through = np.exp(-light[..., None] * self.tint(_SUNLIGHT))
        return through, 1 - through
