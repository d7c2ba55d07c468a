"""The models of one run, fitted to the seeds and to each other."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.config.settings import Config, ModelSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array, FeatureType
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.models.conventions import choose_scales, default_convention
from dxonnx.models.heads import Head, read_kind
from dxonnx.models.model import Model
from dxonnx.models.saturation import warn_of_saturated_seeds
from dxonnx.runtimes.onnx_runtime import OnnxRuntime, safe_levels
from dxonnx.tasks.classes import Classes, own_names, shared_order

_SAMPLE_SEEDS = 200
_SAMPLE_VALUES = 5_000_000
_MOST_OUTPUTS = 100_000


@dataclass(frozen=True)
class ModelSet:
    models: list[Model]
    classes: Classes
    labels: Array | None
    """For each seed a class index or an amount, NaN where it has none."""
    sample_scores: Array
    """`scores` of the seeds that `sample_of` picks."""

    def scores(self, inputs: Array, extras: Extras, alone: bool = False) -> Array:
        """`(batch, models, classes or outputs)` from onnxruntime."""
        return np.stack([model.scores(inputs, extras, alone) for model in self.models], axis=1)

    def confidences(self, scores: Array) -> list[float | None] | None:
        """From one row's `(models, classes)`."""
        pairs = zip(self.models, scores, strict=True)
        return [model.head.confidence(own) for model, own in pairs] if self.classes.count else None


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
    for file, own, level in zip(files, settings, safe_levels(files), strict=True):
        if level != (file.options.opt or "all"):
            on_event(Caution(f"{file.name} crashes onnxruntime at its default optimisation level: using {level}."))
        if "SVMClassifier" in file.operators and not (own.output or own.output_name or own.cutoff):
            on_event(Note(f"{file.name} is an SVM, whose top score need not be its label: the label is compared."))
            own = own.model_copy(update={"output": "label"})
        models.append(Model(file, OnnxRuntime(file, level, cuda), own, seeds.form, config.input.tensor))
    for model in models:
        _check_whole(model, seeds)
    rows = sample_of(seeds)
    sample = seeds.take(rows), seeds.take_extras(rows)
    raws = [_first_look(model, seeds, on_event) for model in models]
    classes, labels = _fit_heads(models, raws, seeds, config, on_event).read_labels(seeds.labels, on_event)
    choose_scales(models, seeds.form, sample, None if labels is None else labels[rows], classes.count, on_event)
    scores = [model.scores(*sample) for model in models]
    for model, own_scores in zip(models, scores, strict=True):
        _check_own_label(model, *sample, on_event)
        warn_of_saturated_seeds(model, *sample, own_scores, on_event)
    return ModelSet(models, classes, labels, np.stack(scores, axis=1))


def _check_whole(model: Model, seeds: Seeds) -> None:
    """Rounding a feature for an integer input would make findings of dxonnx's own doing."""
    features, settings = seeds.form.features, model.settings
    if features is None or (settings.divide, settings.mean, settings.std) != (None, None, None):
        return
    for spec, places in model.preprocessor.integer_inputs():
        kind = np.iinfo(spec.dtype)
        unfit = (features.types == FeatureType.REAL) | (features.low < kind.min) | (features.high > kind.max)
        for place in places[unfit[places]][:1].tolist():
            problem = f"{model.name} takes {spec.dtype}, but the seeds' {features.names[place]!r} holds other values."
            raise ModelError(problem, "Mend the column, or scale it with `divide` in the config.")


def _check_own_label(model: Model, inputs: Array, extras: Extras, on_event: Listener) -> None:
    """Where a model also gives a label, findings are true to it only if it is the top score's class."""
    specs = [spec for spec in model.file.outputs if "label" in spec.name.lower() and "float" not in spec.dtype]
    if not specs or model.head.kind in ("label", "values") or model.head.cutoff or model.settings.labels:
        return
    named = model.settings.model_copy(update={"output_name": specs[0].name})
    said = Model(model.file, model.runtime, named, model.form, model.tensor).raw(inputs, extras, alone=True)[:, 0]
    scores = replace(model.head, order=None).scores(model.raw(inputs, extras), model.name)
    own = np.array([str(label) for label in said.tolist()])[:, None] == np.array(model.head.texts)
    if count := int((own.any(axis=1) & ((scores * own).sum(axis=1) < scores.max(axis=1) - 1e-4)).sum()):
        advice = "The scores are compared. Set its `cutoff`, or `output: label`."
        on_event(Caution(f"{model.name}'s own label is not its top score's class on {count} seeds. {advice}"))


def _first_look(model: Model, seeds: Seeds, on_event: Listener) -> Array:
    """The raw output on a few seeds, at the likeliest scale."""
    given, rows = model.settings, sample_of(seeds, 4)
    if given.divide == 255 and seeds.form.kind == "image" and seeds.form.high <= 1:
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
    return raw


