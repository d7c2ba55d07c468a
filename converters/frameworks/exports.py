"""Exports a model with its framework's exporter. Nothing here checks the graph."""

import importlib
from dataclasses import dataclass
from typing import Any

import onnx

from dxonnx.converters.frameworks.job import BATCH, Job, blamed_on, require
from dxonnx.converters.frameworks.originals.base import Original
from dxonnx.errors import ConfigError

# For each framework: its exporter here, and the packages that this needs. The framework's name is also its extra's.
_EXPORTERS = {
    "torch": ("from_torch", ("torch", "onnxscript")),
    "keras": ("from_keras", ("keras", "tensorflow", "tf2onnx")),
    "tensorflow": ("from_tensorflow", ("tensorflow", "tf2onnx")),
    "sklearn": ("from_sklearn", ("sklearn", "skl2onnx", "pandas")),
    "jax": ("from_jax", ("jax", "jax2onnx")),
    "xgboost": ("from_boosters", ("xgboost", "onnxmltools", "skl2onnx", "pandas")),
    "lightgbm": ("from_boosters", ("lightgbm", "onnxmltools", "skl2onnx", "pandas")),
}
TABLE_FRAMEWORKS = ("sklearn", "xgboost", "lightgbm")


@dataclass(frozen=True)
class Export:
    """An unchecked graph, with the model that it has to equal."""

    model: onnx.ModelProto
    original: Original
    samples: Any
    """For a network, the `TensorSamples` that it was traced on. For a model of tables, a data frame of made-up rows."""
    known_cause: str | None = None
    """Why the export would differ, where the source's make-up already shows that."""


def export_model(framework: str, model: Any, job: Job) -> Export:
    """Exports what `sources.load` gave."""
    if job.weights is not None and framework in ("tensorflow", *TABLE_FRAMEWORKS):
        raise ConfigError(f"{job.name} holds its own weights.", "Leave out --weights.")
    if job.input_shapes and framework in TABLE_FRAMEWORKS:
        raise ConfigError(f"{job.name} knows its own columns.", "Leave out --input-shape.")
    module, packages = _EXPORTERS[framework]
    require(framework, *packages)
    exporter = importlib.import_module(f"{__package__}.{module}")
    remedy = "Check the input shapes and types, try another --opset, or replace what the message names."
    with blamed_on(f"{job.name} can't be exported", remedy):
        export: Export = exporter.export(model, job)
    _tidy(export.model.graph)
    return export


def _tidy(graph: onnx.GraphProto) -> None:
    """Gives the batch axis one name, and drops the exporter's notes."""
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim[:1]:
            if not dim.dim_value and (not dim.dim_param or dim.dim_param.startswith("unk__")):
                dim.dim_param = BATCH
    drop_notes(graph)


def drop_notes(graph: onnx.GraphProto) -> None:
    """Drops the exporter's notes, which hold the user's paths and code."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                drop_notes(attribute.g)
