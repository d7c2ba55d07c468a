"""A run as JUnit's test cases. Only a gate can fail: findings alone fail nothing."""

from collections.abc import Iterator

from dxonnx.junit import Case
from dxonnx.reports.summary import constraint_table, seed_sentence, stop_sentence, verdict
from dxonnx.runs.records import GateResult, RunInfo


def gate_case(gate: GateResult) -> Case:
    if gate.passed:
        return Case("gates", gate.name, gate.detail)
    if gate.settled:
        return Case("gates", gate.name, gate.detail, "failure")
    return Case("gates", gate.name, f"Could not tell: {gate.detail}", "error")


def junit_cases(info: RunInfo) -> Iterator[Case]:
    name = " against ".join(model.name for model in info.models)
    text = "\n".join([stop_sentence(info), verdict(info).text, seed_sentence(info)])
    yield Case("run", name, text, "error" if info.unfinished else None)
    table = constraint_table(info)
    for place, row in enumerate(table.rows):
        yield Case("constraints", f"{place}: {row[0]}", ", ".join(map(": ".join, zip(table.header, row, strict=True))))
    yield from map(gate_case, info.gates)
