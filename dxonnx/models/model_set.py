"""The models of one run, fitted to the seeds and to each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.config.settings import Config, ModelSettings
from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.models.conventions import choose_scales, default_convention
from dxonnx.models.described import warn_of_unused_names
from dxonnx.models.fitting import Sample, fit_outputs, record_outputs
from dxonnx.models.model import Model
from dxonnx.models.opening import choose_pooling, open_model
from dxonnx.models.saturation import warn_of_saturated_seeds
from dxonnx.runtimes import open_runtimes
from dxonnx.tasks.base import Task

_SAMPLE_SEEDS = 200
_SAMPLE_VALUES = 5_000_000
_FIRST_SEEDS = 4
"""Enough to see what an output is, and whether a batch changes it."""


@dataclass(frozen=True)
class ModelSet:
    models: list[Model]
    task: Task
    labels: Array | None
    """For each seed a class index or an amount, NaN where it has none."""
    sample_scores: Array
    """`scores` of the seeds that `sample_of` picks."""
    sample_outputs: list[list[Array]]
    """The same seeds' raw outputs, by model and output."""
    sample_rows: Array
    """Those seeds' indexes."""

    def scores(self, inputs: Array, extras: Extras, alone: bool = False) -> Array:
        """`(batch, models, width)` from the runtimes."""
        return np.stack([model.scores(inputs, extras, alone) for model in self.models], axis=1)

    def with_models(self, models: Sequence[Model], seeds: Seeds) -> "ModelSet":
        """Gives a set of some of its models, or of edits of them."""
        known = dict(zip(self.models, self.sample_outputs, strict=True))
        sample = _sample(seeds, self.sample_rows)
        outputs = [known.get(model) or model.raw(*sample, alone=self.task.keeps_seeds) for model in models]
        scores = np.stack([model.scores_of(raws) for model, raws in zip(models, outputs, strict=True)], axis=1)
        return replace(self, models=list(models), sample_scores=scores, sample_outputs=outputs)

    def confidences(self, scores: Array) -> list[float | None] | None:
        """From one row's `(models, width)`, for the main output."""
        width = self.task.parts[0].width
        each = [model.head.confidence(own[:width]) for model, own in zip(self.models, scores, strict=True)]
        return each if any(confidence is not None for confidence in each) else None


