"""Describes what one model takes, and the steps from stored inputs to that. `models.preprocessor` carries them out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array

_FREE_SIZE = 8
"""The length that random inputs get along a free axis: small, yet enough for a few convolutions."""
FREE_IMAGE_SIDE = 64
"""The same for an image, which a network halves up to six times."""


@dataclass(frozen=True)
class Frame:
    """Says where the stored image lies in the one that a model is fed: down and across, in the model's pixels."""

    size: tuple[int, int]
    at: tuple[int, int]
    filled: tuple[int, int]

    @classmethod
    def around(cls, stored: Sequence[int], size: tuple[int, int], letterbox: bool) -> "Frame":
        """Gives the frame in which a stored image is fed at `size`."""
        if not letterbox:
            return cls(size, (0, 0), size)
        scale = min(size[0] / stored[0], size[1] / stored[1])
        down, across = (max(round(side * scale), 1) for side in stored[:2])
        return cls(size, ((size[0] - down) // 2, (size[1] - across) // 2), (down, across))

    @property
    def window(self) -> list[tuple[float, float]]:
        """Gives, for each axis, where the image starts and how much it takes up, as shares."""
        return [(at / size, filled / size) for size, at, filled in zip(self.size, self.at, self.filled, strict=True)]


@dataclass(frozen=True)
class ModelInput:
    """Describes one of a model's inputs, by its file and its settings. None stands for a free size."""

    model: str
    description: str
    dtype: str
    shape: tuple[int | None, ...] | None
    """Without the batch axis."""
    width: int | None
    """How many numbers that shape holds."""
    image_shape: tuple[int | None, int | None, int | None] | None
    """`(height, width, channels)`, where it takes images."""
    channels_first: bool
    bgr: bool
    columns: tuple[str, ...]
    """The columns that the model takes, in order, where they are named."""
    index_count: int | None = None
    """For an input of ids, how many there are."""
    letterbox: bool = False

    def misfit(self, plural: str, shape: tuple[int, ...]) -> ModelError:
        """Gives the error for seeds of a shape that this input can't take."""
        problem = f"{self.model} takes {self.description}, but the seeds are {plural} of shape {shape}."
        return ModelError(problem, "Check that all the models do one job, and that the seeds are theirs.")

    def random_tensor(self, count: int, rng: np.random.Generator) -> Array:
        """Makes a batch that it takes as it is, of valid ids or of values from 0 to 1."""
        free_size = FREE_IMAGE_SIDE if self.image_shape else _FREE_SIZE
        shape = (count, *(size or free_size for size in self.shape or ()))
        if "float" in self.dtype and not self.index_count:
            return rng.random(shape).astype(self.dtype)
        most = np.iinfo(self.dtype).max if "int" in self.dtype else np.inf
        values = rng.integers(0, int(min((self.index_count or 2) - 1, most)), shape, endpoint=True)
        return values.astype(self.dtype)


@dataclass(frozen=True)
class FeedingPlan:
    """Lists the steps from stored inputs to a model's.

    The steps come in the order of the fields, and None skips one. Scaling comes before `channels_first`.
    """

    shape: tuple[int, ...]
    """Of one input after the steps, with any channels still last."""
    picked: Array | None = None
    """The places to take along the first axis."""
    mix: Array | None = None
    """`(stored channels, the model's)` weights."""
    resize: tuple[Array, Array] | None = None
    """Weights to multiply each channel by, from the left and from the right."""
    bars: Array | None = None
    """What to add, to fill in around a letterboxed image."""
    frame: Frame | None = None
    """No step: where the steps put an image."""
    channels_first: bool = False
    categories: Sequence[tuple[str, ...]] | None = None
    """For each of the model's named columns, the texts that its values stand for: none if it holds numbers."""
