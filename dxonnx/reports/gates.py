"""Gates as the reports show them: as a table, and as JUnit cases."""

from collections.abc import Sequence

from dxonnx.gates.results import outcome
from dxonnx.junit import JUnitCase
from dxonnx.reports.blocks import Table
from dxonnx.runs.records import GateResult


def gate_case(gate: GateResult) -> JUnitCase:
    """Gives a gate as a JUnit case: a failure if it failed, and an error if it could not tell."""
    if gate.passed:
        return JUnitCase("gates", gate.name, gate.detail)
    if gate.settled:
        return JUnitCase("gates", gate.name, gate.detail, "failure")
    return JUnitCase("gates", gate.name, f"Could not tell: {gate.detail}", "error")


def gate_sentence(gate: GateResult) -> str:
    """Says how a gate came out, and why."""
    return f"The gate {gate.name!r} {outcome([gate])}: {gate.detail.removesuffix('.')}."


def gate_table(gates: Sequence[GateResult]) -> Table | None:
    """Tabulates each gate's outcome and the reason, if there are gates."""
    rows = [[gate.name, "passed" if gate.passed else outcome([gate]).upper(), gate.detail] for gate in gates]
    return Table(["Gate", "Result", "Why"], rows, "Gates", text_columns=3) if rows else None
