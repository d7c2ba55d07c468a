"""Loads and runs models in onnxruntime in a child process, so that one which crashes it takes only the child down.

As a script, it reads a pickled list of jobs from stdin, and prints a line for each one that it has survived.
"""

import contextlib
import faulthandler
import os
import pickle
import select
import signal
import subprocess
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import onnxruntime

Job = tuple[str | bytes, str, dict[str, str], tuple[str, ...]]
"""A model's path or bytes, the optimisation level, the config entries and the libraries of operators."""

_FORK_SECONDS = 20.0
"""A fork that takes longer may wait for a lock that another thread held, and is given up."""


def count_survived(jobs: Sequence[Job], try_a_fork: bool) -> int:
    """Counts the jobs before the first that crashes.

    A fork starts at once, where a new Python takes a third of a second. Only its success is taken as the answer.
    """
    with contextlib.suppress(OSError):
        if try_a_fork and sys.platform == "linux" and _fork_survives(jobs):
            return len(jobs)
    child = subprocess.run([sys.executable, "-P", __file__], input=pickle.dumps(jobs), capture_output=True, check=False)
    # Exit code 1 is Python's own failure, which says nothing about the models.
    return len(jobs) if child.returncode in (0, 1) else child.stdout.count(b"survived")


def _fork_survives(jobs: Sequence[Job]) -> bool:
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as ours:
        with open(writing, "wb", buffering=0), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork() or _fork_main(jobs, writing)
        try:
            answer = select.poll()
            answer.register(ours)
            return bool(answer.poll(1000 * _FORK_SECONDS) and ours.read(1))
        finally:
            # A program that ignores SIGCHLD has no child left to wait for.
            with contextlib.suppress(ChildProcessError):
                if not os.waitpid(pid, os.WNOHANG)[0]:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)


def _fork_main(jobs: Sequence[Job], pipe: int) -> NoReturn:
    try:
        faulthandler.disable()
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        for job in jobs:
            _try(job)
        os.write(pipe, b"survived")
    finally:
        # The parent's exit handlers and open files are not the child's to close.
        os._exit(0)


def _try(job: Job) -> None:
    # The parent meets any ordinary error itself, and reports it.
    with contextlib.suppress(Exception):
        _load_and_run(*job)


def _load_and_run(source: str | bytes, level: str, entries: dict[str, str], libraries: tuple[str, ...]) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    for library in libraries:
        options.register_custom_ops_library(library)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    feed = {}
    for spec in session.get_inputs():
        kind = spec.type.removeprefix("tensor(").removesuffix(")")
        shape = [size if isinstance(size, int) and size > 0 else 1 for size in spec.shape]
        feed[spec.name] = np.zeros(shape, {"float": "float32"}.get(kind, kind))
    session.run(None, feed)


if __name__ == "__main__":
    for _job in pickle.load(sys.stdin.buffer):
        _try(_job)
        print("survived", flush=True)
