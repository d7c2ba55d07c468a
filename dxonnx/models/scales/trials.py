"""Runs one model at several input scales, and tells which of them may be its own."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Sample, rows_of
from dxonnx.models.model import NO_SCALE, Model
from dxonnx.models.scales.conventions import RAW, Scales, conventions
from dxonnx.tasks.base import Task
from dxonnx.tasks.outputs import softmax

_WEIGHED_ROWS = 48
_AS_WELL = 0.93
_CLEARLY_WORSE = 0.6
"""As shares of the information that a classifier's answers hold at its best scale."""
_BLIND = 0.05
_VARIED = 0.5
"""As shares of the most information: answers that hardly tell the seeds apart, and answers of many sure classes."""
_NEARLY = 0.98
_OVERDRIVEN = 40
"""In logits. No trained classifier's top class is typically this far ahead."""
_OTHER_ANSWERS = 0.1
"""A scale that changes no more of a model's answers than this tests much the same model."""
_CLEARLY_BETTER = 0.15
"""How much more of an old model's answers another scale has to give, to be more than luck on few seeds."""


def rival_scale(model: Model, sample: Sample, task: Task) -> str | None:
    """Names a usual scale that fits the seeds as well as a model's guessed one, and gives it other answers."""
    usual = conventions(model.rescaled({}).adapter, task.class_count)
    rivals = list(usual)
    if task.class_count and (own := _ScaleFit.of(model, sample, task)):
        information = _contenders(_fits(model, usual, sample, task), own)
        rivals = [name for name, held in information.items() if held >= _AS_WELL * own.information]
    scores = _scores(model, sample)
    for name in rivals:
        other = _scores(model.rescaled(usual[name]), sample)
        works = not (np.isnan(other).any() or task.symptoms(other[:, None], None))
        if works and task.judge(np.stack([scores, other], axis=1)).found.mean() > _OTHER_ANSWERS:
            return name
    return None


def match_old_answers(
    model: Model, given: ModelSettings, sample: Sample, old: Array, task: Task
) -> tuple[str | None, float]:
    """Feeds a new model at another scale than it inherited, where that gives far more of the `old` model's answers.

    Gives that scale's name, if there is one, and the share of the old answers that the model gives.
    """
    share = task.labels.fit(top_answers(model, sample, task), old)
    options = conventions(model.rescaled(given.model_dump(include=set(NO_SCALE))).adapter, task.class_count)
    rated = {
        name: task.labels.fit(top_answers(model.rescaled(scale), sample, task), old) for name, scale in options.items()
    }
    best = max(rated, key=lambda name: rated[name], default=None)
    if best is None or rated[best] <= share + _CLEARLY_BETTER:
        return None, share
    model.configure(**NO_SCALE | options[best])
    return best, rated[best]


def _scores(model: Model, sample: Sample) -> Array:
    return model.scores_of(model.raw_on_sample(sample), sample[0]) if model.keeps(sample) else model.scores(*sample)


def top_answers(model: Model, sample: Sample, task: Task) -> Array:
    return task.labels.top_answers(np.nan_to_num(_scores(model, sample)))


def likely_scales(model: Model, options: Scales, sample: Sample, task: Task) -> list[str]:
    """Names the scales that may be one model's own, the likeliest first. The default is one if it works at all."""
    fits = _fits(model, options, sample, task)
    if not fits:
        return list(options)[:1]
    default, usual = next(iter(fits.items()))
    information = {default: usual.information} | _contenders(fits, usual)
    best = max(information, key=lambda name: information[name])
    chosen = default if usual.information >= _CLEARLY_WORSE * information[best] else best
    others = [name for name, held in information.items() if held >= _AS_WELL * information[chosen]]
    return list(dict.fromkeys([chosen, *others, default]))


def _fits(model: Model, options: Scales, sample: Sample, task: Task) -> dict[str, "_ScaleFit"]:
    """Measures each scale at which the model works at all."""
    fits = {name: _ScaleFit.of(model.rescaled(scale), sample, task) for name, scale in options.items()}
    return {name: fit for name, fit in fits.items() if fit}


def _contenders(fits: Mapping[str, "_ScaleFit"], usual: "_ScaleFit") -> dict[str, float]:
    """Gives the information of each scale whose figure can be held against that of the `usual` one."""
    # Pixels 255 times too large make any classifier sure, which would pass for a good fit.
    trusts_raw = usual.information <= _BLIND and usual.sureness <= _AS_WELL
    # Seeds of one class hold no information at the right scale, and some at a wrong one, which makes a model unsure.
    return {
        name: fit.information
        for name, fit in fits.items()
        if (name != RAW or trusts_raw) and (fit.sureness >= _NEARLY * usual.sureness or fit.information >= _VARIED)
    }


class _ScaleFit(NamedTuple):
    """Says how well a model does at one scale. One that is fed wrongly tells the seeds apart less well."""

    information: float
    """The mutual information of seeds and classes, as a share of the most that there can be."""
    sureness: float
    """The mean probability of the top class."""

    @classmethod
    def of(cls, model: Model, sample: Sample, task: Task) -> "_ScaleFit | None":
        """Gives None if the model overflows or has one output for all seeds. Without classes, all scales tie."""
        count = len(sample[0])
        few = rows_of(sample, np.linspace(0, count - 1, min(count, _WEIGHED_ROWS)).astype(np.intp))
        output = model.outputs[0]
        raw = (model.raw_on_sample(few) if model.keeps(few) else model.raw(*few, outputs=[output]))[0]
        scores = output.head.scores(raw, model.name)
        if np.isnan(scores).any() or not np.ptp(scores, axis=0).any():
            return None
        logits = model.loss_on(task.parts[0], output, raw).class_logits(scores)
        if logits is None:
            return cls(1, 1)
        if np.median(np.ptp(np.sort(logits, axis=1)[:, -2:], axis=1)) > _OVERDRIVEN:
            return cls(0, 0)
        shares = softmax(logits)
        information = _nats(shares.mean(axis=0)) - _nats(shares).mean()
        return cls(float(information / math.log(max(min(logits.shape), 2))), float(shares.max(axis=1).mean()))


def _nats(shares: Array) -> Array:
    """Gives the entropy of each distribution along the last axis."""
    return np.asarray(-(shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=-1))
