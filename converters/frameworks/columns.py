"""Works out the columns that a fitted scikit-learn estimator takes, and makes rows to check it on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.pipeline import FeatureUnion, Pipeline

from dxonnx.converters.frameworks.job import Array

# Rows of a table are cheap, and a wrong split deep in a tree shows on few of them.
_RANDOM_ROWS = 500


@dataclass
class Column:
    """What the fitted steps show of one input column: its categories or words, or its centre and spread."""

    name: str
    named: bool = True
    """False where `name` is made up, for a model that was fitted on an array."""
    used: bool = False
    is_words: bool = False
    choices: Array | None = None
    scale: tuple[float, float] | None = None
    missing_is_category: bool = False

    @property
    def dtype(self) -> type:
        """Gives the type of the column's ONNX input. ONNX's encoders take only text and whole numbers."""
        if self.choices is None:
            return np.float32
        if all(isinstance(choice, str) for choice in self.choices):
            return object
        return np.float32 if self.choices.dtype.kind == "f" else np.int64

    @property
    def categories(self) -> tuple[str, ...]:
        """Gives the texts that its encoder knows. A missing one is `nan`, as in the export."""
        if self.choices is None or self.dtype is not object or self.is_words:
            return ()
        return (*self.choices, "nan") if self.missing_is_category else tuple(self.choices)

    def random(self, rng: np.random.Generator) -> Array:
        """Draws plausible values."""
        if self.choices is not None:
            return np.resize(rng.permutation(self.choices), _RANDOM_ROWS).astype(self.dtype)
        mean, deviation = self.scale or (0.0, 1.0)
        values = rng.normal(mean, deviation, _RANDOM_ROWS)
        if deviation > 1:
            # Trees that were fitted on counts have thresholds at whole numbers, which a random float never hits.
            values[::2] = values[::2].round()
        return values


def starts_from_text(step: Any) -> bool:
    """Tells whether an estimator's first step is a fitted vectoriser of texts, or several side by side."""
    if isinstance(step, Pipeline):
        return starts_from_text(step[0])
    if isinstance(step, FeatureUnion):
        return any(starts_from_text(part) for _, part in step.transformer_list)
    return isinstance(step, HashingVectorizer) or (isinstance(step, CountVectorizer) and hasattr(step, "vocabulary_"))


def columns_of(estimator: Any) -> list[Column]:
    """Gives the estimator's input columns, in the order in which it was fitted on them."""
    if starts_from_text(estimator):
        columns = [Column("text", is_words=True, choices=np.array(["text"], object))]
    else:
        columns = named_columns(getattr(estimator, "feature_names_in_", ()), estimator.n_features_in_)
    _survey([estimator], columns)
    return columns


def named_columns(names: Sequence[str], count: int) -> list[Column]:
    """Gives columns of these names, or unnamed ones. LightGBM calls the columns of an array `Column_0` and so on."""
    if len(names) and names[0] != "Column_0":
        return [Column(str(name)) for name in names]
    return [Column(f"x{place}", named=False) for place in range(count)]


def _survey(steps: Sequence[Any], columns: Sequence[Column]) -> None:
    """Follows `columns` through `steps` for as long as they keep their places."""
    step, rest = steps[0], steps[1:]
    if hasattr(step, "best_estimator_"):
        _survey([step.best_estimator_, *rest], columns)
    elif isinstance(step, Pipeline):
        _survey([*(part for _, part in step.steps), *rest], columns)
    elif isinstance(step, FeatureUnion):
        for _, part in step.transformer_list:
            _survey([part], columns)
    elif isinstance(step, ColumnTransformer):
        for _, part, selector in step.transformers_:
            if picked := _picked(columns, selector):
                _survey([part], picked)
    elif step != "drop":
        _note(step, columns)
        if rest and (step in (None, "passthrough") or hasattr(step, "missing_values")):
            _survey(rest, columns)


def _picked(columns: Sequence[Column], selector: Any) -> list[Column]:
    frame = pd.DataFrame([range(len(columns))], columns=[column.name for column in columns])
    keys = [selector.start, selector.stop] if isinstance(selector, slice) else np.atleast_1d(selector).tolist()
    places = (frame.loc if any(isinstance(key, str) for key in keys) else frame.iloc)[0, selector]
    return [columns[place] for place in np.atleast_1d(places)]


def _note(step: Any, columns: Sequence[Column]) -> None:
    if getattr(step, "n_features_in_", len(columns)) != len(columns):
        return
    for place, column in enumerate(columns):
        column.used = True
        if hasattr(step, "categories_"):
            column.choices = step.categories_[place][~pd.isna(step.categories_[place])]
            column.missing_is_category = len(column.choices) < len(step.categories_[place])
        elif hasattr(step, "vocabulary_"):
            column.choices = np.array(sorted(step.vocabulary_), object)
            column.is_words = True
        elif getattr(step, "mean_", None) is not None and getattr(step, "scale_", None) is not None:
            column.scale = (step.mean_[place], step.scale_[place])
        elif hasattr(step, "data_range_"):
            column.scale = (step.data_min_[place] + step.data_range_[place] / 2, step.data_range_[place] / 4)


def random_table(columns: Sequence[Column]) -> pd.DataFrame:
    """Makes up rows like those that the estimator was fitted on."""
    rng = np.random.default_rng(0)
    return pd.DataFrame({column.name: column.random(rng) for column in columns})


def as_text(cells: Array, column: Column) -> Array:
    """Gives texts, with NaN for a missing cell, however that is written for an encoder that knows it."""
    text: Array = np.array([str(cell) for cell in cells], object)
    missing = pd.isna(cells)
    if column.missing_is_category and column.choices is not None:
        missing = missing | np.isin(text, [mark for mark in ("", "nan") if mark not in column.choices])
    text[missing] = np.nan
    return text
