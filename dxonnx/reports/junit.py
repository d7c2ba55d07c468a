"""A run as JUnit's test cases. Only a gate can fail: findings alone fail nothing."""

from collections.abc import Iterator

from dxonnx.junit import Case
from dxonnx.reports.blame import assign_blame
from dxonnx.reports.opening import verdict
from dxonnx.reports.summary import constraint_table, seed_sentence, stop_sentence
from dxonnx.runs.records import GateResult
from dxonnx.runs.run import RunData


def gate_case(gate: GateResult) -> Case:
    if gate.passed:
        return Case("gates", gate.name, gate.detail)
    if gate.settled:
        return Case("gates", gate.name, gate.detail, "failure")
    return Case("gates", gate.name, f"Could not tell: {gate.detail}", "error")


def junit_cases(run: RunData) -> Iterator[Case]:
    info = run.info
    name = " against ".join(model.name for model in info.models)
    text = "\n".join([stop_sentence(info), verdict(run, assign_blame(run)).text, seed_sentence(info)])
    yield Case("run", name, text, "error" if info.unfinished else None)
    table = constraint_table(info)
    # The row of untouched seeds is no constraint.
    for place, row in enumerate(table.rows[bool(info.totals.untouched_findings) :]):
        yield Case("constraints", f"{place}: {row[0]}", ", ".join(map(": ".join, zip(table.header, row, strict=True))))
    yield from map(gate_case, info.gates)
