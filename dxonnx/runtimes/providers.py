"""Finds which of onnxruntime's execution providers a model asks for, and how much of the model it really takes."""

import contextlib
import functools
import io
import os

import onnxruntime

from dxonnx.errors import ConfigError, ModelError
from dxonnx.model_files.file import ModelFile
from dxonnx.runtimes.base import declared_precision
from dxonnx.text import some, suggest

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_TENSORRT_RTX = "NvTensorRTRTXExecutionProvider"
_TENSORRTS = (_TENSORRT, _TENSORRT_RTX)
GPU_PROVIDERS = (CUDA, *_TENSORRTS)
_CUDA_FOR_VERDICTS = (CUDA, {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"})
"""TF32 keeps 10 bits of each product, too few for a verdict. An exhaustive search starts again at each batch size."""
_ENDING = "ExecutionProvider"
_HEAVY_MARKS = ("Conv", "Gemm", "MatMul", "LSTM", "GRU", "RNN", "Attention", "TreeEnsemble", "SVM")
"""Parts of the names of the operators that do a model's real work."""
_TELLS_PLACES = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
"""It does from onnxruntime 1.24."""


def provider_for(file: ModelFile, gpu: bool) -> str:
    """Gives the provider that a model runs on.

    A provider may be written in any case, and without its ending: `tensorrt`.
    """
    asked = file.options.provider
    if asked is None:
        return CUDA if gpu else CPU
    available = {name.removesuffix(_ENDING).lower(): name for name in onnxruntime.get_available_providers()}
    short = asked.lower().removesuffix(_ENDING.lower())
    if short not in available:
        problem = f"{file.name}: this build of onnxruntime has no provider {asked!r}.{suggest(short, available)}"
        raise ModelError(problem, f"It has {', '.join(available)}.")
    return str(available[short])


def open_session(
    file: ModelFile, source: str | bytes, options: onnxruntime.SessionOptions, provider: str
) -> onnxruntime.InferenceSession:
    """Opens a session of onnxruntime. It may have fallen back to the CPU: `operators_on_cpu` tells."""
    if provider == CPU:
        return onnxruntime.InferenceSession(source, options, providers=[CPU])
    if _TELLS_PLACES:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # Some kernels add up in whatever order their threads finish, and a sound model would be refused as random.
    options.use_deterministic_compute = True
    providers: list[object] = [_CUDA_FOR_VERDICTS if provider == CUDA else provider]
    if provider in _TENSORRTS and _TELLS_PLACES and CUDA in onnxruntime.get_available_providers():
        # As it is deployed: TensorRT takes the nodes that it supports, and CUDA the rest.
        providers.append(_CUDA_FOR_VERDICTS)
    if file.options.is_placed and not _TELLS_PLACES:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    else:
        providers.append(CPU)
    # onnxruntime prints its failures here, where they would spoil `--json`.
    with contextlib.redirect_stdout(io.StringIO()):
        if provider in GPU_PROVIDERS:
            _preload_libraries()
        # Its own second try on the CPU would swallow the error that says why the provider failed.
        return onnxruntime.InferenceSession(source, options, providers=providers, enable_fallback=0)


@functools.cache
def _preload_libraries() -> None:
    """Loads the CUDA libraries that pip has installed. An imported torch may be a build for the CPU or another CUDA."""
    onnxruntime.preload_dlls()


def precision_on(provider: str, file: ModelFile) -> str:
    """Gives the precision that a model is computed in on a provider.

    TensorRT computes float32 in TF32. onnxruntime has no option against that, and only the environment decides.
    """
    declared = declared_precision(file)
    if provider not in _TENSORRTS or declared not in ("f32", "f64"):
        return declared
    if provider == _TENSORRT and os.environ.get("ORT_TENSORRT_FP16_ENABLE", "") not in ("", "0"):
        return "f16"
    return "f32" if provider == _TENSORRT and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0" else "tf32"


def operators_on_cpu(file: ModelFile, session: onnxruntime.InferenceSession, provider: str) -> tuple[str, ...]:
    """Names the operators that `provider` leaves to the CPU. If the model named it, they may not be its real work."""
    if session.get_providers()[0] != provider:
        raise load_error(file, provider)
    left = operators_left_to(CPU, session)
    heavy = [kind for kind in left if any(mark in kind for mark in _HEAVY_MARKS)]
    if file.options.is_placed and provider != CPU and _TELLS_PLACES:
        on_cuda = operators_left_to(CUDA, session)
        takes_none = all(part.ep_name != provider for part in session.get_provider_graph_assignment_info())
        if takes_none and on_cuda and not heavy:
            problem = f"{file.name}: {provider} takes none of it, and falls back to CUDA for {some(on_cuda)}."
            raise ModelError(problem, "That would test CUDA. If you mean to, name the model with @cuda.")
        if heavy or takes_none:
            problem = f"{file.name}: {provider} falls back to the CPU for {some(heavy or left)}."
            raise ModelError(problem, "That would test the CPU. Choose a provider that has these operators.")
    return left


def operators_left_to(fallback: str, session: onnxruntime.InferenceSession) -> tuple[str, ...]:
    """Names the operators that a session's first provider leaves to a later one."""
    if fallback not in session.get_providers()[1:] or not _TELLS_PLACES:
        return ()
    parts = session.get_provider_graph_assignment_info()
    return tuple(sorted({node.op_type for part in parts if part.ep_name == fallback for node in part.get_nodes()}))


def load_error(file: ModelFile, provider: str, cause: str = "") -> ConfigError:
    """Gives the error for a provider that onnxruntime lists and can't load."""
    why = f": {cause}" if cause else ""
    if not file.options.is_placed:
        problem = f"onnxruntime can't load its CUDA provider for {file.name}{why}."
        return ConfigError(problem, "Install onnxruntime-gpu for your CUDA version, or pass --device cpu.")
    problem = f"{file.name}: onnxruntime can't load {provider}, and would fall back to the CPU{why}."
    return ConfigError(problem, "Check the driver and the provider's libraries, or name the model with @cpu.")
