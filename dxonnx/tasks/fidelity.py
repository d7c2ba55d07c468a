"""The optional part of a task that says how a copy's numbers are compared with its original's."""

from typing import ClassVar

import numpy as np

from dxonnx.config.task_settings import NeighbourhoodSettings
from dxonnx.inputs.form import Array
from dxonnx.tasks.head import Head

_CLEAR_OF_NOISE = 4
"""Two models share a lead's movement between them, so this is five standard deviations of it."""
_ALWAYS_CLEAR = 0.25


class Fidelity:
    """Measures how closely a copy follows its original on one output. By default, each value is its own channel."""

    gives_amounts: ClassVar[bool] = True
    """Whether two models that agree give like numbers, so that an error between those means something."""
    pieces: ClassVar[str | None] = None
    """What one answer is made of, where it has so many parts that one of them nearly always hangs on rounding."""

    @property
    def neighbourhood(self) -> NeighbourhoodSettings | None:
        """Gives the settings for comparing the seeds' nearest neighbours, where the answers are vectors."""
        return None

    def has_own_rule(self, stated: bool) -> bool:
        """Tells whether the user's rule decides, and not the numbers. `stated` says that the user chose the task."""
        return stated and not self.gives_amounts

    def channels(self, count: int) -> Array:
        """Gives the channel that each of the `count` numbers from `Head.values` counts its error towards."""
        return np.arange(count)

    def shares_a_scale(self, head: Head) -> Array | bool:
        """Tells which channels hold like amounts, so that one which hardly varies goes by the others' spread."""
        return False

    def noise(self, scores: Array) -> Array:
        """Gives how far apart each row of two models' `(batch, 2, width)` scores lies, in the units of the margin."""
        return np.zeros(len(scores))

    def beyond_rounding(self, margin: Array, noise: float) -> Array:
        """Tells which margins are too large to put down to rounding, given the typical seed's `noise`."""
        return np.ones(len(margin), bool)

    def thresholded(self, scores: Array) -> Array:
        """Picks from one model's `(batch, width)` the probabilities that users hold to a threshold of their own."""
        return np.zeros(0)


def clear_margin(noise: float) -> float:
    """Gives the margin, in logits, that rounding can't reach if it moves the typical seed's lead by `noise`."""
    return min(_CLEAR_OF_NOISE * noise, _ALWAYS_CLEAR)
