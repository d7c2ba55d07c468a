"""Works out the scale that each model wants its images in, where the config is silent."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dxonnx.events import Listener, Note, Progress
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.inputs.types import input_type
from dxonnx.models.described import scale_of
from dxonnx.models.model import Model
from dxonnx.models.requirements import image_shape
from dxonnx.tasks.base import Task

UNIT = "0 to 1"
RAW = "0 to 255"
IMAGENET = "ImageNet's mean and std"
_CLOSE = 0.05
"""Two conventions whose ratings are within this do equally well."""
_MOST_SLACK = 0.25
"""Few seeds widen that, but never so far that a wrong scale would pass."""
_FEWEST_TO_COMPARE = 5
"""With fewer seeds, models agree or differ by chance."""
_PROBE_ROWS = 8
"""Enough seeds to see whether a model's output moves at all."""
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
_IMAGENET_CLASSES = (1000, 1001)
"""Without a class for the background, and with one."""
_LEAST_LIKENESS = 0.5
"""A copy that agrees with its original by less than this, beyond chance, doesn't work at that scale."""


def _white_to_scale(model: Model, form: InputSpec) -> float | None:
    """The seeds' value of white, if they are pixels whose scale for this model is still open."""
    settings = model.settings
    if (settings.divide, settings.mean, settings.std) != (None, None, None) or form.saved_as.get("preprocessed"):
        return None
    takes_images = image_shape(model.preprocessor.spec, settings) is not None
    return input_type(form).white_level(model_takes_images=takes_images)


def _described(owner: Model, model: Model, form: InputSpec) -> dict[str, dict[str, Any]]:
    """The scale in `owner`'s description, if `model` can be fed so. An integer input scales its pixels itself."""
    top = _white_to_scale(model, form)
    shapes = [image_shape(each.preprocessor.spec, each.settings) for each in (owner, model)]
    if top is None or not (shapes[0] and shapes[1]) or shapes[0][2] != shapes[1][2]:
        return {}
    options = scale_of(owner.file, top)
    for own in options.values():
        if "int" in model.preprocessor.spec.dtype and (own["divide"] != top / 255 or "mean" in own):
            return {}
        if model.settings.channels:
            own.pop("channels", None)
    return options


