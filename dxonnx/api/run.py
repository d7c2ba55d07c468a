"""A run as users hold it: what `fuzz` returns, and what a run folder opens as."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from dxonnx.errors import RunError
from dxonnx.gates.judging import judge_gates, read_gates
from dxonnx.gates.results import Outcome, outcome
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.reports.page import notebook_view
from dxonnx.runs.lock import is_run
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData, read_run
from dxonnx.runs.storage import RunStorage
from dxonnx.text import counted


class Run(RunData):
    """A search's findings and figures. It can be held to gates, and shows itself in a notebook."""

    @classmethod
    def of(cls, data: RunData) -> Self:
        return cls(data.info, data.logs, data.storage)

    @property
    def shelf(self) -> RunStorage:
        """The released name of `storage`."""
        return self.storage

    @property
    def outcome(self) -> Outcome:
        """`passed`, `failed` or `could not tell`, by the gates that the run was given."""
        return "could not tell" if self.info.unfinished else outcome(self.info.gates)

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def check(self, **gates: float | str | os.PathLike[str]) -> "Run":
        """Raises `AssertionError` unless the gates pass: those named here, else the run's own.

        The names are `max_rate`, `max_seed_rate`, `max_accuracy_drop`, `min_coverage` and `baseline`.
        """
        __tracebackhide__ = True
        results = judge_gates(self, read_gates(gates)) if gates else self.info.gates
        if not results and self.info.unfinished:
            raise AssertionError("could not tell: the run is unfinished")
        if not results:
            raise RunError("There is no gate to check.", "Name one, as in `run.check(max_rate=0.1)`.")
        if failed := [f"{gate.name} ({outcome([gate])}): {gate.detail}" for gate in results if not gate.passed]:
            raise AssertionError("\n".join(failed))
        return self

    def to_frame(self, findings: Sequence[Finding] | None = None, *, originals: bool = False) -> Any:
        """A table's findings as a pandas data frame, with the seeds' own columns, types and index.

        It has a row for each of `findings`, by default all, in their order. `originals` gives their seeds instead.
        """
        chosen = self.findings if findings is None else findings
        inputs = self.as_seeds(chosen, originals) if chosen else Seeds(self.form, np.empty((0, *self.form.shape)), [])
        return input_type(self.form).as_frame(inputs, [finding.seed_index for finding in chosen])

    def __repr__(self) -> str:
        totals = self.info.totals
        where = f" in {self.folder}" if self.folder else ""
        return f"<Run{where}: {counted(totals.all_findings, 'finding')} from {counted(totals.seeds, 'seed')}>"

    def _repr_html_(self) -> str:
        return notebook_view(self)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `run` holds what was found until then."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run


def open_run(folder: str | os.PathLike[str] | Run) -> Run:
    """Opens a run folder, also one whose search was cut off."""
    return folder if isinstance(folder, Run) else Run.of(read_run(folder))


def as_run(source: object) -> Run | None:
    """For an argument that is a run, a run's folder, or else some inputs."""
    if isinstance(source, Run) or (isinstance(source, str | Path) and is_run(Path(source))):
        return open_run(source)
    return None
