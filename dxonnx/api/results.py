"""What the commands share that give a verdict without a run folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dxonnx.errors import ConfigError
from dxonnx.outputs import check_new
from dxonnx.runs.lock import is_run
from dxonnx.runs.records import GateResult


def check_folder(folder: Path, overwrite: bool, inputs: list[Any]) -> None:
    if is_run(folder):
        raise ConfigError(f"{folder} holds the run of a search, whose reports would be lost.", "Choose another --out.")
    check_new(folder, overwrite, inputs)


def assert_passed(gates: Sequence[GateResult]) -> None:
    __tracebackhide__ = True
    if failures := [f"{gate.name}: {gate.detail}" for gate in gates if not gate.passed]:
        raise AssertionError("\n".join(failures))