def conventions(model: Model, form: InputSpec, classes: int) -> dict[str, dict[str, Any]]:
    """The settings to try by name, the default first. Empty where there is nothing to choose."""
    shape = image_shape(model.preprocessor.spec, model.settings)
    top = _white_to_scale(model, form)
    if top is None:
        return {}
    if described := _described(model, model, form):
        return described
    if "int" in model.preprocessor.spec.dtype:
        return {RAW: {"divide": top / 255, "mean": 128.0 if model.preprocessor.spec.dtype == "int8" else None}}
    options: dict[str, dict[str, Any]] = {
        UNIT: {"divide": top},
        RAW: {"divide": top / 255},
        "-1 to 1": {"divide": top, "mean": 0.5, "std": 0.5},
    }
    grid = input_type(form).pixel_grid
    if grid is None or ((shape and shape[2]) or grid[2]) != 3:
        return options | {"MNIST's mean and std": {"divide": top, "mean": 0.1307, "std": 0.3081}}
    options[IMAGENET] = {"divide": top, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    if classes in _IMAGENET_CLASSES:
        caffe = {"divide": top / 255, "mean": (103.939, 116.779, 123.68), "channels": "bgr"}
        return {IMAGENET: options[IMAGENET], **options, "Caffe's BGR less the mean": caffe}
    cifar = {"divide": top, "mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)}
    return options | {"CIFAR-10's mean and std": cifar}


def default_convention(model: Model, form: InputSpec, classes: int = 0) -> dict[str, Any]:
    return next(iter(conventions(model, form, classes).values()), {})


def _entropy(predicted: Array, classes: int) -> float:
    shares = np.bincount(predicted) / len(predicted)
    return -sum(p * math.log(p) for p in shares if p) / math.log(max(min(classes, len(predicted)), 2))


def _kappa(first: Array, second: Array, classes: int) -> float:
    chance = np.bincount(first, minlength=classes) @ np.bincount(second, minlength=classes) / len(first) ** 2
    return 0.0 if chance > 1 - 1e-9 else float(((first == second).mean() - chance) / (1 - chance))


def _harmony(predicted: Array, others: Sequence[Array], classes: int) -> float:
    """Agreement beyond chance, times the spread of the classes: models fed wrongly agree on one class."""
    spread = _entropy(predicted, classes)
    return float(np.mean([_kappa(predicted, o, classes) * min(spread, _entropy(o, classes)) for o in others]))


def _pick(scores: Mapping[str, float], seeds: int) -> str:
    """The best, unless the default is nearly as good."""
    best = max(scores, key=lambda name: scores[name])
    default = next(iter(scores))
    return default if scores[default] >= scores[best] - max(_CLOSE, min(2 / seeds, _MOST_SLACK)) else best


def _pick_together(rated: Sequence[Mapping[str, float]], seeds: int) -> list[str]:
    """Each model's pick. Models that could swap picks share one, so that chance doesn't feed copies differently."""
    picks = [_pick(own, seeds) for own in rated]
    slack = max(_CLOSE, min(seeds**-0.5, _MOST_SLACK))
    suits = [{name for name in own if own[name] >= own[pick] - slack} for own, pick in zip(rated, picks, strict=True)]

    def shared(place: int) -> str:
        peers = [i for i in range(len(rated)) if picks[i] in suits[place] and picks[place] in suits[i]]
        names = [name for name in rated[place] if any(picks[i] == name for i in peers)]
        return _pick({name: float(np.mean([rated[i].get(name, -math.inf) for i in peers])) for name in names}, seeds)

    return [shared(place) for place in range(len(rated))]


def _by_agreement(answers: Sequence[Mapping[str, Array]], classes: int) -> list[str]:
    def ratings(place: int, chosen: Sequence[str]) -> dict[str, float]:
        others = [answers[other][name] for other, name in enumerate(chosen) if other != place]
        return {name: _harmony(predicted, others, classes) for name, predicted in answers[place].items()}

    def climb(start: str) -> list[str]:
        chosen = [start if start in own else next(iter(own)) for own in answers]
        for place in [*range(len(answers))] * 2:
            rated = ratings(place, chosen)
            chosen[place] = max(rated, key=lambda name: rated[name])
        return chosen

    def rating(chosen: Sequence[str]) -> float:
        return float(np.mean([ratings(place, chosen)[name] for place, name in enumerate(chosen)]))

    count = len(next(iter(answers[0].values())))
    defaults = [next(iter(own)) for own in answers]
    chosen = max((climb(name) for name in dict.fromkeys(name for own in answers for name in own)), key=rating)
    if _pick({"default": rating(defaults), "best": rating(chosen)}, count) == "default" and len(answers) == 2:
        return defaults
    for place in range(len(answers)):
        chosen[place] = _pick(ratings(place, chosen), count)
    return chosen


def _original_of(models: Sequence[Model], place: int) -> int | None:
    """The first model with the same layers."""
    sizes = models[place].file.weight_sizes
    return next((other for other in range(place) if sizes and models[other].file.weight_sizes == sizes), None)


def _scale_set_for(model: Model) -> str:
    return f"the scale that is set for {model.name}"


def _set_for_twins(models: Sequence[Model], copy: Model) -> dict[str, dict[str, Any]]:
    """The scales that the config gives to models with the same layers."""
    scales = {}
    for model in models:
        own = model.settings.model_dump(include={"divide", "mean", "std"}, exclude_none=True)
        if own and model.file.weight_sizes and model.file.weight_sizes == copy.file.weight_sizes:
            scales[_scale_set_for(model)] = own | {"channels": copy.settings.channels or model.settings.channels}
    return scales


def _feed_copies_alike(
    models: Sequence[Model], answers: Sequence[Mapping[str, Array]], chosen: list[str], reasons: list[str], task: Task
) -> None:
    """A scale of its own can hide a copy's fault: pixels 255 times as large drown a broken bias."""
    for place, copy in enumerate(models):
        original = _original_of(models, place)
        if original is None or chosen[original] == chosen[place] or len(answers[place]) < 2:
            continue
        shared = chosen[original]
        if shared in answers[place]:
            said = answers[place][shared], answers[original][shared]
            likeness = _kappa(*said, task.class_count) if task.class_count else task.labels.fit(*said)
            if likeness >= _LEAST_LIKENESS:
                reasons[place] = f"as {models[original].name} is, though {chosen[place]} suits it better"
                chosen[place] = shared
                continue
        copy.scale_choice = "apart"


def choose_scales(
    models: Sequence[Model],
    form: InputSpec,
    sample: tuple[Array, Extras],
    labels: Array | None,
    task: Task,
    on_event: Listener,
    weigh: bool = False,
) -> None:
    """Configures each model with the convention that does best on the sample, and says which.

    With `weigh`, the one model also gets its `other_scales`.
    """
    classes = task.class_count
    options = [conventions(model, form, classes) for model in models]
    if not any(options):
        return
    origins = [model.file.description.scale if _described(model, model, form) else None for model in models]
    for place, model in enumerate(models):
        if not origins[place]:
            # A copy often travels without its original's files.
            offered = {name: own for other in models for name, own in _described(other, model, form).items()}
            twins = _set_for_twins(models, model) if len(options[place]) > 1 else {}
            options[place] = twins | offered | options[place]
    known = np.zeros(0, bool) if labels is None else ~np.isnan(labels)
    truth = labels[known] if labels is not None and len(set(labels[known])) > 1 else None
    one_class = labels is not None and truth is None
    comparable = len(models) > 1 and classes > 0 and not one_class and len(sample[0]) >= _FEWEST_TO_COMPARE
    reasons = ["a guess"] * len(models)
    fitting: list[str] = []
    if (truth is not None or comparable) and not all(origins):
        answers: list[dict[str, Array]] = []
        for model, own in zip(models, options, strict=True):
            on_event(Progress("trying input scales", len(answers), len(models)))
            tried = own or {_scale_set_for(model): {}}
            answers.append(
                {name: task.labels.top_answers(_scores(model, each, sample)) for name, each in tried.items()}
            )
        if truth is None:
            chosen = _by_agreement(answers, classes)
            reasons = ["by the models' agreement"] * len(models)
        else:
            rated = [{name: task.labels.fit(said[known], truth) for name, said in own.items()} for own in answers]
            chosen = _pick_together(rated, len(truth))
            reasons = ["by the labels"] * len(models)
            slack = max(_CLOSE, min(len(truth) ** -0.5, _MOST_SLACK))
            fitting = [name for name, fit in rated[0].items() if fit >= rated[0][chosen[0]] - slack]
        _feed_copies_alike(models, answers, chosen, reasons, task)
    elif weigh and len(options[0]) > 1:
        fitting = fitting_scales(models[0], options[0], sample, task)
        chosen = fitting[:1]
    else:
        chosen = [_first_that_responds(model, own, sample) for model, own in zip(models, options, strict=True)]
    if weigh and options[0]:
        models[0].other_scales = {name: options[0][name] for name in fitting if name != chosen[0]}
    for model, own, name, why, stated in zip(models, options, chosen, reasons, origins, strict=True):
        if own:
            if len(own) == 1:
                why = f"as {stated.origin} says" if stated else "by its input type"
            model.configure(model.settings.model_copy(update=own[name]))
            model.guessed = truth is None and len(own) > 1
            if len(own) > 1:
                model.scale_choice = model.scale_choice or "own"
            on_event(Note(f"{model.name} is fed {name} ({why})."))


def fitting_scales(
    model: Model, options: Mapping[str, Mapping[str, Any]], sample: tuple[Array, Extras], task: Task
) -> list[str]:
    """Names the scales that may be one model's own, the likeliest first. The default is among them if it works at all.

    A model that is fed wrongly overflows, gives one output for all seeds, or tells them apart less well.
    """
    rows = np.linspace(0, len(sample[0]) - 1, min(len(sample[0]), _WEIGHED_ROWS)).astype(np.intp)
    few = sample[0][rows], {name: values[rows] for name, values in sample[1].items()}
    fits = {}
    for name, scale in options.items():
        output = model.outputs[0]
        (raw,) = model.rescaled(scale).raw(*few, outputs=[output])
        scores = output.head.scores(raw, model.name)
        if not np.isnan(scores).any() and np.ptp(scores, axis=0).any():
            fits[name] = _ScaleFit.of(model.loss_on(task.parts[0], output, raw).class_logits(scores))
    if not fits:
        return list(options)[:1]
    default = next(iter(fits))
    usual = fits[default]
    if default != RAW and (usual.information > _BLIND or usual.sureness > _AS_WELL):
        # Pixels 255 times too large make any classifier sure, which would pass for a good fit.
        fits.pop(RAW, None)
    # Seeds of one class hold no information at the right scale, and some at a wrong one, which makes a model unsure.
    information = {
        name: fit.information
        for name, fit in fits.items()
        if fit.sureness >= _NEARLY * usual.sureness or fit.information >= _VARIED
    }
    best = max(information, key=lambda name: information[name])
    chosen = default if usual.information >= _CLEARLY_WORSE * information[best] else best
    others = [name for name, own in information.items() if own >= _AS_WELL * information[chosen]]
    return list(dict.fromkeys([chosen, *others, default]))


class _ScaleFit(NamedTuple):
    information: float
    """The mutual information of seeds and classes, as a share of the most that there can be."""
    sureness: float
    """The mean probability of the top class."""

    @classmethod
    def of(cls, logits: Array | None) -> "_ScaleFit":
        """Without classes, every scale does equally well."""
        from scipy.special import entr, softmax

        if logits is None:
            return cls(1, 1)
        if np.median(np.ptp(np.sort(logits, axis=1)[:, -2:], axis=1)) > _OVERDRIVEN:
            return cls(0, 0)
        shares = softmax(logits, axis=1)
        information = entr(shares.mean(axis=0)).sum() - entr(shares).sum(axis=1).mean()
        return cls(float(information / math.log(max(min(logits.shape), 2))), float(shares.max(axis=1).mean()))


def _first_that_responds(model: Model, options: Mapping[str, Mapping[str, Any]], sample: tuple[Array, Extras]) -> str:
    """The default, unless it leaves the model with one output for all seeds, as too small a scale can for int8."""
    few = sample[0][:_PROBE_ROWS], {name: values[:_PROBE_ROWS] for name, values in sample[1].items()}
    responsive = (name for name, own in options.items() if np.ptp(_scores(model, own, few), axis=0).any())
    return next(responsive, next(iter(options), ""))


def _scores(model: Model, convention: Mapping[str, Any], sample: tuple[Array, Extras]) -> Array:
    given = model.settings
    model.configure(given.model_copy(update=convention))
    scores = np.nan_to_num(model.scores(*sample))
    model.configure(given)
    return scores
