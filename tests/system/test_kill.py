"""A real run, killed at several moments and resumed."""

import signal
from pathlib import Path

import pytest

import dxonnx
from dxonnx.sample_models import demo_seeds
from tests.support import judge
from tests.system.processes import finish, logged, start, wait_until

psutil = pytest.importorskip("psutil")
pytestmark = pytest.mark.slow
JOB = ["demo", "--steps", 80, "--batch-size", 4]


@pytest.fixture(scope="module")
def whole():
    return dxonnx.demo(steps=80, batch_size=4)


def assert_finishes_whole(lenets, whole):
    finish(start(*JOB, "--out", "run", "--resume"))
    found, run = (
        judge.check_images("run", [judge.scorer(path) for path in lenets], demo_seeds()),
        dxonnx.open_run("run"),
    )
    assert len({(line["seed_index"], line["constraint_id"]) for line in found}) == len(found)
    assert len(found) == pytest.approx(whole.info.totals.findings, rel=0.02)
    assert len(list(Path("run/findings").iterdir())) == len(run.findings)
    assert len(run.logs.finished_jobs()) == 4 * whole.info.totals.searched_seeds
    assert run.info.stopped == "finished" and dxonnx.replay(run).fixed == 0


@pytest.mark.parametrize("jobs", [1, 2])
def test_killed_again_and_again(lenets, whole, jobs):
    moments = [
        (lambda: Path("run/.dxonnx-lock").exists(), signal.SIGKILL, -9),
        (lambda: logged("run") > 10, signal.SIGKILL, -9),
        (lambda: logged("run") > 70, signal.SIGTERM, 130),
        (lambda: logged("run") > 130, signal.SIGINT, 130),
    ]
    for moment, blow, code in moments:
        before = logged("run")
        # A shell's background jobs inherit an ignored SIGINT.
        process = start(
            *JOB,
            "--jobs",
            jobs,
            "--out",
            "run",
            "--resume",
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_until(moment, process)
        workers = psutil.Process(process.pid).children()
        process.send_signal(blow)
        finish(process, code)
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(workers, 5)[1])
        assert logged("run") >= before
        assert not logged("run") or dxonnx.replay("run").fixed == 0
    assert_finishes_whole(lenets, whole)


def test_killed_while_shrinking(lenets, whole):
    process = start(*JOB, "--out", "run")
    wait_until(lambda: any(Path("run/findings").glob("*shrunk*")), process)
    process.kill()
    finish(process, -9)
    assert dxonnx.replay("run").fixed == 0
    assert_finishes_whole(lenets, whole)
