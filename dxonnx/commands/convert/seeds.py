"""The seeds on which `diff` checks an export: the examples, random ones, and copies with a value missing."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.converters.frameworks.exports import Export
from dxonnx.converters.frameworks.samples import TensorSamples
from dxonnx.errors import ModelError, SeedError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.reading import SeedReader, SeedSource
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.types import input_type
from dxonnx.models.model import Model
from dxonnx.models.preprocessor import Preprocessor

# Enough rows to reach most splits near a tree's root, and few enough columns to take seconds on a wide table.
_ROWS_A_COLUMN = 16
_MOST_COLUMNS = 200


def read_csv(example: Any, on_event: Listener) -> Seeds | None:
    """Reads a network's example, which has to be known before the export. Gives None for anything but a CSV."""
    if not isinstance(example, str | os.PathLike) or Path(example).suffix.lower() != ".csv":
        return None
    seeds = SeedReader(requirements=InputRequirements(takes_missing=True), on_event=on_event).read(example)
    if seeds.form.features is None or seeds.form.features.categories:
        raise SeedError(f"{example} holds something other than rows of numbers.", "Give a CSV of numbers, or a .npy.")
    return seeds


def example_seeds(export: Export, example: Any, names: Sequence[str] | None) -> SeedSource:
    """Gives the user's example as `diff` takes it. `names` are those of its rows, where `read_csv` has read it."""
    if isinstance(export.samples, TensorSamples):
        return _tensor_seeds(export, export.samples, "the example", names)
    is_matrix = isinstance(example, np.ndarray) and example.dtype.kind in "biuf"
    if is_matrix or isinstance(example, str | os.PathLike):
        return example
    import pandas as pd

    frame = pd.DataFrame(example)
    nameless = not any(isinstance(name, str) for name in frame) and frame.shape[1] == export.samples.shape[1]
    return frame.set_axis(export.samples.columns, axis=1) if nameless else frame


def made_up_seeds(export: Export) -> SeedSource:
    """Gives random inputs that fit the source."""
    if isinstance(export.samples, TensorSamples):
        return _tensor_seeds(export, TensorSamples.random(export.samples.specs), "random inputs")
    return export.samples


def _tensor_seeds(export: Export, samples: TensorSamples, source: str, names: Sequence[str] | None = None) -> Seeds:
    """Gives plain arrays, which reach the models as they are, where images would be scaled."""
    first, *others = (value.name for value in export.model.graph.input)
    values, *extras = samples.arrays
    values = values.reshape(len(values), *values.shape[1:] or (1,))
    dtype = samples.specs[0].dtype or "float32"
    form = InputSpec("array", values.shape[1:], dtype if "float" in dtype else "int64", saved_as={"key": first})
    names = names or [f"x[{index}]" for index in range(len(values))]
    return Seeds(form, values, names, extras=dict(zip(others, extras, strict=False)), source=source)


def with_missing_values(seeds: Seeds, original: Model) -> Seeds | None:
    """Gives copies of some seeds that each lack one value, for the columns in which the original takes that.

    Each is named after its column. Only a table has missing values: an input of shape `(rows, columns)`.
    """
    if input_type(seeds.form).tokenized:
        return None
    rng = np.random.default_rng(0)
    form = _with_empty_category(seeds.form)
    preprocessor = Preprocessor(original.file, original.settings, form, None)
    columns = list(_columns(seeds, preprocessor))
    parts = []
    for index in np.sort(rng.permutation(len(columns))[:_MOST_COLUMNS]):
        name, extra, column = columns[index]
        rows = np.resize(rng.permutation(len(seeds)), _ROWS_A_COLUMN)
        values, extras = seeds.take(rows).astype(np.float64), seeds.take_extras(rows)
        texts = form.features.categories.get(column) if form.features else None
        (extras[extra] if extra else values)[:, column] = texts.index("") if texts else np.nan
        has_to_vary = len(columns) > 1 and not form.features
        if _takes(original, preprocessor(values, extras), has_to_vary):
            parts.append(([name] * len(rows), values, extras))
    if not parts:
        return None
    return Seeds(
        form,
        np.concatenate([values for _, values, _ in parts]),
        [name for names, _, _ in parts for name in names],
        extras={key: np.concatenate([extras[key] for _, _, extras in parts]) for key in seeds.extras},
        source="copies with a value missing",
    )


def _with_empty_category(form: InputSpec) -> InputSpec:
    """Gives a form in which every column of text can be empty."""
    if form.features is None:
        return form
    categories = {column: tuple(dict.fromkeys((*texts, ""))) for column, texts in form.features.categories.items()}
    return replace(form, features=replace(form.features, categories=categories))


def _columns(seeds: Seeds, preprocessor: Preprocessor) -> Iterator[tuple[str, str | None, int]]:
    """Yields each column of floats or text: its name, the extra input that it lies in if any, and its index there."""
    features = seeds.form.features
    if len(seeds.form.shape) == 1 and "float" in seeds.form.dtype:
        whole = {column for _, columns in preprocessor.integer_inputs() for column in columns.tolist()}
        for column in (column for column in range(seeds.form.shape[0]) if column not in whole):
            unnamed = f"column {column} of {preprocessor.spec.name!r}"
            yield repr(features.names[column]) if features and features.named else unnamed, None, column
    for name, values in seeds.extras.items():
        if values.ndim == 2 and values.dtype.kind == "f" and not features:
            yield from ((f"column {column} of {name!r}", name, column) for column in range(values.shape[1]))


def _takes(original: Model, feed: Extras, has_to_vary: bool) -> bool:
    """Tells whether the original gives a meaningful answer to a batch with missing values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            answers: list[Array] = original.runtime.run([spec.name for spec in original.file.outputs], feed)
    except ModelError:
        return False
    if not all(np.isfinite(answer).all() for answer in answers if answer.dtype.kind == "f"):
        return False
    # Some kernels of ReLU turn NaN into zero. A network on them gives one answer to all rows, which means nothing.
    return not has_to_vary or any(answer.ndim and (answer != answer[:1]).any() for answer in answers)
