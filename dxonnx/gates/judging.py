"""Holds a run to the gates that it was given."""

import os
from collections.abc import Mapping
from typing import Any

from dxonnx.config import Config, override
from dxonnx.config.settings import GateSettings
from dxonnx.errors import ConfigError
from dxonnx.gates.accuracy import accuracy_gate
from dxonnx.gates.baseline import against_baseline
from dxonnx.gates.coverage import check_measurable, named_criteria, run_coverage_gate
from dxonnx.gates.rates import finding_rate_gate, seed_rate_gate
from dxonnx.gates.scales import unless_scaled_apart
from dxonnx.runs.records import GateResult, RunInfo
from dxonnx.runs.run import RunData, read_run
from dxonnx.runs.stored_task import task_of


def read_gates(values: Mapping[str, Any]) -> GateSettings:
    given = {key: getattr(x, "folder", None) or x for key, x in values.items()}
    plain = {key: os.fspath(x) if isinstance(x, os.PathLike) else x for key, x in given.items()}
    return override(Config(), "gates", **plain).gates


def check_usable(gates: GateSettings, info: RunInfo, has_labels: bool) -> None:
    """Refuses a gate that could never be judged."""
    if gates.max_accuracy_drop is not None and not (has_labels and task_of(info).class_count and info.models[1:]):
        problem = "--max-accuracy-drop needs two or more classifiers, and seeds with labels."
        raise ConfigError(problem, "Put images in a folder for each class, or name the label with `input.label`.")
    if gates.min_coverage is None:
        return
    check_measurable(named_criteria(info))
    if not any(model.gradients or model.trees for model in info.models):
        raise ConfigError("--min-coverage needs a model with neurons or trees, and these have none.", "Leave it out.")


def judge_gates(run: RunData, gates: GateSettings) -> list[GateResult]:
    info = run.info
    check_usable(gates, info, info.totals.accuracy is not None or not info.totals.seeds)
    results = []
    if gates.max_rate is not None:
        results.append(finding_rate_gate(run, gates.max_rate))
    if gates.max_seed_rate is not None:
        results.append(seed_rate_gate(run, gates.max_seed_rate))
    if gates.max_accuracy_drop is not None:
        results.append(accuracy_gate(run, gates.max_accuracy_drop))
    if gates.min_coverage is not None:
        results.append(run_coverage_gate(info, gates.min_coverage))
    if gates.baseline is None:
        return unless_scaled_apart(results, info, None)
    baseline = read_run(gates.baseline)
    return unless_scaled_apart(results + against_baseline(run, baseline), info, baseline.info)
