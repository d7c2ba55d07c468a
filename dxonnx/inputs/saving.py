"""One input as a file in its seeds' format, and the stored form as JSON."""

import csv
import hashlib
import json
import math
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from dxonnx import limits
from dxonnx.errors import RunError
from dxonnx.inputs import arrays, images, sparse, tables
from dxonnx.inputs.form import Array, Features, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.text import reason

_SUFFIXES = {"list": ".txt", "svmlight": ".svm"}
_FORMATS: dict[str, tuple[Callable[..., bytes], Callable[..., tuple[Array, dict[str, Array]]]]] = {
    "png": (
        lambda value, *_: images.encode_png(value),
        lambda data, form: (images.decode_png(data, form), {}),
    ),
    "npy": (arrays.encode_array, arrays.decode_array),
    "npz": (arrays.encode_array, arrays.decode_array),
    "csv": (tables.encode_row, tables.decode_row),
    "tsv": (tables.encode_row, tables.decode_row),
    "list": (sparse.encode_sparse, sparse.decode_sparse),
    "svmlight": (sparse.encode_sparse, sparse.decode_sparse),
}
_FAULTS = (OSError, ValueError, TypeError, LookupError, EOFError, SyntaxError, csv.Error, zipfile.BadZipFile)


def suffix(form: InputSpec) -> str:
    name = form.saved_as["format"]
    return _SUFFIXES.get(name, f".{name}")


def encode(value: Array, form: InputSpec, extras: Extras) -> bytes:
    """`value` and `extras` are one input's, with no batch axis."""
    data: bytes = _FORMATS[form.saved_as["format"]][0](value, form, extras)
    return data


def decode(data: bytes, form: InputSpec, name: str = "the file") -> tuple[Array, dict[str, Array]]:
    try:
        value, extras = _FORMATS[form.saved_as["format"]][1](data, form)
    except _FAULTS as error:
        problem = f"{name} is not an input of this run: {reason(error)}."
        raise RunError(problem, "Restore the file, or run the search again.") from error
    return value, extras


def form_to_json(form: InputSpec) -> dict[str, Any]:
    found = form.features
    features = found and {
        "names": list(found.names),
        "types": found.types.tolist(),
        "low": found.low.tolist(),
        "high": found.high.tolist(),
        "categories": {str(index): list(texts) for index, texts in found.categories.items()},
        "named": found.named,
    }
    bounds = [bound if math.isfinite(bound) else None for bound in (form.low, form.high)]
    plain = {key: getattr(form, key) for key in ("kind", "shape", "dtype", "quantum", "sparse", "saved_as")}
    return plain | {"range": bounds, "features": features}


def form_from_json(data: dict[str, Any]) -> InputSpec:
    """Raises ValueError, TypeError or LookupError for data that `form_to_json` didn't write."""
    found, (low, high), shape = data["features"], data["range"], tuple(int(size) for size in data["shape"])
    features = None
    if data["kind"] == "table":
        columns = (
            np.array(found["types"], np.int8),
            np.array(found["low"], float),
            np.array(found["high"], float),
        )
        categories = {int(index): tuple(texts) for index, texts in found["categories"].items()}
        features = Features([str(name) for name in found["names"]], *columns, categories, found["named"])
        if (len(features.names),) != shape:
            raise ValueError("its features don't match its shape")
    if (features is None) != (
        data["saved_as"]["format"] in ("png", "npy", "npz") and data["kind"] in ("image", "array")
    ):
        raise ValueError("its kind and its format don't go together")
    if (
        not 0 < math.prod(shape) <= limits.STORED_PIXELS * 3
        or min(shape) < 1
        or (data["kind"] == "image" and len(shape) != 3)
    ):
        raise ValueError("its shape is out of range")
    if data["saved_as"]["format"] not in _FORMATS or np.dtype(data["dtype"]).kind not in "iuf":
        raise ValueError("its format is unknown")
    low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    quantum, is_sparse = float(data["quantum"]), bool(data["sparse"])
    return InputSpec(data["kind"], shape, data["dtype"], low, high, quantum, features, is_sparse, data["saved_as"])


def fingerprint(seeds: Seeds) -> str:
    """A hash of the stored values and labels, in order. Names and paths don't count."""
    digest = hashlib.sha256(json.dumps([seeds.form.shape, seeds.labels and list(seeds.labels)]).encode())
    values = seeds.values
    parts = [values.indptr, values.indices, values.data] if seeds.form.sparse else [values]
    for part in (*parts, *(array for array in seeds.extras.values() if array.dtype != object)):
        digest.update(np.ascontiguousarray(part).data)
    categories = seeds.form.features.categories if seeds.form.features else {}
    digest.update(json.dumps(sorted(categories.items())).encode())
    return digest.hexdigest()
