"""What conditions are drawn with. Layers are `(height, width)`, and images `(height, width, channels)`, from 0 to 1."""

import zlib
from collections.abc import Callable

import numpy as np
from PIL import Image

from dxonnx.inputs.form import Array

_WAVES = 40
"""Along each side of a cloud. Finer ones would be too faint to see."""
_MARKS_A_PIXEL = 2
"""A stroke is drawn as dots, this many to a pixel of its length."""


def random_numbers(kind: str, pattern: int) -> np.random.RandomState:
    """Gives the generator of one pattern.

    NumPy keeps its numbers the same in every release, so a saved finding can be drawn again.
    """
    return np.random.RandomState([zlib.crc32(kind.encode()), pattern])


def places(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Gives each pixel's y and x from the centre, in shares of the image's side, as a column and a row."""
    height, width = shape[:2]
    side = np.sqrt(height * width)
    return (np.arange(height) - (height - 1) / 2)[:, None] / side, (np.arange(width) - (width - 1) / 2)[None] / side


def clouds(rng: np.random.RandomState, shape: tuple[int, ...], smoothness: float, stretch: float = 1) -> Array:
    """Draws a random layer of about unit variance, whose waves fade as their frequency to the power of `smoothness`."""
    waves = np.arange(_WAVES)
    frequency = np.hypot(waves[:, None], waves * stretch)
    weights = rng.standard_normal(frequency.shape) * (frequency > 0) / frequency.clip(2) ** smoothness
    down, across = (
        np.cos(np.pi * axis.reshape(-1, 1) * waves + rng.uniform(0, 2 * np.pi, _WAVES)) for axis in places(shape)
    )
    return np.asarray(down @ weights @ across.T * 2 / np.linalg.norm(weights))


def strokes(shape: tuple[int, ...], centres: Array, spans: Array, ink: Array) -> Array:
    """Draws antialiased straight lines on a new layer. `centres` and `spans` are `(count, 2)`, y and x in pixels.

    Each line adds its `ink` to the layer's sum, less what falls outside.
    """
    height, width = shape[:2]
    marks = int(np.abs(spans).max(initial=0) * _MARKS_A_PIXEL) + 2
    along = (np.arange(marks) + 0.5) / marks - 0.5
    y, x = (centres.T[:, :, None] + spans.T[:, :, None] * along).reshape(2, -1)
    ink = np.repeat(ink / marks, marks)
    layer = np.zeros(height * width)
    for row in (np.floor(y), np.floor(y) + 1):
        for column in (np.floor(x), np.floor(x) + 1):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            shares = (1 - np.abs(y - row)) * (1 - np.abs(x - column)) * ink
            layer += np.bincount((row * width + column)[inside].astype(np.intp), shares[inside], layer.size)
    return layer.reshape(height, width)


def by_channel(image: Array, change: Callable[[Image.Image], Image.Image]) -> Array:
    """Applies a Pillow operation to each channel, since Pillow keeps fractions of a level only in those."""
    planes = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)
    return np.stack([np.asarray(change(Image.fromarray(plane))) for plane in planes], axis=2, dtype=np.float64)
