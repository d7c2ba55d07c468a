"""The command as a process of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support import ROOT


def environment(**extra):
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))} | extra


def start(*arguments, python=sys.executable, **options):
    command = [python, "-m", "dxonnx", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **{"env": environment(), **pipes, **options})


def finish(process, code=0):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == code, out + err
    return out, err


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, f"it ended first: {process.communicate()}"
        assert time.monotonic() < deadline
        time.sleep(0.005)


def logged(folder):
    path = Path(folder, "findings.jsonl")
    return path.read_bytes().count(b"\n") if path.exists() else 0
