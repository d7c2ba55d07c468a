"""`dxonnx.replay`: judges a run's findings again, each from its file and alone."""

from collections.abc import Iterator, Sequence
from typing import Literal

from dxonnx.api.loading import Journal, Location, several
from dxonnx.api.standins import StandIns, choose_files, load_panel, stored_config
from dxonnx.config import ConfigSource, load_config
from dxonnx.errors import ConfigError, RunError
from dxonnx.events import Listener, Progress
from dxonnx.models.panel import Panel
from dxonnx.oracle import create_oracle
from dxonnx.runs import Run, open_run
from dxonnx.runs.records import Finding, Prediction, Record
from dxonnx.text import suggest


class StandIn(Record):
    old: str
    new: str
    same: bool
    """Whether the file is the run's own, byte for byte."""


class Outcome(Record):
    id: str
    origin: str
    constraint: str | None
    reproduced: bool
    predictions: list[Prediction]
    earlier_predictions: list[Prediction]


class Replay(Record):
    models: list[StandIn]
    total: int
    reproduced: int
    fixed: int
    expect: Literal["reproduced", "fixed"] | None
    allow: float
    """The share of the findings that may go against `expect`."""
    passed: bool
    findings: list[Outcome]

    def check(self) -> "Replay":
        """Raises `AssertionError` unless the findings did as expected."""
        __tracebackhide__ = True
        if self.expect is None:
            raise ConfigError("There is nothing to check.", 'Pass `expect="reproduced"` or `"fixed"`.')
        if not self.passed:
            raise AssertionError(f"{self.reproduced:,} of {self.total:,} findings reproduce; expected: {self.expect}")
        return self


def replay(
    run: Location | Run,
    models: StandIns = None,
    *,
    expect: Literal["reproduced", "fixed"] | None = None,
    allow: float = 0.0,
    findings: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    on_event: Listener | None = None,
) -> Replay:
    """Judges the findings, or those with the ids `findings`, on the run's models or on stand-ins for them.

    `models` is a list, or a mapping from old names to new files. `config` may say how to feed the new ones.
    """
    if expect not in (None, "reproduced", "fixed") or not 0 <= allow <= 1:
        raise ConfigError("`expect` is reproduced or fixed, and `allow` is a share from 0 to 1.", "Correct them.")
    opened, journal = open_run(run), Journal(on_event)
    chosen, files = _chosen(opened, several(findings)), choose_files(opened, models, journal)
    if expect and not chosen:
        raise RunError(f"{opened.folder} has no findings, so nothing can be tested.", "Leave out --expect.")
    outcomes = []
    if chosen:
        for outcome in _judge(opened, chosen, load_panel(opened, files, load_config(config), journal)):
            outcomes.append(outcome)
            journal(Progress("replaying", len(outcomes), len(chosen)))
    reproduced = sum(outcome.reproduced for outcome in outcomes)
    against = {"fixed": reproduced, "reproduced": len(chosen) - reproduced, None: 0}[expect]
    return Replay(
        models=[
            StandIn(old=old.name, new=file.name, same=file.sha256 == old.sha256)
            for old, file in zip(opened.info.models, files, strict=True)
        ],
        total=len(chosen),
        reproduced=reproduced,
        fixed=len(chosen) - reproduced,
        expect=expect,
        allow=allow,
        passed=against <= allow * len(chosen) + 1e-9,
        findings=outcomes,
    )


def _chosen(run: Run, ids: Sequence[str] | None) -> list[Finding]:
    known = run.logs.findings
    for name in (name for name in ids or () if name not in known):
        raise RunError(f"{run.folder} has no finding {name!r}.{suggest(name, known)}", "Take an id from its report.")
    return [known[name] for name in ids or known]


def _judge(run: Run, findings: Sequence[Finding], panel: Panel) -> Iterator[Outcome]:
    oracle = create_oracle(stored_config(run).oracle)
    for part, inputs, seeds, extras in run.batches(findings, 16):
        # A lone model is held to its own answer on the seed.
        reference = oracle.reference(panel.scores(seeds, extras, alone=True)) if len(panel.models) == 1 else None
        verdicts = oracle.judge(panel.scores(inputs, extras, alone=True), reference)
        for finding, scores, found in zip(part, verdicts.scores, verdicts.found.tolist(), strict=True):
            yield Outcome(
                id=finding.id,
                origin=finding.origin,
                constraint=finding.constraint,
                reproduced=found,
                predictions=oracle.predictions(scores),
                earlier_predictions=finding.predictions,
            )
