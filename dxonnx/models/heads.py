"""From a model's raw output to scores: logits or log-probabilities in the run's class order, or plain values."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile, TensorSpec
from dxonnx.text import some, suggest

FLOOR = 1e-45
"""Stands for a probability of 0. It is below every positive float32."""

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


def as_matrix(output: Any, rows: int) -> Array:
    """`(rows, width)`, of whatever type the model gives."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return np.array([list(row.values()) for row in output])
    return np.asarray(output).reshape(rows, -1)


def read_kind(file: ModelFile, spec: TensorSpec, raw: Array, task: str | None, label_values: set[str]) -> str:
    """What an output is, from how the graph ends, its values on the seeds, and the distinct labels."""
    ending, width = file.endings[spec.name], raw.shape[1]
    if task == "regression" or (task is None and "Regressor" in ending):
        return "values"
    if raw.dtype.kind != "f":
        return "label" if width == 1 else "logits"
    values = raw[~np.isnan(raw).any(axis=1)].astype(np.float64)
    shares = bool(len(values)) and values.min() >= 0 and values.max() <= 1 + 1e-3
    if width == 1:
        two_classes = task == "classification" or _are_two_classes(label_values)
        if ending == "Sigmoid" and (task or not _are_amounts(label_values)):
            return "sigmoid"
        return "values" if not two_classes else "sigmoid" if shares else "logit"
    if ending == "Softmax" or (shares and np.allclose(values.sum(axis=1), 1, atol=0.01)):
        return "probs"
    if ending == "LogSoftmax" or (len(values) and values.max() <= 0 and np.allclose(np.exp(values).sum(1), 1)):
        return "log_probs"
    return "values" if task is None and _are_amounts(label_values) else "logits"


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


@dataclass(frozen=True)
class Head:
    kind: str
    cutoff: float | None = None
    texts: tuple[str, ...] = ()
    """What a `label` output may say, in the model's own order."""
    order: Array | None = None
    """For each class of the run, its place in the model's own order."""

    @property
    def shift(self) -> float:
        """Taken from the positive class's score, so that the top class follows the cutoff."""
        return 0.0 if self.cutoff is None else math.log(self.cutoff / (1 - self.cutoff))

    def scores(self, raw: Array, name: str) -> Array:
        """float64 `(batch, classes)`. A row is all NaN where the output was not finite."""
        if self.kind == "label":
            said = np.array([str(value) for value in raw[:, 0].tolist()])
            scores: Array = (said[:, None] == np.array(self.texts)).astype(np.float64)
            if not scores.any(axis=1).all():
                problem = f"{name} gave the label {str(said[scores.sum(axis=1).argmin()])!r}, which is unknown."
                raise ModelError(problem, f"List its classes as `models: {{{name}: {{labels: [...]}}}}`.")
            return scores if self.order is None else scores[:, self.order]
        scores = raw.astype(np.float64)
        if self.kind == "log_probs":
            scores = np.where(np.isneginf(scores), math.log(FLOOR), scores)
        broken = ~np.isfinite(scores).all(axis=1)
        if self.kind in ("sigmoid", "logit"):
            scores = np.hstack([1 - scores if self.kind == "sigmoid" else np.zeros_like(scores), scores])
        if self.kind in ("sigmoid", "probs"):
            scores = np.log(np.maximum(scores, FLOOR))
        scores[broken] = np.nan
        if self.cutoff is not None:
            scores[:, 1] -= self.shift
        return scores if self.order is None else scores[:, self.order]

    def confidence(self, scores: Array) -> float | None:
        """For one row, the model's own probability for its answer, whatever the cutoff."""
        own = scores.copy()
        if self.cutoff is not None:
            own[1 if self.order is None else int(self.order.argmax())] += self.shift
        shares = np.exp(own - own.max())
        unknown = self.kind == "label" or math.isnan(own[0])
        return None if unknown else round(float(shares[scores.argmax()] / shares.sum()), 6)
