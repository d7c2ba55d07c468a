"""A table's cells in Arrow's columns, whichever file or object they came from."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxonnx.inputs.form import Array
from dxonnx.inputs.tables.numbers import parse_number

Column = Any
"""A `pyarrow.ChunkedArray`."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A column holds strings, with an empty one for a missing cell, or else the typed values of Parquet or pandas."""

    source: str
    header: list[str] | None
    columns: list[Column]
    lines: Array | None = None
    """Where each row ends in its file, from 1."""
    delimiter: str = ","
    decimal: str | None = None
    """Set where the numbers were spelled by us."""
    usual_decimal: str | None = "."
    """The mark that files like this one tend to have."""
    guessed_encoding: str | None = None
    row_names: Sequence[str] | None = None
    frame: Mapping[str, Any] = field(default_factory=dict)
    """For `to_frame`, what a row of text doesn't hold: the columns' types and the index, as plain JSON."""

    def __len__(self) -> int:
        return len(self.columns[0])

    def is_text(self, place: int) -> bool:
        return not _holds_numbers(self.columns[place])

    def is_blank(self, place: int) -> bool:
        return not any(text.strip() for text in self.distinct(place)[0])

    def cell(self, row: int, place: int) -> str:
        return _spelled(self.columns[place][row].as_py())

    def distinct(self, place: int) -> tuple[list[str], Array]:
        """A column's different texts in their order of appearance, and each row's index into them."""
        column = self.columns[place]
        values = pc.unique(column)
        return [_spelled(value) for value in values.to_pylist()], pc.index_in(column, values).to_numpy()

    def texts(self, place: int, tidy: Callable[[str], str] = str) -> Array:
        """`(rows,)` strings, each passed through `tidy`. Equal cells share one object."""
        texts, indexes = self.distinct(place)
        return np.array([tidy(text) for text in texts], object)[indexes]

    def numbers(self, place: int, mark: str) -> Array:
        """float64, with NaN for a missing cell and infinity for one that is no number."""
        column = self.columns[place]
        if not self.is_text(place):
            return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
        if mark == "." and (plain := _plain_numbers(column)) is not None:
            return plain
        texts, indexes = self.distinct(place)
        parsed = (parse_number(text, mark) for text in texts)
        return np.array([math.inf if value is None else value for value in parsed])[indexes]

    def release(self, place: int) -> None:
        """Frees a column that has been read for the last time."""
        self.columns[place] = pa.chunked_array([pa.nulls(len(self))])

    def holds(self, place: int, mark: str) -> bool:
        """Whether a column of texts has this character anywhere."""
        return self.is_text(place) and bool(pc.any(pc.match_substring(self.columns[place], mark)).as_py())


def return_memory() -> None:
    """Arrow keeps what it has freed, out of NumPy's reach."""
    pa.default_memory_pool().release_unused()


def text_column(cells: Sequence[str]) -> Column:
    return pa.chunked_array([pa.array(cells, pa.large_string())])


def _holds_numbers(column: Column) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _spelled(value: object) -> str:
    """Python's `str` of a float reads back exactly."""
    return "" if value is None or value != value else str(value)


def _plain_numbers(column: Column) -> Array | None:
    """None unless each cell is empty or a number as programs write them. Spaces and gaps cost a second try."""
    try:
        return np.asarray(column.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        trimmed = pc.ascii_trim_whitespace(column)
    try:
        return np.asarray(pc.if_else(pc.equal(trimmed, ""), None, trimmed).cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        return None
