"""A real Ray cluster of two workers on 127.0.0.1, with the dashboard and the usage statistics off."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import dxonnx
from dxonnx.errors import ConfigError, RunError
from dxonnx.events import Note, Progress
from dxonnx.parallel.actors import ActorPool
from tests.support import builders, judge, random_trees
from tests.system.processes import environment, finish, start

pytestmark = pytest.mark.slow
HANG_SECONDS = 180
LOCAL = {"node_ip_address": "127.0.0.1", "include_dashboard": False}


@pytest.fixture
def ray(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Without this file a head asks the clouds' metadata addresses where it runs, even with the statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    # Ray remembers a token and its mode for the whole process, which would spoil the next test's cluster.
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Ray lowers its workers' priority, which starves them on a busy machine.
    monkeypatch.setenv("RAY_worker_niceness", "0")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    # Both workers have to start together, however busy the machine is.
    monkeypatch.setattr("dxonnx.parallel.dispatch.GRACE_SECONDS", 60)
    return pytest.importorskip("ray")


@pytest.fixture
def ray_folder():
    """pytest's own folders are too long for the names of Ray's sockets."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        yield folder


@pytest.fixture
def cluster(ray, ray_folder):
    options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": ray_folder}
    yield ray.init("local", num_cpus=2, num_gpus=0, object_store_memory=2**28, **options).address_info["address"]
    ray.shutdown()


@pytest.fixture
def head(ray, ray_folder, monkeypatch):
    """A cluster whose only node does no work."""
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("RAY_TMPDIR", ray_folder)
    nodes = Cluster(enable_token_auth=False)
    try:
        nodes.add_node(num_cpus=0, _system_config={"health_check_period_ms": 200}, **LOCAL)
        nodes.connect()
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()


@pytest.fixture
def nodes(head):
    """The head, and two nodes of one CPU."""
    head.add_node(**LOCAL)
    head.add_node(**LOCAL)
    head.wait_for_nodes()
    return head


FIRST_SERVER_DIES = """
import os, sys
if "--mode=specific-server" in sys.orig_argv and not os.path.exists(died := __file__ + ".died"):
    open(died, "w").close()
    os._exit(1)
"""


