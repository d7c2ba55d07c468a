"""A real Ray cluster of two workers on 127.0.0.1, with the dashboard and the usage statistics off."""

import json
import os
import tempfile
from pathlib import Path

import pytest

import dxonnx
from dxonnx.events import Progress
from tests import judge

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Ray lowers its workers' priority, which starves them on a busy machine.
    monkeypatch.setenv("RAY_worker_niceness", "0")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    ray = pytest.importorskip("ray")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": folder}
        yield ray.init("local", num_cpus=2, num_gpus=0, object_store_memory=2**28, **options).address_info["address"]
        ray.shutdown()


def test_a_killed_workers_seeds_are_done_again(cluster, lenets, tmp_path):
    import psutil

    killed = []

    def kill_one(event):
        if isinstance(event, Progress) and event.stage == "searching" and event.done == 1 and not killed:
            own = psutil.Process(os.getpid()).children(recursive=True)
            killed.append(next(child for child in own if " ".join(child.cmdline()).startswith("ray::Worker")))
            killed[0].kill()

    run = dxonnx.demo(steps=40, ray=cluster, out="run", on_event=kill_one)
    assert killed and any("worker died" in text for text in run.info.warnings)
    assert "Searching on 2 Ray workers." in run.info.notes
    seeds = [json.loads(line)["index"] for line in Path("run/state/seeds.jsonl").read_text().splitlines()]
    assert sorted(seeds) == list(range(100))
    found = judge.check_images("run", [judge.scorer(path) for path in lenets])
    assert len({line["id"] for line in found}) == len(found)
    assert len(found) == pytest.approx(dxonnx.demo(steps=40).info.totals.findings, rel=0.02)
    assert len(run.logs.finished_jobs()) == 4 * run.info.totals.searched_seeds
