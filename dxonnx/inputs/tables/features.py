"""Works out what a table's values show of its features."""

import json
import math
from collections.abc import Mapping, Sequence

import numpy as np

from dxonnx.inputs.form import Array, Features, FeatureType
from dxonnx.text import some

UNUSED = "No model takes"
"""How the note on a table's spare columns starts, by which a report finds it."""
_CELLS_AT_ONCE = 2**20
"""Few enough that a large table is never copied whole."""


def observe(
    values: Array, names: Sequence[str] | None, categories: Mapping[int, tuple[str, ...]] | None = None
) -> Features:
    """Finds the features' types and ranges in `(rows, features)` float64. Missing cells are left out."""
    low = np.nan_to_num(np.fmin.reduce(values))
    high = np.nan_to_num(np.fmax.reduce(values))
    parts = np.array_split(values, 1 + values.size // _CELLS_AT_ONCE)
    whole = np.all([((part == np.rint(part)) | np.isnan(part)).all(axis=0) for part in parts], axis=0)
    types = feature_types(whole, low, high)
    types[list(categories or ())] = FeatureType.CATEGORICAL
    return Features(names or positions(len(low)), types, low, high, categories or {}, named=bool(names))


def feature_types(whole: Array, low: Array, high: Array) -> Array:
    """Gives each feature's `FeatureType`, from its range and whether its values are whole."""
    binary = whole & (low >= 0) & (high <= 1)
    return np.select([binary, whole], [FeatureType.BINARY, FeatureType.INTEGER], FeatureType.REAL).astype(np.int8)


def positions(count: int) -> list[str]:
    """Names features that have no names by their numbers."""
    return [str(index) for index in range(count)]


def unused_columns(names: Sequence[str]) -> str:
    """Says that no model takes these columns, and how to make one the label."""
    if names[1:]:
        listed = some([repr(name) for name in names])
        return f"{UNUSED} the columns {listed}. If one holds the labels, name it in the config's `input.label`."
    key = names[0] if names[0].isidentifier() else json.dumps(names[0], ensure_ascii=False)
    return f"{UNUSED} the column {names[0]!r}. If it holds the labels, set `input: {{label: {key}}}` in the config."


def cell(features: Features, index: int, value: float) -> int | float | str | None:
    """Gives a stored value as the user knows it. None is a missing one."""
    if index in features.categories and not math.isnan(value):
        return features.categories[index][int(value)]
    return plain_number(value)


def plain_number(value: float) -> int | float | None:
    """Gives a whole number as an integer, and None for a missing one."""
    if math.isnan(value):
        return None
    return int(value) if float(value).is_integer() and abs(value) < 1e18 else float(value)
