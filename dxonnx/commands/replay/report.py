"""The result of `replay`, as records and as a summary."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, PrivateAttr, computed_field

from dxonnx.gates.results import Outcome, outcome
from dxonnx.outputs import ReportLayout
from dxonnx.reports.blocks import Block, Table, Verdict, name_of
from dxonnx.results import RecordResult
from dxonnx.runs.records import GateResult, Prediction, Record
from dxonnx.runs.storage import REPORT, SUMMARY
from dxonnx.tasks.base import Task

_LISTED = 20
"""The most findings that the summary lists one by one."""


class Replacement(Record):
    """One of the run's models, and the file that took its place."""

    old: str
    new: str
    same: bool
    """Whether the file is the run's own, byte for byte."""


class ReplayedFinding(Record):
    """How one finding came out when it was judged again."""

    id: str
    origin: str
    constraint: str | None
    reproduced: bool
    broken_rule: str | None = None
    """How the saved input breaks its constraint. Such a finding is neither reproduced nor fixed."""
    unchecked: str | None = None
    """Why it could not be checked against its constraint."""
    predictions: list[Prediction]
    earlier_predictions: list[Prediction]

    @property
    def result(self) -> Literal["reproduced", "fixed", "invalid"]:
        """Gives how it came out, in a word."""
        if self.broken_rule:
            return "invalid"
        return "reproduced" if self.reproduced else "fixed"


class Replay(RecordResult):
    """What `dxonnx replay --json` prints."""

    command = "replay"
    layout = ReportLayout("replay.json", "reproduced", [REPORT, SUMMARY])
    how_to_gate = 'Pass `expect="reproduced"` or `"fixed"`.'

    models: list[Replacement]
    total: int
    reproduced: int
    fixed: int
    invalid: int = 0
    """Findings that break their rule. They go against either `expect`."""
    unchecked: int = 0
    """Those of the reproduced and the fixed that could not be checked against their constraint."""
    expect: Literal["reproduced", "fixed"] | None
    allow: float
    """The share of the findings that may go against `expect`."""
    passed: bool
    undecided: bool = False
    """Nothing failed, but some findings are unchecked or there are `doubts`, so `expect` is not known to hold."""
    doubts: list[str] = Field(default_factory=list)
    """Why the findings that no longer hold may not be fixed."""
    warnings: list[str] = Field(default_factory=list)
    findings: list[ReplayedFinding]
    _task: Task = PrivateAttr()

    def __init__(self, task: Task, **fields: Any) -> None:
        super().__init__(**fields)
        self._task = task

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> Outcome:
        """Gives whether the findings did as `expect` says."""
        return outcome(self.gates)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gates(self) -> list[GateResult]:
        """Gives the one of `expect`, if that was given."""
        return [_expect_gate(self)] if self.expect else []

    def blocks(self) -> list[Block]:
        verdict = Verdict(_counts_sentence(self))
        if self.expect:
            text = f"{self.outcome.capitalize()}: {verdict.text} {_expectation_sentence(self)}"
            verdict = Verdict(text, self.passed)
        rows = [[each.old, each.new, "the same file" if each.same else "a new file"] for each in self.models]
        return [verdict, Table(["In the run", "Replayed on", ""], rows, text_columns=3), *self._details()]

    def brief(self) -> list[Block]:
        verdict, models, *details = self.blocks()
        return [verdict, *details] if all(each.same for each in self.models) else [verdict, models, *details]

    def _details(self) -> list[Block]:
        return list(_tables(self, self._task))


def _expect_gate(counts: Replay) -> GateResult:
    detail = f"{_counts_sentence(counts)} {_expectation_sentence(counts)}"
    if why := next((each.unchecked for each in counts.findings if each.unchecked), None):
        detail += f" The first that was not checked: {why}."
    return GateResult(
        name="expect",
        passed=counts.passed,
        settled=not counts.undecided,
        value=(counts.fixed if counts.expect == "fixed" else counts.reproduced) / counts.total,
        limit=1 - counts.allow,
        detail=detail,
    )


def _counts_sentence(result: Replay) -> str:
    fixed = "1 is fixed" if result.fixed == 1 else f"{result.fixed:,} are fixed"
    text = f"{result.reproduced:,} of {result.total:,} findings reproduce, and {fixed}."
    if result.invalid:
        text += f" Invalid, for breaking their rule: {result.invalid:,}."
    if result.unchecked:
        text += f" Not checked against their constraint: {result.unchecked:,}."
    return text


def _expectation_sentence(result: Replay) -> str:
    return f"Expected: {1 - result.allow:.1%} {result.expect}."


def _tables(result: Replay, task: Task) -> Iterator[Table]:
    counts = Counter[tuple[str, str]]((each.constraint or "untouched seeds", each.result) for each in result.findings)
    names = dict.fromkeys(name for name, _ in counts)
    results = ["reproduced", "fixed", "invalid"] if result.invalid else ["reproduced", "fixed"]
    yield Table(
        ["Constraint", *(each.capitalize() for each in results)],
        [[name, *(f"{counts[name, each]:,}" for each in results)] for name in names],
    )
    against = [each for each in result.findings if each.broken_rule or result.expect not in (None, each.result)]
    if listed := result.findings if result.total <= _LISTED else against[:_LISTED]:
        rows = []
        for each in listed:
            answers = zip(result.models, each.earlier_predictions, each.predictions, strict=True)
            for place, (model, then, now) in enumerate(answers):
                finding = ["", ""] if place else [each.id, _result_cell(each)]
                rows.append([*finding, model.old, name_of(then, task), name_of(now, task)])
        yield Table(["Finding", "Result", "Model", "Answer then", "Answer now"], rows, text_columns=5)


def _result_cell(finding: ReplayedFinding) -> str:
    if finding.broken_rule:
        return f"invalid: {finding.broken_rule}"
    return f"{finding.result}, unchecked" if finding.unchecked else finding.result
