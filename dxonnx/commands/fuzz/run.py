"""A run as users hold it: what `fuzz` returns, and what a run folder opens as."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from dxonnx.commands.fuzz.gates.verdict import judge_gates, read_gates
from dxonnx.commands.fuzz.report.summary import brief, summarise
from dxonnx.gates.results import RESUME, Outcome, outcome
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.reports.blocks import Block
from dxonnx.results import Result
from dxonnx.runs.layout import is_run
from dxonnx.runs.records import Finding, GateResult
from dxonnx.runs.run import RunData, read_run
from dxonnx.runs.storage import REPORT
from dxonnx.text import counted


class Run(RunData, Result):
    """A search's findings and figures. It can be held to gates, and shows itself in a notebook."""

    how_to_gate = "Name one, as in `run.check(max_rate=0.1)`."

    @classmethod
    def of(cls, data: RunData) -> Self:
        return cls(data.info, data.logs, data.storage)

    @property
    def outcome(self) -> Outcome:
        """Gives `passed`, `failed` or `could not tell`, by the gates that the run was given."""
        return outcome(self.deciding_gates())

    @property
    def passed(self) -> bool:
        """Tells whether the run is finished and all its gates have passed."""
        return self.outcome == "passed"

    def check(self, **gates: float | str | os.PathLike[str]) -> Self:
        """Raises `AssertionError` unless the gates pass: those named here, else the run's own.

        The names are `max_rate`, `max_seed_rate`, `max_accuracy_drop`, `min_coverage`, `min_proved` and `baseline`.
        """
        __tracebackhide__ = True
        return self._check(judge_gates(self, read_gates(gates)) if gates else self.deciding_gates())

    def deciding_gates(self) -> Sequence[GateResult]:
        if not self.info.unfinished:
            return self.info.gates
        detail = f"the run is unfinished. {RESUME}"
        return [GateResult(name="run", passed=False, settled=False, value=None, limit=None, detail=detail)]

    def summary(self, warnings: bool = True) -> list[Block]:
        return summarise(self, warnings)

    def brief(self) -> list[Block]:
        return brief(self)

    def to_json(self) -> dict[str, Any]:
        return self.info.model_dump(mode="json")

    def where(self) -> str | None:
        return None if self.folder is None else f"The findings are in {self.folder}. Open {self.folder / REPORT}"

    def to_frame(self, findings: Sequence[Finding] | None = None, *, originals: bool = False) -> Any:
        """Gives a table's findings as a pandas data frame, with the seeds' own columns, types and index.

        It has a row for each of `findings`, by default all, in their order. `originals` gives their seeds instead.
        """
        chosen = self.findings if findings is None else findings
        inputs = self.as_seeds(chosen, originals) if chosen else Seeds(self.form, np.empty((0, *self.form.shape)), [])
        return input_type(self.form).as_frame(inputs, [finding.seed_index for finding in chosen])

    def __repr__(self) -> str:
        totals = self.info.totals
        where = f" in {self.folder}" if self.folder else ""
        return f"<Run{where}: {counted(totals.all_findings, 'finding')} from {counted(totals.seeds, 'seed')}>"


class Interrupted(KeyboardInterrupt):
    """What `fuzz` raises on Ctrl-C. `run` holds what was found until then."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run


def open_run(folder: str | os.PathLike[str] | Run) -> Run:
    """Opens a run folder, also one whose search was cut off."""
    return folder if isinstance(folder, Run) else Run.of(read_run(folder))


def as_run(source: object) -> Run | None:
    """Opens an argument that is a run or a run's folder, and gives None for anything else, such as seeds."""
    if isinstance(source, Run) or (isinstance(source, str | Path) and is_run(Path(source))):
        return open_run(source)
    return None
