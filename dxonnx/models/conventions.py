"""Works out the scale that each model wants its images in, if the config is silent. No other module guesses one."""

import hashlib
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.events import Listener, Note, Progress
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Sample, rows_of
from dxonnx.inputs.types import input_type
from dxonnx.model_files.descriptions.base import IMAGENET_SCALE
from dxonnx.models.adapters.base import Adapter
from dxonnx.models.descriptions import scale_of
from dxonnx.models.model import NO_SCALE, Model
from dxonnx.models.requirements import image_shape
from dxonnx.runtimes.base import Runtime
from dxonnx.tasks.base import Task
from dxonnx.tasks.outputs import softmax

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
_OTHER_ANSWERS = 0.1
"""A scale that changes no more of a model's answers than this tests much the same model."""
_CLEARLY_BETTER = 0.15
"""How much more of an old model's answers another scale has to give, to be more than luck on few seeds."""
_MOST_KEPT_VALUES = 250_000
"""Of one model's outputs on a sample, at one scale."""

_trials: WeakKeyDictionary[Runtime, dict[Hashable, list[Array]]] = WeakKeyDictionary()
"""For as long as each runtime lives, what `_raws` has asked it."""

Scales = dict[str, dict[str, Any]]
"""Input scales by name, each as the settings that feed a model so."""


def _white_to_scale(adapter: Adapter) -> float | None:
    """Gives the seeds' value of white, if they are pixels whose scale for this model is still open."""
    settings = adapter.settings
    if (settings.divide, settings.mean, settings.std) != (None, None, None) or adapter.form.saved_as.get(
        "preprocessed"
    ):
        return None
    takes_images = image_shape(adapter.preprocessor.spec, settings) is not None
    return input_type(adapter.form).white_level(model_takes_images=takes_images)


def _described(owner: Adapter, adapter: Adapter) -> Scales:
    """Gives the scale in `owner`'s description, if `adapter` can feed so. An integer input scales its pixels itself."""
    white = _white_to_scale(adapter)
    shapes = [image_shape(each.preprocessor.spec, each.settings) for each in (owner, adapter)]
    if white is None or not (shapes[0] and shapes[1]) or shapes[0][2] != shapes[1][2]:
        return {}
    options = scale_of(owner.file, white)
    for own in options.values():
        if "int" in adapter.preprocessor.spec.dtype and (own["divide"] != white / 255 or "mean" in own):
            return {}
        if adapter.settings.channels:
            own.pop("channels", None)
    return options


