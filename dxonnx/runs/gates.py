"""The checks that turn a run's figures into a pass or a failure."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from dxonnx.config import Config, override
from dxonnx.config.settings import GateSettings
from dxonnx.errors import ConfigError
from dxonnx.runs.baseline import against_baseline
from dxonnx.runs.records import CoverageEntry, GateResult, RunInfo
from dxonnx.runs.run import Run, open_run


def read_gates(values: Mapping[str, Any]) -> GateSettings:
    given = {key: getattr(x, "folder", None) or x for key, x in values.items()}
    plain = {key: os.fspath(x) if isinstance(x, os.PathLike) else x for key, x in given.items()}
    return override(Config(), "gates", **plain).gates


def _named(info: RunInfo) -> list[str]:
    named = info.section("coverage").get("criteria")
    return list(map(str, named)) if isinstance(named, list) else []


def check_usable(gates: GateSettings, info: RunInfo, has_labels: bool) -> None:
    """Refuses a gate that could never be judged."""
    if gates.max_accuracy_drop is not None and not (has_labels and info.task == "classification" and info.models[1:]):
        problem = "--max-accuracy-drop needs two or more classifiers, and seeds with labels."
        raise ConfigError(problem, "Put images in a folder for each class, or name the label with `input.label`.")
    if gates.min_coverage is not None:
        check_measurable(_named(info))
    if gates.min_coverage is not None and not any(model.gradients for model in info.models):
        raise ConfigError("--min-coverage needs a model with neurons, and these have none to measure.", "Leave it out.")


def judge_gates(run: Run, gates: GateSettings) -> list[GateResult]:
    totals, results = run.info.totals, []
    check_usable(gates, run.info, totals.accuracy is not None or not totals.seeds)
    if gates.max_rate is not None:
        results.append(_at_most("max_rate", "finding rate", totals.finding_rate, gates.max_rate))
    if gates.max_seed_rate is not None:
        results.append(_at_most("max_seed_rate", "seed rate", totals.seed_rate, gates.max_seed_rate))
    if gates.max_accuracy_drop is not None:
        drop = totals.accuracy and round(totals.accuracy[0] - min(totals.accuracy[1:]), 12)
        subject = f"drop in accuracy from {run.info.models[0].name}"
        results.append(_at_most("max_accuracy_drop", subject, drop, gates.max_accuracy_drop))  # type: ignore[arg-type]
    if gates.min_coverage is not None:
        results.append(coverage_gate(run.coverage, _named(run.info), gates.min_coverage))
    if gates.baseline is not None:
        results += against_baseline(run, open_run(gates.baseline))
    return results


def _at_most(name: str, subject: str, value: float | None, limit: float) -> GateResult:
    passed = value is not None and value <= limit
    if value is None:
        detail = f"no seed was tried, so there is no {subject}"
    else:
        detail = f"the {subject} is {value:.2%}, {'within' if passed else 'above'} the limit of {limit:.2%}"
    return GateResult(name=name, passed=passed, value=value, limit=limit, detail=detail)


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
