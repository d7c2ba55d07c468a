"""Judges a run's findings again, each from its file and alone, and counts how they came out."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from dxonnx.commands.replay.constraints import Rechecker
from dxonnx.commands.replay.replacements import Replacements, choose_files
from dxonnx.commands.replay.report import Replacement, Replay, ReplayedFinding
from dxonnx.commands.replay.verdicts import Judged, judge_saved, load_model_set
from dxonnx.config import Config
from dxonnx.errors import RunError
from dxonnx.events import Caution, EventLog, Listener, Progress
from dxonnx.models.model import Model
from dxonnx.reports.provenance import Provenance
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.text import counted, suggest

_ROUNDING = 1e-9
"""So that an `allow` of 0.29 lets 29 of 100 findings through."""


def replay_run(
    run: RunData,
    models: Replacements,
    config: Config,
    events: EventLog,
    *,
    ids: Sequence[str] | None,
    expect: Literal["reproduced", "fixed"] | None,
    allow: float,
) -> Replay:
    """Judges the findings with these ids, or all of them. `config` says how to feed the new models."""
    chosen = _chosen_findings(run, ids)
    files = choose_files(run.info.models, models, events)
    if expect and not chosen:
        raise RunError(f"{run.folder} has no findings, so nothing can be tested.", "Leave out --expect.")
    outcomes = []
    doubts: list[str] = []
    still_differ = 0
    loaded: Sequence[Model] = ()
    if chosen:
        rechecker = Rechecker(run)
        model_set, doubts = load_model_set(run, files, config, events)
        loaded = model_set.models
        for judged in judge_saved(run, chosen, model_set):
            outcomes.append(_replayed_finding(judged, rechecker))
            still_differ += judged.answers_differ and outcomes[-1].result == "fixed"
            events(Progress("replaying", len(outcomes), len(chosen)))
    _warn_of_rules(outcomes, events)
    counts = Counter(outcome.result for outcome in outcomes)
    unchecked = sum(outcome.unchecked is not None for outcome in outcomes)
    allowed = allow * len(chosen) + _ROUNDING
    failed = expect is not None and len(chosen) - counts[expect] > allowed
    if len(chosen) - counts["fixed"] + still_differ > allowed and still_differ:
        doubts.append(f"The answers still differ on {counted(still_differ, 'finding')}, by less than the run's margin.")
    doubts = doubts if expect == "fixed" and not failed else []
    for doubt in doubts:
        events(Caution(doubt))
    undecided = expect is not None and not failed and bool(unchecked or doubts)
    return Replay(
        run.task,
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
        allow=allow,
        passed=not failed and not undecided,
        undecided=undecided,
        doubts=doubts,
        warnings=events.warnings,
        findings=outcomes,
    ).made_from(
        Provenance.of_models(loaded, f"The findings are from {run.folder or 'a run in memory'}.", *events.notes)
    )


def _chosen_findings(run: RunData, ids: Sequence[str] | None) -> list[Finding]:
    known = run.logs.findings
    for name in (name for name in ids or () if name not in known):
        raise RunError(f"{run.folder} has no finding {name!r}.{suggest(name, known)}", "Take an id from its report.")
    return [known[name] for name in ids or known]


def _replayed_finding(judged: Judged, rechecker: Rechecker) -> ReplayedFinding:
    finding = judged.finding
    recheck = rechecker.check(finding, judged.input, judged.seed)
    return ReplayedFinding(
        id=finding.id,
        origin=finding.origin,
        constraint=finding.property or finding.constraint,
        reproduced=judged.disagree and not recheck.broken_rule,
        broken_rule=recheck.broken_rule,
        unchecked=recheck.unchecked,
        predictions=judged.predictions,
        earlier_predictions=finding.predictions,
    )


def _warn_of_rules(outcomes: Sequence[ReplayedFinding], on_event: Listener) -> None:
    if broken := [each for each in outcomes if each.broken_rule]:
        first = f"{broken[0].id}: {broken[0].broken_rule}"
        count = f"{len(broken):,} of {len(outcomes):,} findings"
        on_event(Caution(f"{count} break their rule, and count as neither reproduced nor fixed ({first})."))
    for why, times in Counter(each.unchecked for each in outcomes if each.unchecked).items():
        on_event(Caution(f"{counted(times, 'finding')} could not be checked against the constraint: {why}."))
