"""Finds what a few seeds show of a model that can't be trusted, or is fed wrongly."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.error import ErrorMeter
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet
from dxonnx.models.output_tasks import label_mismatches
from dxonnx.tasks.base import Task

_BATCH_EFFECT = 0.02
"""As a share of an output's size. Half precision moves it by less than this with the batch."""
_FEWEST_SEEDS = 20
_NEARLY_ALL = 0.99
_FAR_APART = 0.3
"""As a share of an output's spread. No rounding moves a float copy's scores so far."""
_ROUNDING = 1e-6
"""As a share of a score: how far another batch may move it."""


def refuse_random(model_set: ModelSet) -> None:
    """Raises `ModelError` for a model that answers differently when it is asked twice."""
    for model in (each for each in model_set.models if each.is_random):
        problem = f"{model.name} answers differently when it is asked twice about one input, so no finding would hold."
        raise ModelError(problem, "Export it in inference mode, without dropout or noise.")


def depends_on_batch(model: Model) -> bool:
    """Tells whether a model's outputs move with the batch by more than its way of computing explains."""
    return model.batch_effect > _BATCH_EFFECT and not model.adapter.scales_by_batch


def warn_of_symptoms(model_set: ModelSet, on_event: Listener) -> None:
    """Warns of models that depend on the batch, are identical, or seem to be fed or exported wrongly."""
    scores = model_set.sample_scores
    for model in filter(depends_on_batch, model_set.models):
        moved = f"its outputs move by {model.batch_effect:.0%} of their size"
        advice = "Each input is judged alone here. `dxonnx diff` fails a copy for it."
        on_event(Caution(f"The answers of {model.name} depend on the batch: {moved}. {advice}"))
    for (i, first), (j, second) in itertools.combinations(enumerate(model_set.models), 2):
        if np.array_equal(scores[:, i], scores[:, j]) and not (depends_on_batch(first) or depends_on_batch(second)):
            on_event(Caution(f"{first.name} and {second.name} give identical outputs. Are they one model?"))
    for unlike in unlike_scores(model_set):
        differ = f"The scores of {unlike.models} differ far more than their answers"
        size = f"by {unlike.error:.2g} times the spread of {unlike.task.choice.output!r}"
        on_event(Caution(f"{differ}: {size}. If one is a copy of the other, run `dxonnx diff`."))
    for index, symptom in model_set.task.symptoms(scores, model_set.labels).items():
        on_event(Caution(f"{model_set.models[index].name} {symptom}."))


class UnlikeScores(NamedTuple):
    """Names an output on which two models give the same answers with very different scores."""

    models: str
    """The two models' names."""
    task: Task
    error: float


def unlike_scores(model_set: ModelSet) -> Iterator[UnlikeScores]:
    """Yields the outputs on which a copy keeps every answer with far other scores, as after a second softmax."""
    if len(model_set.sample_scores) < _FEWEST_SEEDS:
        return
    for (i, first), (j, second) in itertools.combinations(enumerate(model_set.models), 2):
        if first.file.layer_count != second.file.layer_count or first.file.quantized or second.file.quantized:
            continue
        if model_set.task.judge(model_set.sample_scores[:, [i, j]]).found.mean() > 1 - _NEARLY_ALL:
            continue
        for index, task in enumerate(model_set.task.parts):
            meter = ErrorMeter(task, first.outputs[index], second.outputs[index], like_scales=True)
            meter.add(model_set.sample_outputs[i][index], model_set.sample_outputs[j][index])
            error = meter.result()
            if error and task.fidelity.gives_amounts and error.worst > _FAR_APART:
                yield UnlikeScores(f"{first.name} and {second.name}", task, error.worst)


def is_constant(model_set: ModelSet, index: int, seeds: Seeds) -> bool:
    """Tells whether a model gives one output on all the seeds, though they differ."""
    model = model_set.models[index]
    first = model_set.sample_scores[0, index]
    if not (model_set.sample_scores[:, index] == first).all():
        return False
    distinct = seeds.distinct()
    batches = np.array_split(distinct, math.ceil(len(distinct) / len(model_set.sample_rows)))
    return len(distinct) > 1 and all(
        np.allclose(model.scores(seeds.take(rows), seeds.take_extras(rows)), first, rtol=_ROUNDING, atol=0)
        for rows in batches
    )


def contradicts_own_label(model_set: ModelSet, index: int, seeds: Seeds) -> bool:
    """Tells whether a model also gives a label, which is not compared and doesn't follow from the scores that are."""
    model = model_set.models[index]
    labels = [output for output in model.own_labels if "label" in output.name.lower()]
    if not labels or model.settings.cutoff or model.settings.labels or model.outputs[0].is_label:
        return False
    rows = model_set.sample_rows
    outputs = model.raw(seeds.take(rows), seeds.take_extras(rows), alone=True, outputs=model.all_outputs)
    raws = dict(zip(model.all_outputs, outputs, strict=True))
    return any(label_mismatches(raws[output], model.outputs, raws) for output in labels)
