"""JAX functions, and Flax and Equinox modules."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax2onnx
import numpy as np

from dxonnx.converters.frameworks.exports import Export
from dxonnx.converters.frameworks.job import BATCH, Job, blamed_on, numbered
from dxonnx.converters.frameworks.originals.functions import Function
from dxonnx.converters.frameworks.samples import tensor_samples
from dxonnx.errors import ConfigError


def export(source: Any, job: Job) -> Export:
    """Exports a function of batches. With weights, it is called as `source(parameters, *inputs)`."""
    function = _with_parameters(source, job)
    samples = tensor_samples(job)
    inputs = samples.to_trace()

    def flat(*arrays: Any) -> Any:
        return tuple(jax.tree.leaves(function(*map(jax.numpy.asarray, arrays))))

    outputs = len(flat(*inputs))
    model = jax2onnx.to_onnx(
        flat,
        [jax.ShapeDtypeStruct((BATCH, *array.shape[1:]), array.dtype) for array in inputs],
        opset=job.opset,
        input_names=numbered("input", len(inputs)),
        output_names=numbered("output", outputs),
    )
    return Export(model, Function(flat), samples)


def _with_parameters(source: Any, job: Job) -> Callable[..., Any]:
    linen = any(base.__module__.startswith("flax.linen") for base in type(source).__mro__)
    if job.weights is None:
        if linen and source.scope is None:
            raise ConfigError(
                f"{job.name} is a Flax Linen module, which holds no weights.",
                "Pass its variables with --weights, or give `lambda x: module.apply(variables, x)`.",
            )
        return lambda *arrays: source(*arrays)
    with blamed_on(f"{job.weights} can't be read", "Give a .npz, or a file of flax.serialization.to_bytes."):
        parameters = jax.tree.map(jax.numpy.asarray, _read_parameters(job.weights))
    if not linen:
        return lambda *arrays: source(parameters, *arrays)
    variables = parameters if "params" in parameters else {"params": parameters}
    return lambda *arrays: source.apply(variables, *arrays)


def _read_parameters(path: Path) -> Any:
    """Reads nested dicts of arrays. In a .npz, slashes nest: `dense/kernel`."""
    from flax import serialization, traverse_util

    if path.suffix.lower() != ".npz":
        return serialization.msgpack_restore(path.read_bytes())
    with np.load(path) as arrays:
        return traverse_util.unflatten_dict(dict(arrays), sep="/")
