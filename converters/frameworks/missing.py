"""Copies of the examples with a value missing, for the columns in which the source takes that."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.converters.frameworks.examples import Array, Examples
from dxonnx.converters.frameworks.job import Export

# Enough rows to reach most splits near a tree's root, and few enough columns to take seconds on a wide table.
_ROWS_A_COLUMN = 16
_MOST_COLUMNS = 200
_TEXT_OR_FLOAT = ("string", "float16", "float32", "float64")


@dataclass(frozen=True)
class Gapped:
    """Rows that all lack their value in `column`."""

    column: str
    examples: Examples


def with_missing_values(export: Export) -> Iterator[Gapped]:
    """Only a table has missing values: an input of shape (rows, columns), of floats or text."""
    rng = np.random.default_rng(0)
    examples = export.examples
    places = [
        (number, column)
        for number, (array, tensor) in enumerate(zip(examples.arrays, export.inputs, strict=True))
        if array.ndim == 2 and tensor.dtype in _TEXT_OR_FLOAT
        for column in range(array.shape[1])
    ]
    for place in np.sort(rng.permutation(len(places))[:_MOST_COLUMNS]):
        number, column = places[place]
        batch = examples.take(np.resize(rng.permutation(len(examples)), _ROWS_A_COLUMN))
        if batch[number].dtype.kind in "biu":
            batch[number] = batch[number].astype(float)
        batch[number][:, column] = np.nan
        if _source_takes(export, batch, alone=len(places) == 1):
            name = _column_name(export, number, column)
            yield Gapped(name, Examples(batch, [array.dtype for array in batch]))


def has_missing_value(batch: Sequence[Array]) -> Array:
    """For each row, whether any of its values is NaN."""
    gaps = [(array != array).reshape(len(array), -1).any(axis=1) for array in batch]
    return np.asarray(np.any(gaps, axis=0))


def _source_takes(export: Export, batch: Sequence[Array], alone: bool) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            answers = [np.asarray(answer) for answer in export.reference(batch)]
    except Exception:
        return False
    if not all(np.isfinite(answer).all() for answer in answers if answer.dtype.kind == "f"):
        return False
    # Some kernels of ReLU turn NaN into zero. A network on them gives one answer to all rows, which means nothing.
    return alone or bool(export.columns) or any(answer.ndim and (answer != answer[:1]).any() for answer in answers)


def _column_name(export: Export, number: int, column: int) -> str:
    if export.columns:
        return repr(export.columns[number][column])
    return f"column {column} of {export.inputs[number].name!r}"
