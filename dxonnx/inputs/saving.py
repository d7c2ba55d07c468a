"""Saves one input as a file in its seeds' format, and the stored form as JSON."""

import csv
import hashlib
import json
import math
import zipfile
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from dxonnx import limits
from dxonnx.errors import RunError
from dxonnx.inputs.form import Array, Features, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.spool import SpooledRows
from dxonnx.inputs.types import INPUT_TYPES, input_type
from dxonnx.text import reason

_FAULTS = (OSError, ValueError, TypeError, LookupError, EOFError, SyntaxError, csv.Error, zipfile.BadZipFile)


def suffix(form: InputSpec) -> str:
    """Gives the suffix of the files that inputs of this form are saved in."""
    return input_type(form).file_format.suffix


def encode(value: Array, form: InputSpec, extras: Extras) -> bytes:
    """Gives the bytes of one input's file. `value` and `extras` are one input's, with no batch axis."""
    return input_type(form).file_format.encode(value, form, extras)


def decode(data: bytes, form: InputSpec, name: str = "the file") -> tuple[Array, dict[str, Array]]:
    """Reads one input and its extras back from a file's bytes."""
    try:
        return input_type(form).file_format.decode(data, form)
    except _FAULTS as error:
        problem = f"{name} is not an input of this run: {reason(error)}."
        raise RunError(problem, "Restore the file, or run the search again.") from error


def form_to_json(form: InputSpec) -> dict[str, Any]:
    """Gives a stored form as plain data for JSON."""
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
    return plain | {"range": bounds, "features": features} | ({"smallest": form.smallest} if form.ragged else {})


def form_from_json(data: dict[str, Any]) -> InputSpec:
    """Raises ValueError, TypeError or LookupError for data that `form_to_json` didn't write."""
    low, high = data["range"]
    form = InputSpec(
        kind=data["kind"],
        shape=tuple(int(size) for size in data["shape"]),
        dtype=data["dtype"],
        low=-math.inf if low is None else float(low),
        high=math.inf if high is None else float(high),
        quantum=float(data["quantum"]),
        features=None if data["features"] is None else _features_from_json(data["features"]),
        sparse=bool(data["sparse"]),
        saved_as=data["saved_as"],
        smallest=tuple(map(int, data["smallest"])) if "smallest" in data else None,
    )
    if form.kind not in INPUT_TYPES or form.saved_as["format"] not in input_type(form).formats:
        raise ValueError("its kind and its format don't go together")
    if not 0 < math.prod(form.shape) <= limits.STORED_PIXELS * 3 or min(form.shape) < 1:
        raise ValueError("its shape is out of range")
    if form.smallest is not None and not (form.admits(form.smallest) and min(form.smallest) > 0):
        raise ValueError("its smallest shape is out of range")
    if np.dtype(form.dtype).kind not in "iuf":
        raise ValueError("its format is unknown")
    # A data frame has a "frame" of another meaning, and no "context".
    frame, context = (form.saved_as["frame"], form.saved_as["context"]) if "context" in form.saved_as else (1, 0)
    if not (type(frame) is type(context) is int and frame > 0 and context >= 0):
        raise ValueError("its frames are out of range")
    input_type(form).check_form()
    return form


def _features_from_json(data: dict[str, Any]) -> Features:
    return Features(
        names=[str(name) for name in data["names"]],
        types=np.array(data["types"], np.int8),
        low=np.array(data["low"], float),
        high=np.array(data["high"], float),
        categories={int(index): tuple(texts) for index, texts in data["categories"].items()},
        named=data["named"],
    )


def fingerprint(seeds: Seeds) -> str:
    """Gives a hash of the stored values and labels, in order. Names and paths don't count."""
    digest = hashlib.sha256(json.dumps([seeds.form.shape, seeds.labels and list(seeds.labels)]).encode())
    values = seeds.values
    parts: Iterable[Array] = [values.indptr, values.indices, values.data] if seeds.form.sparse else [values]
    if seeds.form.ragged:
        parts = chain([np.array([value.shape for value in values])], values)
    elif isinstance(values, SpooledRows):
        parts = values
    for part in chain(parts, (array for array in seeds.extras.values() if array.dtype != object)):
        digest.update(np.ascontiguousarray(part).data)
    categories = seeds.form.features.categories if seeds.form.features else {}
    digest.update(json.dumps(sorted(categories.items())).encode())
    return digest.hexdigest()
