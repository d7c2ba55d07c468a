"""PyTorch modules, exported programs and TorchScript."""

import io
import pickle
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from dxonnx.converters.frameworks.examples import TRACED_ROWS, Array
from dxonnx.converters.frameworks.job import BATCH, Export, Job, blamed_on, in_batches_of, numbered, require
from dxonnx.converters.frameworks.samples import Spec, tensor_samples
from dxonnx.errors import ModelError

# Where training scripts put the weights in a checkpoint, and what wrappers put before their names.
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_PREFIXES = ("module.", "_orig_mod.", "model.")


def export(source: Any, job: Job) -> Export:
    """Export in evaluation mode. A live module is left in the mode that it was in."""
    source = _load(source, job) if isinstance(source, Path) else source
    if isinstance(source, ExportedProgram):
        return _export_program(source, job)
    if not isinstance(source, nn.Module):
        raise ModelError(
            f"{job.name} is a {type(source).__name__}, not a whole model.",
            f"If it holds weights, name the code too: dxonnx convert module:factory --weights {job.name}",
        )
    _load_weights(source, job)
    examples = tensor_samples(job)
    inputs = examples.first(TRACED_ROWS)

    def reference(batch: Sequence[Array]) -> list[Array]:
        with _evaluating(source):
            return _run(source, batch)

    with blamed_on(
        f"{job.name} fails on inputs of shape {' and '.join(str(array.shape) for array in inputs)}",
        "An --input-shape leaves out the batch axis. A type other than float32 follows a colon: 128:int64.",
    ):
        outputs = len(reference(inputs))
    with _evaluating(source):
        return Export(_trace(source, inputs, outputs, job.opset), examples, reference)


def _export_program(program: ExportedProgram, job: Job) -> Export:
    """Trace the program again without its guards, which frees a batch size that no operation depends on."""
    nodes = {node.name: node for node in program.graph.nodes}
    fakes = [nodes[str(name)].meta["val"] for name in program.graph_signature.user_inputs]
    shapes = [[size if isinstance(size, int) else None for size in fake.shape] for fake in fakes]
    dtypes = [str(fake.dtype).removeprefix("torch.") for fake in fakes]
    examples = tensor_samples(job, [Spec(tuple(shape[1:]), dtype) for shape, dtype in zip(shapes, dtypes, strict=True)])
    inputs = examples.first(TRACED_ROWS)
    module = program.module(check_guards=False)
    module.validate_inputs = False  # type: ignore[assignment]
    _load_weights(module, job)
    reference = in_batches_of(shapes[0][0], lambda batch: _run(module, batch))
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


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules() if hasattr(part, "training")}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _tensors(module: nn.Module, batch: Sequence[Array]) -> tuple[Tensor, ...]:
    device = next((weight.device for weight in module.parameters()), None)
    return tuple(torch.tensor(array, device=device) for array in batch)


def _run(module: nn.Module, batch: Sequence[Array]) -> list[Array]:
    with torch.no_grad():
        answers = torch.utils._pytree.tree_leaves(module(*_tensors(module, batch)))
    return [answer.cpu().numpy() for answer in answers if isinstance(answer, Tensor)]


def _load(path: Path, job: Job) -> Any:
    with blamed_on(f"{path} can't be loaded", "Give a file from torch.export.save, torch.jit.save or torch.save."):
        if path.suffix.lower() == ".pt2":
            job.need_trust(path, "an exported program with pickles inside")
            return torch.export.load(path)
        if _is_torchscript(path):
            job.need_trust(path, "a TorchScript program")
            return torch.jit.load(path, map_location="cpu")
        return _load_saved(path, job)


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _load_saved(path: Path, job: Job) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        job.need_trust(path, "a pickle of more than plain tensors")
        return torch.load(path, map_location="cpu", weights_only=False)


def _load_weights(module: nn.Module, job: Job) -> None:
    if job.weights is None:
        return
    with blamed_on(f"{job.weights} can't be loaded into {job.name}", "Give this model's state_dict."):
        if job.weights.suffix == ".safetensors":
            require("torch", "safetensors")
            from safetensors.torch import load_file

            state: Any = load_file(job.weights)
        else:
            state = _load_saved(job.weights, job)
        module.load_state_dict(_unwrapped(state, set(module.state_dict())))


def _unwrapped(state: Any, names: set[str]) -> Any:
    if isinstance(state, nn.Module):
        state = state.state_dict()
    state = next((state[key] for key in _CHECKPOINT_KEYS if isinstance(state.get(key), Mapping)), state)
    for prefix in _PREFIXES:
        if set(state) != names and all(name.startswith(prefix) for name in state):
            state = {name.removeprefix(prefix): value for name, value in state.items()}
    return state
