"""Chooses between the CPU and a GPU, for torch and for onnxruntime."""

from dataclasses import dataclass

import torch

from dxonnx.errors import ConfigError
from dxonnx.events import Listener, Note
from dxonnx.models.session import cuda_loads


@dataclass(frozen=True)
class Devices:
    gradients: torch.device
    cuda_verdicts: bool = False


def choose_devices(name: str, on_event: Listener) -> Devices:
    if name not in ("auto", "cpu", "cuda"):
        raise ConfigError(f"There is no device {name!r}.", "Use auto, cpu or cuda.")
    if name == "cpu" or not torch.cuda.is_available():
        if name == "cuda":
            problem = f"CUDA was asked for, but torch {torch.__version__} finds no GPU that it can use."
            raise ConfigError(problem, "Check the driver and torch's build, or pass --device cpu.")
        if name == "auto":
            on_event(Note("Running on the CPU."))
        return Devices(torch.device("cpu"))
    # A verdict on TF32's ten bits would differ from onnxruntime's, and fail the check at load.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    verdicts = name == "cuda" or cuda_loads()
    if name == "auto":
        but = "" if verdicts else ", with verdicts on the CPU: onnxruntime can't load CUDA"
        on_event(Note(f"Running on {torch.cuda.get_device_name()}{but}."))
    return Devices(torch.device("cuda"), verdicts)
