"""The stored form says what one valid input looks like. Bounds are measured in it and findings are saved in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class FeatureType(IntEnum):
    """Says which values a table's feature can take."""

    REAL = 0
    INTEGER = 1
    BINARY = 2
    CATEGORICAL = 3


@dataclass(frozen=True, eq=False)
class Features:
    """Describes a table's feature columns, with what the seeds show of each. Arrays have one entry a feature."""

    names: Sequence[str]
    types: NDArray[np.int8]
    """`FeatureType` values."""
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    categories: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """The texts of each text column, by feature index. Such a cell is stored as an index into them."""
    named: bool = True
    """False where the file had no names, and `names` are the positions `0`, `1`, ..."""


@dataclass(frozen=True, eq=False)
class InputSpec:
    """Describes the stored form of one input.

    An image is `(height, width, channels)`, a table row is `(features,)` and an array has any shape.

    Table rows are float64 with NaN for a missing cell, except that a sparse table's are float32.
    """

    kind: str
    """The name of its input type: `image`, `table`, `text`, `sound` or `array`."""
    shape: tuple[int, ...]
    dtype: str
    low: float = -np.inf
    high: float = np.inf
    """The valid values. Always finite for an image."""
    quantum: float = 0.0
    """Images and arrays hold multiples of this: 1 for whole numbers, 1/255 for 8-bit images kept as 0 to 1,
    and 0 for any value of `dtype`."""
    features: Features | None = None
    sparse: bool = False
    saved_as: Mapping[str, Any] = field(default_factory=dict)
    """How inputs are written, as plain JSON: `format`, and whatever that format needs to remember."""
    smallest: tuple[int, ...] | None = None
    """Set where inputs differ in size. Each axis then has from this length up to that in `shape`."""

    @property
    def ragged(self) -> bool:
        """Tells whether inputs differ in size."""
        return self.smallest is not None

    def at(self, shape: tuple[int, ...] | None) -> "InputSpec":
        """Gives the form of those inputs that have this shape."""
        return replace(self, shape=shape, smallest=None) if self.ragged and shape else self

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Tells whether an input may have this shape."""
        ends = zip(self.smallest or self.shape, shape, self.shape, strict=False)
        return len(shape) == len(self.shape) and all(least <= own <= most for least, own, most in ends)


@dataclass(frozen=True)
class OtherInput:
    """Describes one of a model's inputs that is not searched."""

    shape: tuple[int | None, ...] | None = None
    """Without the batch axis."""
    batch_axis: int | None = 0
    is_state: bool = False
    is_pixel_mask: bool = False


@dataclass(frozen=True)
class DescribedShaping:
    """Holds how a model's own description says to bring images to size."""

    settings: Mapping[str, Any]
    """As keys of the config's `input`."""
    size: tuple[int, int] | None
    origin: str
    overruled: tuple[str, ...] = ()
    """The models that are described otherwise."""


@dataclass(frozen=True)
class InputRequirements:
    """Holds what the models ask of the seeds, as far as their files say."""

    asked_by: str = "the model"
    """A model to name in errors."""
    image_size: tuple[int, int] | None = None
    """`(height, width)`: the largest fixed size among the models that take images."""
    size_multiple: int | None = None
    """Set where seeds may keep their own sizes. An image's sides are then rounded to multiples of it."""
    channels: int | None = None
    """Set when a model takes images, even of a free size."""
    shape: tuple[int | None, ...] | None = None
    """The first model's searched input without its batch axis; None stands for a free axis."""
    dtype: str | None = None
    feature_count: int | None = None
    """How many numbers the models with flat inputs take in all, but for any state."""
    count_with_states: int | None = None
    """The same with their states, where they have any."""
    feature_names: tuple[str, ...] = ()
    """Columns that the models name, as inputs or in their metadata: all of them, in the first model's order."""
    text_features: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Columns that a model takes as strings, each with the texts that the model's encoders know."""
    input_names: tuple[str, ...] = ()
    """For models with several tensor inputs: all of them, the searched one first."""
    input_order: tuple[str, ...] = ()
    """The same in the graph's order."""
    other_inputs: Mapping[str, OtherInput] = field(default_factory=dict)
    shaping: DescribedShaping | None = None
    takes_missing: bool = False
    """Whether every model has a way to take NaN: an imputer, or trees."""
    letterbox: bool = False
    """Whether some model wants an image's proportions kept."""
    sample_rates: tuple[int, ...] = ()
    """Those that the config feeds the models as constant inputs."""
    has_state: bool = False
    takes_tokens: bool = False
    """Whether a model takes a text: its tokens, or a string that it cuts into words itself."""
    takes_segments: bool = False
    """Whether a model is told which of two texts each token belongs to."""
    has_tokenizers: bool = False
    """Whether every model has a tokenizer."""
