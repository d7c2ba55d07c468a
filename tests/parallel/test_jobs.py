"""Workers find what one process does, and a lost one loses nothing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dxonnx
from dxonnx import machine
from dxonnx.commands.fuzz.run import Interrupted
from dxonnx.errors import ConfigError, ModelError, RunError
from dxonnx.parallel import jobs
from dxonnx.search.loop import Loop
from tests.support import ROOT, builders, judge

pytestmark = pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="needs workers")
ROWS = builders.rows(80, 6)
ONE = [{"noise": {"linf": 0.3}}]
TWO = [*ONE, {"noise": {"l2": 0.5}}]


def search(constraints=TWO, **options):
    models = [builders.dense(*builders.random_layers(6, 12, 3, jitter=size), path=f"{size}.onnx") for size in (0, 0.1)]
    return dxonnx.fuzz(models, ROWS, constraints=constraints, **{"steps": 40} | options)


def results(run):
    misses = {job: miss for job, miss in run.logs.misses.items() if miss.finished}
    return {f.id: (f.predictions, f.steps, f.shrunk) for f in run.findings}, misses, run.logs.fully_searched


def in_workers(monkeypatch, action):
    """Has each worker call `action` before each step."""
    driver, step = os.getpid(), Loop._step

    def stepping(self, *arguments):
        if os.getpid() != driver:
            action(self._tools.recorder.count)
        return step(self, *arguments)

    monkeypatch.setattr(Loop, "_step", stepping)
    monkeypatch.setattr(jobs, "_REPORT_SECONDS", 0)


@pytest.fixture(autouse=True)
def no_worker_is_left(monkeypatch):
    forked, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forked.append(fork()) or forked[-1])
    yield
    assert not [pid for pid in forked if Path(f"/proc/{pid}").exists()]


@pytest.mark.parametrize("constraints", [ONE, TWO], ids=["by seeds", "by constraints"])
def test_findings_do_not_depend_on_the_jobs(constraints, monkeypatch):
    # The driver's sessions then have threads, which a worker lacks.
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    alone, shared = (search(constraints, jobs=count, out=f"run{count}") for count in (1, 3))
    assert (alone.info.jobs, shared.info.jobs) == (1, 3)
    assert len(alone.findings) > 20 and results(shared) == results(alone)
    assert shared.info.queries == alone.info.queries
    assert dxonnx.replay("run3").reproduced == len(judge.findings("run3"))


def test_a_dead_worker_loses_nothing(monkeypatch):
    whole = search(jobs=1)

    def die_once(found):
        if found and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    in_workers(monkeypatch, die_once)
    run = search(jobs=2, out="run")
    assert any("A worker died" in text for text in run.info.warnings)
    assert results(run) == results(whole) and run.info.stopped == "finished"


def test_workers_that_keep_dying_are_an_error(monkeypatch):
    in_workers(monkeypatch, lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(RunError, match="Workers died 4 times on the same seeds: killed"):
        search(jobs=2)


def test_a_workers_error_is_the_runs(monkeypatch):
    def fail(_):
        raise ModelError("It broke.", "Mend it.")

    in_workers(monkeypatch, fail)
    with pytest.raises(ModelError, match="It broke"):
        search(jobs=2)


def test_an_interrupt_keeps_the_workers_findings_and_misses(monkeypatch):
    in_workers(monkeypatch, lambda found: found and not Path("asked").exists() and signal.pause())
    whole = search(jobs=1)

    def interrupt(event):
        if (getattr(event, "findings", None) or 0) > whole.info.totals.split_seeds:
            Path("asked").touch()
            raise KeyboardInterrupt

    with pytest.raises(Interrupted) as caught:
        search(jobs=2, out="run", on_event=interrupt)
    assert caught.value.run.logs.misses and not caught.value.run.logs.fully_searched
    assert results(search(jobs=2, out="run", resume=True)) == results(whole)


def test_small_models_get_a_worker_a_core_and_large_ones_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert search(steps=2).info.jobs == 2
    assert search(steps=2, limit=8).info.jobs == 1
    monkeypatch.setattr(jobs, "_MOST_COST", 10)
    assert search(steps=2).info.jobs == 1


def test_a_function_stays_in_its_process():
    run = dxonnx.fuzz([lambda x: x[:, :3], builders.twins(6, 12, 3)[0]], ROWS, steps=2, jobs=2)
    assert run.info.jobs == 1 and any("--jobs 2 is left unused" in text for text in run.info.warnings)


@pytest.mark.parametrize("options", [{"jobs": 0}, {"jobs": "many"}, {"jobs": 2, "ray": "local"}])
def test_a_bad_number_of_jobs_is_refused(options):
    with pytest.raises(ConfigError, match="jobs"):
        search(**options)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_limits_count(monkeypatch, tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in (files | {"memory.max": "1000"}).items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "missing")
    assert (machine.core_count(), machine.memory_bytes()) == (cores, 1000)


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (
            "0::/slurm/job_7/step_0/task_0",
            {
                "slurm/cpu.max": "600000 100000",
                "slurm/job_7/cpu.max": "250000 100000",
                "slurm/job_7/memory.max": "1000",
                "slurm/job_7/step_0/task_0/cpu.max": "max 100000",
                "slurm/job_7/step_0/task_0/memory.max": "2000",
                "slurm/job_8/memory.max": "10",
            },
        ),
        (
            "5:cpuset:/other\n4:memory:/job:7/step\n3:cpu,cpuacct:/job\n0::/",
            {
                "memory/job:7/memory.limit_in_bytes": "1000",
                "memory/job:7/step/memory.limit_in_bytes": "9223372036854771712",
                "cpu/job/cpu.cfs_quota_us": "300000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "cpu/other/cpu.cfs_quota_us": "100000",
                "cpu/other/cpu.cfs_period_us": "100000",
            },
        ),
        ("0::/docker/as_the_host_names_it", {"cpu.max": "300000 100000", "memory.max": "1000"}),
    ],
)
def test_the_limits_of_the_groups_above_count_as_under_slurm(monkeypatch, tmp_path, memberships, files):
    for name, text in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "memberships")
    assert (machine.core_count(), machine.memory_bytes()) == (3, 1000)


@pytest.mark.slow
def test_a_process_that_has_exported_a_model_still_searches():
    """After an export, autograd may refuse to work in a child."""
    models = [str(Path(model).resolve()) for model in builders.twins(6, 12, 3)]
    code = f"""
import torch, dxonnx
from tests.support import builders
torch.export.export(torch.nn.Linear(2, 2), (torch.ones(1, 2),))
assert dxonnx.fuzz({models}, builders.rows(40, 6), steps=10, jobs=2).findings
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