@pytest.fixture
def client_address(ray, ray_folder, monkeypatch, tmp_path):
    """Of a cluster of one CPU, which this process is no part of. The server that it starts for its first client dies."""
    from ray.cluster_utils import Cluster

    (tmp_path / "sitecustomize.py").write_text(FIRST_SERVER_DIES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    # With gRPC's handlers for a fork, later servers would die too, by chance.
    monkeypatch.setenv("GRPC_ENABLE_FORK_SUPPORT", "0")
    monkeypatch.setenv("RAY_TMPDIR", ray_folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    nodes = Cluster(enable_token_auth=False)
    try:
        nodes.add_node(node_ip_address="127.0.0.1", include_dashboard=False, ray_client_server_port=port)
        yield f"ray://127.0.0.1:{port}"
    finally:
        nodes.shutdown()


def once(is_time, action):
    """A listener that acts at the first fitting event, and fails a run that then hangs."""
    acted = []

    def listen(event):
        if not acted and is_time(event):
            action()
            acted.append(time.monotonic())
        assert not acted or time.monotonic() - acted[0] < HANG_SECONDS, "the run hangs"

    return listen


def first_findings(event):
    return isinstance(event, Progress) and event.stage == "searching" and event.findings > 0


def before_loading(event):
    return isinstance(event, Note) and "Ray workers" in event.text


def lose_node(nodes):
    nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)


def own_worker():
    import psutil

    own = psutil.Process(os.getpid()).children(recursive=True)
    return next(child for child in own if " ".join(child.cmdline()).startswith("ray::Worker"))


def searched_all(run):
    return run.info.stopped == "finished" and len(run.logs.finished_jobs()) == 4 * run.info.totals.searched_seeds > 0


def test_workers_prove_what_one_process_does(cluster):
    models = [random_trees.ensemble("boosted", 1, f"m{n}.onnx", jitter=n) for n in range(2)]
    seeds = random_trees.seeds(14, np.random.default_rng(0))
    search = {"constraints": {"features": {"rules": random_trees.RULES}}, "steps": 1, "prove": True, "proof_time": 600}
    there, here = (dxonnx.fuzz(models, seeds, **search, ray=address).info.proofs for address in (cluster, None))
    assert there.proved and (there.proved, there.found, there.open) == (here.proved, here.found, [])


def test_a_killed_workers_seeds_are_done_again(cluster, lenets, tmp_path):
    run = dxonnx.demo(steps=40, ray=cluster, out="run", on_event=once(first_findings, lambda: own_worker().kill()))
    assert any("worker died" in text for text in run.info.warnings)
    assert "Searching on 2 Ray workers." in run.info.notes
    seeds = [json.loads(line)["index"] for line in Path("run/state/seeds.jsonl").read_text().splitlines()]
    assert sorted(seeds) == list(range(100))
    found = judge.check_images("run", [judge.scorer(path) for path in lenets])
    assert len({line["id"] for line in found}) == len(found)
    assert len(found) == pytest.approx(dxonnx.demo(steps=40).info.totals.findings, rel=0.02)
    assert len(run.logs.finished_jobs()) == 4 * run.info.totals.searched_seeds


def test_a_machine_outside_the_cluster_searches_through_ray_client(client_address, lenets, tmp_path):
    finish(start("demo", "--steps", 10, "--ray", client_address, "--out", "run"))
    assert (tmp_path / "sitecustomize.py.died").exists()
    run = dxonnx.open_run("run")
    assert "Searching on 1 Ray worker." in run.info.notes and searched_all(run)
    assert judge.check_images("run", [judge.scorer(path) for path in lenets])


TWO_LOCAL_CLUSTERS = """
import os, dxonnx, torch
from pathlib import Path
from dxonnx.parallel.ray_connection import import_ray

before = dict(os.environ)
ray = import_ray()
real_init = ray.init
starts = []

def init_if_guarded(*arguments, **options):
    assert os.environ["HOME"] != before["HOME"], "dxonnx has no guard of its own, and relies on the test's"
    assert (Path.home() / "ray_bootstrap_config.yaml").read_text() == "{}"
    starts.append(arguments)
    return real_init(*arguments, **options)

ray.init = init_if_guarded
for _ in range(2):
    assert dxonnx.demo(steps=3, limit=4, ray="local").findings
assert len(starts) == 2
assert not [name for name, _ in os.environ.items() - before.items() if name == "HOME" or name.startswith("RAY_")]
"""


def test_a_local_cluster_starts_twice_and_leaves_the_home_and_the_environment_alone(ray, ray_folder, monkeypatch):
    """In a process of its own, with Ray's tokens on. Ray starts only once the product's guard has been seen."""
    monkeypatch.delenv("RAY_AUTH_MODE")
    subprocess.run([sys.executable, "-c", TWO_LOCAL_CLUSTERS], env=environment(RAY_TMPDIR=ray_folder), check=True)
    assert not (Path.home() / ".ray").exists()


def test_until_coverage_goes_on_from_the_workers_findings(cluster):
    job = {"constraints": {"noise": {"linf": 1}}, "neuron_threshold": 0.9, "steps": 40, "until_coverage": 1}
    models, seeds = builders.twins(8, 32, 3), builders.rows(16, 8) / 2
    run = dxonnx.fuzz(models, seeds, ray=cluster, out="run", **job)
    assert any(finding.target for finding in run.findings)
    assert dxonnx.replay("run").reproduced == len(run.findings)
    for entry, alone in zip(run.coverage, dxonnx.fuzz(models, seeds, **job).coverage, strict=True):
        assert entry.covered == pytest.approx(alone.covered, abs=1)
        assert sum(entry.uncovered.model_dump().values()) == entry.total - entry.covered


def test_a_node_that_is_lost_before_loading_is_not_waited_for(nodes, monkeypatch):
    monkeypatch.setattr("dxonnx.parallel.dispatch.GRACE_SECONDS", 1)
    lose_one = once(before_loading, lambda: lose_node(nodes))
    run = dxonnx.demo(steps=10, max_time=100, ray=nodes.address, on_event=lose_one)
    assert len(nodes.worker_nodes) == 1
    assert searched_all(run) and len(run.logs.seeds) == 100


def test_a_cluster_with_no_workers_is_asked_for_one_and_then_for_more(head, ray, monkeypatch):
    """This stands in for an autoscaler, which adds a node for each actor that waits for a place."""
    monkeypatch.setattr("dxonnx.parallel.cluster._GROWING_AFTER_SECONDS", 0)
    loaded, poll = [], ActorPool.poll

    def autoscale(pool):
        waiting = [x for x in ray._private.state.actors().values() if x["State"] != "DEAD"]
        if len(head.worker_nodes) < min(len(waiting), 2):
            head.add_node(**LOCAL)
        # No part is taken back until the second worker has loaded, however long that takes.
        while len(head.worker_nodes) == 2 and pool.loaded < 2:
            pool._check(pool._actors[1])
            time.sleep(0.1)
        loaded.append(pool.loaded)
        return poll(pool)

    monkeypatch.setattr(ActorPool, "poll", autoscale)
    run = dxonnx.demo(steps=10, ray=head.address)
    assert any("has no free CPU. Waiting" in note for note in run.info.notes)
    assert max(loaded) == 2 and searched_all(run) and not run.info.warnings


def test_a_cluster_that_never_gets_a_worker_is_an_error(head, monkeypatch):
    monkeypatch.setattr("dxonnx.parallel.cluster._LOADING_SECONDS", 1)
    with pytest.raises(ConfigError, match="no free CPU"):
        dxonnx.demo(steps=10, ray=head.address)


def test_a_run_goes_on_until_its_last_node_is_lost_and_keeps_its_findings(nodes):
    def halfway(event):
        """Any later, and the last node may finish what is left while it is being removed."""
        return first_findings(event) and event.done >= 0.5 * event.total

    listeners = [once(moment, lambda: lose_node(nodes)) for moment in (first_findings, halfway)]
    with pytest.raises(RunError, match=r"(?s)No Ray worker is left.*--resume"):
        dxonnx.demo(steps=10, ray=nodes.address, out="run", on_event=lambda event: [f(event) for f in listeners])
    assert not nodes.worker_nodes
    kept = {json.loads(line)["id"] for line in Path("run/findings.jsonl").read_text().splitlines()}
    resumed = dxonnx.demo(steps=10, out="run", resume=True)
    assert kept and kept < {finding.id for finding in resumed.findings}
    assert searched_all(resumed)


def test_a_frozen_worker_is_replaced(cluster, monkeypatch):
    def freeze():
        own_worker().suspend()
        monkeypatch.setattr("dxonnx.parallel.actors._SILENT_SECONDS", 5)

    run = dxonnx.demo(steps=10, ray=cluster, on_event=once(first_findings, freeze))
    assert any("stopped answering" in text for text in run.info.warnings)
    assert searched_all(run) and len(run.logs.seeds) == 100


def test_a_frozen_worker_does_not_outlast_the_time_limit(cluster, monkeypatch):
    def freeze():
        own_worker().suspend()
        monkeypatch.setattr("dxonnx.parallel.dispatch.GRACE_SECONDS", 1)

    run = dxonnx.demo(steps=10, max_time=6, ray=cluster, on_event=once(first_findings, freeze))
    assert run.info.stopped == "max_time" and run.findings
    assert any("no answer by the time limit" in text for text in run.info.warnings)
