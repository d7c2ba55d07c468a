"""Saves findings as rows under their seeds' header."""

import csv
import io
from functools import lru_cache
from itertools import repeat

import numpy as np

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.inputs.tables import numbers
from dxonnx.inputs.tables.delimited import from_text, write_rows
from dxonnx.inputs.tables.features import cell, plain_number

CARRIED = "other columns"
"""The key in `extras` of the cells that are no features: `(seeds, cells)` texts."""


def row_cells(value: Array, form: InputSpec, extras: Extras) -> list[str]:
    """Gives one input as the cells of its file."""
    saved = form.saved_as
    features = form.features
    assert features is not None
    stored = value.tolist()
    texts = list(map(_number_text, stored, repeat(saved["decimal"])))
    for index in features.categories:
        texts[index] = str(cell(features, index, stored[index]) or "")
    for key, words in saved["truths"].items():
        if (shown := cell(features, int(key), stored[int(key)])) in (0, 1):
            texts[int(key)] = words[shown]
    others = map(str, extras.get(CARRIED, [""] * len(saved["others"])))
    cells = dict(zip([*saved["others"], *saved["places"]], [*others, *texts], strict=True))
    return list(map(cells.__getitem__, range(len(cells))))


@lru_cache(numbers.KEPT_CELLS)
def _number_text(value: float, decimal: str) -> str:
    shown = plain_number(value)
    return "" if shown is None else str(shown).replace(".", decimal)


def encode_row(value: Array, form: InputSpec, extras: Extras) -> bytes:
    """Gives one input as a CSV file of one row, under its seeds' header."""
    header = [form.saved_as["header"]] if form.saved_as["header"] else []
    return write_rows([*header, row_cells(value, form, extras)], form.saved_as["delimiter"]).encode()


def decode_row(data: bytes, form: InputSpec) -> tuple[Array, dict[str, Array]]:
    """Reads back what `encode_row` wrote."""
    saved = form.saved_as
    features = form.features
    assert features is not None
    *_, row = csv.reader(io.StringIO(data.decode(), newline=""), delimiter=saved["delimiter"])
    value = np.empty(form.shape)
    for index, position in enumerate(saved["places"]):
        if index in features.categories:
            value[index] = features.categories[index].index(from_text(row[position]))
        elif (number := numbers.parse_number(row[position], saved["decimal"])) is not None:
            value[index] = number
        else:
            raise ValueError(f"{row[position]!r} is not a number")
    return value, {CARRIED: np.array([from_text(row[position]) for position in saved["others"]], dtype=object)}
