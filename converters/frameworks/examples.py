"""The rows on which an export is checked."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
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


def is_csv(example: object) -> bool:
    return isinstance(example, str | PathLike) and Path(example).suffix.lower() == ".csv"


def filled_rows(path: str | PathLike[str]) -> Iterator[tuple[int, list[str]]]:
    """Gives the rows of a CSV that hold anything, each with the number that a spreadsheet shows for it."""
    with open(path, encoding="utf-8-sig", newline="") as file:
        yield from ((number, row) for number, row in enumerate(csv.reader(file), start=1) if "".join(row).strip())
