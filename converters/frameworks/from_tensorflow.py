"""TensorFlow SavedModels, modules and functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from dxonnx.converters.frameworks.exports import Export
from dxonnx.converters.frameworks.job import Job, numbered
from dxonnx.converters.frameworks.originals.base import Original
from dxonnx.converters.frameworks.originals.saved_models import load
from dxonnx.converters.frameworks.samples import Spec, tensor_samples


def export(source: Any, job: Job) -> Export:
    """Exports a SavedModel's serving signature, or any function of tensors."""
    loaded = load(source, job)
    return export_function(loaded, loaded.call, loaded.declared, job)


def export_function(original: Original, function: Callable[..., Any], declared: Sequence[Any], job: Job) -> Export:
    """Exports a function of tensors. `declared` has the `tf.TensorSpec` of each, where they are known."""
    samples = tensor_samples(job, [Spec(tuple(spec.shape[1:]), spec.dtype.name, spec.name) for spec in declared])
    inputs = samples.to_trace()
    names = numbered("input", len(inputs))
    shapes = [array.shape for array in inputs]
    for index, spec in enumerate(declared):
        names[index], shapes[index] = spec.name or names[index], spec.shape
    signature = [
        tf.TensorSpec((None, *shape[1:]), array.dtype, name)
        for name, shape, array in zip(names, shapes, inputs, strict=True)
    ]
    return Export(_trace(function, signature, job.opset), original, samples)


def _trace(function: Callable[..., Any], signature: Sequence[Any], opset: int) -> onnx.ModelProto:
    def named(*tensors: Any) -> dict[str, Any]:
        # tf2onnx names the outputs by these keys. Flattening sorts them, as it does in the original.
        answers = function(*tensors)
        flat = tf.nest.flatten(answers)
        keyed = isinstance(answers, dict) and len(answers) == len(flat)
        order[:] = sorted(answers) if keyed else numbered("output", len(flat))
        return dict(zip(order, flat, strict=True))

    order: list[str] = []
    traced = tf.function(named, input_signature=signature)
    handlers: dict[str, Any] = {"Erfc": (_erfc, [])}
    model: onnx.ModelProto
    model, _ = tf2onnx.convert.from_function(traced, signature, opset=opset, custom_op_handlers=handlers)
    if {output.name for output in model.graph.output} == set(order):
        model.graph.output.sort(key=lambda output: order.index(output.name))
    return model


def _erfc(graph: Any, node: Any, name: str, args: Any) -> None:
    """Writes `1 - erf(x)`. Exact GELU uses Erfc, which ONNX lacks and tf2onnx would copy into the file."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.input[0]))
    one = graph.make_const(tf2onnx.utils.make_name("one"), np.ones((), dtype))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type, node.domain = "Sub", ""
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
