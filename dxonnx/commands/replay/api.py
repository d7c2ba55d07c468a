"""`dxonnx.replay`: judges a run's findings again, each from its file and alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, Self

from pydantic import PrivateAttr

from dxonnx.commands.arguments import Location, grants_libraries, several
from dxonnx.commands.replay import steps as replaying
from dxonnx.commands.replay.replacements import Replacements
from dxonnx.commands.replay.steps import ReplayRequest, replay_run
from dxonnx.config import ConfigSource, load_config
from dxonnx.errors import ConfigError
from dxonnx.events import EventLog, Listener
from dxonnx.gates.results import Outcome, outcome
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim, ReportLayout
from dxonnx.reports.blocks import Block, Table, Verdict, name_of
from dxonnx.results import RecordResult
from dxonnx.runs.records import GateResult
from dxonnx.runs.run import RunData, read_run
from dxonnx.runs.storage import REPORT, SUMMARY
from dxonnx.tasks.base import Task

_LISTED = 20
"""The most findings that the summary lists one by one."""


class Replay(RecordResult, replaying.Replay):
    """What `dxonnx replay --json` prints."""

    command = "replay"
    layout = ReportLayout("replay.json", "reproduced", [REPORT, SUMMARY])
    how_to_gate = 'Pass `expect="reproduced"` or `"fixed"`.'

    outcome: Outcome
    gates: list[GateResult]
    """The one of `expect`, if that was given."""
    _task: Task = PrivateAttr()

    @classmethod
    def of(cls, counts: replaying.Replay, task: Task) -> Self:
        gates = [_gate(counts)] if counts.expect else []
        result = cls(**dict(counts), outcome=outcome(gates), gates=gates)
        result._task = task
        return result

    def blocks(self) -> list[Block]:
        verdict = Verdict(_counts(self))
        if self.expect:
            text = f"{self.outcome.capitalize()}: {verdict.text} {_expected(self)}"
            verdict = Verdict(text, None if self.undecided else self.passed)
        return [verdict, *_tables(self, self._task)]


@grants_libraries
def replay(
    run: Location | RunData,
    models: Replacements = None,
    *,
    expect: Literal["reproduced", "fixed"] | None = None,
    allow: float = 0.0,
    findings: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Replay:
    """Judges the findings, or those with the ids `findings`, on the run's models or on replacements for them.

    Each is checked against its constraint again, and run with the recorded device and settings.
    `models` is a list, or a mapping from old names to new files. `config` may say how to feed the new ones.
    With `out`, that folder gets `replay.json`, `report.html` and `summary.md`.
    """
    with Claim(out, Replay.layout, junit=junit, overwrite=overwrite) as claim:
        if expect not in (None, "reproduced", "fixed") or not 0 <= allow <= 1:
            raise ConfigError("`expect` is reproduced or fixed, and `allow` is a share from 0 to 1.", "Correct them.")
        events = EventLog(on_event)
        opened = read_run(run)
        settings = load_config(config, events)
        request = ReplayRequest(
            run=opened, models=models, ids=several(findings), config=settings, expect=expect, allow=allow
        )
        return Replay.of(replay_run(request, events), opened.task).publish(claim)


def _gate(counts: replaying.Replay) -> GateResult:
    detail = f"{_counts(counts)} {_expected(counts)}"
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


def _counts(result: replaying.Replay) -> str:
    text = f"{result.reproduced:,} of {result.total:,} findings reproduce, and {result.fixed:,} are fixed."
    if result.invalid:
        text += f" Invalid, for breaking their rule: {result.invalid:,}."
    if result.unchecked:
        text += f" Not checked against their constraint: {result.unchecked:,}."
    return text


def _expected(result: replaying.Replay) -> str:
    return f"Expected: {1 - result.allow:.1%} {result.expect}."


def _tables(result: Replay, task: Task) -> Iterator[Table]:
    rows = [[each.old, each.new, "the same file" if each.same else "a new file"] for each in result.models]
    yield Table(["In the run", "Replayed on", ""], rows, text_columns=3)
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
                finding = ["", ""] if place else [each.id, _result(each)]
                rows.append([*finding, model.old, name_of(then, task), name_of(now, task)])
        yield Table(["Finding", "Result", "Model", "Answer then", "Answer now"], rows, text_columns=5)


def _result(finding: replaying.Outcome) -> str:
    if finding.broken_rule:
        return f"invalid: {finding.broken_rule}"
    return f"{finding.result}, unchecked" if finding.unchecked else finding.result
