"""From a classifier's output to logits or log-probabilities in the run's order of classes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.errors import ConfigError, ModelError
from dxonnx.inputs.form import Array
from dxonnx.model_files.outline import PASS_THROUGH
from dxonnx.tasks.classes import own_names, shared_order
from dxonnx.tasks.head import Head, OutputSample, TorchHead
from dxonnx.tasks.outputs import common_width, softmax

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph, Node

_FLOOR = 1e-45
"""Stands for a probability of 0. It is below every positive float32."""
_TORCH_FLOOR = 1e-30
"""The same for gradients, whose reciprocal has to fit a float32."""
_FLOAT_ROUNDING = 1e-5
"""A two-class forest gives `1 - p`, which is this far below 0 where the sum of its trees' votes rounds up."""
_SHARE_ROUNDING = 1e-3
_SUM_ROUNDING = 0.01
"""Half-precision and quantized probabilities are off by about this much."""
_TIE = 1e-4
_ONE_SCORE = ("sigmoid", "logit")
_PROBABILITIES = ("sigmoid", "probs")


@dataclass(frozen=True)
class ClassHead(Head):
    """Reads a classifier's logits, probabilities, single score or label as one score for each class."""

    kind: OutputKind
    cutoff: float | None = None
    texts: tuple[str, ...] = ()
    """The classes' names, in the model's own order."""
    order: Array | None = None
    """For each class of the run, its index in the model's own order."""
    negated: bool = False
    """For costs, of which the lowest wins."""
    chosen_from_scores: bool = False
    """For a label: whether it is the index of the best of the graph's scores."""

    @property
    def _shift(self) -> float:
        """Gives what is taken from the positive class's score, so that the top class follows the cutoff."""
        return 0.0 if self.cutoff is None else math.log(self.cutoff / (1 - self.cutoff))

    @property
    def _positive(self) -> int:
        """Gives the index that the model's positive class has in the run's order."""
        return 1 if self.order is None else int(self.order.argmax())

    @property
    def names(self) -> tuple[str, ...]:
        return self.texts

    @property
    def gradient_blocker(self) -> str | None:
        return "it gives only a label" if self.kind == "label" and not self.chosen_from_scores else None

    def scores(self, raw: Array, model: str) -> Array:
        scores = self._one_hot(raw, model) if self.kind == "label" else self._logits(raw)
        return self._ordered(-scores if self.negated else scores)

    def _ordered(self, values: Array) -> Array:
        return values if self.order is None else values[:, self.order]

    def values(self, raw: Array, model: str) -> Array:
        if self.kind == "label":
            return self.scores(raw, model)
        if self.kind in _ONE_SCORE:
            return raw.astype(np.float64) if self.order is None else self.shared_values(raw, model)
        return self._ordered(raw.astype(np.float64).clip(min=math.log(_FLOOR) if self.kind == "log_probs" else -np.inf))

    def shared_values(self, raw: Array, model: str) -> Array:
        """Gives the classes' probabilities."""
        scores = replace(self, cutoff=None).scores(raw, model)
        return scores if self.kind == "label" else softmax(scores)

    def _one_hot(self, raw: Array, model: str) -> Array:
        said = np.array([str(value) for value in raw[:, 0].tolist()])
        scores: Array = (said[:, None] == np.array(self.texts)).astype(np.float64)
        if not scores.any(axis=1).all():
            problem = f"{model} gave the label {str(said[scores.sum(axis=1).argmin()])!r}, which is unknown."
            raise ModelError(problem, f"List its classes as `models: {{{model}: {{labels: [...]}}}}`.")
        return scores

    def _logits(self, raw: Array) -> Array:
        scores = raw.astype(np.float64)
        if self.kind == "log_probs":
            scores = np.where(np.isneginf(scores), math.log(_FLOOR), scores)
        broken = ~np.isfinite(scores).all(axis=1)
        if self.kind in _ONE_SCORE:
            scores = np.hstack([1 - scores if self.kind == "sigmoid" else np.zeros_like(scores), scores])
        if self.kind in _PROBABILITIES:
            scores = np.log(np.maximum(scores, _FLOOR))
        scores[broken] = np.nan
        if self.cutoff is not None:
            scores[:, 1] -= self._shift
        return scores

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        """Takes the scores from before a final softmax or sigmoid, whose gradient vanishes for a sure model."""
        import torch

        if self.kind == "label":
            chosen_from = graph.producers[graph.source(output, PASS_THROUGH)].inputs[0]
            source, kind = score_source(graph, chosen_from, "probs")
            # Where no softmax was found, the scores may be of any kind.
            kind = "logits" if kind == "probs" else kind
        else:
            source, kind = score_source(graph, output, self.kind)

        def logits(scores: Tensor) -> Tensor:
            if kind in _ONE_SCORE:
                scores = torch.cat([1 - scores if kind == "sigmoid" else torch.zeros_like(scores), scores], 1)
            if kind in _PROBABILITIES:
                scores = scores.clamp(min=_TORCH_FLOOR).log()
            if self.cutoff is not None:
                scores = torch.stack([scores[:, 0], scores[:, 1] - self._shift], dim=1)
            if self.negated:
                scores = -scores
            return scores if self.order is None else scores[:, constant(self.order)]

        return TorchHead(source, logits)

    def amounts(self, scores: Array) -> Array:
        """Gives the classes' probabilities, whatever the cutoff. A label counts as certain."""
        if self.kind == "label":
            return scores
        own = scores.copy()
        if self.cutoff is not None:
            own[:, self._positive] += self._shift
        return softmax(own)

    def confidences(self, scores: Array) -> Array:
        if self.kind == "label":
            return super().confidences(scores)
        return np.asarray(self.amounts(scores)[np.arange(len(scores)), scores.argmax(axis=1)])

    def training_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        import torch

        if self.cutoff is not None:
            # The cutoff belongs to the decision. The probabilities are trained without it.
            scores = scores + self._shift * (torch.arange(2, device=scores.device) == self._positive)
        return torch.nn.functional.cross_entropy(scores, labels.long())

    def label_mismatches(self, raw: Array, labels: Array, model: str) -> int:
        scores = replace(self, order=None).scores(raw, model)
        said = np.array([str(label) for label in labels.tolist()])[:, None]
        own = said == np.array(self.texts)
        if not own.any():
            own = said == np.arange(len(self.texts)).astype(str)
        # A graph may break a tie either way.
        return int((np.where(own, scores, -np.inf).max(axis=1) < scores.max(axis=1) - _TIE).sum())


