"""Writes CSV that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"'*\s*(?:[=@]|[+-](?![\d.,]*(?:[eE][+-]?\d+)?$))")


def as_text(cell: str) -> str:
    """Gives a cell that a spreadsheet won't run as a formula. `from_text` undoes it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_rows(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    """Gives rows as CSV, with every cell that looks like a formula guarded."""
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([as_text(str(cell)) for cell in row] for row in rows)
    return buffer.getvalue()
