"""The optional part of a task whose answers have a position in the image, such as boxes and masks.

Positions are shares of the image's width and height.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from dxonnx.inputs.form import Array
from dxonnx.tasks.head import Answer


@dataclass(frozen=True)
class DrawnBox:
    """A box to draw. It is `disputed` if another answer has no match for it."""

    corners: tuple[float, float, float, float]
    label: int
    caption: str
    disputed: bool
    polygon: Sequence[Sequence[float]] = ()
    """A rotated box's corners, which are drawn in place of the upright one."""
    keypoints: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Overlay:
    """A model's answer as something to draw over its input."""

    boxes: Sequence[DrawnBox] = ()
    mask: Array | None = None
    """`(height, width)`, of any size: each pixel's class, or -1 for one that stays uncoloured."""
    disputed: Array | None = None
    """Of the mask's shape: the pixels that another model gives another class."""


class Geometry(ABC):
    """Moves a task's answers along with an image's pixels, and draws them."""

    @abstractmethod
    def move_one(self, reference: Array, motion: Array) -> Array:
        """Gives one seed's reference after its pixels have moved by the 3x3 matrix `motion`."""

    def move(self, reference: Array, motions: Sequence[Array | None]) -> Array:
        """Gives the seeds' references after their pixels have moved, each by its `Constraint.motion`."""
        moved = reference.copy()
        for row, motion in enumerate(motions):
            if motion is not None:
                moved[row] = self.move_one(reference[row], motion)
        return moved

    @abstractmethod
    def overlay(self, answers: Sequence[Answer], model: int) -> Overlay:
        """Gives what to draw over an input for one model, from all the models' saved answers on it."""

    def overlays_of_change(self, before: Answer, after: Answer, moved: bool) -> list[Overlay]:
        """Gives what to draw over a seed and over its changed input. Where pixels `moved`, positions don't compare."""
        if moved:
            return [self.overlay([before], 0), self.overlay([after], 0)]
        return [self.overlay([before, after], 0), self.overlay([before, after], 1)]
