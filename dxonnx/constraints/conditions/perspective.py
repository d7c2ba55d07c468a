"""The scene as a flat picture, seen from one side."""

import math
from typing import Any

import numpy as np
from PIL import Image

from dxonnx.config.condition_specs import PerspectiveSpec
from dxonnx.constraints.base import Witness
from dxonnx.constraints.conditions.base import Condition
from dxonnx.constraints.conditions.shapes import by_channel
from dxonnx.inputs.form import Array

_SIDES = ("right", "bottom right", "bottom", "bottom left", "left", "top left", "top", "top right")
"""Clockwise, in equal steps."""


class Perspective(Condition):
    """Tilts the picture about its centre, so that the `far` side recedes, and zooms in until it fills the frame.

    The camera is as far away as the picture's longer side is long, as with a normal lens.
    """

    kind = "perspective"
    Settings = PerspectiveSpec
    amount = "tilt"
    variants = tuple({"far": side} for side in _SIDES)
    moves_pixels = True

    def _source(self, degrees: float, far: str) -> Array:
        """Gives the `(3, 3)` map from a point of the result to the point of the seed that it shows, in pixels."""
        height, width = self.form.shape[:2]
        halves = np.array([width, height]) / 2
        bearing = 2 * math.pi * _SIDES.index(far) / len(_SIDES)
        away = np.array([math.cos(bearing), math.sin(bearing)])
        tilt = math.radians(degrees)
        stretch = np.eye(2) + np.outer(away, away) * (1 / math.cos(tilt) - 1)
        recession = -away * math.tan(tilt) / max(height, width)
        corners = halves * [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        zoom = (np.abs(corners @ stretch) / halves - (corners @ recession)[:, None]).max()
        centred = np.block([[stretch, np.zeros((2, 1))], [recession, zoom]])
        to_corner = np.block([[np.eye(2), halves[:, None]], [0, 0, 1]])
        return np.asarray(to_corner @ centred @ np.linalg.inv(to_corner))

    def render(self, image: Array, amount: float, **variant: Any) -> Array:
        source = self._source(amount, variant["far"])
        terms = (source / source[2, 2]).ravel()[:-1].tolist()
        how = (Image.Transform.PERSPECTIVE, terms, Image.Resampling.BILINEAR)
        return by_channel(image, lambda plane: plane.transform(plane.size, *how))

    def motion(self, witness: Witness) -> Array | None:
        if not witness["severity"]:
            return None
        height, width = self.form.shape[:2]
        to_pixels = np.diag([width, height, 1.0])
        return np.asarray(np.linalg.inv(self._source(witness["tilt"], witness["far"]) @ to_pixels) @ to_pixels)
