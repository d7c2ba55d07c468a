"""Fitted scikit-learn estimators and pipelines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import pandas as pd
import skl2onnx
from skl2onnx.common import data_types
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from dxonnx.converters.frameworks.columns import Column, column_samples, columns_of
from dxonnx.converters.frameworks.job import Array, Export, Job
from dxonnx.errors import ConfigError, ModelError

_TYPES = {
    np.float32: data_types.FloatTensorType,
    np.int64: data_types.Int64TensorType,
    object: data_types.StringTensorType,
}
_ML_OPSET = 3
_TIE = 1e-4


def export(estimator: Any, job: Job) -> Export:
    """Export with one input a column where columns are told apart by name or type, else with one matrix."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if not hasattr(estimator, "n_features_in_"):
        raise ModelError(
            f"{job.name} isn't fitted on a table.",
            "Fit it first. Put a text vectoriser in a ColumnTransformer, so that it reads a named column.",
        )
    if job.input_shapes:
        raise ConfigError(f"{job.name} knows its own columns.", "Leave out --input-shape.")
    columns = columns_of(estimator)
    values = column_samples(columns, job)
    named = hasattr(estimator, "feature_names_in_")
    apart = len({column.dtype for column in columns}) > 1 or (named and _routes_columns(estimator))
    if apart:
        inputs = {column.name: one[:, None] for column, one in zip(columns, values, strict=True) if column.used}
    else:
        inputs = {"input": np.column_stack(values)}

    def reference(batch: Sequence[Array]) -> list[Array]:
        table = _table(columns, batch, apart)
        return _answers(estimator, table if named else table.to_numpy())

    return Export(_trace(estimator, inputs, job.opset), list(inputs.values()), reference)


def _routes_columns(estimator: Any) -> bool:
    parts = [estimator, *estimator.get_params().values()]
    return any(isinstance(part, ColumnTransformer) or hasattr(part, "categories_") for part in parts)


def _table(columns: Sequence[Column], batch: Sequence[Array], apart: bool) -> pd.DataFrame:
    """The graph's inputs as the table that the estimator takes. Columns that it drops are zeros."""
    names = [column.name for column in columns]
    if not apart:
        return pd.DataFrame(batch[0], columns=names)
    used = [column.name for column in columns if column.used]
    frame = pd.DataFrame({name: array[:, 0] for name, array in zip(used, batch, strict=True)})
    return frame.reindex(columns=names, fill_value=0)


def _trace(estimator: Any, inputs: dict[str, Array], opset: int) -> onnx.ModelProto:
    types = [
        (name, _TYPES[object if array.dtype == object else array.dtype.type]([None, array.shape[1]]))
        for name, array in inputs.items()
    ]
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    model: onnx.ModelProto = skl2onnx.convert_sklearn(
        estimator,
        initial_types=types,
        target_opset={"": opset, "ai.onnx.ml": _ML_OPSET},
        options={id(last): {"zipmap": False}} if is_classifier(last) else None,
    )
    _rename_inputs(model, list(inputs))
    return model


def _rename_inputs(model: onnx.ModelProto, names: Sequence[str]) -> None:
    """Undo skl2onnx's respelling of `loan amount` as `loan_amount`, since columns are matched by name."""
    taken = {output for node in model.graph.node for output in node.output}
    pairs = zip(model.graph.input, names, strict=True)
    renames = {value.name: name for value, name in pairs if name not in taken}
    for value in model.graph.input:
        value.name = renames.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [renames.get(name, name) for name in node.input]


def _answers(estimator: Any, table: Any) -> list[Array]:
    if not hasattr(estimator, "predict"):
        features = estimator.transform(table)
        return [features.toarray() if hasattr(features, "toarray") else np.asarray(features)]
    predictions = np.asarray(estimator.predict(table))
    if not hasattr(estimator, "predict_proba"):
        return [predictions]
    probabilities = np.asarray(estimator.predict_proba(table))
    if predictions.ndim > 1:
        return [predictions, probabilities]
    # Forests tie often, and rounding may break a tie either way.
    tied = np.ptp(np.sort(probabilities)[:, -2:], axis=1) < _TIE
    return [np.ma.masked_array(predictions, tied), probabilities]
