"""Works out which output to compare, and what task it is, where the config doesn't say."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dxonnx.config.settings import ModelSettings, OracleSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Listener, Note
from dxonnx.model_files.file import ModelFile, TensorSpec
from dxonnx.tasks.base import Fit
from dxonnx.tasks.classification import Classification
from dxonnx.tasks.head import OutputSample
from dxonnx.tasks.regression import Regression
from dxonnx.text import some, suggest

_SCORE_WORDS = ("logit", "prob", "score", "softmax", "pred")


def choose_output(file: ModelFile, settings: ModelSettings) -> TensorSpec:
    """The output that the config names, else the one that looks most like the scores."""
    names = [spec.name for spec in file.outputs]
    if settings.output_name is not None:
        if settings.output_name not in names:
            problem = f"{file.name} has no output {settings.output_name!r}.{suggest(settings.output_name, names)}"
            raise ConfigError(problem, f"Its outputs: {some(names)}.")
        return file.outputs[names.index(settings.output_name)]

    def unlikeliness(spec: TensorSpec) -> tuple[bool, ...]:
        scores = spec.dtype == "map" or "float" in spec.dtype
        named = any(word in spec.name.lower() for word in _SCORE_WORDS)
        normalised = "Softmax" in file.endings[spec.name]
        return scores == (settings.output == "label"), len(spec.shape or ()) > 2, not normalised, not named

    return min(file.outputs, key=unlikeliness)


def infer_task(samples: Sequence[OutputSample], labels: set[str], given: OracleSettings, on_event: Listener) -> Fit:
    """`labels` are the seeds' distinct ones."""
    stated = _stated_task(samples, given)
    kinds = _kinds(samples, stated, labels)
    samples = [
        replace(each, settings=each.settings.model_copy(update={"output": kind, "output_name": each.spec.name}))
        for each, kind in zip(samples, kinds, strict=True)
    ]
    if kinds[0] == "values":
        fit = Regression.fit(samples, kinds, given)
        if stated is None:
            hint = " If the output is a logit, set `output: logit`." if fit.task.width == 1 else ""
            on_event(Note(f"The models are taken to be regressors.{hint}"))
        return fit
    fit = Classification.fit(samples, kinds, given)
    if stated is None and set(kinds) == {"logits"} and fit.task.width <= 3:
        on_event(Note("The outputs are taken to be class scores. For regressors, set `oracle: {regression: {}}`."))
    return fit


def _stated_task(samples: Sequence[OutputSample], given: OracleSettings) -> str | None:
    """What the config says or implies of the models."""
    settings = [sample.settings for sample in samples]
    if given.regression or any(own.output == "values" for own in settings):
        return "regression"
    stated = any(own.output or own.cutoff or own.labels for own in settings)
    return "classification" if stated or given.classification else None


def _kinds(samples: Sequence[OutputSample], stated: str | None, labels: set[str]) -> list[str]:
    def read(task: str | None) -> list[str]:
        return [sample.settings.output or _read_kind(sample, task, labels) for sample in samples]

    kinds = read(stated)
    mixed = "values" in kinds and {"sigmoid", "probs", "log_probs"} & set(kinds)
    if stated is None and mixed and all(sample.raw.shape[1] <= 2 for sample in samples):
        kinds = read("classification")
    names = {kind == "values": sample.file.name for sample, kind in zip(samples[::-1], kinds[::-1], strict=True)}
    if len(names) > 1:
        problem = f"{names[True]} looks like a regressor, and {names[False]} like a classifier."
        raise ModelError(problem, "Pass models that do one job, or set each one's `output` in the config.")
    return kinds


def _read_kind(sample: OutputSample, task: str | None, labels: set[str]) -> str:
    """What an output is, from how the graph ends, its values on the seeds, and the distinct labels."""
    raw = sample.raw
    if task == "regression" or (task is None and "Regressor" in sample.ending):
        return "values"
    if raw.dtype.kind != "f":
        return "label" if raw.shape[1] == 1 else "logits"
    values = raw[~np.isnan(raw).any(axis=1)].astype(np.float64)
    shares = bool(len(values)) and values.min() >= 0 and values.max() <= 1 + 1e-3
    if raw.shape[1] == 1:
        if sample.ending == "Sigmoid" and (task or not _are_amounts(labels)):
            return "sigmoid"
        if task != "classification" and not _are_two_classes(labels):
            return "values"
        return "sigmoid" if shares else "logit"
    if sample.ending == "Softmax" or (shares and np.allclose(values.sum(axis=1), 1, atol=0.01)):
        return "probs"
    if sample.ending == "LogSoftmax" or (len(values) and values.max() <= 0 and np.allclose(np.exp(values).sum(1), 1)):
        return "log_probs"
    return "values" if task is None and _are_amounts(labels) else "logits"


def _are_two_classes(labels: set[str]) -> bool:
    try:
        return set(map(float, labels)) in ({0, 1}, {-1, 1})
    except ValueError:
        return len(labels) == 2


def _are_amounts(labels: set[str]) -> bool:
    try:
        return any(not float(label).is_integer() for label in labels)
    except ValueError:
        return False
