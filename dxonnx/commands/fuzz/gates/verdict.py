"""Holds a run to the gates that it was given."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dxonnx.commands.fuzz.gates.baseline import against_baseline, check_comparable
from dxonnx.commands.fuzz.gates.limits import (
    accuracy_gate,
    finding_rate_gate,
    named_criteria,
    run_coverage_gate,
    seed_rate_gate,
)
from dxonnx.commands.fuzz.gates.proofs import proof_doubts, proved_gate
from dxonnx.config import Config, override
from dxonnx.config.settings import GateSettings
from dxonnx.errors import ConfigError
from dxonnx.gates.coverage import check_measurable
from dxonnx.gates.doubts import baseline_scale_doubts, scale_doubts, unless_doubted
from dxonnx.runs.records import GateResult, RunInfo
from dxonnx.runs.run import RunData, read_run
from dxonnx.runs.stored_task import task_of
from dxonnx.runs.totals import add_up


def read_gates(values: Mapping[str, Any]) -> GateSettings:
    """Checks the gates that were passed as keyword arguments. A run stands for its folder."""
    given = {key: getattr(x, "folder", None) or x for key, x in values.items()}
    plain = {key: os.fspath(x) if isinstance(x, os.PathLike) else x for key, x in given.items()}
    return override(Config(), "gates", **plain).gates


def check_usable(gates: GateSettings, info: RunInfo, has_labels: bool) -> None:
    """Refuses a gate that could never be judged."""
    if gates.max_accuracy_drop is not None and not (has_labels and task_of(info).class_count and info.models[1:]):
        problem = "--max-accuracy-drop needs two or more classifiers, and seeds with labels."
        raise ConfigError(problem, "Put images in a folder for each class, or name the label with `input.label`.")
    if gates.min_proved is not None and not info.section("search").get("prove"):
        raise ConfigError("--min-proved needs proofs, and this run has none.", "Search again with --prove.")
    if gates.min_coverage is None:
        return
    check_measurable(named_criteria(info))
    if not any(model.gradients or model.trees for model in info.models):
        raise ConfigError("--min-coverage needs a model with neurons or trees, and these have none.", "Leave it out.")


def judge_gates(run: RunData, gates: GateSettings) -> list[GateResult]:
    """Gives each gate's result. A pass has to hold both on the seeds as they are and with repeats counted once."""
    info = run.info
    check_usable(gates, info, info.totals.accuracy is not None or not info.totals.seeds)
    doubts = [*info.doubts, *scale_doubts(info.models), *proof_doubts(info)]
    baseline = None if gates.baseline is None else read_run(gates.baseline)
    if baseline:
        check_comparable(info, baseline)
        doubts[:0] = baseline_scale_doubts(info, baseline.info)
        doubts += [f"in the baseline, {doubt}" for doubt in baseline.info.doubts]
    results = _results(run, gates, baseline)
    if distinct := _without_repeats(run):
        for index, once in enumerate(_results(distinct, gates, baseline)):
            if results[index].passed and not once.passed:
                results[index] = once.model_copy(update={"detail": f"with repeated seeds counted once, {once.detail}"})
    return unless_doubted(results, doubts)


def _results(run: RunData, gates: GateSettings, baseline: RunData | None) -> list[GateResult]:
    """Judges each gate that is set, before any doubt on the whole run is applied."""
    results = []
    if gates.max_rate is not None:
        results.append(finding_rate_gate(run, gates.max_rate))
    if gates.max_seed_rate is not None:
        results.append(seed_rate_gate(run, gates.max_seed_rate))
    if gates.max_accuracy_drop is not None:
        results.append(accuracy_gate(run, gates.max_accuracy_drop))
    if gates.min_coverage is not None:
        results.append(run_coverage_gate(run.info, gates.min_coverage))
    if gates.min_proved is not None:
        results.append(proved_gate(run.info, gates.min_proved))
    return results + against_baseline(run, baseline) if baseline else results


def _without_repeats(run: RunData) -> RunData | None:
    """Gives the run as if it had had each distinct seed once, if that is another run and all its seeds are judged."""
    logs = run.logs
    kept = {index: record for index, record in logs.seeds.items() if not record.repeat}
    if len(kept) in (0, len(logs.seeds)) or len(logs.seeds) < run.info.extent.seeds:
        return None
    logs = replace(
        logs,
        seeds=kept,
        findings={name: finding for name, finding in logs.findings.items() if finding.seed_index in kept},
        misses={job: miss for job, miss in logs.misses.items() if miss.seed_index in kept},
        proofs={job: proof for job, proof in logs.proofs.items() if proof.seed_index in kept},
    )
    seeds = run.info.seeds.model_copy(update={"count": len(kept)})
    info = run.info.model_copy(update={"seeds": seeds, "shard": None})
    add_up(info, logs)
    return RunData(info, logs, run.storage)
