"""Says how a clip is cut into the frames that a streamed model is fed."""

import math
from dataclasses import dataclass

import numpy as np

from dxonnx.inputs.form import Array, InputSpec


@dataclass(frozen=True)
class Framing:
    """Cuts along a clip's first axis. Zeros come before its first sample, and fill its last frame."""

    frame: int
    context: int
    """How many samples of the frame before each frame starts with."""
    length: int
    """Of the longest clip."""

    @classmethod
    def of(cls, form: InputSpec) -> "Framing":
        return cls(form.saved_as["frame"], form.saved_as["context"], form.shape[0])

    @property
    def width(self) -> int:
        """Counts the samples that the model gets in one call."""
        return self.context + self.frame

    @property
    def most(self) -> int:
        """Counts the frames of the longest clip."""
        return math.ceil(self.length / self.frame)

    @property
    def margins(self) -> tuple[int, int]:
        """Gives how many zeros go before and after the stored clips."""
        return self.context, self.frame - 1

    def window(self, index: int) -> slice:
        """Gives where a frame lies, in a clip that has its margins."""
        return slice(index * self.frame, index * self.frame + self.width)

    def counts(self, clips: Array) -> Array:
        """Counts each clip's frames. NaN follows a clip's end."""
        lengths = (~np.isnan(clips.reshape(*clips.shape[:2], -1)[:, :, 0])).sum(axis=1)
        return np.asarray(-(-lengths // self.frame)).clip(min=1)
