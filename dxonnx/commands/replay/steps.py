"""Judges a run's findings again, each from its file and alone, and counts how they came out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from dxonnx.commands.replay.constraints import Rechecker
from dxonnx.commands.replay.replacements import Replacements, choose_files
from dxonnx.commands.replay.verdicts import Judged, judge_saved, load_model_set
from dxonnx.config import ConfigSource, load_config
from dxonnx.errors import ConfigError, RunError
from dxonnx.events import Caution, EventLog, Listener, Progress
from dxonnx.runs.records import Finding, Prediction, Record
from dxonnx.runs.run import RunData
from dxonnx.text import counted, suggest

_ROUNDING = 1e-9
"""So that an `allow` of 0.29 lets 29 of 100 findings through."""


class Replacement(Record):
    old: str
    new: str
    same: bool
    """Whether the file is the run's own, byte for byte."""


class Outcome(Record):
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
        if self.broken_rule:
            return "invalid"
        return "reproduced" if self.reproduced else "fixed"


class Replay(Record):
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
    findings: list[Outcome]

    def check(self) -> "Replay":
        """Raises `AssertionError` unless the findings did as expected, and `RunError` where that can't be told."""
        __tracebackhide__ = True
        if self.expect is None:
            raise ConfigError("There is nothing to check.", 'Pass `expect="reproduced"` or `"fixed"`.')
        if self.undecided and self.doubts:
            raise RunError(f"Could not tell: {self.doubts[0]}", "Mend that, or search again.")
        if self.undecided:
            why = next(each.unchecked for each in self.findings if each.unchecked)
            problem = f"Could not tell: {counted(self.unchecked, 'finding')} could not be checked: {why}."
            raise RunError(problem, "Mend that, or search again.")
        if not self.passed:
            invalid = f", and {self.invalid:,} break their rule" if self.invalid else ""
            counts = f"{self.reproduced:,} of {self.total:,} findings reproduce{invalid}"
            raise AssertionError(f"{counts}; expected: {self.expect}")
        return self


@dataclass(frozen=True, kw_only=True)
class ReplayRequest:
    run: RunData
    models: Replacements
    ids: Sequence[str] | None
    """The findings to judge. None stands for all."""
    config: ConfigSource
    """How to feed the new models."""
    expect: Literal["reproduced", "fixed"] | None
    allow: float


def replay_run(request: ReplayRequest, events: EventLog) -> Replay:
    run = request.run
    expect = request.expect
    chosen = _chosen(run, request.ids)
    files = choose_files(run, request.models, events)
    if expect and not chosen:
        raise RunError(f"{run.folder} has no findings, so nothing can be tested.", "Leave out --expect.")
    outcomes = []
    doubts: list[str] = []
    still_differ = 0
    if chosen:
        rechecker = Rechecker(run)
        model_set, doubts = load_model_set(run, files, load_config(request.config), events)
        for judged in judge_saved(run, chosen, model_set):
            outcomes.append(_outcome(judged, rechecker))
            still_differ += judged.answers_differ and outcomes[-1].result == "fixed"
            events(Progress("replaying", len(outcomes), len(chosen)))
    _warn_of_rules(outcomes, events)
    counts = Counter(outcome.result for outcome in outcomes)
    unchecked = sum(outcome.unchecked is not None for outcome in outcomes)
    allowed = request.allow * len(chosen) + _ROUNDING
    failed = expect is not None and len(chosen) - counts[expect] > allowed
    if len(chosen) - counts["fixed"] + still_differ > allowed and still_differ:
        doubts.append(f"The answers still differ on {counted(still_differ, 'finding')}, by less than the run's margin.")
    doubts = doubts if expect == "fixed" and not failed else []
    for doubt in doubts:
        events(Caution(doubt))
    undecided = expect is not None and not failed and bool(unchecked or doubts)
    return Replay(
        models=[
            Replacement(old=old.name, new=file.name, same=file.sha256 == old.sha256)
            for old, file in zip(run.info.models, files, strict=True)
        ],
        total=len(chosen),
        reproduced=counts["reproduced"],
        fixed=counts["fixed"],
        invalid=counts["invalid"],
        unchecked=unchecked,
        expect=expect,
        allow=request.allow,
        passed=not failed and not undecided,
        undecided=undecided,
        doubts=doubts,
        warnings=events.warnings,
        findings=outcomes,
    )


def _chosen(run: RunData, ids: Sequence[str] | None) -> list[Finding]:
    known = run.logs.findings
    for name in (name for name in ids or () if name not in known):
        raise RunError(f"{run.folder} has no finding {name!r}.{suggest(name, known)}", "Take an id from its report.")
    return [known[name] for name in ids or known]


def _outcome(judged: Judged, rechecker: Rechecker) -> Outcome:
    finding = judged.finding
    recheck = rechecker.check(finding, judged.input, judged.seed)
    return Outcome(
        id=finding.id,
        origin=finding.origin,
        constraint=finding.property or finding.constraint,
        reproduced=judged.disagree and not recheck.broken_rule,
        broken_rule=recheck.broken_rule,
        unchecked=recheck.unchecked,
        predictions=judged.predictions,
        earlier_predictions=finding.predictions,
    )


def _warn_of_rules(outcomes: Sequence[Outcome], on_event: Listener) -> None:
    if broken := [each for each in outcomes if each.broken_rule]:
        first = f"{broken[0].id}: {broken[0].broken_rule}"
        count = f"{len(broken):,} of {len(outcomes):,} findings"
        on_event(Caution(f"{count} break their rule, and count as neither reproduced nor fixed ({first})."))
    for why, times in Counter(each.unchecked for each in outcomes if each.unchecked).items():
        on_event(Caution(f"{counted(times, 'finding')} could not be checked against the constraint: {why}."))
