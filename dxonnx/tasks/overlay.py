"""A model's answer as something to draw over its input. Places are shares of the image's width and height."""

from collections.abc import Sequence
from dataclasses import dataclass

from dxonnx.inputs.form import Array


@dataclass(frozen=True)
class DrawnBox:
    corners: tuple[float, float, float, float]
    label: int
    caption: str
    disputed: bool


@dataclass(frozen=True)
class Overlay:
    boxes: Sequence[DrawnBox] = ()
    mask: Array | None = None
    """`(height, width)`, of any size: each pixel's class, or -1 for one that stays uncoloured."""
    disputed: Array | None = None
    """Of the mask's shape: the pixels that another model gives another class."""
