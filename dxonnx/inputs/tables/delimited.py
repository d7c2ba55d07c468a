"""Writes CSV that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable
from functools import lru_cache

from dxonnx.inputs.tables.numbers import KEPT_CELLS

_FORMULA = re.compile(r"'*\s*(?:[=@]|[+-](?![\d.,]*(?:[eE][+-]?\d+)?$))")


@lru_cache(KEPT_CELLS)
def as_text(cell: str) -> str:
    """Gives a cell that a spreadsheet won't run as a formula. `from_text` undoes it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_rows(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    """Gives rows as CSV, with every cell that looks like a formula guarded."""
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(map(as_text, map(str, row)) for row in rows)
    return buffer.getvalue()
