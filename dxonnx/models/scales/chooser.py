"""Gives each model of a command its input scale, and a copy that of its original."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.events import Listener, Note, Progress
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Sample, rows_of
from dxonnx.models.model import NO_SCALE, Model
from dxonnx.models.scales.conventions import Scales, conventions, described
from dxonnx.models.scales.ratings import (
    LEAST_LIKENESS,
    as_good_as,
    best_by_agreement,
    cohens_kappa,
    pick,
    pick_together,
    slack_for,
)
from dxonnx.models.scales.trials import likely_scales, top_answers
from dxonnx.tasks.base import Task

_FEWEST_TO_COMPARE = 5
"""With fewer seeds, models agree or differ by chance."""
_PROBE_ROWS = 8
"""Enough seeds to see whether a model's output moves at all."""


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
            likeness = cohens_kappa(*said, task.class_count) if task.class_count else task.labels.fit(*said)
            if likeness >= LEAST_LIKENESS:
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
        if not has_evidence or all(described(model.adapter, model.adapter) for model in models):
            chosen = [self._first_that_responds(*pair) for pair in zip(models, options, strict=True)]
            reasons = ["a guess"] * len(models)
        elif self._defaults_stand(models, options):
            chosen = [next(iter(scales)) for scales in options]
            reasons = ["by the labels"] * len(models)
        else:
            answers = self._answers(models, options)
            if self._labels_differ:
                chosen = pick_together([self._label_fits(said) for said in answers], len(self._truth))
            else:
                chosen = best_by_agreement(answers, self.task.class_count)
            reasons = ["by the labels" if self._labels_differ else "by the models' agreement"] * len(models)
            _feed_copies_alike(models, answers, chosen, reasons, self.task)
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
            chosen = pick(rated, len(self._truth))
            fitting = as_good_as(chosen, rated, len(self._truth))
        else:
            fitting = likely_scales(model, options, self.sample, self.task)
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
        if described(model.adapter, model.adapter):
            return usual
        offered = {name: scale for other in models for name, scale in described(other.adapter, model.adapter).items()}
        return (_set_for_twins(models, model) if len(usual) > 1 else {}) | offered | usual

    def _defaults_stand(self, models: Sequence[Model], options: Sequence[Scales]) -> bool:
        """Tells whether the labels leave all the classifiers at one default, without trying all seeds at all scales.

        Another scale can only get ahead on the seeds that the default gets wrong, so those alone are tried.
        """
        defaults = {next(iter(scales), None) for scales in options}
        if self.labels is None or not self.task.class_count or len(defaults) > 1:
            return False
        for index, (model, scales) in enumerate(zip(models, options, strict=True)):
            self.on_event(Progress("trying input scales", index, len(models)))
            default, *others = map(model.rescaled, scales.values())
            said = top_answers(default, self.sample, self.task)
            wrong = np.flatnonzero((said != self.labels) & ~np.isnan(self.labels))
            needed = slack_for(len(self._truth)) * len(self._truth)
            for other in others if len(wrong) >= needed else ():
                if (top_answers(other, rows_of(self.sample, wrong), self.task) == self.labels[wrong]).sum() >= needed:
                    return False
        return True

    def _answers(self, models: Sequence[Model], options: Sequence[Scales]) -> list[dict[str, Array]]:
        """Gives each model's answers on the sample, at each of its scales."""
        answers: list[dict[str, Array]] = []
        for model, scales in zip(models, options, strict=True):
            self.on_event(Progress("trying input scales", len(answers), len(models)))
            tried = {name: model.rescaled(scale) for name, scale in scales.items()} or {_scale_set_for(model): model}
            answers.append({name: top_answers(fed, self.sample, self.task) for name, fed in tried.items()})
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
        elif (stated := model.file.description.scale) and described(model.adapter, model.adapter):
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
