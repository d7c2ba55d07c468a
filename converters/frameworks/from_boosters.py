"""XGBoost and LightGBM, by onnxmltools: alone, and as steps of a scikit-learn pipeline."""

import copy
import importlib
import json
from typing import Any

import onnx
import skl2onnx
from skl2onnx.common import shape_calculator
from skl2onnx.common.data_types import FloatTensorType

from dxonnx.converters.frameworks.columns import named_columns, random_table
from dxonnx.converters.frameworks.exports import Export
from dxonnx.converters.frameworks.job import ML_OPSET, Job, require
from dxonnx.converters.frameworks.originals.boosters import Booster, load

_CLASSES = {
    "xgboost": ("XGBClassifier", "XGBRFClassifier", "XGBRegressor", "XGBRFRegressor"),
    "lightgbm": ("LGBMClassifier", "LGBMRegressor"),
}
_CLASSIFIER_OPTIONS = {"nocl": [True, False], "zipmap": [True, False, "columns"]}
_NEWEST_OPSET = 15
"""That onnxmltools writes by itself. The trees' own operators are the same in all later ones."""


def export(source: Any, job: Job) -> Export:
    """Exports a booster. The graph takes one matrix, and names its columns where the booster does."""
    original = load(source, job)
    trace = _trace_xgboost if original.framework == "xgboost" else _trace_lightgbm
    model = trace(original, job.opset)
    if original.feature_names:
        model.metadata_props.add(key="feature_names", value=json.dumps(original.feature_names))
    return Export(model, original, random_table(named_columns(original.feature_names, original.width)))


def register_converters(package: str) -> None:
    """Teaches skl2onnx the scikit-learn classes of `xgboost` or `lightgbm`."""
    require(package, "onnxmltools")
    convert = _convert_xgboost if package == "xgboost" else _convert_lightgbm
    for name in _CLASSES[package]:
        kind = getattr(importlib.import_module(package), name)
        if name.endswith("Classifier"):
            shapes = shape_calculator.calculate_linear_classifier_output_shapes
            skl2onnx.update_registered_converter(kind, name, shapes, convert, options=_CLASSIFIER_OPTIONS)
        else:
            shapes = shape_calculator.calculate_linear_regressor_output_shapes
            skl2onnx.update_registered_converter(kind, name, shapes, convert, options={"split": None})


def _convert_xgboost(scope: Any, operator: Any, container: Any) -> None:
    """Converts a copy without column names or whole-number types, since onnxmltools fails on a dump with those."""
    from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost

    operator.raw_operator = copy.deepcopy(operator.raw_operator)
    booster = operator.raw_operator.get_booster()
    booster.feature_names = None
    booster.feature_types = ["c" if kind == "c" else "q" for kind in booster.feature_types or ()] or None
    # It leaves that objective's margins as they are, where the estimator gives probabilities.
    if operator.raw_operator.objective == "multi:softmax":
        operator.raw_operator.set_params(objective="multi:softprob")
    convert_xgboost(scope, operator, container)


def _convert_lightgbm(scope: Any, operator: Any, container: Any) -> None:
    from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm

    convert_lightgbm(scope, operator, container)


def _trace_xgboost(original: Booster, opset: int) -> onnx.ModelProto:
    """Exports the booster as an estimator, since onnxmltools loses a plain booster's base score."""
    import xgboost

    booster = original.booster.copy()
    booster.set_attr(best_iteration=None, scikit_learn=None)
    estimator = xgboost.XGBClassifier() if original.class_names else xgboost.XGBRegressor()
    estimator.load_model(booster.save_raw())
    register_converters("xgboost")
    model: onnx.ModelProto = skl2onnx.convert_sklearn(
        estimator,
        initial_types=[("input", FloatTensorType([None, original.width]))],
        target_opset={"": opset, "ai.onnx.ml": ML_OPSET},
        options={"zipmap": False} if original.class_names else None,
    )
    return model


def _trace_lightgbm(original: Booster, opset: int) -> onnx.ModelProto:
    import onnxmltools
    from onnxmltools.convert.common import data_types

    model: onnx.ModelProto = onnxmltools.convert_lightgbm(
        original.booster,
        initial_types=[("input", data_types.FloatTensorType([None, original.width]))],
        target_opset=min(opset, _NEWEST_OPSET),
        zipmap=False,
    )
    # It declares one label, whatever the batch.
    model.graph.output[0].type.tensor_type.shape.dim[0].Clear()
    return model