def sample_of(seeds: Seeds, most: int = _SAMPLE_SEEDS) -> Array:
    """Some seeds' indexes, spread evenly, since a folder's seeds come class by class."""
    count = min(len(seeds), most, max(_SAMPLE_VALUES // math.prod(seeds.form.shape), 8))
    return np.linspace(0, len(seeds) - 1, count).round().astype(np.intp)


def fit_models(
    files: Sequence[ModelFile],
    settings: Sequence[ModelSettings],
    seeds: Seeds,
    config: Config,
    cuda: bool,
    on_event: Listener,
    *,
    main_only: bool = False,
    copies: bool = False,
    lossy: bool = False,
    baseline: Task | None = None,
) -> ModelSet:
    """Loads the models, and works out whatever their settings leave open.

    `main_only` leaves out all outputs but the main one. `copies` says that the others are copies of the first,
    and `lossy` that their verdicts may hang on its input scale even if they are at full precision.
    `baseline` lends the tolerances that would be inferred.
    """
    models = []
    for file, own, runtime in zip(files, settings, open_runtimes(files, cuda, on_event), strict=True):
        if "SVMClassifier" in file.operators and not (copies or own.output or own.output_name or own.cutoff):
            on_event(Note(f"{file.name} is an SVM, whose top score need not be its label: the label is compared."))
            own = own.model_copy(update={"output": "label"})
        if copies and own.letterbox is None:
            own = own.model_copy(update={"letterbox": settings[0].letterbox})
        models.append(open_model(file, runtime, own, seeds, config, on_event))
    for model in models:
        _check_whole(model, seeds)
        model.declare_outputs(*_sample(seeds, sample_of(seeds, 1)))
    choose_pooling(models, config, on_event)
    task, labels = _fit_task(models, seeds, config, main_only, on_event).read_labels(seeds.labels, on_event)
    warn_of_unused_names(files, task.class_count, on_event)
    widest = max(task.width, *(model.output_size for model in models))
    rows = sample_of(seeds, max(min(_SAMPLE_SEEDS, _SAMPLE_VALUES // widest), _FIRST_SEEDS))
    sample = _sample(seeds, rows)
    known = None if labels is None else labels[rows]
    weigh = copies and (lossy or any(model.file.quantized or model.file.has_halves for model in models))
    choose_scales(models[:1] if copies else models, seeds.form, sample, known, task, on_event, weigh)
    if copies:
        for model, own in zip(models[1:], settings[1:], strict=True):
            _feed_alike(models[0], model, own)
        choose_scales(models[1:], seeds.form, sample, known, task, on_event)
    # Where inputs are placed among the seeds, no batch may move those.
    outputs = [model.raw(*sample, alone=task.keeps_seeds) for model in models]
    task = task.among([seeds.names[row] for row in rows])
    for model, raws in zip(models, outputs, strict=True):
        for output, raw in zip(model.outputs, raws, strict=True):
            output.head.learn_seeds(raw)
    scores = np.stack([model.scores_of(own) for model, own in zip(models, outputs, strict=True)], axis=1)
    task = (task.calibrated_like(baseline) if baseline else task).calibrated(scores, on_event)
    for place, model in enumerate(models):
        record_outputs(model, task, on_event)
        warn_of_saturated_seeds(model, task, *sample, scores[:, place], on_event)
    return ModelSet(models, task, labels, scores, outputs, rows)


def _check_whole(model: Model, seeds: Seeds) -> None:
    """Rounding a feature for an integer input would make findings of dxonnx's own doing."""
    settings = model.settings
    if (settings.divide, settings.mean, settings.std) != (None, None, None):
        return
    for spec, places in model.preprocessor.integer_inputs():
        if (feature := input_type(seeds.form).feature_unfit_for(spec.dtype, places)) is not None:
            problem = f"{model.name} takes {spec.dtype}, but the seeds' {feature!r} holds other values."
            raise ModelError(problem, "Mend the column, or scale it with `divide` in the config.")


def _fit_task(models: Sequence[Model], seeds: Seeds, config: Config, main_only: bool, on_event: Listener) -> Task:
    """Looks at the outputs with each model at its likeliest scale, since the right one isn't known yet."""
    given = [model.settings for model in models]
    few = _sample(seeds, sample_of(seeds, _FIRST_SEEDS))
    for model, own in zip(models, given, strict=True):
        if own.divide == 255 and input_type(seeds.form).has_unit_pixels:
            on_event(Caution(f"The seeds already run from 0 to 1, and {model.name} is set to divide them by 255."))
        model.configure(own.model_copy(update=default_convention(model, seeds.form)))
        model.learn_outputs(*few, config.task, models[0].all_outputs)
    labels = frozenset(seeds.labels or ()) - {""}
    task = fit_outputs(models, few, _sample(seeds, sample_of(seeds)), labels, config, main_only, on_event)
    for model, own in zip(models, given, strict=True):
        model.try_out(*few)
        model.configure(own)
    return task


def _sample(seeds: Seeds, rows: Array) -> Sample:
    return seeds.take(rows), seeds.take_extras(rows)


def _feed_alike(original: Model, copy: Model, given: ModelSettings) -> None:
    """A copy that needs another scale than its original is not the same model, unless its input's type says so."""
    first, second = (model.file.description.scale for model in (original, copy))
    if first and second and first.value != second.value:
        # It ships with a scale of its own, and is tested as it will be fed.
        return
    scale = {"divide", "mean", "std"}
    whole = ["int" in model.preprocessor.spec.dtype for model in (original, copy)]
    if not given.model_dump(include=scale, exclude_none=True) and whole[0] == whole[1]:
        inherited = original.settings.model_dump(include={*scale, "channels"}, exclude_none=True)
        copy.configure(
            copy.settings.model_copy(update=inherited | {"channels": given.channels or inherited.get("channels")})
        )
        copy.guessed = original.guessed
