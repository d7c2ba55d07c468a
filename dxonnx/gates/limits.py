"""The checks that turn a run's figures into a pass, a failure, or "could not tell"."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from dxonnx.config import Config, override
from dxonnx.config.settings import GateSettings
from dxonnx.errors import ConfigError
from dxonnx.gates.baseline import against_baseline, how_to_finish
from dxonnx.rates import Interval, rate
from dxonnx.runs.records import CoverageEntry, GateResult, RunInfo
from dxonnx.runs.run import RunData, read_run
from dxonnx.runs.stored_task import task_of
from dxonnx.runs.totals import extent, unsettled_seeds
from dxonnx.text import some

_JUDGE_ALL = "Finish the run with --resume"


def read_gates(values: Mapping[str, Any]) -> GateSettings:
    given = {key: getattr(x, "folder", None) or x for key, x in values.items()}
    plain = {key: os.fspath(x) if isinstance(x, os.PathLike) else x for key, x in given.items()}
    return override(Config(), "gates", **plain).gates


def _named(info: RunInfo) -> list[str]:
    named = info.section("coverage").get("criteria")
    return list(map(str, named)) if isinstance(named, list) else []


def check_usable(gates: GateSettings, info: RunInfo, has_labels: bool) -> None:
    """Refuses a gate that could never be judged."""
    if gates.max_accuracy_drop is not None and not (has_labels and task_of(info).class_count and info.models[1:]):
        problem = "--max-accuracy-drop needs two or more classifiers, and seeds with labels."
        raise ConfigError(problem, "Put images in a folder for each class, or name the label with `input.label`.")
    if gates.min_coverage is not None:
        check_measurable(_named(info))
    if gates.min_coverage is not None and not any(model.gradients for model in info.models):
        raise ConfigError("--min-coverage needs a model with neurons, and these have none to measure.", "Leave it out.")


def judge_gates(run: RunData, gates: GateSettings) -> list[GateResult]:
    info = run.info
    check_usable(gates, info, info.totals.accuracy is not None or not info.totals.seeds)
    results = []
    if gates.max_rate is not None:
        results.append(_finding_rate_gate(run, gates.max_rate))
    if gates.max_seed_rate is not None:
        results.append(_seed_rate_gate(run, gates.max_seed_rate))
    if gates.max_accuracy_drop is not None:
        results.append(_accuracy_gate(run, gates.max_accuracy_drop))
    if gates.min_coverage is not None:
        results.append(_run_coverage_gate(info, gates.min_coverage))
    if gates.baseline is not None:
        results += against_baseline(run, read_run(gates.baseline))
    return results


def _at_most(name: str, figure: str, value: float | None, bounds: Interval, limit: float, remedy: str) -> GateResult:
    """`bounds` hold the value that a whole run would give. `figure` says what is known, in words."""
    low, high = bounds
    if high <= limit:
        detail = f"{figure}, within the limit of {limit:.2%}"
    elif low > limit:
        detail = f"{figure}, above the limit of {limit:.2%}"
    else:
        detail = f"{figure}, which doesn't settle the limit of {limit:.2%}. {remedy}"
    settled = not low <= limit < high
    return GateResult(name=name, passed=high <= limit, settled=settled, value=value, limit=limit, detail=detail)


def _finding_rate_gate(run: RunData, limit: float) -> GateResult:
    totals = run.info.totals
    reach = extent(run.info, run.logs)
    found = totals.seeds_with_findings
    unjudged = reach.seeds - totals.seeds
    everyone = reach.searchable_seeds + unjudged
    if not everyone:
        detail = "no seed could be searched, so there is no finding rate"
        return GateResult(name="max_rate", passed=False, value=None, limit=limit, detail=detail)
    # These bounds are certain: a finding stays one, and any seed that is still open might give one.
    low = found / everyone
    high = (found + len(unsettled_seeds(run.info, run.logs)) + unjudged) / everyone
    value = rate(reach.fully_searched_with_findings, reach.fully_searched_seeds)
    if low == high or low > limit or high <= limit:
        value = low
        figure = f"the finding rate is {'' if low == high else 'at least '}{low:.2%} ({found:,} of {everyone:,} seeds)"
    else:
        low, high = reach.finding_rate_interval
        figure = f"{reach.fully_searched_seeds:,} of {everyone:,} seeds had a whole round of tries"
        if value is not None:
            figure += f", and their finding rate is {value:.2%} (95% interval {low:.2%} to {high:.2%})"
    result = _at_most("max_rate", figure, value, (low, high), limit, how_to_finish(run.info))
    result.interval = reach.finding_rate_interval
    return result


def _seed_rate_gate(run: RunData, limit: float) -> GateResult:
    totals = run.info.totals
    reach = extent(run.info, run.logs)
    everyone = max(reach.seeds, 1)
    bounds = totals.split_seeds / everyone, (totals.split_seeds + everyone - totals.seeds) / everyone
    figure = f"the seed rate is {totals.seed_rate or 0:.2%} on {totals.seeds:,} of {reach.seeds:,} seeds"
    result = _at_most("max_seed_rate", figure, totals.seed_rate, bounds, limit, _JUDGE_ALL)
    result.interval = reach.seed_rate_interval
    return result


def _accuracy_gate(run: RunData, limit: float) -> GateResult:
    totals = run.info.totals
    seeds = extent(run.info, run.logs).seeds
    labelled = sum(record.label is not None for record in run.logs.seeds.values())
    drop = round(totals.accuracy[0] - min(totals.accuracy[1:]), 12) if totals.accuracy else None
    bounds = (-1.0, 1.0) if drop is None else (drop, drop)
    if drop is not None and (unjudged := seeds - totals.seeds):
        everyone = labelled + unjudged
        bounds = (drop * labelled - unjudged) / everyone, (drop * labelled + unjudged) / everyone
    figure = (
        f"the drop in accuracy from {run.info.models[0].name} is {drop or 0:.2%} on {labelled:,} of {seeds:,} seeds"
    )
    return _at_most("max_accuracy_drop", figure, drop, bounds, limit, _JUDGE_ALL)


def _run_coverage_gate(info: RunInfo, limit: float) -> GateResult:
    """Coverage only grows, so a run that was cut short can pass, but not fail."""
    result = coverage_gate(info.coverage, _named(info), limit)
    measured = {entry.model for entry in info.coverage}
    if left_out := [model.name for model in info.models if model.name not in measured]:
        result.detail += f"; {some(left_out)} can't be measured"
    if info.cut_short and not result.passed:
        result.settled = False
        result.detail += f", but the search was cut short. {how_to_finish(info)}"
    return result


def check_measurable(named: Sequence[str] | None) -> None:
    if set(named or ()) == {"tknp"}:
        raise ConfigError("--min-coverage needs a share, and tknp is a count.", "Name another criterion too.")


def coverage_gate(entries: Sequence[CoverageEntry], named: Sequence[str] | None, limit: float) -> GateResult:
    """Every model has to reach the limit under each criterion that was named, or under `nc`."""
    shares = [(entry.covered / entry.total, entry) for entry in entries if entry.total]
    check_measurable(named)
    shares = [pair for pair in shares if pair[1].criterion in (named or ["nc"])]
    if not shares:
        return GateResult(name="min_coverage", passed=False, value=None, limit=limit, detail="none was measured")
    least, entry = min(shares, key=lambda pair: pair[0])
    verdict = "reaches" if least >= limit else "is below"
    detail = f"the lowest coverage, {least:.2%} ({entry.criterion} of {entry.model}), {verdict} {limit:.2%}"
    return GateResult(name="min_coverage", passed=least >= limit, value=least, limit=limit, detail=detail)
