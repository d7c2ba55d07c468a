"""Load, export, check, and only then write."""

import dataclasses
import importlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from dxonnx.converters.frameworks import sources
from dxonnx.converters.frameworks.check import check
from dxonnx.converters.frameworks.job import BATCH, Export, Job, blamed_on, require
from dxonnx.converters.frameworks.tensors import TensorInfo, describe
from dxonnx.errors import ConfigError
from dxonnx.lfs import refuse_pointer
from dxonnx.outputs import Claim, check_new

# Each framework is an extra of that name, and needs these packages. Its module is `from_<name>`, or `from_boosters`.
FRAMEWORKS = {
    "torch": ("torch", "onnxscript"),
    "keras": ("keras", "tensorflow", "tf2onnx"),
    "tensorflow": ("tensorflow", "tf2onnx"),
    "sklearn": ("sklearn", "skl2onnx", "pandas"),
    "jax": ("jax", "jax2onnx"),
    "xgboost": ("xgboost", "onnxmltools", "skl2onnx", "pandas"),
    "lightgbm": ("lightgbm", "onnxmltools", "skl2onnx", "pandas"),
}
_BOOSTERS = ("xgboost", "lightgbm")
OPSET = 18
# Protobuf can't write a message of 2 GiB, so larger weights go in a file beside the graph.
EMBEDDED_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Conversion:
    """A file that was written, and how closely it matched its source.

    `difference` is the largest seen at any of `batch_sizes`, as a share of its output's largest value.
    `checked_on` is `"example"` or `"random"`. `weights_file` is set where the weights didn't fit in `path`.
    `rows` is how many of those were checked, and `rows_with_missing_values` how many copies of them, each with a
    value taken out. `unchecked_outputs` are outputs that the exporter added, and the source doesn't give.
    """

    path: Path
    framework: str
    opset: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    batch_sizes: tuple[int, ...]
    difference: float
    checked_on: str
    weights_file: Path | None = None
    rows: int = 0
    rows_with_missing_values: int = 0
    unchecked_outputs: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """The same, in types that `json.dumps` takes."""
        fields = dataclasses.asdict(self)
        return {key: str(value) if isinstance(value, Path) else value for key, value in fields.items()}


def convert(
    source: Any,
    out: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | None = None,
    input_shapes: Sequence[str | Sequence[int]] = (),
    example: Any = None,
    opset: int = OPSET,
    tolerance: float | None = None,
    missing_values: bool = True,
    allow_code: bool = False,
    overwrite: bool = False,
) -> Conversion:
    """Export `source` to `out` with a free batch axis, if onnxruntime then gives the source's answers.

    `source` is a live model, a file, a SavedModel folder or `"module:factory"`. `input_shapes` has one shape
    an input, without the batch axis: `[(3, 224, 224)]` or `["28,28,1:uint8"]`. `example` holds real inputs,
    with the batch axis: an array, a tuple or dict of arrays, a data frame, or a .npy, .npz or .csv file.
    Every row is checked. `missing_values` adds copies with a value missing, where the source takes that.
    `tolerance` bounds `Conversion.difference`; by default it is 0.001, and 0.01 for float16 outputs.
    `allow_code` permits formats that can run code when they are loaded.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
    job = Job(name, Path(weights) if weights else None, _listed(input_shapes), example, opset, allow_code)
    out = Path(out)
    _check_request(job, out, tolerance)
    with Claim(files=[out], overwrite=overwrite, inputs=[source, weights, example]):
        framework, export = _export(source, job)
        with _staging(out) as staged:
            _save(export.model, staged)
            match = check(staged, export, job, tolerance, missing_values)
            weights_file = _publish(staged, out, overwrite)
    graph = export.model.graph
    return Conversion(
        out,
        framework,
        next((entry.version for entry in export.model.opset_import if not entry.domain), opset),
        export.inputs,
        tuple(map(describe, graph.output)),
        (1, export.batch_size),
        match.difference,
        "random" if example is None else "example",
        weights_file,
        len(export.examples),
        match.rows_with_missing_values,
        match.unchecked_outputs,
    )


def _listed(shapes: Any) -> Sequence[str | Sequence[int]]:
    """One bare shape stands for a list of one."""
    bare = isinstance(shapes, str) or any(isinstance(size, int) for size in shapes)
    return [shapes] if bare else list(shapes)


def _check_request(job: Job, out: Path, tolerance: float | None) -> None:
    if out.is_dir() or out.suffix.lower() != ".onnx":
        raise ConfigError(f"{out} can't be the exported file.", "Give a file name that ends in .onnx.")
    if job.weights is not None and not job.weights.is_file():
        raise ConfigError(f"The weights {job.weights} are not a file.", "Check the path.")
    for given in (job.weights, job.example):
        if isinstance(given, str | os.PathLike):
            refuse_pointer(given, ConfigError)
    if tolerance is not None and not 0 <= tolerance < float("inf"):
        raise ConfigError(f"The tolerance is {tolerance}.", "Give a finite number, 0 or more.")


def _export(source: Any, job: Job) -> tuple[str, Export]:
    framework, model = sources.load(source, job)
    if job.weights is not None and framework in ("sklearn", "tensorflow", *_BOOSTERS):
        raise ConfigError(f"{job.name} holds its own weights.", "Leave out --weights.")
    require(framework, *FRAMEWORKS[framework])
    module = "boosters" if framework in _BOOSTERS else framework
    exporter = importlib.import_module(f"dxonnx.converters.frameworks.from_{module}")
    remedy = "Check the input shapes and types, try another --opset, or replace what the message names."
    with blamed_on(f"{job.name} can't be exported", remedy):
        export: Export = exporter.export(model, job)
    _tidy(export.model.graph)
    return framework, export


def _tidy(graph: onnx.GraphProto) -> None:
    """Give the batch axis one name, and drop the exporter's notes, which hold the user's paths and code."""
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim[:1]:
            if not dim.dim_value and (not dim.dim_param or dim.dim_param.startswith("unk__")):
                dim.dim_param = BATCH
    _drop_notes(graph)


def _drop_notes(graph: onnx.GraphProto) -> None:
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _drop_notes(attribute.g)


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """A path of `out`'s name on `out`'s disk, in a folder that is removed whatever happens."""
    try:
        with tempfile.TemporaryDirectory(prefix=".dxonnx-", dir=out.parent) as folder:
            yield Path(folder) / out.name
    except OSError as error:
        raise ConfigError(f"{out} can't be written: {error.strerror}.", "Choose another place.") from error


def _weights_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def _save(model: onnx.ModelProto, path: Path) -> None:
    large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > EMBEDDED_BYTES
    if large:
        for tensor in model.graph.initializer:
            # Small tensors are often shapes, which onnxruntime must find in the graph itself.
            if len(tensor.raw_data) >= 1024:
                onnx.external_data_helper.set_external_data(tensor, _weights_beside(path).name)
    onnx.save(model, path, format="protobuf")


def _publish(staged: Path, out: Path, overwrite: bool) -> Path | None:
    """Move the checked files into place, the graph last. Returns the weights' file, if there is one."""
    files = [file for file in (_weights_beside(staged), staged) if file.exists()]
    for file in files:
        check_new(out.with_name(file.name), overwrite)
    for file in files:
        file.replace(out.with_name(file.name))
    return _weights_beside(out) if len(files) > 1 else None
