"""What a Ray worker is asked for and told. No Ray is started."""

from dataclasses import replace

import pytest

import dxonnx
from dxonnx.parallel import cluster, worker
from dxonnx.runtimes.onnx_runtime import OnnxRuntime
from dxonnx.search.setup.devices import Devices
from tests.support import builders


class SetUpError(Exception):
    """Ends a run once its cluster has been set up."""


@pytest.fixture
def pretended_gpu(monkeypatch):
    """A model that is asked onto CUDA runs on the CPU, and says that it is on a GPU."""
    start = OnnxRuntime.__init__

    def pretend(runtime, file, level, cuda=False, **keys):
        start(runtime, file, level, **keys)
        runtime.setup = replace(runtime.setup, on_gpu=cuda)

    def stop(self):
        raise SetUpError(self)

    monkeypatch.setattr(OnnxRuntime, "__init__", pretend)
    monkeypatch.setattr(cluster, "import_ray", lambda: None)
    monkeypatch.setattr(cluster.Cluster, "__enter__", stop)
    monkeypatch.setattr(worker, "claim_process", lambda: None)
    monkeypatch.setattr(worker.torch, "set_num_threads", lambda _: None)


@pytest.mark.parametrize(
    ("suffix", "cuda_verdicts", "on_gpu"),
    [("", False, [False, False]), ("@cuda", False, [True, False]), ("@cpu", True, [False, True])],
)
def test_a_workers_verdicts_come_from_where_the_drivers_do(pretended_gpu, monkeypatch, suffix, cuda_verdicts, on_gpu):
    devices = Devices(worker.torch.device("cpu"), cuda_verdicts)
    monkeypatch.setattr("dxonnx.commands.fuzz.steps.choose_devices", lambda *_: devices)
    first, second = builders.twins(6, 8, 3)
    with pytest.raises(SetUpError) as stopped:
        dxonnx.fuzz([f"{first}{suffix}", second], builders.rows(20, 6), ray="local", device="cpu")
    (driver,) = stopped.value.args
    assert driver._resource == ("GPU" if any(on_gpu) else "CPU")
    models = worker.Worker(driver._setup)._load().model_set.models
    assert [model.runtime.setup.on_gpu for model in models] == on_gpu
