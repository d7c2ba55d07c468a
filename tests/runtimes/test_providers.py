"""What dxonnx asks of onnxruntime's GPU providers, and makes of their answers. A stand-in plays the GPU's session."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import ignore
from dxonnx.memory import is_out_of_memory
from dxonnx.model_files.reader import open_files
from dxonnx.runtimes import onnx_runtime, open_runtimes, providers
from dxonnx.runtimes.providers import CPU, CUDA
from tests.support import builders

TENSORRT = "TensorrtExecutionProvider"


@pytest.fixture
def gpu(monkeypatch):
    """Set `places`, the operators by provider, or an `error`. It keeps what the session was asked for."""
    gpu = SimpleNamespace(places={CUDA: ["Gemm"]}, error=None, preloads=[])

    def session(source, options, providers, **keys):
        if gpu.error:
            raise gpu.error
        gpu.options, gpu.providers, gpu.keys = options, providers, keys
        parts = [
            SimpleNamespace(ep_name=name, get_nodes=lambda kinds=kinds: [SimpleNamespace(op_type=x) for x in kinds])
            for name, kinds in gpu.places.items()
        ]
        return SimpleNamespace(
            get_providers=lambda: [each if isinstance(each, str) else each[0] for each in providers],
            get_provider_graph_assignment_info=lambda: parts,
            disable_fallback=lambda: None,
        )

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: gpu.preloads.append(1))
    monkeypatch.setattr(providers, "_TELLS_PLACES", True)
    providers._preload_libraries.cache_clear()
    yield gpu
    providers._preload_libraries.cache_clear()


def opened(settings, on_event=ignore):
    return open_runtimes(open_files(f"{builders.twins(6, 3, count=1)[0]}@{settings}"), False, on_event)[0]


def test_a_gpu_session_is_deterministic_and_gets_its_libraries_beside_any_torch(gpu):
    import torch  # noqa: F401

    opened("cuda")
    opened("cuda")
    assert gpu.options.use_deterministic_compute and gpu.keys == {"enable_fallback": 0} and len(gpu.preloads) == 1


def test_tensorrt_leaves_some_nodes_to_cuda_and_says_so_but_not_all(gpu):
    gpu.places, events = {TENSORRT: ["Conv"], CUDA: ["LSTM"], CPU: ["Shape"]}, []
    assert opened("provider=tensorrt", events.append).setup.cpu_operators == ("Shape",)
    assert gpu.providers[1][0] == CUDA and gpu.providers[1][1]["use_tf32"] == "0"
    assert "to CUDA: LSTM." in events[0].text and "to the CPU: Shape." in events[1].text
    gpu.places = {CUDA: ["Conv"]}
    with pytest.raises(ModelError, match="takes none of it, and falls back to CUDA for Conv"):
        opened("provider=tensorrt")
    gpu.places = {TENSORRT: ["Relu"], CPU: ["Conv"]}
    with pytest.raises(ModelError, match="falls back to the CPU for Conv"):
        opened("provider=tensorrt")


def test_a_provider_that_fails_to_start_keeps_its_cause(gpu):
    gpu.error = RuntimeError("CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version")
    with pytest.raises(ConfigError, match=r"m0\.onnx.*driver version is insufficient"):
        opened("cuda")
    gpu.error = RuntimeError("CUBLAS failure 3: the resource allocation failed ; GPU=0 ; expr=cublasCreate(&handle);")
    with pytest.raises(ModelError, match="Memory ran out"):
        opened("cuda")


def test_the_probe_for_cuda_is_a_valid_model_that_needs_cudnn_and_cublas():
    file = onnx_runtime._probe_for_cuda()
    (result,) = onnx_runtime.OnnxRuntime(file, "all").run(["y"], {"x": np.ones((1, 1, 4, 4), np.float32)})
    assert {"Conv", "MatMul"} <= file.operators.keys() and result[0, 0, 0, 0] == 104


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("CUBLAS failure 3: the resource allocation failed", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("Available memory of 0 is smaller than requested bytes of 256", True),
        ("CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasSgemm`", False),
    ],
)
def test_the_gpu_libraries_lack_of_memory_is_recognised(text, expected):
    assert is_out_of_memory(RuntimeError(text)) == expected
