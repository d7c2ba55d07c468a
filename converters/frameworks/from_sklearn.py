"""Fitted scikit-learn estimators and pipelines."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import skl2onnx
from skl2onnx.common import data_types
from sklearn.base import is_classifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree

from dxonnx.converters.frameworks.columns import random_table
from dxonnx.converters.frameworks.exports import Export
from dxonnx.converters.frameworks.from_boosters import register_converters
from dxonnx.converters.frameworks.job import ML_OPSET, Job
from dxonnx.converters.frameworks.originals.estimators import BOOSTING, Estimator, package_of

_SPARSE = (
    "XGBoost reads the zeros that a sparse matrix leaves out as missing, and the export reads them as zeros. "
    "Fit it on dense rows: OneHotEncoder(sparse_output=False), or ColumnTransformer(sparse_threshold=0)."
)
_WORDS = r"[\pL\pN_]{2,}"
"""scikit-learn's default pattern, in RE2's spelling. skl2onnx's own knows only the letters of ASCII."""
_TYPES: dict[type, Any] = {
    np.float32: data_types.FloatTensorType,
    np.int64: data_types.Int64TensorType,
    object: data_types.StringTensorType,
}


def export(source: Any, job: Job) -> Export:
    """Exports an estimator, with an input for each column where it tells them apart, and else with one matrix."""
    estimator = Estimator(source, job)
    columns = estimator.columns
    if estimator.apart:
        types = {column.name: _TYPES[column.dtype]([None, 1]) for column in columns if column.used}
    else:
        types = {"input": _TYPES[columns[0].dtype]([None, len(columns)])}
    packages = set(map(package_of, estimator.parts))
    for package in packages.intersection(BOOSTING):
        register_converters(package)
    sparse = "xgboost" in packages and _feeds_sparse(estimator.estimator)
    model = _trace(estimator.estimator, types, job.opset)
    return Export(model, estimator, random_table(columns), _SPARSE if sparse else None)


def _feeds_sparse(pipeline: Any) -> bool:
    """Tells whether the last encoder before the model hands on a sparse matrix."""
    steps = [step for _, step in getattr(pipeline, "steps", ())]
    says = (getattr(step, key, None) for step in reversed(steps) for key in ("sparse_output_", "sparse_output"))
    return bool(next((each for each in says if each is not None), False))


def _trace(estimator: Any, types: dict[str, Any], opset: int) -> onnx.ModelProto:
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    options: dict[int, dict[str, Any]] = {id(last): {"zipmap": False}} if is_classifier(last) else {}
    options |= {id(part): {"tokenexp": _WORDS} for part in _parts_of(estimator) if _finds_usual_words(part)}
    model: onnx.ModelProto = skl2onnx.convert_sklearn(
        estimator,
        initial_types=list(types.items()),
        target_opset={"": opset, "ai.onnx.ml": ML_OPSET},
        options=options or None,
    )
    _rename_inputs(model, list(types))
    _route_missing_values(model, last)
    return model


def _parts_of(step: Any) -> Iterator[Any]:
    """Yields a step and all the fitted steps within it."""
    yield step
    for key in ("steps", "transformer_list", "transformers_"):
        for _, part, *_ in getattr(step, key, ()):
            yield from _parts_of(part)


def _finds_usual_words(step: Any) -> bool:
    """Tells whether a step cuts texts into words by scikit-learn's default pattern."""
    is_vectoriser = isinstance(step, CountVectorizer) and step.analyzer == "word"
    return is_vectoriser and step.token_pattern == CountVectorizer().token_pattern


def _route_missing_values(model: onnx.ModelProto, estimator: Any) -> None:
    """Sends NaN down the side of each split that scikit-learn's tree or forest does. skl2onnx sends it right."""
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
    """Undoes skl2onnx's respelling of `loan amount` as `loan_amount`, since columns are matched by name."""
    taken = {output for node in model.graph.node for output in node.output}
    pairs = zip(model.graph.input, names, strict=True)
    renames = {value.name: name for value, name in pairs if name not in taken}
    for value in model.graph.input:
        value.name = renames.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [renames.get(name, name) for name in node.input]
