import os
import subprocess
import sys
import time

import pytest

from dxonnx.runtimes import crash_probe
from tests.support import builders

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")


@pytest.mark.parametrize(
    ("in_the_fork", "asks_a_new_python"),
    [(None, False), (lambda: os._exit(134), True), (lambda: time.sleep(600), True)],
)
def test_only_a_forks_success_is_taken_as_the_answer(monkeypatch, in_the_fork, asks_a_new_python):
    jobs = [(str(path), "ORT_ENABLE_ALL", {}, ()) for path in builders.twins(6, 3)]
    crashed_on_the_second = subprocess.CompletedProcess([], -11, b"survived\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: crashed_on_the_second)
    monkeypatch.setattr(crash_probe, "_FORK_SECONDS", 0.2 if in_the_fork else 600)
    if in_the_fork:
        monkeypatch.setattr(crash_probe, "_load_and_run", lambda *_: in_the_fork())
    assert crash_probe.count_survived(jobs, try_a_fork=True) == (1 if asks_a_new_python else 2)
