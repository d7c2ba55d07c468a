"""The models of one run, fitted to the seeds and to each other."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.config.settings import Config, ModelSettings
from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.models.conventions import choose_scales, default_convention
from dxonnx.models.model import Model
from dxonnx.models.saturation import warn_of_saturated_seeds
from dxonnx.runtimes import open_runtimes
from dxonnx.tasks.base import Task
from dxonnx.tasks.head import OutputSample
from dxonnx.tasks.inference import infer_task

_SAMPLE_SEEDS = 200
_SAMPLE_VALUES = 5_000_000
_MOST_OUTPUTS = 100_000


@dataclass(frozen=True)
class ModelSet:
    models: list[Model]
    task: Task
    labels: Array | None
    """For each seed a class index or an amount, NaN where it has none."""
    sample_scores: Array
    """`scores` of the seeds that `sample_of` picks."""

    def scores(self, inputs: Array, extras: Extras, alone: bool = False) -> Array:
        """`(batch, models, classes or outputs)` from the runtimes."""
        return np.stack([model.scores(inputs, extras, alone) for model in self.models], axis=1)

    def confidences(self, scores: Array) -> list[float | None] | None:
        """From one row's `(models, classes)`."""
        each = [model.head.confidence(own) for model, own in zip(self.models, scores, strict=True)]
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
) -> ModelSet:
    """Loads the models, and works out whatever their settings leave open."""
    models = []
    for file, own, runtime in zip(files, settings, open_runtimes(files, cuda, on_event), strict=True):
        if "SVMClassifier" in file.operators and not (own.output or own.output_name or own.cutoff):
            on_event(Note(f"{file.name} is an SVM, whose top score need not be its label: the label is compared."))
            own = own.model_copy(update={"output": "label"})
        models.append(Model(file, runtime, own, seeds.form, config.input.tensor))
    for model in models:
        _check_whole(model, seeds)
    rows = sample_of(seeds)
    sample = seeds.take(rows), seeds.take_extras(rows)
    outputs = [_first_look(model, seeds, on_event) for model in models]
    fit = infer_task(outputs, set(seeds.labels or ()) - {""}, config.oracle, on_event)
    for model, head, own in zip(models, fit.heads, fit.settings, strict=True):
        model.head = head
        model.configure(own)
    task, labels = fit.task.read_labels(seeds.labels, on_event)
    choose_scales(models, seeds.form, sample, None if labels is None else labels[rows], task, on_event)
    scores = [model.scores(*sample) for model in models]
    stacked = np.stack(scores, axis=1)
    task = task.calibrated(stacked, on_event)
    for model, own_scores in zip(models, scores, strict=True):
        _check_own_label(model, *sample, on_event)
        warn_of_saturated_seeds(model, task, *sample, own_scores, on_event)
    return ModelSet(models, task, labels, stacked)


def _check_whole(model: Model, seeds: Seeds) -> None:
    """Rounding a feature for an integer input would make findings of dxonnx's own doing."""
    settings = model.settings
    if (settings.divide, settings.mean, settings.std) != (None, None, None):
        return
    for spec, places in model.preprocessor.integer_inputs():
        if (feature := input_type(seeds.form).feature_unfit_for(spec.dtype, places)) is not None:
            problem = f"{model.name} takes {spec.dtype}, but the seeds' {feature!r} holds other values."
            raise ModelError(problem, "Mend the column, or scale it with `divide` in the config.")


def _check_own_label(model: Model, inputs: Array, extras: Extras, on_event: Listener) -> None:
    """Where a model also gives a label, findings are true to it only if it is the top score's class."""
    specs = [spec for spec in model.file.outputs if "label" in spec.name.lower() and "float" not in spec.dtype]
    if not specs or model.output in specs or model.settings.cutoff or model.settings.labels:
        return
    named = model.settings.model_copy(update={"output_name": specs[0].name})
    said = Model(model.file, model.runtime, named, model.form, model.tensor).raw(inputs, extras, alone=True)[:, 0]
    if count := model.head.label_mismatches(model.raw(inputs, extras), said, model.name):
        advice = "The scores are compared. Set its `cutoff`, or `output: label`."
        on_event(Caution(f"{model.name}'s own label is not its top score's class on {count} seeds. {advice}"))


def _first_look(model: Model, seeds: Seeds, on_event: Listener) -> OutputSample:
    """The raw output on a few seeds, at the likeliest scale."""
    given, rows = model.settings, sample_of(seeds, 4)
    if given.divide == 255 and input_type(seeds.form).has_unit_pixels:
        on_event(Caution(f"The seeds already run from 0 to 1, and {model.name} is set to divide them by 255."))
    model.configure(given.model_copy(update=default_convention(model, seeds.form)))
    model.try_batches(seeds.take(rows), seeds.take_extras(rows))
    rows = rows if "float" in model.output.dtype else sample_of(seeds)
    raw = model.raw(seeds.take(rows), seeds.take_extras(rows))
    model.configure(given)
    if not 0 < raw.shape[1] <= _MOST_OUTPUTS:
        problem = f"{model.name} gives {raw.shape[1]:,} values for an input, so it is no classifier or regressor."
        raise ModelError(problem, "If it has another output, name that with `output_name` in the config.")
    if len(model.file.outputs) > 1 and not given.output_name and not model.file.class_names:
        on_event(Note(f"{model.name} has several outputs: {model.output.name!r} is the one compared."))
    return OutputSample(model.file, model.output, given, raw)


def warn_of_symptoms(model_set: ModelSet, on_event: Listener) -> None:
    """Says so where the sample's answers suggest wrong preprocessing or a wrong file."""
    scores = model_set.sample_scores
    for (i, first), (j, second) in itertools.combinations(enumerate(model_set.models), 2):
        if np.array_equal(scores[:, i], scores[:, j]):
            on_event(Caution(f"{first.name} and {second.name} give identical outputs. Are they one model?"))
    for place, symptom in model_set.task.symptoms(scores, model_set.labels).items():
        on_event(Caution(f"{model_set.models[place].name} {symptom}."))
