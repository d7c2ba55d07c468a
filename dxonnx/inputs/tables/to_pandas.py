"""Gives stored rows as a data frame, like the one that the seeds were or that pandas would read from their file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dxonnx.inputs.form import Array, Features, FeatureType
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.tables import numbers
from dxonnx.inputs.tables.rows import CARRIED

_TEXT_TYPES = ("str", "string", "object")


def as_frame(inputs: Seeds, seed_indexes: Sequence[int]) -> Any:
    """Gives stored rows as a data frame. Each has the index of the seed at its `seed_indexes`."""
    saved = inputs.form.saved_as
    features = inputs.form.features
    assert features is not None
    frame = saved.get("frame", {})
    indexes = saved.get("places", range(len(features.names)))
    others = saved.get("others", ())
    types = frame.get("types") or [None] * (len(indexes) + len(others))
    columns = {}
    for index, position in enumerate(indexes):
        values = _feature(inputs.values[:, index], features, index, str(index) in saved.get("truths", ()))
        columns[position] = _typed(values, types[position])
    for index, position in enumerate(others):
        cells = inputs.extras[CARRIED][:, index].tolist() if len(inputs) else []
        columns[position] = _typed(_carried(cells, saved["decimal"], types[position]), types[position])
    names = frame.get("names") or saved.get("header")
    if not names:
        own = dict(zip(indexes, features.names, strict=True)) if features.named else {}
        names = [own.get(position, position) for position in sorted(columns)]
    index = _index(frame.get("index"), seed_indexes)
    if "names" not in frame and 0 in others and names[0] == "":
        # pandas and R write their index as a first column with no name.
        index = pd.Index(columns.pop(0))
        names = names[1:]
    return pd.DataFrame(dict(sorted(columns.items()))).set_axis(names, axis=1).set_axis(index)


def _feature(values: Array, features: Features, index: int, is_truth: bool) -> Any:
    if index in features.categories:
        return pd.Series([features.categories[index][int(value)] or np.nan for value in values])
    if is_truth and np.isin(values, (0, 1)).all():
        return pd.Series(values.astype(bool))
    return pd.Series(values) if features.types[index] == FeatureType.REAL else _typed(pd.Series(values), "int64")


def _carried(cells: Sequence[str], mark: str, kind: Any) -> Any:
    """Gives a label or an id. It stays text unless all of it is numbers, and so does an id like `007`."""
    texts = [cell.strip() for cell in cells]
    filled = [text for text in texts if text]
    is_text = kind in _TEXT_TYPES or any(text[:1] == "0" and text[1:2].isdigit() for text in filled)
    if is_text or not all(map(numbers.looks_numeric, filled)):
        return pd.Series([cell or np.nan for cell in cells])
    if all(text.removeprefix("-").isdigit() for text in texts):
        return pd.Series([int(text) for text in texts])
    parsed = [numbers.parse_number(text, mark) for text in texts]
    if None in parsed:
        return pd.Series([cell or np.nan for cell in cells])
    return pd.Series(parsed, dtype=bool if all(map(numbers.is_truth, texts)) else float)


def _typed(values: Any, kind: Any) -> Any:
    """Gives a column the seeds' type, unless that would change a value: a row stays the one that was verified."""
    if kind is None:
        return values
    if isinstance(kind, Mapping):
        return _categorical(values, kind["categories"], kind["ordered"])
    try:
        if kind.startswith("datetime64"):
            return pd.to_datetime(values, format="ISO8601", utc="," in kind).astype(kind)
        with np.errstate(all="ignore"):
            typed = values.astype(object if kind == "str" and values.hasnans else kind)
    except (ValueError, TypeError, OverflowError):
        return values
    known = values.notna()
    unchanged = typed.notna().equals(known) and typed[known].tolist() == values[known].tolist()
    return (typed.infer_objects() if kind == "str" else typed) if unchanged else values


def _categorical(values: Any, categories: Sequence[Any], ordered: bool) -> Any:
    """Gives a categorical in which the seeds' categories keep their codes, which boosters go by. Others follow."""
    by_text = {str(category).strip(): category for category in categories}
    cells = [by_text.get(str(value).strip(), value) for value in values]
    listed = dict.fromkeys([*categories, *(cell for cell in cells if not pd.isna(cell))])
    return pd.Series(pd.Categorical(cells, list(listed), ordered))


def _index(levels: Sequence[Mapping[str, Any]] | None, seed_indexes: Sequence[int]) -> Any:
    if not levels:
        return pd.Index(seed_indexes, dtype="int64")
    own = [
        pd.Index(_typed(pd.Series([level["labels"][seed] for seed in seed_indexes]), level["type"]), name=level["name"])
        for level in levels
    ]
    return own[0] if len(own) == 1 else pd.MultiIndex.from_arrays(own)