def _task(models: Sequence[Model], config: Config) -> str | None:
    """What the config says or implies of the models."""
    if config.oracle.regression or any(model.settings.output == "values" for model in models):
        return "regression"
    stated = any(m.settings.output or m.settings.cutoff or m.settings.labels for m in models)
    return "classification" if stated or config.oracle.classification else None


def _fit_heads(
    models: Sequence[Model], raws: Sequence[Array], seeds: Seeds, config: Config, on_event: Listener
) -> Classes:
    def read(task: str | None) -> list[str]:
        return [
            model.settings.output or read_kind(model.file, model.output, raw, task, labels)
            for model, raw in zip(models, raws, strict=True)
        ]

    labels, task = set(seeds.labels or ()) - {""}, _task(models, config)
    kinds = read(task)
    if task is None and "values" in kinds and {"sigmoid", "probs", "log_probs"} & set(kinds):
        two_class = all(raw.shape[1] <= 2 for raw in raws)
        kinds = read("classification") if two_class else kinds
    if len({kind == "values" for kind in kinds}) > 1:
        regressor, classifier = (next(m for m, k in zip(models, kinds, strict=True) if (k == "values") == side)
                                 for side in (True, False))  # fmt: skip
        problem = f"{regressor.name} looks like a regressor, and {classifier.name} like a classifier."
        raise ModelError(problem, "Pass models that do one job, or set each one's `output` in the config.")
    widths = [_width(model, raw, kind) for model, raw, kind in zip(models, raws, kinds, strict=True)]
    count = _common_width(models, widths, raws, "outputs" if kinds[0] == "values" else "classes")
    for model, kind in zip(models, kinds, strict=True):
        model.configure(model.settings.model_copy(update={"output": kind, "output_name": model.output.name}))
        if model.settings.cutoff and (count != 2 or kind in ("values", "label")):
            problem = f"{model.name} has a `cutoff`, but no scores for exactly two classes."
            raise ConfigError(problem, "Remove the cutoff.")
    if kinds[0] == "values":
        if task is None:
            hint = " If the output is a logit, set `output: logit`." if count == 1 else ""
            on_event(Note(f"The models are taken to be regressors.{hint}"))
        return Classes(0)
    if task is None and set(kinds) == {"logits"} and count <= 3:
        on_event(Note("The outputs are taken to be class scores. For regressors, set `oracle: {regression: {}}`."))
    names = [own_names(model, count) for model in models]
    shared, orders = shared_order(models, names, count)
    for model, kind, own, order in zip(models, kinds, names, orders, strict=True):
        texts = own or tuple(map(str, range(count)))
        model.head = replace(Head(kind, model.settings.cutoff, order=order), texts=texts)
        if model.settings.labels or kind == "label":
            model.configure(model.settings.model_copy(update={"labels": texts}))
    return Classes(count, shared)


def _width(model: Model, raw: Array, kind: str) -> int | None:
    if kind == "label":
        return len(own_names(model, None) or ()) or None
    if (kind in ("sigmoid", "logit")) != (raw.shape[1] == 1) and kind != "values":
        problem = f"{model.name} gives {raw.shape[1]} values for an input, which doesn't fit `output: {kind}`."
        raise ConfigError(problem, "Use sigmoid or logit for one score, and probs or logits for one a class.")
    return 2 if kind in ("sigmoid", "logit") else int(raw.shape[1])


def _common_width(models: Sequence[Model], widths: Sequence[int | None], raws: Sequence[Array], unit: str) -> int:
    known = [(model.name, width) for model, width in zip(models, widths, strict=True) if width]
    for (first, one), (second, other) in itertools.pairwise(known):
        if one != other:
            problem = f"{first} has {one} {unit}, but {second} has {other}."
            raise ModelError(problem, "Pass models that do one job, or pick another output with `output_name`.")
    if known:
        return known[0][1]
    if any(raw.dtype.kind not in "iub" for raw in raws):
        raise ModelError(f"{models[0].name} gives only a label.", "List its classes as `labels` in the config.")
    return max(2, *(int(raw.max()) + 1 for raw in raws), *(model.file.argmax_width for model in models))


def warn_of_symptoms(model_set: ModelSet, on_event: Listener) -> None:
    """Says so where the sample's answers suggest wrong preprocessing or a wrong file."""
    scores, count = model_set.sample_scores, len(model_set.sample_scores)
    for (i, first), (j, second) in itertools.combinations(enumerate(model_set.models), 2):
        if np.array_equal(scores[:, i], scores[:, j]):
            on_event(Caution(f"{first.name} and {second.name} give identical outputs. Are they one model?"))
    labels = model_set.labels
    if not model_set.classes.count or count < 20 or (labels is not None and len(set(labels)) == 1):
        return
    for model, predicted in zip(model_set.models, np.nan_to_num(scores).argmax(axis=2).T, strict=True):
        counts = np.bincount(predicted)
        if counts.max() >= 0.95 * count:
            share = f"{counts.max() / count:.0%} of the seeds in class {counts.argmax()}"
            on_event(Caution(f"{model.name} puts {share}. Unless they are of one class, it is fed wrongly."))
