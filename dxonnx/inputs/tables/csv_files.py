"""Reads CSV and its kin. pyarrow cuts the rows into cells, and what is no seed among them is dropped here."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dxonnx.errors import SeedError
from dxonnx.events import Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.inputs.tables.grid import Column, Grid
from dxonnx.inputs.tables.layout import ONE_A_ROW, TableLayout
from dxonnx.text import reason

_BLOCK_BYTES = 2**24
"""pyarrow parses this much at a time, and a row can't be longer."""
_TOTAL = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt)[\s:]*", re.IGNORECASE)
_MEND_THE_ROW = "Mend the row, or put quotes around cells that hold the delimiter."


@dataclass(frozen=True)
class _Records:
    """Holds every record below the header, cut or filled to one width."""

    columns: list[Column]
    numbers: Array
    """As a spreadsheet shows them."""
    cell_counts: Array
    """How many each had."""
    cut_off: Array
    """Whether it lost a cell that held something."""


def body_of(text: str, layout: TableLayout) -> bytes:
    """Gives the rows as pyarrow takes them: in UTF-8, with no padding that it would mistake for cells or text."""
    body = text[layout.start :]
    if "\r\r\n" in body:
        body = re.sub(r"\r+\n", "\n", body)
    if layout.delimiter == " ":
        body = "\n".join(" ".join(line.split()).removeprefix("# ") for line in body.splitlines())
    elif ' "' in body:
        body = re.sub(rf'(?<![^\r\n{layout.delimiter}]) *("[^"]*(?:""[^"]*)*")', r"\1", body)
    return body.encode() if body.endswith(("\n", "\r")) else f"{body}\n".encode()


def parse_rows(
    body: bytes, layout: TableLayout, source: str, limit: int | None, on_event: Listener, whole: bool = True
) -> Grid | None:
    """Gives the first `limit` rows, without empty ones and totals.

    None where `body` isn't the `whole` and has too few.
    """
    records = _records(body, layout, source)
    columns = records.columns
    is_seed = np.ones(len(records.numbers), bool)
    is_seed[_rows_like(columns, [""] * len(columns))] = False
    is_seed |= records.cut_off
    if layout.header:
        is_seed[_rows_like(columns, layout.header_cells)] = False
    rows = np.flatnonzero(is_seed)
    if not whole and len(rows) <= (limit or len(rows)):
        return None
    if not len(rows):
        raise SeedError(f"{source} has a header but no rows.", ONE_A_ROW)
    if len(rows) <= (limit or len(rows)):
        _check_quotes(body, records, source)
    rows = rows[:limit]
    last = (text for column in columns if (text := column[rows[-1]].as_py()).strip())
    if len(rows) > 2 and _TOTAL.fullmatch(next(last, "")):
        on_event(Note(f"{source}: row {records.numbers[rows[-1]]} holds totals, and is passed over."))
        rows = rows[:-1]
    _check_widths(records, rows, layout.width, source)
    del columns[layout.width :]
    if rows[-1] + 1 == len(rows):
        columns = [column[: len(rows)] for column in columns]
    else:
        for index, column in enumerate(columns):
            columns[index] = column.take(rows)
    usual = "," if layout.delimiter == ";" else "."
    return Grid(source, layout.header, columns, records.numbers[rows], layout.delimiter, usual_decimal=usual)


def _records(body: bytes, layout: TableLayout, source: str) -> _Records:
    width = layout.usual_cells
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    names = [str(index) for index in range(width)]
    try:
        columns = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
            arrow_csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).columns
        uneven_cells = [next(csv.reader([text], delimiter=layout.delimiter)) for text in uneven.values()]
    except (pa.ArrowInvalid, csv.Error) as error:
        raise SeedError(f"{source} can't be cut into cells: {reason(error)}.", "Check its quotes.") from error
    count = len(columns[0]) + len(uneven)
    cell_counts = np.full(count, width, np.int32)
    cut_off = np.zeros(count, bool)
    if uneven:
        indexes = list(uneven)
        cell_counts[indexes] = [len(cells) for cells in uneven_cells]
        cut_off[indexes] = [any(map(str.strip, cells[width:])) for cells in uneven_cells]
        _put_back(columns, indexes, uneven_cells)
    return _Records(columns, layout.rows_above + 1 + np.arange(count, dtype=np.int32), cell_counts, cut_off)


def _put_back(columns: list[Column], indexes: Sequence[int], rows: Sequence[Sequence[str]]) -> None:
    """Inserts rows of other widths, which pyarrow leaves out."""
    even = len(columns[0])
    order = np.insert(np.arange(even), np.array(indexes) - np.arange(len(indexes)), even + np.arange(len(indexes)))
    for index, column in enumerate(columns):
        added = pa.array([row[index] if index < len(row) else "" for row in rows], pa.string())
        columns[index] = pa.chunked_array([*column.chunks, added]).take(order)


def _rows_like(columns: Sequence[Column], cells: Sequence[str]) -> Array:
    """Gives the indexes of the rows that start with these cells, spaces aside."""
    rows = np.arange(len(columns[0]))
    for column, cell in zip(columns, cells, strict=False):
        if len(rows):
            left = column if len(rows) == len(column) else column.take(rows)
            rows = rows[pc.equal(pc.utf8_trim_whitespace(left), cell.strip()).to_numpy()]
    return rows


def _check_quotes(body: bytes, records: _Records, source: str) -> None:
    """Refuses a quote that is never closed, which makes one cell of all the rows after it."""
    last = records.columns[min(records.cell_counts[-1], len(records.columns)) - 1][-1].as_py()
    if len(last.splitlines()) > 1 and last.endswith(("\n", "\r")) and not body[-100:].rstrip().endswith(b'"'):
        raise SeedError(f"{source}, row {records.numbers[-1]}: a quote is never closed.", "Close it, or remove it.")


def _check_widths(records: _Records, rows: Array, width: int, source: str) -> None:
    wrong = records.cut_off | (records.cell_counts < width)
    for column in records.columns[width:]:
        wrong |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
    if wrong[rows].any():
        row = rows[wrong[rows].argmax()]
        problem = f"the row has {records.cell_counts[row]} cells, but the table has {width} columns"
        raise SeedError(f"{source}, row {records.numbers[row]}: {problem}.", _MEND_THE_ROW)
