"""Chooses between the CPU and a GPU, for torch and for onnxruntime."""

import importlib
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import torch

from dxonnx.errors import ConfigError
from dxonnx.events import Listener, Note
from dxonnx.machine import core_count
from dxonnx.text import reason


@dataclass(frozen=True)
class Devices:
    """Says where gradients are computed, and whether the verdicts come from a GPU."""

    gradients: torch.device
    cuda_verdicts: bool = False


@contextmanager
def limited_threads() -> Iterator[None]:
    """Keeps torch to the cores that a container's quota allows, which it ignores, and then restores its own count."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, core_count()))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def kernel_fault(device: torch.device) -> str | None:
    """Says why torch can't compute on `device`, if it can't.

    It lists a GPU even where its build has no kernels for it.
    """
    try:
        # torch warns of such a GPU at length, before it fails.
        with warnings.catch_warnings(action="ignore"):
            # torch's own kernels, cuDNN and cuBLAS are each built for their own list of GPUs.
            ones = torch.ones(1, 1, 4, 4, device=device).relu()
            mapped = torch.nn.functional.conv2d(ones, ones[..., :2, :2])[0, 0]
            # A kernel's failure may show only once its result is fetched.
            (mapped @ mapped).sum().item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return reason(RuntimeError(str(error).strip().partition("\n")[0]))
    return None


def _avoid_kernels_that_need_a_compiler() -> None:
    """Keeps torch to its built kernels where there is no C compiler. It has Triton compile some, as for `bmm`."""
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        # An older torch has no such kernels.
        with suppress(ImportError, AttributeError):
            importlib.import_module("torch.backends.python_native").triton.enabled = False


def choose_devices(name: str, on_event: Listener) -> Devices:
    """Gives the devices for the value of `--device`.

    Verdicts move to a GPU only when asked: its kernels give other answers, above all for a quantized model.
    """
    if name not in ("auto", "cpu", "cuda"):
        raise ConfigError(f"There is no device {name!r}.", "Use auto, cpu or cuda.")
    if name == "cpu":
        return Devices(torch.device("cpu"))
    if not torch.cuda.is_available():
        if name == "cuda":
            problem = f"CUDA was asked for, but torch {torch.__version__} finds no GPU that it can use."
            raise ConfigError(problem, "Check the driver and torch's build, or pass --device cpu.")
        on_event(Note("Running on the CPU.", routine=True))
        return Devices(torch.device("cpu"))
    _avoid_kernels_that_need_a_compiler()
    if fault := kernel_fault(torch.device("cuda")):
        problem = f"torch {torch.__version__} sees a GPU, but can't run on it: {fault}."
        if name == "cuda":
            raise ConfigError(problem, "Install a build of torch for this GPU, or pass --device cpu.")
        on_event(Note(f"Running on the CPU. {problem}"))
        return Devices(torch.device("cpu"))
    if name == "auto":
        on_event(Note(f"Running on {torch.cuda.get_device_name()}, with verdicts on the CPU.", routine=True))
    return Devices(torch.device("cuda"), cuda_verdicts=name == "cuda")
