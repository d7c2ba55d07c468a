"""Holds a table's cells in Arrow's columns, whichever file or object they came from."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxonnx.inputs.form import Array
from dxonnx.inputs.tables.numbers import parse_number

Column = Any
"""A `pyarrow.ChunkedArray`."""
ERROR_CELLS = {"#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}
"""`#N/A` is not among them: it is how a spreadsheet says that a value is missing."""
UNSAVED_FORMULA = "#UNSAVED!"
"""Stands in the cell of a formula whose value the workbook doesn't hold."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Holds a table's cells by column.

    A column holds strings, with an empty one for a missing cell, or else the typed values of Parquet or pandas.
    """

    source: str
    header: list[str] | None
    columns: list[Column]
    row_numbers: Array | None = None
    """As a spreadsheet or an editor shows them. With None, a row goes by its index from 0, as in pandas."""
    delimiter: str = ","
    decimal: str | None = None
    """Set where the numbers were spelled by us."""
    usual_decimal: str | None = "."
    """The mark that files like this one tend to have."""
    row_names: Sequence[str] | None = None
    frame: Mapping[str, Any] = field(default_factory=dict)
    """For `to_frame`, what a row of text doesn't hold: the columns' types and the index, as plain JSON."""
    unplaced: Sequence[str] = ()
    """The columns that stand last only because the source doesn't say where they belong."""
    taken: Sequence[int] | None = None
    """Each row's index in the whole table, unless these are its first rows."""
    available: int | None = None
    """How many rows the whole table has, where there is a limit and that is known."""

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def indexes(self) -> Sequence[int]:
        """Gives each row's index in the whole table."""
        return self.taken or range(len(self))

    def row_name(self, row: int) -> str:
        """Gives what messages and findings call a row."""
        return f"index {self.indexes[row]}" if self.row_numbers is None else f"row {self.row_numbers[row]}"

    def take(self, rows: list[int]) -> "Grid":
        """Gives some rows, by their sorted indexes. They keep their names and their index in a data frame."""
        are_first = rows[-1] < len(rows)
        levels = [level | {"labels": [level["labels"][row] for row in rows]} for level in self.frame.get("index", ())]
        if not levels and not are_first:
            levels = [{"name": None, "type": "int64", "labels": rows}]
        return replace(
            self,
            columns=[column.take(rows) for column in self.columns],
            row_numbers=None if self.row_numbers is None else self.row_numbers[rows],
            row_names=self.row_names and [self.row_names[row] for row in rows],
            frame={**self.frame, "index": levels} if levels else self.frame,
            taken=None if are_first else rows,
        )

    def is_text(self, index: int) -> bool:
        """Tells whether a column holds strings, and not typed numbers."""
        return not _holds_numbers(self.columns[index])

    def is_blank(self, index: int) -> bool:
        """Tells whether all of a column's cells are empty."""
        return not any(text.strip() for text in self.distinct(index)[0])

    def cell(self, row: int, index: int) -> str:
        """Gives one cell as text."""
        return _spelled(self.columns[index][row].as_py())

    def distinct(self, index: int) -> tuple[list[str], Array]:
        """Gives a column's different texts in their order of appearance, and each row's index into them."""
        column = self.columns[index]
        values = pc.unique(column)
        return [_spelled(value) for value in values.to_pylist()], pc.index_in(column, values).to_numpy()

    def texts(self, index: int, tidy: Callable[[str], str] = str) -> Array:
        """Gives a column as `(rows,)` strings, each passed through `tidy`. Equal cells share one object."""
        texts, indexes = self.distinct(index)
        return np.array([tidy(text) for text in texts], object)[indexes]

    def numbers(self, index: int, mark: str) -> Array:
        """Gives a column as float64, with NaN for a missing cell and infinity for one that is no number."""
        column = self.columns[index]
        if not self.is_text(index):
            return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
        if mark == "." and (plain := _plain_numbers(column)) is not None:
            return plain
        texts, indexes = self.distinct(index)
        parsed = (parse_number(text, mark) for text in texts)
        return np.array([math.inf if value is None else value for value in parsed])[indexes]

    def release(self, index: int) -> None:
        """Frees a column that has been read for the last time."""
        self.columns[index] = pa.chunked_array([pa.nulls(len(self))])

    def holds(self, index: int, mark: str) -> bool:
        """Tells whether a column of texts has this character anywhere."""
        return self.is_text(index) and bool(pc.any(pc.match_substring(self.columns[index], mark)).as_py())


def return_memory() -> None:
    """Returns the memory that Arrow has freed, which it would keep out of NumPy's reach."""
    pa.default_memory_pool().release_unused()


def text_column(cells: Sequence[str]) -> Column:
    """Makes a column of strings."""
    return pa.chunked_array([pa.array(cells, pa.large_string())])


def _holds_numbers(column: Column) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _spelled(value: object) -> str:
    """Gives a typed value as text. Python's `str` of a float reads back exactly."""
    return "" if value is None or value != value else str(value)


def _plain_numbers(column: Column) -> Array | None:
    """Parses a column in which each cell is empty or a number as programs write them, or else gives None.

    Spaces and gaps cost a second try.
    """
    try:
        return np.asarray(column.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        trimmed = pc.ascii_trim_whitespace(column)
    try:
        return np.asarray(pc.if_else(pc.equal(trimmed, ""), None, trimmed).cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        return None
