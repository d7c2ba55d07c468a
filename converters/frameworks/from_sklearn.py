"""Fitted scikit-learn estimators and pipelines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import skl2onnx
from skl2onnx.common import data_types
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree

from dxonnx.converters.frameworks.causes import SPARSE
from dxonnx.converters.frameworks.examples import Examples
from dxonnx.converters.frameworks.from_boosters import register_converters
from dxonnx.converters.frameworks.job import ML_OPSET, Export, Job
from dxonnx.converters.frameworks.originals.estimators import BOOSTING, Estimator, package_of
from dxonnx.converters.frameworks.tables import LARGEST_BATCH, table_reference, table_samples

_TYPES: dict[type, Any] = {
    np.float32: data_types.FloatTensorType,
    np.int64: data_types.Int64TensorType,
    object: data_types.StringTensorType,
}


def export(source: Any, job: Job) -> Export:
    estimator = Estimator(source, job)
    columns = estimator.columns
    values = table_samples(columns, job)
    if estimator.apart:
        used = [column for column in columns if column.used]
        arrays = [one[:, None] for column, one in zip(columns, values, strict=True) if column.used]
        types = {column.name: _TYPES[column.dtype]([None, 1]) for column in used}
        names = [[column.name] for column in used]
    else:
        arrays = [np.column_stack(values)]
        types = {"input": _TYPES[columns[0].dtype]([None, len(columns)])}
        names = [[column.name for column in columns]]
    examples = Examples(arrays, [array.dtype for array in arrays])
    packages = set(map(package_of, estimator.parts))
    for package in packages.intersection(BOOSTING):
        register_converters(package)
    sparse = "xgboost" in packages and _feeds_sparse(estimator.estimator)
    model = _trace(estimator.estimator, types, job.opset)
    return Export(model, examples, table_reference(estimator), names, LARGEST_BATCH, SPARSE if sparse else None)


def _feeds_sparse(pipeline: Any) -> bool:
    """Whether the last encoder before the model hands on a sparse matrix."""
    steps = [step for _, step in getattr(pipeline, "steps", ())]
    says = (getattr(step, key, None) for step in reversed(steps) for key in ("sparse_output_", "sparse_output"))
    return bool(next((each for each in says if each is not None), False))


def _trace(estimator: Any, types: dict[str, Any], opset: int) -> onnx.ModelProto:
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    model: onnx.ModelProto = skl2onnx.convert_sklearn(
        estimator,
        initial_types=list(types.items()),
        target_opset={"": opset, "ai.onnx.ml": ML_OPSET},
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
