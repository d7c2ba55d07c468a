"""Reasons why good figures would prove nothing. Each turns a pass into "could not tell", and leaves a failure.

A doubt is a clause that says what is wrong, and then a sentence that says what to do.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from dxonnx.gates.vocabulary import vocabulary_doubts
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet
from dxonnx.models.scales.conventions import RAW, conventions
from dxonnx.models.scales.ratings import LEAST_LIKENESS, cohens_kappa
from dxonnx.models.scales.trials import likely_scales, rival_scale, top_answers
from dxonnx.models.symptoms import contradicts_own_label, is_constant, unlike_scores
from dxonnx.runs.records import GateResult, ModelInfo, RunInfo
from dxonnx.text import some

_SCALE = ("divide", "mean", "std", "channels")
STATE_THE_SCALE = "Write each model's `divide`, `mean` and `std` in the config"
_LOPSIDED = 0.75
"""Where one label has more of the seeds than this, a sound model may put nearly all of them in that class."""


def unless_doubted(results: Sequence[GateResult], doubts: Sequence[str]) -> list[GateResult]:
    """Gives the results, with each pass turned into "could not tell" if there is a doubt."""

    def unsettled(gate: GateResult) -> GateResult:
        return gate.model_copy(update={"passed": False, "settled": False, "detail": f"{gate.detail}, but {doubts[0]}"})

    return [unsettled(gate) if doubts and gate.passed else gate for gate in results]


def workload_doubts(seeds: Seeds, model_set: ModelSet, guesses: bool = True) -> list[str]:
    """Gives the doubts that the seeds, and the models' answers on a sample of them, cast on every gate.

    A caller that takes only classifiers, and tests them at every scale that fits, can leave out those on `guesses`.
    """
    models = model_set.models
    unknown = (doubt for model in models for doubt in vocabulary_doubts([model], seeds, model_set.sample_rows))
    return [
        *seed_doubts(seeds),
        *dict.fromkeys(unknown),
        *scale_doubts(models),
        *(doubt for model in models for doubt in raw_scale_doubts(model, seeds, model_set)),
        *_model_doubts(seeds, model_set, guesses),
    ]


def label_doubts(labelled: int, seeds: int) -> list[str]:
    """Gives the doubt on a gate that goes by accuracy."""
    return [f"only {labelled:,} of {seeds:,} seeds have a label. Label the rest"] if 2 * labelled < seeds else []


def scale_doubts(models: Sequence[Model | ModelInfo]) -> Iterator[str]:
    """Yields a doubt where dxonnx's own choice of a copy's input scale may be what hides its fault."""
    for model in models:
        if model.scale_choice == "apart":
            apart = f"{model.name} has the layers of an earlier model, and works only at another scale"
            yield f"{apart}. {STATE_THE_SCALE}"


def raw_scale_doubts(model: Model, seeds: Seeds, model_set: ModelSet) -> Iterator[str]:
    """Yields a doubt where dxonnx chose raw pixels for a classifier that works at a smaller scale, with other answers.

    Pixels 255 times too large drown a broken bias, so the labels and the other models favour them for a faulty model.
    """
    task = model_set.task
    usual = conventions(model.rescaled({}).adapter, task.class_count) if model.scale_choice else {}
    if not task.class_count or model.settings.model_dump(include={*_SCALE[:3]}, exclude_none=True) != usual.get(RAW):
        return
    sample = seeds.batch(model_set.sample_rows)
    likely = likely_scales(model, usual, sample, task)[0]
    raw, scaled = (top_answers(each, sample, task) for each in (model, model.rescaled(usual[likely])))
    if (raw != scaled).any() and cohens_kappa(raw, scaled, task.class_count) >= LEAST_LIKENESS:
        chosen = f"dxonnx chose to feed {model.name} {RAW}, which can hide a fault"
        yield f"{chosen}: it also works at {likely}, with other answers. {STATE_THE_SCALE}"


def baseline_scale_doubts(info: RunInfo, baseline: RunInfo) -> Iterator[str]:
    """Yields a doubt for each model for which dxonnx chose another input scale than the baseline had."""
    for model, old in zip(info.models, baseline.models, strict=True):
        if model.scale_choice and any(model.preprocessing.get(key) != old.preprocessing.get(key) for key in _SCALE):
            yield f"{model.name} was given another scale than the baseline's {old.name}. {STATE_THE_SCALE}"


def seed_doubts(seeds: Seeds) -> Iterator[str]:
    """Yields a doubt where most seeds could not be read, or a column of text reaches no model."""
    if seeds.unreadable > len(seeds):
        yield f"{seeds.unreadable:,} of {seeds.unreadable + len(seeds):,} seeds could not be read. Mend or remove them"
    if seeds.unused_texts:
        yield f"no model is fed the text in {some(seeds.unused_texts)}. Name those to test as `input.text`"


def _model_doubts(seeds: Seeds, model_set: ModelSet, guesses: bool) -> Iterator[str]:
    """Yields a doubt for each model whose answers suggest that it is broken, or fed or read wrongly."""
    task = model_set.task
    symptoms = task.symptoms(model_set.sample_scores, model_set.labels)
    labels = np.zeros(0) if model_set.labels is None else model_set.labels[~np.isnan(model_set.labels)]
    label_counts = np.unique(labels, return_counts=True)[1]
    labels_are_mixed = bool(len(labels) and label_counts.max() <= _LOPSIDED * len(labels))
    for index, model in enumerate(model_set.models):
        if len(label_counts) != 1 and is_constant(model_set, index, seeds):
            yield f"{model.name} gives the same output on every seed. Check its preprocessing, or add other seeds"
        elif index in symptoms and (labels_are_mixed or model.guessed or not task.class_count):
            yield f"{model.name} {symptoms[index]}"
        elif guesses and model.guessed and (rival := rival_scale(model, seeds.batch(model_set.sample_rows), task)):
            guess = f"the scale of {model.name} is a guess: {rival} fits the seeds as well, and gives other answers"
            yield f"{guess}. {STATE_THE_SCALE}"
        if contradicts_own_label(model_set, index, seeds):
            yield f"{model.name}'s own label is not its top score's class. Set its `cutoff`, or `output: label`"
    # Scores that lie far apart are no disagreement of classifiers, but these may not be classifiers.
    for unlike in unlike_scores(model_set):
        if guesses and unlike.task.choice.guessed:
            yield f"the task is a guess, and the scores of {unlike.models} lie far apart. Name the task with --task"
