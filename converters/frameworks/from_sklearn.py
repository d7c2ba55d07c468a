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
from sklearn.tree import BaseDecisionTree

from dxonnx.converters.frameworks.columns import Column, column_samples, columns_of
from dxonnx.converters.frameworks.examples import Array, Examples
from dxonnx.converters.frameworks.job import Export, Job
from dxonnx.errors import ConfigError, ModelError

_TYPES: dict[type, Any] = {
    np.float32: data_types.FloatTensorType,
    np.int64: data_types.Int64TensorType,
    object: data_types.StringTensorType,
}
_ML_OPSET = 3
_TIE = 1e-4
# Most of the time of a call to scikit-learn is the same for one row as for many.
_LARGEST_BATCH = 512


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
        used = [column for column in columns if column.used]
        arrays = [one[:, None] for column, one in zip(columns, values, strict=True) if column.used]
        types = {column.name: _TYPES[column.dtype]([None, 1]) for column in used}
        names = [[column.name] for column in used]
    else:
        arrays = [np.column_stack(values)]
        types = {"input": _TYPES[columns[0].dtype]([None, len(columns)])}
        names = [[column.name for column in columns]]
    examples = Examples(arrays, [array.dtype for array in arrays])
    in_float32 = _takes_only_float32(estimator)

    def reference(batch: Sequence[Array]) -> list[Array]:
        table = _table(columns, batch, apart)
        if in_float32:
            table = table.astype(dict.fromkeys(table.select_dtypes("number"), np.float32))
        return _answers(estimator, table if named else table.to_numpy())

    return Export(_trace(estimator, types, job.opset), examples, reference, names, _LARGEST_BATCH)


def _takes_only_float32(estimator: Any) -> bool:
    """k-means refuses rows of another precision than it was fitted in."""
    parts = [estimator, *estimator.get_params().values()]
    return any(part.cluster_centers_.dtype == np.float32 for part in parts if hasattr(part, "cluster_centers_"))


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


def _trace(estimator: Any, types: dict[str, Any], opset: int) -> onnx.ModelProto:
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    model: onnx.ModelProto = skl2onnx.convert_sklearn(
        estimator,
        initial_types=list(types.items()),
        target_opset={"": opset, "ai.onnx.ml": _ML_OPSET},
        options={id(last): {"zipmap": False}} if is_classifier(last) else None,
    )
    _rename_inputs(model, list(types))
    _route_missing_values(model, last)
    return model


def _route_missing_values(model: onnx.ModelProto, estimator: Any) -> None:
    """Send NaN down the side of each split that scikit-learn's tree or forest does. skl2onnx sends it right."""
    nodes = [node for node in model.graph.node if node.op_type.startswith("TreeEnsemble")]
    trees = getattr(estimator, "estimators_", [estimator])
    if len(nodes) != 1 or not all(isinstance(tree, BaseDecisionTree) for tree in trees):
        return
    attributes = {attribute.name: attribute.ints for attribute in nodes[0].attribute}
    goes_left = [tree.tree_.missing_go_to_left for tree in trees]
    if len(attributes["nodes_nodeids"]) == sum(map(len, goes_left)):
        places = zip(attributes["nodes_treeids"], attributes["nodes_nodeids"], strict=True)
        attributes["nodes_missing_value_tracks_true"][:] = [int(goes_left[tree][node] == 1) for tree, node in places]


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
