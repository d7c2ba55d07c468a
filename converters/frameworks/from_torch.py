"""PyTorch modules, exported programs and TorchScript."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from dxonnx.converters.frameworks.examples import TRACED_ROWS, Array
from dxonnx.converters.frameworks.job import BATCH, Export, Job, blamed_on, in_batches_of, numbered
from dxonnx.converters.frameworks.originals.torch_modules import TorchModule, evaluating, load
from dxonnx.converters.frameworks.samples import tensor_samples


def export(source: Any, job: Job) -> Export:
    """Export in evaluation mode. A live module is left in the mode that it was in."""
    original = load(source, job)
    if original.is_program:
        return _export_program(original, job)
    source = original.module
    examples = tensor_samples(job)
    inputs = examples.first(TRACED_ROWS)

    def reference(batch: Sequence[Array]) -> list[Array]:
        with evaluating(source):
            return _run(source, batch)

    with blamed_on(
        f"{job.name} fails on inputs of shape {' and '.join(str(array.shape) for array in inputs)}",
        "An --input-shape leaves out the batch axis. A type other than float32 follows a colon: 128:int64.",
    ):
        outputs = len(reference(inputs))
    with evaluating(source):
        return Export(_trace(source, inputs, outputs, job.opset), examples, reference)


def _export_program(program: TorchModule, job: Job) -> Export:
    examples = tensor_samples(job, program.inputs)
    inputs = examples.first(TRACED_ROWS)
    module = program.module
    reference = in_batches_of(program.fixed_batch, lambda batch: _run(module, batch))
    with blamed_on(
        f"{job.name} can't be exported with a free batch axis",
        "Export the program in evaluation mode, with dynamic_shapes that free its first axis.",
    ):
        return Export(_trace(module, inputs, len(reference(inputs)), job.opset), examples, reference)


def _trace(module: nn.Module, inputs: Sequence[Array], outputs: int, opset: int) -> onnx.ModelProto:
    example = _tensors(module, inputs)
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


def _tensors(module: nn.Module, batch: Sequence[Array]) -> tuple[Tensor, ...]:
    device = next((weight.device for weight in module.parameters()), None)
    return tuple(torch.tensor(array, device=device) for array in batch)


def _run(module: nn.Module, batch: Sequence[Array]) -> list[Array]:
    with torch.no_grad():
        answers = torch.utils._pytree.tree_leaves(module(*_tensors(module, batch)))
    return [answer.cpu().numpy() for answer in answers if isinstance(answer, Tensor)]
