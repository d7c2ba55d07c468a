"""PyTorch modules, exported programs and TorchScript."""

import copy
import pickle
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from dxonnx.converters.frameworks.job import Array, Job, blamed_on, require
from dxonnx.converters.frameworks.originals.base import Differentiable, Original, named_outputs, precision_of
from dxonnx.converters.frameworks.samples import Spec
from dxonnx.converters.tf32 import without_tf32
from dxonnx.errors import ModelError

# Where training scripts put the weights in a checkpoint, and what wrappers put before their names.
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_PREFIXES = ("module.", "_orig_mod.", "model.")


class TorchModule(Original):
    """A PyTorch module or program. It runs in evaluation mode, and gets floats in the type of its weights."""

    framework = "torch"

    def __init__(self, model: nn.Module | ExportedProgram) -> None:
        self.is_program = isinstance(model, ExportedProgram)
        self.fixed_batch: int | None = None
        self.module: nn.Module = self._take_apart(model) if isinstance(model, ExportedProgram) else model
        weights = next((each for each in self.module.parameters() if each.is_floating_point()), torch.zeros(0))
        self._dtype = weights.dtype
        self._place = weights.device
        self.precision = precision_of(weights.dtype)
        self.device = weights.device.type

    def _take_apart(self, program: ExportedProgram) -> nn.Module:
        """Gives the program without its guards, which frees a batch size that no operation depends on."""
        nodes = {node.name: node for node in program.graph.nodes}
        fakes = [nodes[str(name)].meta["val"] for name in program.graph_signature.user_inputs]
        shapes = [[size if isinstance(size, int) else None for size in fake.shape] for fake in fakes]
        dtypes = [str(fake.dtype).removeprefix("torch.") for fake in fakes]
        self.inputs = [Spec(tuple(shape[1:]), dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
        self.fixed_batch = shapes[0][0]
        module = program.module(check_guards=False)
        module.validate_inputs = False  # type: ignore[assignment]
        return module

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        with torch.no_grad():
            answers = self._forward([torch.as_tensor(x, device=self._place) for x in feed.values()])
        return {name: answer.to("cpu", copy=True).numpy() for name, answer in answers.items()}

    def _forward(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        count = len(inputs[0])
        size = self.fixed_batch or count
        if size == count:
            return self._call(inputs)
        batches = (torch.arange(-(-count // size) * size) % count).split(size)
        parts = [self._call([x[rows] for x in inputs]) for rows in batches]
        return {name: torch.cat([part[name] for part in parts])[:count] for name in parts[0]}

    def _call(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        # A copy, since a module may work on its input in place.
        tensors = [x.to(self._dtype, copy=True) if x.is_floating_point() else x for x in inputs]
        with nullcontext() if self.is_program else evaluating(self.module), without_tf32(self._place):
            answers = named_outputs(self.module(*tensors))
        # NumPy has no bfloat16.
        return {name: x.float() if x.dtype == torch.bfloat16 else x for name, x in answers.items()}

    def versions(self) -> dict[str, str]:
        return {self.framework: str(torch.__version__)}

    def contents(self) -> bytes:
        weights = [each for each in self.module.state_dict().values() if isinstance(each, Tensor)]
        plain = (each.dequantize() if each.is_quantized else each for each in weights)
        data = (each.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes() for each in plain)
        return b"".join([repr(self.module).encode(), *data])

    def moved_to(self, device: Any) -> "TorchModule":
        moved = object.__new__(TorchModule)
        vars(moved).update(vars(self), module=copy.deepcopy(self.module))
        moved._place = torch.zeros(0, device=device).device
        moved.module.to(moved._place)
        moved.device = moved._place.type
        return moved

    def differentiable(self, device: torch.device) -> Differentiable:
        return (self if self.device == device.type else self.moved_to(device))._forward


def load(source: Any, job: Job) -> TorchModule:
    """Loads a live module or a file of one, with any weights that the job names."""
    source = _read(source, job) if isinstance(source, Path) else source
    if not isinstance(source, nn.Module | ExportedProgram):
        raise ModelError(
            f"{job.name} is a {type(source).__name__}, not a whole model.",
            f"If it holds weights, name the code too: dxonnx convert module:factory --weights {job.name}",
        )
    original = TorchModule(source)
    _load_weights(original.module, job)
    return original


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Puts a module in evaluation mode, and afterwards each part back in the mode that it was in."""
    modes = {part: part.training for part in module.modules() if hasattr(part, "training")}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _read(path: Path, job: Job) -> Any:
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
        module.load_state_dict(_plain_state_dict(state, set(module.state_dict())))


def _plain_state_dict(state: Any, names: set[str]) -> Any:
    if isinstance(state, nn.Module):
        state = state.state_dict()
    state = next((state[key] for key in _CHECKPOINT_KEYS if isinstance(state.get(key), Mapping)), state)
    for prefix in _PREFIXES:
        if set(state) != names and all(name.startswith(prefix) for name in state):
            state = {name.removeprefix(prefix): value for name, value in state.items()}
    return state
