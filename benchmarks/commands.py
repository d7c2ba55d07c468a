"""Whole commands, from start to exit: `python -m benchmarks.commands [CASE...]`. Each figure is a median of three."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dxonnx
from benchmarks import common

ROOT = Path(__file__).parents[1]
RELEASE = "0ce264b"
_FOOLBOX = """
from benchmarks.contestants import peer_entry
entry = peer_entry("lenets-2000", "foolbox")
print(len(entry.indexes), entry.seconds)
"""
Row = dict[str, object]
Timed = tuple[float, int]
"""Seconds and findings."""


def python(
    *arguments: object, tree: Path = ROOT, cores: int | None = None, folder: Path | None = None
) -> tuple[float, str]:
    def pin() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(tree), "DXONNX_DATA": str(common.data())}
    started = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder or tree, env=environment, preexec_fn=pin, check=True, capture_output=True, text=True
    )
    return time.perf_counter() - started, done.stdout


class Searched(NamedTuple):
    """A command that has ended, with its folder."""

    seconds: float
    findings: int
    search_seconds: float
    out: Path


def search(*arguments: object, tree: Path = ROOT, cores: int | None = None) -> Searched:
    """The findings are replayed afterwards."""
    out = common.scratch(f"run-{time.time_ns()}").resolve()
    seconds, _ = python("-m", "dxonnx", *arguments, "--out", out, tree=tree, cores=cores)
    if dxonnx.replay(out).fixed:
        sys.exit(f"Some findings of {out} don't reproduce.")
    info = json.loads((out / "run.json").read_text())
    return Searched(seconds, info["totals"]["findings"], info["timing"]["search_seconds"], out)


def _digits(count: int, *flags: object) -> list[object]:
    seeds = common.scratch(f"digits-{count}.npy").resolve()
    np.save(seeds, common.mnist()["x_test"][:count])
    return ["fuzz", *common.lenets(), "--seeds", seeds, *flags]


def _within_26_levels(digits: int, seconds: float) -> list[object]:
    config = common.scratch("noise.yaml").resolve()
    config.write_text("{constraints: [{noise: {linf: 26}}], models: {default: {divide: 255}}}")
    return _digits(digits, "--config", config, "--max-time", seconds)


def _compare(theirs: Callable[[], Timed], ours: Callable[[], Timed]) -> Row:
    """In turns, so that a change in the machine's speed hits both."""
    runs = np.median([[theirs(), ours()] for _ in range(3)], axis=0)
    (their_seconds, their_count), (seconds, count) = runs.tolist()
    return {
        "the other": f"{their_count:,.0f} in {their_seconds:.1f} s",
        "dxonnx": f"{count:,.0f} in {seconds:.1f} s",
        "ratio of times": seconds / their_seconds,
        "ratio of findings": count / their_count,
    }


def released_tree() -> Path:
    tree = common.scratch(RELEASE).resolve()
    if not tree.exists():
        tree.mkdir()
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True)
        subprocess.run(["tar", "-x"], cwd=tree, input=archive.stdout, check=True)
    return tree


def compiled(tree: Path) -> Path:
    python("-m", "compileall", "-q", "dxonnx", "dxonnx/cli/", "dxonnx/converters/", tree=tree)
    return tree


def foolbox() -> Row:
    """dxonnx searches for half as long as the script's attack does."""
    attacks = []

    def script() -> Timed:
        seconds, said = python("-c", _FOOLBOX)
        attacks.append(float(said.split()[1]))
        return seconds, int(said.split()[0])

    return _compare(script, lambda: search(*_within_26_levels(2000, statistics.median(attacks) / 2))[:2])


def cores() -> Row:
    """The other is dxonnx on one core. There are so many digits that neither runs out of easy ones."""
    arguments = _within_26_levels(10_000, 2)
    return _compare(lambda: search(*arguments, cores=1)[:2], lambda: search(*arguments, cores=2)[:2])


CASES: dict[str, Callable[[], Row]] = {"foolbox": foolbox, "cores": cores}

if __name__ == "__main__":
    for name in common.choose(CASES):
        common.publish(f"commands-{name}", [CASES[name]()])
