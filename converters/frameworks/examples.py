"""The rows on which an export is checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dxonnx.errors import ConfigError

Array = NDArray[Any]

# Sources are traced on two rows, so a check on more shows a batch size baked into the graph.
TRACED_ROWS = 2
FEWEST_ROWS = 5


@dataclass(frozen=True)
class Examples:
    """An array (rows, ...) for each input, and the type in which the source takes it.

    The arrays may be mapped from a file larger than memory, so only the rows asked for are copied.
    """

    arrays: Sequence[Array]
    dtypes: Sequence[Any]

    def __post_init__(self) -> None:
        counts = sorted({len(array) for array in self.arrays})
        if len(counts) != 1 or counts == [0]:
            raise ConfigError(
                f"The example's inputs have {' and '.join(map(str, counts)) or 'no'} rows.",
                "Give every input the same rows, at least one, along its first axis.",
            )

    def __len__(self) -> int:
        return len(self.arrays[0])

    def take(self, rows: Array) -> list[Array]:
        """A copy of these rows of each input."""
        return [np.asarray(array[rows], dtype) for array, dtype in zip(self.arrays, self.dtypes, strict=True)]

    def first(self, count: int) -> list[Array]:
        """The first `count` rows, repeated if there are too few."""
        return self.take(np.arange(count) % len(self))
