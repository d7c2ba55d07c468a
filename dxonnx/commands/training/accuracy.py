"""Measures a model on labelled samples, and judges whether retraining has kept its accuracy."""

import math

import numpy as np

from dxonnx.commands.training.trainer import Samples
from dxonnx.inputs.form import Array
from dxonnx.models.model import Model
from dxonnx.rates import Interval
from dxonnx.runs.records import GateResult
from dxonnx.tasks.base import Task
from dxonnx.text import counted

_SCORED_AT_ONCE = 64
"""Few enough samples that large images take little memory."""
_Z = 1.96
"""For a 95% interval."""
_ACCURACY_SLACK = 0.01
_ERROR_SLACK = 0.05
"""No sample can show that a drop is exactly 0. Its interval may reach this far past the limit."""
_FEWEST_ERRORS = 30
"""The spread of fewer squared errors says too little to give an interval."""


def sample_scores(model: Model, task: Task, samples: Samples) -> Array:
    """Gives the task's metric on each sample by itself: 1 or 0 for a classifier, and a regressor's squared error."""
    rows = np.arange(min(len(samples.inputs), 2))
    model.try_out(samples.inputs.take(rows), samples.inputs.take_extras(rows))
    parts = np.array_split(samples.rows, math.ceil(len(samples.rows) / _SCORED_AT_ONCE))
    scores = np.concatenate([model.scores(samples.inputs.take(p), samples.inputs.take_extras(p)) for p in parts])
    pairs = zip(
        task.labels.top_answers(np.nan_to_num(scores))[:, None], samples.labels[samples.rows, None], strict=True
    )
    return np.array([task.labels.evaluate(answer, label) for answer, label in pairs])


def drop_gate(task: Task, before: Array, after: Array, limit: float) -> GateResult:
    """Holds two models' `sample_scores` on held-out data to `limit`."""
    if task.class_count:
        drop, (low, high) = _accuracy_drop(before, after)
        what, slack = "the drop in accuracy", _ACCURACY_SLACK
    else:
        drop, (low, high) = _error_rise(before, after)
        what, slack = "the rise in mean squared error", _ERROR_SLACK
    passed = drop <= limit and high <= limit + slack
    detail = f"{what} is {drop:.2%} on {counted(len(before), 'held-out sample')}"
    if drop > limit:
        detail += f", above the limit of {limit:.2%}"
    elif passed:
        detail += f", and at most {high:.2%} with 95% confidence"
    else:
        detail += f", which are too few to rule out {limit + slack:.2%}. Pass more with --test"
    return GateResult(
        name="max_accuracy_drop",
        passed=passed,
        settled=passed or drop > limit,
        value=drop,
        limit=limit,
        interval=(low, high) if math.isfinite(high) else None,
        detail=detail,
    )


def _accuracy_drop(before: Array, after: Array) -> tuple[float, Interval]:
    """Gives the drop and Bonett and Price's interval for it, which stays wide where no answer has changed."""
    lost, gained = int(np.sum(before > after)), int(np.sum(before < after))
    count = len(before) + 2
    middle = (lost - gained) / count
    reach = _Z * math.sqrt(((lost + gained + 2) / count - middle**2) / count)
    return (lost - gained) / len(before), (max(middle - reach, -1), min(middle + reach, 1))


def _error_rise(before: Array, after: Array) -> tuple[float, Interval]:
    """Gives the rise in error and its interval, as shares of the error before."""
    rises = (after - before) / max(before.mean(), np.finfo(np.float32).tiny)
    rise = float(rises.mean())
    reach = _Z * float(rises.std(ddof=1)) / math.sqrt(len(rises)) if len(rises) >= _FEWEST_ERRORS else math.inf
    return rise, (rise - reach, rise + reach)
