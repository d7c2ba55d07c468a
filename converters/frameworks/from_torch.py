"""PyTorch modules, exported programs and TorchScript."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from torch import nn

from dxonnx.converters.frameworks.exports import Export
from dxonnx.converters.frameworks.job import BATCH, Array, Job, blamed_on, numbered
from dxonnx.converters.frameworks.originals.torch_modules import evaluating, load
from dxonnx.converters.frameworks.samples import tensor_samples


def export(source: Any, job: Job) -> Export:
    """Exports in evaluation mode. A live module is left in the mode that it was in."""
    original = load(source, job)
    samples = tensor_samples(job, original.inputs)
    inputs = samples.to_trace()
    with blamed_on(
        f"{job.name} fails on inputs of shape {' and '.join(str(array.shape) for array in inputs)}",
        "An --input-shape leaves out the batch axis. A type other than float32 follows a colon: 128:int64.",
    ):
        outputs = len(original.run(dict(zip(numbered("input", len(inputs)), inputs, strict=True))))
    fixed_batch = blamed_on(
        f"{job.name} can't be exported with a free batch axis",
        "Export the program in evaluation mode, with dynamic_shapes that free its first axis.",
    )
    with fixed_batch if original.is_program else evaluating(original.module):
        return Export(_trace(original.module, inputs, outputs, job.opset), original, samples)


def _trace(module: nn.Module, inputs: Sequence[Array], outputs: int, opset: int) -> onnx.ModelProto:
    device = next((weight.device for weight in module.parameters()), None)
    example = tuple(torch.tensor(array, device=device) for array in inputs)
    names = {"input_names": numbered("input", len(inputs)), "output_names": numbered("output", outputs)}
    settings: dict[str, Any] = {"opset_version": opset, "verbose": False, **names}
    with warnings.catch_warnings():
        # The exporter's warnings are about its own insides, and the check says whether any mattered.
        warnings.simplefilter("ignore")
        if isinstance(module, torch.jit.ScriptModule):
            file: Any = io.BytesIO()
            axes = {name: {0: BATCH} for group in names.values() for name in group}
            torch.onnx.export(module, example, file, dynamo=False, dynamic_axes=axes, **settings)
            return onnx.load_from_string(file.getvalue())
        shapes = torch.export.ShapesCollection()
        batch = torch.export.Dim(BATCH)
        for tensor in example:
            shapes[tensor] = {0: batch}
        free = shapes.dynamic_shapes(module, example)
        program: Any = torch.onnx.export(module, example, dynamo=True, dynamic_shapes=free, **settings)
    model: onnx.ModelProto = program.model_proto
    return model