def score_source(graph: Graph, output: str, kind: str) -> tuple[str, str]:
    """Gives the tensor before any final softmax or sigmoid, to take gradients from, and what kind of output it is."""

    def last_step(name: str) -> Node | None:
        return graph.producers.get(graph.source(name, (*PASS_THROUGH, "Normalizer")))

    node = last_step(output)
    if node is None:
        return output, kind
    if kind == "probs" and node.op_type == "Concat" and len(node.inputs) == 2:
        # scikit-learn writes a two-class network as [1 - p, p].
        first, second = map(last_step, node.inputs)
        if first and first.op_type == "Sub" and second and second.op_type == "Sigmoid":
            return second.inputs[0], "logit"
    ending, before = node.op_type, node.input(0)
    if ending.startswith("QLinear") and node.outputs[1:]:
        # The converter has given it its logits as a second output.
        ending, before = ending.removeprefix("QLinear"), node.outputs[1]
    if (ending, kind) in (("Softmax", "probs"), ("LogSoftmax", "log_probs")):
        return before, "logits"
    if (ending, kind) == ("Sigmoid", "sigmoid"):
        return before, "logit"
    return output, kind


def are_shares(values: Array) -> bool:
    """Tells whether there are values, and all lie from 0 to 1 within rounding."""
    return bool(values.size and values.min() >= -_FLOAT_ROUNDING and values.max() <= 1 + _SHARE_ROUNDING)


def read_kind(sample: OutputSample) -> OutputKind:
    """Works out how a classifier's output is to be read, from how the graph ends and its values on some seeds."""
    if sample.settings.output not in (None, "values"):
        return sample.settings.output or "logits"
    if not sample.floats:
        return "label" if sample.raw.shape[1] == 1 else "logits"
    values = sample.raw[~np.isnan(sample.raw).any(axis=1)].astype(np.float64)
    if sample.raw.shape[1] == 1:
        return "sigmoid" if sample.ending == "Sigmoid" or are_shares(values) else "logit"
    if sample.ending == "Softmax" or (are_shares(values) and np.allclose(values.sum(axis=1), 1, atol=_SUM_ROUNDING)):
        return "probs"
    if sample.ending == "LogSoftmax" or (len(values) and values.max() <= 0 and np.allclose(np.exp(values).sum(1), 1)):
        return "log_probs"
    return "logits"


def fit_heads(samples: Sequence[OutputSample], negated: bool) -> tuple[list[ClassHead], tuple[str, ...] | None]:
    """Gives each classifier's head, and the run's class names."""
    kinds = [read_kind(sample) for sample in samples]
    widths = [_class_count(sample, kind) for sample, kind in zip(samples, kinds, strict=True)]
    count = common_width(samples, widths, "classes") or _count_from_labels(samples)
    names = [own_names(sample, count) for sample in samples]
    shared, orders = shared_order(samples, names, count)
    heads = []
    for sample, kind, own, order in zip(samples, kinds, names, orders, strict=True):
        if sample.settings.cutoff and (count != 2 or kind == "label"):
            problem = f"{sample.file.name} has a `cutoff`, but no scores for exactly two classes."
            raise ConfigError(problem, "Remove the cutoff.")
        indexes = tuple(map(str, range(count)))
        has_all_scores = len(sample.file.outputs) == 1 and sample.file.argmax_width == count
        chosen = kind == "label" and has_all_scores and own in (None, indexes)
        heads.append(ClassHead(kind, sample.settings.cutoff, own or indexes, order, negated, chosen))
    return heads, shared


def _class_count(sample: OutputSample, kind: str) -> int | None:
    if kind == "label":
        return len(own_names(sample, None) or ()) or None
    width = int(sample.raw.shape[1])
    if (kind in _ONE_SCORE) != (width == 1):
        problem = f"{sample.file.name} gives {width} values for an input, which doesn't fit `output: {kind}`."
        raise ConfigError(problem, "Use sigmoid or logit for one score, and probs or logits for one a class.")
    return 2 if kind in _ONE_SCORE else width


def _count_from_labels(samples: Sequence[OutputSample]) -> int:
    """Guesses the number of classes of models that give only a label."""
    if any(sample.raw.dtype.kind not in "iub" for sample in samples):
        raise ModelError(f"{samples[0].file.name} gives only a label.", "List its classes as `labels` in the config.")
    return max(2, *(max(int(sample.raw.max()) + 1, sample.file.argmax_width) for sample in samples))
