"""What can be told of the GPU path without a GPU.

Torch's `meta` device holds no values. A step there fails if it mixes devices, or copies anything to the host.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import dxonnx
from dxonnx.config import load_config
from dxonnx.constraints import CONSTRAINTS
from dxonnx.converters.tf32 import without_tf32
from dxonnx.criteria.table import create
from dxonnx.errors import ConfigError
from dxonnx.events import ignore
from dxonnx.models.torch_model import TorchModel
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search import loop
from dxonnx.search.ascent import BOLD
from dxonnx.search.attack import Work
from dxonnx.search.attacks.boundary import BoundaryAttack, CrossingGoal
from dxonnx.search.attacks.margin import MarginAttack
from dxonnx.search.engine import FinishedWork, Search
from dxonnx.search.progress import fresh_progress
from dxonnx.search.setup import devices
from dxonnx.search.setup.context import build_constraints, build_context
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.search.strategies.deepxplore import DeepXploreAttack
from dxonnx.search.targets.base import Targets
from dxonnx.search.targets.hold import HoldAttack
from dxonnx.search.targets.multi_target import MultiTargetAttack
from dxonnx.search.targets.reach import ReachAttack
from tests.support import builders
from tests.support.sessions import load

META = torch.device("meta")
ON_DEVICE = [
    kind
    for kind, constraint in CONSTRAINTS.items()
    if not (constraint.draws_on_host or {"text", "sound"} & set(constraint.input_types))
]
TABLE = {"features": {"max_changed": 2, "relations": ["`0` <= `1` + 99"]}}


@pytest.mark.parametrize("entry", [*(kind for kind in ON_DEVICE if kind not in TABLE), TABLE], ids=str)
def test_gradient_steps_never_leave_the_device(entry, lenets, digits):
    models, seeds = (builders.twins(6, 8, 3), builders.rows(4, 6)) if entry is TABLE else (lenets[:2], digits[0][:4])
    loaded = load(models, seeds, load_config({"constraints": [entry]}), ignore)
    neurons = load_torch_set(loaded, torch.device("cpu"), ignore)
    context = build_context(neurons, build_constraints(loaded, ignore), loaded.config.search, None, ignore)
    on_meta = [TorchModel(each.model, each.sample, META) for each in context.torch_models]
    context = replace(context, device=META, torch_models=on_meta)
    # Whether a model is flat is read from values, which this device lacks.
    vars(context)["with_gradients"] = [0, 1]
    rows = np.arange(4)
    search = Search(context, rows, RunWriter(MemoryStorage(), loaded.seeds.form), FinishedWork(), ignore)
    search.judge_seeds()
    tools, progress = search.tools, fresh_progress(context)[0]
    for attack in (
        BoundaryAttack(tools, progress, CrossingGoal(0, rows % 3), BOLD, None, print),
        MarginAttack(tools, progress, BOLD),
        DeepXploreAttack(tools, progress),
    ):
        batch = loop.Loop(tools, print)._fill(Work(attack, rows, 5), rows, np.full(4, 5))
        for _ in range(2):
            attack.forward_step(batch)()
        assert {value.device for value in vars(batch).values() if isinstance(value, torch.Tensor)} == {META}


@pytest.mark.parametrize("name", ["nc", "tknc", "svc"])
def test_steps_towards_uncovered_cells_never_leave_the_device(name):
    loaded = load(builders.twins(6, 8, 3), builders.rows(4, 6), load_config({"constraints": ["noise"]}), ignore)
    neurons = load_torch_set(loaded, torch.device("cpu"), ignore)
    context = build_context(neurons, build_constraints(loaded, ignore), loaded.config.search, None, ignore)
    on_meta = [TorchModel(each.model, each.sample, META) for each in context.torch_models]
    on_meta[0].layers = neurons.models[0].layers
    criterion = create(name, replace(context.measured[0][1], device=META))
    context = replace(context, device=META, torch_models=on_meta)
    # Whether a model is flat is read from values, which this device lacks.
    vars(context)["with_gradients"] = [0, 1]
    rows = np.arange(4)
    search = Search(context, rows, RunWriter(MemoryStorage(), loaded.seeds.form), FinishedWork(), ignore)
    search.judge_seeds()
    tools, progress = search.tools, fresh_progress(context)[0]
    targets = Targets(0, criterion, rows, rows, torch.zeros(4, 11, device=META), rows, rows.copy())
    for attack in (
        ReachAttack(tools, progress, targets, BOLD, 4),
        HoldAttack(tools, progress, targets, rows, BOLD),
        MultiTargetAttack(tools, progress, {0: criterion}, {0: rows}),
    ):
        batch = loop.Loop(tools, print)._fill(Work(attack, rows, 5), rows, np.full(4, 5))
        attack.advance(batch)
        assert {value.device for value in vars(batch).values() if isinstance(value, torch.Tensor)} == {META}


@pytest.fixture
def unusable_gpu(monkeypatch):
    """torch lists a GPU, but no kernel runs on it."""
    if torch.cuda.is_available():
        pytest.skip("needs a machine on which CUDA's kernels fail")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_a_gpu_that_torch_cannot_run_on_is_passed_over_or_refused(unusable_gpu):
    events = []
    assert devices.choose_devices("auto", events.append) == devices.Devices(torch.device("cpu"))
    assert "sees a GPU, but can't run on it" in events[0].text
    with pytest.raises(ConfigError, match="can't run on it"):
        devices.choose_devices("cuda", ignore)


def test_without_a_c_compiler_torch_compiles_no_kernels(monkeypatch, request):
    triton = getattr(pytest.importorskip("torch.backends.python_native"), "triton", None)
    if triton is None or not triton.enabled:
        pytest.skip("needs a torch that has Triton's kernels")
    request.addfinalizer(triton.enable)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", "cc")
    devices._avoid_kernels_that_need_a_compiler()
    assert triton.enabled
    monkeypatch.delenv("CC")
    devices._avoid_kernels_that_need_a_compiler()
    assert not triton.enabled


def tf32_switches():
    return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32


def test_verdicts_move_to_a_gpu_only_when_asked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a GPU")
    monkeypatch.setattr(devices, "kernel_fault", lambda _: None)
    monkeypatch.setattr("dxonnx.runtimes.onnx_runtime._cuda_loads", lambda: True)
    before = tf32_switches()
    assert devices.choose_devices("auto", ignore) == devices.Devices(torch.device("cuda"), cuda_verdicts=False)
    assert devices.choose_devices("cuda", ignore).cuda_verdicts
    assert tf32_switches() == before


def test_tf32_is_off_only_while_a_model_runs(request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    with without_tf32(torch.device("cuda")):
        assert tf32_switches() == ("highest", False)
    assert tf32_switches() == ("high", True)


def test_the_kernel_probe_needs_a_real_result():
    assert devices.kernel_fault(torch.device("cpu")) is None
    assert devices.kernel_fault(META)


def test_a_command_keeps_to_the_cores_and_gives_torch_its_threads_back(lenets, digits, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(2)
    during = set()
    dxonnx.coverage(lenets[0], digits[0], on_event=lambda _: during.add(torch.get_num_threads()))
    assert during == {1}
    assert torch.get_num_threads() == 2
