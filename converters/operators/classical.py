"""The linear and scaling parts of `ai.onnx.ml`. Texts arrive as numbers: see `graph.rewrites`."""

from typing import Literal

import torch
from torch import Tensor

from dxonnx.converters.operators.normalization import divide_or_keep
from dxonnx.converters.operators.table import Ints, operator

Transform = Literal["NONE", "SOFTMAX", "LOGISTIC"]
Table = Tensor | None


def _first_given(*tables: Table) -> Tensor:
    return next(table for table in tables if table is not None)


def _as_rows(x: Tensor) -> Tensor:
    return x.float().reshape(-1, x.shape[-1])


def _linear(x: Tensor, coefficients: Tensor, intercepts: Table) -> Tensor:
    """Computes a linear model's scores. Like onnxruntime, it passes over coefficients that the inputs don't use."""
    matrix = coefficients.reshape(-1, x.shape[-1])[: None if intercepts is None else len(intercepts)]
    return torch.nn.functional.linear(_as_rows(x), matrix, intercepts)


def _post_transform(scores: Tensor, transform: str) -> Tensor:
    if transform == "SOFTMAX":
        return scores.softmax(-1)
    return scores.sigmoid() if transform == "LOGISTIC" else scores


@operator("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Tensor,
    intercepts: Table = None,
    post_transform: Transform = "NONE",
    targets: int = 1,
) -> Tensor:
    return _post_transform(_linear(x, coefficients, intercepts), post_transform)


@operator("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Tensor,
    classlabels_ints: Table = None,
    classlabels_strings: list[str] | None = None,
    intercepts: Table = None,
    multi_class: int = 0,
    post_transform: Transform = "NONE",
) -> tuple[Tensor, Tensor]:
    """A label that is a text comes out as its class's index."""
    scores = _linear(x, coefficients, intercepts)
    if scores.shape[1] == 1:
        raise NotImplementedError("one row of coefficients for two classes")
    top = scores.argmax(dim=1)
    return top if classlabels_ints is None else classlabels_ints[top], _post_transform(scores, post_transform)


@operator("ai.onnx.ml.Scaler")
def scaler(x: Tensor, *, offset: Tensor, scale: Tensor) -> Tensor:
    return ((x - offset) * scale).float()


@operator("ai.onnx.ml.Normalizer")
def normalizer(x: Tensor, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Tensor:
    x = x.float()
    size = x.amax(-1, True) if norm == "MAX" else torch.linalg.vector_norm(x, int(norm[1]), dim=-1, keepdim=True)
    return divide_or_keep(x, size)


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (x > threshold).to(x.dtype)


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Table = None,
    imputed_value_int64s: Table = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    marker = replaced_value_int64 if imputed_value_floats is None else replaced_value_float
    missing = x.isnan() if marker != marker else x == marker
    return torch.where(missing, _first_given(imputed_value_floats, imputed_value_int64s).to(x.dtype), x)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    picked = x[..., indices.long().reshape(-1)]
    return picked if x.ndim > 1 else picked[None]


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: Ints) -> Tensor:
    rows = (x.float().reshape(len(x) if x.ndim > 1 else 1, -1) for x in inputs)
    parts = zip(rows, inputdimensions, strict=True)
    return torch.cat([torch.nn.functional.pad(x, (0, width - x.shape[1])) for x, width in parts], dim=1)


@operator("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(x: Tensor, *, cats_int64s: Table = None, cats_strings: Table = None, zeros: int = 1) -> Tensor:
    return (x.long().unsqueeze(-1) == _first_given(cats_int64s, cats_strings)).float()


def _look_up(x: Tensor, keys: Tensor, values: Tensor, default: Tensor | float) -> Tensor:
    """Maps each element to its key's value, or to `default`. Of equal keys, the last holds."""
    x = x.unsqueeze(-1)
    matches = (x == keys) | ((x != x) & (keys != keys))
    last = len(keys) - 1 - matches.flip(-1).int().argmax(-1)
    return torch.where(matches.any(-1), values[last], default)


@operator("ai.onnx.ml.LabelEncoder")
def label_encoder(
    x: Tensor,
    *,
    keys_floats: Table = None,
    keys_int64s: Table = None,
    keys_strings: Table = None,
    keys_tensor: Table = None,
    values_floats: Table = None,
    values_int64s: Table = None,
    values_strings: Table = None,
    values_tensor: Table = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: int = -1,
    default_tensor: Table = None,
) -> Tensor:
    keys = _first_given(keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _first_given(values_floats, values_int64s, values_strings, values_tensor)
    default_whole = default_int64 if values_strings is None else default_string
    plain = default_float if values.is_floating_point() else default_whole
    return _look_up(x, keys, values, plain if default_tensor is None else default_tensor.reshape(()))


@operator("ai.onnx.ml.CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Tensor,
    cats_strings: Tensor,
    default_int64: int = -1,
    default_string: int = -1,
    from_text: int,
) -> Tensor:
    if from_text:
        return _look_up(x, cats_strings, cats_int64s, default_int64)
    return _look_up(x, cats_int64s, cats_strings, default_string)
