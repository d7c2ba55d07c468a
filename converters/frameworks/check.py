"""Hold an exported file to its source's answers, in onnxruntime."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from dxonnx.converters.frameworks.job import Array, Export, Job, blamed_on
from dxonnx.errors import ModelError

_HALF_TOLERANCE = 1e-2
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of the exported graph. A free size is a name, or `?`."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} ({', '.join(map(str, self.shape))})"


def describe(value: onnx.ValueInfoProto) -> TensorInfo:
    """One of a graph's inputs or outputs."""
    tensor = value.type.tensor_type
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    shape = tuple(dim.dim_value or dim.dim_param or "?" for dim in tensor.shape.dim)
    return TensorInfo(value.name, {"float": "float32", "double": "float64"}.get(dtype, dtype), shape)


def check(path: Path, export: Export, job: Job, tolerance: float | None) -> tuple[tuple[int, ...], float]:
    """The batch sizes tried, and the largest difference seen, as a share of its output's largest value."""
    with blamed_on(
        f"The export of {job.name} doesn't load in onnxruntime",
        "Try another --opset, or replace the operation that the message names.",
    ):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    sizes = (1, len(export.inputs[0]))
    return sizes, max(_check_batch(session, export, job, size, tolerance) for size in sizes)


def _check_batch(session: Any, export: Export, job: Job, size: int, tolerance: float | None) -> float:
    batch = [array[:size] for array in export.inputs]
    remedy = "Write the model so that no shape in it depends on a fixed batch size."
    with blamed_on(f"{job.name} itself fails on a batch of {size}", remedy):
        expected = export.reference(batch)
    with blamed_on(f"The export of {job.name} fails in onnxruntime on a batch of {size}", remedy):
        names = [value.name for value in export.model.graph.input]
        found = session.run(None, dict(zip(names, batch, strict=True)))
    if not 0 < len(expected) <= len(found):
        raise ModelError(
            f"{job.name} has {len(expected)} outputs, and its export has {len(found)}.",
            "Wrap the model so that it returns a tensor, or a tuple of tensors.",
        )
    subjects = (f"Output {output.name!r} of {job.name}, on a batch of {size}," for output in session.get_outputs())
    return max(_compare(*parts, tolerance) for parts in zip(subjects, expected, found, strict=False))


def _compare(subject: str, expected: Array, found: Any, tolerance: float | None) -> float:
    found = np.asarray(found)
    if _squeezed(expected) != _squeezed(found):
        raise ModelError(
            f"{subject} has shape {expected.shape}, but {found.shape} in the export.",
            "Write the model so that no shape in it depends on a fixed batch size.",
        )
    known = ~np.ma.getmaskarray(expected).ravel()
    expected, found = np.asarray(expected).ravel()[known], found.ravel()[known]
    if expected.dtype.kind == "f" and expected.size and not np.isfinite(expected).any():
        raise ModelError(f"{subject} has no finite value to check.", "Give real inputs with --example.")
    if tolerance is None:
        tolerance = _HALF_TOLERANCE if found.dtype == np.float16 else _TOLERANCE
    gap = difference(expected, found)
    if gap > tolerance:
        raise ModelError(
            f"{subject} differs in the export by {gap:.3g} of its size, where {tolerance:g} is allowed.",
            "Look for randomness, state or Python branches on values in the model. "
            "If it is only rounding, raise --tolerance.",
        )
    return gap


def _squeezed(array: Array) -> tuple[int, ...]:
    return tuple(size for size in array.shape if size != 1)


def difference(expected: Array, found: Array) -> float:
    """The largest difference over the largest expected value. For labels, the share that differ."""
    if expected.size == 0:
        return 0.0
    if expected.dtype.kind != "f":
        return float(np.mean(expected != found))
    expected, found, finite = expected.astype(float), found.astype(float), np.isfinite(expected)
    if not np.isfinite(found[finite]).all() or not np.array_equal(expected[~finite], found[~finite], True):
        return float("inf")
    # The floor keeps rounding in an output that is all but zero from counting as a large share of it.
    scale = np.abs(expected[finite]).max(initial=1e-3)
    return float(np.abs(expected[finite] - found[finite]).max(initial=0) / scale)
