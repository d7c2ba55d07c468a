"""A table's row as a page shows it, so that a reader without the file can see the case."""

from collections.abc import Container

import numpy as np

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.tables.features import cell

_MOST_VALUES = 200
"""A wider row shows only its values that are not 0, and so many of those."""
_LONGEST_NAME = 120
_LONGEST_VALUE = 60
"""What fits on a card."""


def column_name(name: str) -> str:
    """Names a column. One without a header has only its position, which would read as a value."""
    return f"column {name}" if name.isdecimal() else name[:_LONGEST_NAME]


def cell_text(value: float | str | None) -> str:
    """Puts one value into words."""
    return "missing" if value is None or value == "" else str(value)[:_LONGEST_VALUE]


def row_values(row: Array, form: InputSpec, without: Container[str] = ()) -> list[tuple[str, str]]:
    """Gives the name and the value of each feature but those `without`, and nothing for an input that is no row."""
    features = form.features
    if features is None:
        return []
    indexes = np.arange(len(row))
    if len(row) > _MOST_VALUES:
        indexes = np.union1d(np.flatnonzero(row), np.fromiter(features.categories, int))
    kept = [index for index in indexes.tolist() if features.names[index] not in without]
    values = [
        (column_name(features.names[index]), cell_text(cell(features, index, row[index])))
        for index in kept[:_MOST_VALUES]
    ]
    if more := len(kept) - len(values):
        values.append((f"and {more:,} more", ""))
    if zeros := len(row) - len(indexes):
        values.append((f"the other {zeros:,} are", "0"))
    return values