def conventions(adapter: Adapter, classes: int) -> Scales:
    """Gives the usual scales by name, the default first, or none where there is nothing to choose."""
    shape = image_shape(adapter.preprocessor.spec, adapter.settings)
    white = _white_to_scale(adapter)
    if white is None:
        return {}
    if described := _described(adapter, adapter):
        return described
    if "int" in adapter.preprocessor.spec.dtype:
        return {RAW: {"divide": white / 255, "mean": 128.0 if adapter.preprocessor.spec.dtype == "int8" else None}}
    options: Scales = {
        UNIT: {"divide": white},
        RAW: {"divide": white / 255},
        "-1 to 1": {"divide": white, "mean": 0.5, "std": 0.5},
    }
    grid = input_type(adapter.form).pixel_grid
    if grid is None or ((shape and shape[2]) or grid[2]) != 3:
        return options | {"MNIST's mean and std": {"divide": white, "mean": 0.1307, "std": 0.3081}}
    options[IMAGENET] = {"divide": white, "mean": IMAGENET_SCALE.mean, "std": IMAGENET_SCALE.std}
    if classes in _IMAGENET_CLASSES:
        caffe = {"divide": white / 255, "mean": (103.939, 116.779, 123.68), "channels": "bgr"}
        return {IMAGENET: options[IMAGENET], **options, "Caffe's BGR less the mean": caffe}
    cifar = {"divide": white, "mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)}
    return options | {"CIFAR-10's mean and std": cifar}


def default_convention(adapter: Adapter) -> dict[str, Any]:
    """Gives the settings of the likeliest scale, before anything is known of the outputs."""
    return next(iter(conventions(adapter, classes=0).values()), {})


def _entropy(predicted: Array, classes: int) -> float:
    """Gives the entropy of the predicted classes, as a share of the most that there can be."""
    shares = np.bincount(predicted) / len(predicted)
    return -sum(p * math.log(p) for p in shares if p) / math.log(max(min(classes, len(predicted)), 2))


def _cohens_kappa(first: Array, second: Array, classes: int) -> float:
    chance = np.bincount(first, minlength=classes) @ np.bincount(second, minlength=classes) / len(first) ** 2
    return 0.0 if chance > 1 - 1e-9 else float(((first == second).mean() - chance) / (1 - chance))


def _weighted_kappa(predicted: Array, others: Sequence[Array], classes: int) -> float:
    """Gives the agreement beyond chance, times the spread of the classes: models fed wrongly agree on one class."""
    spread = _entropy(predicted, classes)
    return float(np.mean([_cohens_kappa(predicted, o, classes) * min(spread, _entropy(o, classes)) for o in others]))


def _pick(scores: Mapping[str, float], seeds: int) -> str:
    """Names the best, unless the default is nearly as good."""
    best = max(scores, key=lambda name: scores[name])
    default = next(iter(scores))
    return default if scores[default] >= scores[best] - max(_CLOSE, min(2 / seeds, _MOST_SLACK)) else best


def _as_good_as(pick: str, ratings: Mapping[str, float], seeds: int) -> list[str]:
    """Names the scales whose ratings are below that of `pick` by no more than chance explains."""
    slack = max(_CLOSE, min(seeds**-0.5, _MOST_SLACK))
    return [name for name, rating in ratings.items() if rating >= ratings[pick] - slack]


def _pick_together(rated: Sequence[Mapping[str, float]], seeds: int) -> list[str]:
    """Picks for each model. Those that could swap picks share one, so that chance doesn't feed copies differently."""
    picks = [_pick(own, seeds) for own in rated]
    suits = [_as_good_as(pick, ratings, seeds) for ratings, pick in zip(rated, picks, strict=True)]

    def shared(index: int) -> str:
        peers = [i for i in range(len(rated)) if picks[i] in suits[index] and picks[index] in suits[i]]
        names = [name for name in rated[index] if any(picks[i] == name for i in peers)]
        return _pick({name: float(np.mean([rated[i].get(name, -math.inf) for i in peers])) for name in names}, seeds)

    return [shared(index) for index in range(len(rated))]


def _by_agreement(answers: Sequence[Mapping[str, Array]], classes: int) -> list[str]:
    """Picks for each model the scale at which it agrees best with the others."""

    def ratings(index: int, chosen: Sequence[str]) -> dict[str, float]:
        others = [answers[other][name] for other, name in enumerate(chosen) if other != index]
        return {name: _weighted_kappa(predicted, others, classes) for name, predicted in answers[index].items()}

    def climb(start: str) -> list[str]:
        chosen = [start if start in own else next(iter(own)) for own in answers]
        for index in [*range(len(answers))] * 2:
            rated = ratings(index, chosen)
            chosen[index] = max(rated, key=lambda name: rated[name])
        return chosen

    def rating(chosen: Sequence[str]) -> float:
        return float(np.mean([ratings(index, chosen)[name] for index, name in enumerate(chosen)]))

    count = len(next(iter(answers[0].values())))
    defaults = [next(iter(own)) for own in answers]
    chosen = max((climb(name) for name in dict.fromkeys(name for own in answers for name in own)), key=rating)
    if _pick({"default": rating(defaults), "best": rating(chosen)}, count) == "default" and len(answers) == 2:
        return defaults
    for index in range(len(answers)):
        chosen[index] = _pick(ratings(index, chosen), count)
    return chosen


def _original_of(models: Sequence[Model], index: int) -> int | None:
    """Gives the index of the first earlier model with the same layers."""
    sizes = models[index].file.weight_sizes
    return next((other for other in range(index) if sizes and models[other].file.weight_sizes == sizes), None)


def _scale_set_for(model: Model) -> str:
    return f"the scale that is set for {model.name}"


def _set_for_twins(models: Sequence[Model], copy: Model) -> Scales:
    """Gives the scales that the config gives to models with the same layers."""
    scales = {}
    for model in models:
        own = model.settings.model_dump(include={"divide", "mean", "std"}, exclude_none=True)
        if own and model.file.weight_sizes and model.file.weight_sizes == copy.file.weight_sizes:
            scales[_scale_set_for(model)] = own | {"channels": copy.settings.channels or model.settings.channels}
    return scales


def _feed_copies_alike(
    models: Sequence[Model], answers: Sequence[Mapping[str, Array]], chosen: list[str], reasons: list[str], task: Task
) -> None:
    """Changes `chosen` so that a copy is fed as its original, wherever it works so.

    A scale of its own can hide a copy's fault: pixels 255 times as large drown a broken bias.
    """
    for index, copy in enumerate(models):
        original = _original_of(models, index)
        if original is None or chosen[original] == chosen[index] or len(answers[index]) < 2:
            continue
        shared = chosen[original]
        if shared in answers[index]:
            said = answers[index][shared], answers[original][shared]
            likeness = _cohens_kappa(*said, task.class_count) if task.class_count else task.labels.fit(*said)
            if likeness >= _LEAST_LIKENESS:
                reasons[index] = f"as {models[original].name} is, though {chosen[index]} suits it better"
                chosen[index] = shared
                continue
        copy.scale_choice = "apart"


@dataclass(frozen=True)
class ScaleChooser:
    """Configures models with the convention that does best on a sample of the seeds, and says which."""

    sample: Sample
    labels: Array | None
    """The sample's, with NaN for a seed that has none."""
    task: Task
    on_event: Listener

    def choose(self, models: Sequence[Model]) -> None:
        """Goes by the labels, else by the models' agreement, else takes the default."""
        options = [self._options(model, models) for model in models]
        if not any(options):
            return
        can_compare = len(models) > 1 and self.task.class_count and len(self.sample[0]) >= _FEWEST_TO_COMPARE
        has_evidence = self._labels_differ if self.labels is not None else can_compare
        if has_evidence and not all(_described(model.adapter, model.adapter) for model in models):
            answers = self._answers(models, options)
            if self._labels_differ:
                chosen = _pick_together([self._label_fits(said) for said in answers], len(self._truth))
            else:
                chosen = _by_agreement(answers, self.task.class_count)
            reasons = ["by the labels" if self._labels_differ else "by the models' agreement"] * len(models)
            _feed_copies_alike(models, answers, chosen, reasons, self.task)
        else:
            chosen = [self._first_that_responds(*pair) for pair in zip(models, options, strict=True)]
            reasons = ["a guess"] * len(models)
        for choice in zip(models, options, chosen, reasons, strict=True):
            self._apply(*choice)

    def choose_for_original(self, model: Model) -> None:
        """Goes by the labels, else by how well each scale fits, and keeps those as good in `other_scales`."""
        options = self._options(model, [model])
        if len(options) < 2:
            self.choose([model])
            return
        if self._labels_differ:
            rated = self._label_fits(self._answers([model], [options])[0])
            chosen = _pick(rated, len(self._truth))
            fitting = _as_good_as(chosen, rated, len(self._truth))
        else:
            fitting = _likely_scales(model, options, self.sample, self.task)
            chosen = fitting[0]
        model.other_scales = {name: options[name] for name in fitting if name != chosen}
        self._apply(model, options, chosen, "by the labels" if self._labels_differ else "a guess")

    @property
    def _truth(self) -> Array:
        return np.zeros(0) if self.labels is None else self.labels[~np.isnan(self.labels)]

    @property
    def _labels_differ(self) -> bool:
        return len(set(self._truth)) > 1

    def _options(self, model: Model, models: Sequence[Model]) -> Scales:
        """Gives the usual scales, after the other models' own: a copy often travels without its original's files."""
        usual = conventions(model.adapter, self.task.class_count)
        if _described(model.adapter, model.adapter):
            return usual
        offered = {name: scale for other in models for name, scale in _described(other.adapter, model.adapter).items()}
        return (_set_for_twins(models, model) if len(usual) > 1 else {}) | offered | usual

    def _answers(self, models: Sequence[Model], options: Sequence[Scales]) -> list[dict[str, Array]]:
        """Gives each model's answers on the sample, at each of its scales."""
        answers: list[dict[str, Array]] = []
        for model, scales in zip(models, options, strict=True):
            self.on_event(Progress("trying input scales", len(answers), len(models)))
            tried = {name: model.rescaled(scale) for name, scale in scales.items()} or {_scale_set_for(model): model}
            answers.append({name: _top_answers(fed, self.sample, self.task) for name, fed in tried.items()})
        return answers

    def _label_fits(self, answers: Mapping[str, Array]) -> dict[str, float]:
        assert self.labels is not None
        return {name: self.task.labels.fit(said[~np.isnan(self.labels)], self._truth) for name, said in answers.items()}

    def _first_that_responds(self, model: Model, options: Scales) -> str:
        """Names the default, unless it leaves the model one output for all seeds, as too small a scale can for int8."""
        few = rows_of(self.sample, slice(_PROBE_ROWS))
        for name, scale in options.items():
            if np.ptp(np.nan_to_num(model.rescaled(scale).scores(*few)), axis=0).any():
                return name
        return next(iter(options), "")

    def _apply(self, model: Model, options: Scales, name: str, reason: str) -> None:
        if not options:
            return
        if len(options) > 1:
            model.guessed = not self._labels_differ
            model.scale_choice = model.scale_choice or "own"
        elif (stated := model.file.description.scale) and _described(model.adapter, model.adapter):
            reason = f"as {stated.origin} says"
        else:
            reason = "by its input type"
        model.configure(**options[name])
        self.on_event(Note(f"{model.name} is fed {name} ({reason}).", routine=not model.guessed))


def feed_like_original(original: Model, copy: Model) -> None:
    """Gives a copy its original's scale. One that needs another is another model, unless its input's type says so."""
    first, second = (model.file.description.scale for model in (original, copy))
    if first and second and first.value != second.value:
        # It ships with a scale of its own, and is tested as it will be fed.
        return
    given = copy.settings
    scale = set(NO_SCALE)
    whole = ["int" in model.preprocessor.spec.dtype for model in (original, copy)]
    if not given.model_dump(include=scale, exclude_none=True) and whole[0] == whole[1]:
        inherited = original.settings.model_dump(include={*scale, "channels"}, exclude_none=True)
        copy.configure(**inherited | {"channels": given.channels or inherited.get("channels")})
        copy.guessed = original.guessed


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
    share = task.labels.fit(_top_answers(model, sample, task), old)
    options = conventions(model.rescaled(given.model_dump(include=set(NO_SCALE))).adapter, task.class_count)
    rated = {
        name: task.labels.fit(_top_answers(model.rescaled(scale), sample, task), old) for name, scale in options.items()
    }
    best = max(rated, key=lambda name: rated[name], default=None)
    if best is None or rated[best] <= share + _CLEARLY_BETTER:
        return None, share
    model.configure(**NO_SCALE | options[best])
    return best, rated[best]


def _raws(model: Model, sample: Sample) -> list[Array] | None:
    """Gives a model's raw outputs on a sample, or None where they are too large to keep.

    They are kept, since the choice of a scale and the doubts about it both try every usual one.
    """
    inputs, extras = sample
    if extras or inputs.dtype == object or len(inputs) * model.output_size > _MOST_KEPT_VALUES:
        return None
    digest = hashlib.sha256(inputs.tobytes()).digest()
    scale = model.settings.model_dump_json(include={*NO_SCALE, "channels"})
    key = scale, model.adapter.alter_feed, tuple(model.outputs), inputs.shape, digest
    kept = _trials.setdefault(model.runtime, {})
    if key not in kept:
        kept[key] = model.raw(*sample)
    return kept[key]


def _scores(model: Model, sample: Sample) -> Array:
    raws = _raws(model, sample)
    return model.scores(*sample) if raws is None else model.scores_of(raws, sample[0])


def _top_answers(model: Model, sample: Sample, task: Task) -> Array:
    return task.labels.top_answers(np.nan_to_num(_scores(model, sample)))


def _likely_scales(model: Model, options: Scales, sample: Sample, task: Task) -> list[str]:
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
        raw = (_raws(model, few) or model.raw(*few, outputs=[output]))[0]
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
