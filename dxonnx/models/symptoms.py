"""What a few seeds show of a model that can't be trusted, or is fed wrongly."""

import itertools

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener
from dxonnx.models.error import ErrorMeter
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet

_BATCH_EFFECT = 0.02
"""As a share of an output's size. Half precision moves it by less than this with the batch."""
_FEWEST_SEEDS = 20
_NEARLY_ALL = 0.99
_FAR_APART = 0.3
"""Twice the error that `diff` allows a float copy."""


def refuse_random(model_set: ModelSet) -> None:
    for model in (each for each in model_set.models if each.is_random):
        problem = f"{model.name} answers differently when it is asked twice about one input, so no finding would hold."
        raise ModelError(problem, "Export it in inference mode, without dropout or noise.")


def depends_on_batch(model: Model) -> bool:
    """By more than its way of computing explains."""
    return model.batch_effect > _BATCH_EFFECT and not model.scales_by_batch


def warn_of_symptoms(model_set: ModelSet, on_event: Listener) -> None:
    scores = model_set.sample_scores
    for model in filter(depends_on_batch, model_set.models):
        moved = f"its outputs move by {model.batch_effect:.0%} of their size"
        advice = "Each input is judged alone here. `dxonnx diff` fails a copy for it."
        on_event(Caution(f"The answers of {model.name} depend on the batch: {moved}. {advice}"))
    for (i, first), (j, second) in itertools.combinations(enumerate(model_set.models), 2):
        if not np.array_equal(scores[:, i], scores[:, j]):
            _warn_of_unlike_scores(model_set, i, j, on_event)
        elif not (depends_on_batch(first) or depends_on_batch(second)):
            on_event(Caution(f"{first.name} and {second.name} give identical outputs. Are they one model?"))
    for place, symptom in model_set.task.symptoms(scores, model_set.labels).items():
        on_event(Caution(f"{model_set.models[place].name} {symptom}."))


def _warn_of_unlike_scores(model_set: ModelSet, i: int, j: int, on_event: Listener) -> None:
    """A copy can keep every answer and still be broken, as by a second softmax. A search would find nothing."""
    first = model_set.models[i]
    second = model_set.models[j]
    if len(model_set.sample_scores) < _FEWEST_SEEDS or first.file.layer_count != second.file.layer_count:
        return
    if model_set.task.judge(model_set.sample_scores[:, [i, j]]).found.mean() > 1 - _NEARLY_ALL:
        return
    for place, task in enumerate(model_set.task.parts):
        meter = ErrorMeter(task, first.outputs[place], second.outputs[place], like_scales=True)
        meter.add(model_set.sample_outputs[i][place], model_set.sample_outputs[j][place])
        error = meter.result()
        if (
            error
            and task.gives_amounts
            and error.worst > _FAR_APART
            and not (first.file.quantized or second.file.quantized)
        ):
            differ = f"The scores of {first.name} and {second.name} differ far more than their answers"
            advice = "If one is a copy of the other, run `dxonnx diff`."
            on_event(Caution(f"{differ}: by {error.worst:.2g} times the spread of {task.choice.output!r}. {advice}"))
