"""Multilabel: two models put a label on opposite sides of its cutoff, each by the margin."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.config.task_settings import MultilabelSettings, OracleSettings
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Calibration, Clue, Fit, Weight, Wording
from dxonnx.tasks.class_head import are_shares, score_source
from dxonnx.tasks.classes import own_names, shared_order
from dxonnx.tasks.fidelity import Fidelity, clear_margin
from dxonnx.tasks.head import Answer, Head, OutputSample, TorchHead, blank_if_not_finite
from dxonnx.tasks.margins import DefaultMargin
from dxonnx.tasks.objective import Objective, balanced
from dxonnx.tasks.outputs import common_width, per_column
from dxonnx.tasks.pairwise import PairwiseObjective, PairwiseTask
from dxonnx.text import some

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph

_DEFAULT_MARGIN = DefaultMargin(0.01)
SUREST = 1e-7
"""A float32 sigmoid can't tell a probability nearer to 1 than this from 1."""


def _logit(shares: Array) -> Array:
    shares = shares.clip(SUREST, 1 - SUREST)
    return np.asarray(np.log(shares / (1 - shares)))


@dataclass(frozen=True, eq=False)
class MultilabelHead(Head):
    """Reads each label's logit less that of its cutoff, so that a label holds above 0."""

    kind: OutputKind
    cutoffs: Array
    """In logits, in the run's order."""
    order: Array

    def values(self, raw: Array, model: str) -> Array:
        return raw[:, self.order].astype(np.float64)

    def shared_values(self, raw: Array, model: str) -> Array:
        values = self.values(raw, model)
        return values if self.kind == "sigmoid" else np.asarray((1 + np.tanh(values / 2)) / 2)

    def scores(self, raw: Array, model: str) -> Array:
        values = blank_if_not_finite(self.values(raw, model))
        return np.asarray((_logit(values) if self.kind == "sigmoid" else values) - self.cutoffs)

    def amounts(self, scores: Array) -> Array:
        return np.asarray((1 + np.tanh((scores + self.cutoffs) / 2)) / 2)

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        source, kind = score_source(graph, output, self.kind)

        def scores(values: Tensor) -> Tensor:
            logits = values.logit(SUREST) if kind == "sigmoid" else values
            return logits[:, constant(self.order)] - constant(self.cutoffs).float()

        return TorchHead(source, scores)


@dataclass(frozen=True, kw_only=True)
class Multilabel(PairwiseTask):
    """The task of a model that gives any number of labels, each by a score of its own."""

    name = "multilabel"
    scores_are = "probabilities"

    cutoff: float | tuple[float, ...]
    names: tuple[str, ...] | None
    open_margin: DefaultMargin | None = field(default=None, compare=False)
    """Set until `calibrated` has scaled a margin that the config leaves open."""

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        if not sample.flat or not sample.floats or sample.raw.shape[1] == 1:
            return None
        if sample.ending == "Sigmoid":
            return Clue(Weight.NAME, "each of its scores is a sigmoid of its own")
        if are_shares(sample.finite) and sample.is_named("prob"):
            return Clue(Weight.NAME, "its probabilities don't sum to 1")
        return None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        section = given.section(MultilabelSettings)
        width = common_width(samples, [sample.raw.shape[1] for sample in samples], "labels") or 0
        names, orders = shared_order(samples, [own_names(sample, width) for sample in samples], width)
        heads = []
        for sample, order in zip(samples, orders, strict=True):
            shares = sample.ending == "Sigmoid" or are_shares(sample.finite)
            if sample.settings.output:
                shares = sample.settings.output in ("sigmoid", "probs")
            cutoffs = _logit(per_column(sample.settings.cutoff or section.cutoff, width, "oracle.multilabel.cutoff"))
            indexes = np.arange(width) if order is None else order
            heads.append(MultilabelHead("sigmoid" if shares else "logits", cutoffs, indexes))
        task = cls.stored(given, section.min_margin or _DEFAULT_MARGIN.usual, width, names)
        return Fit(replace(task, open_margin=None if section.min_margin else _DEFAULT_MARGIN), heads)

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        cutoff = given.section(MultilabelSettings).cutoff
        return cls(threshold=threshold, width=width, cutoff=cutoff, names=tuple(names) if names else None)

    def settings(self) -> OracleSettings:
        return OracleSettings.of(MultilabelSettings(cutoff=self.cutoff, min_margin=self.threshold))

    def calibrated(self, sample: Calibration) -> Self:
        if self.open_margin is None:
            return self
        leads = np.median(np.abs(sample.scores), axis=2)
        return replace(self, threshold=self.open_margin.scaled(leads, leads, self.name, sample), open_margin=None)

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.names

    def distance(self, first: Array, second: Array) -> Array:
        return np.asarray(np.maximum(np.minimum(first, -second), np.minimum(-first, second)).max(axis=1))

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        return {"labels": np.flatnonzero(summaries[model] > 0).tolist()}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        return some([self.names[label] if self.names else label for label in answer["labels"]], 8) or "no label"

    @property
    def wording(self) -> Wording:
        depths = [self.threshold, *(depth for depth in (0.1, 0.5, 1.0, 2.0, 4.0) if depth > self.threshold)]
        return Wording("margin", depths, "--min-margin" if self.threshold > _DEFAULT_MARGIN.usual else None)

    @property
    def objective(self) -> Objective:
        return MultilabelObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return MultilabelFidelity()


class MultilabelObjective(PairwiseObjective):
    """Pushes the label that is nearest to a disagreement to opposite sides of its cutoff."""

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        nearest = mover.minimum(-other).argmax(dim=1, keepdim=True)
        return balanced(mover.gather(1, nearest), -other.gather(1, nearest))[:, 0]

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        """Supports the label that is nearest to its cutoff on the seed."""
        seed = reference[:, 0]
        nearest = seed.abs().argmin(dim=1, keepdim=True)
        return (scores * (2 * (seed > 0) - 1)).gather(1, nearest)[:, 0]


class MultilabelFidelity(Fidelity):
    """Measures a copy's noise on the label that is nearest to its cutoff."""

    def shares_a_scale(self, head: Head) -> bool:
        return head.kind == "sigmoid"

    def noise(self, scores: Array) -> Array:
        nearest = np.abs(scores[:, 0]).argmin(axis=1)[:, None]
        return np.asarray(np.abs(np.take_along_axis(scores[:, 0] - scores[:, 1], nearest, axis=1))[:, 0])

    def beyond_rounding(self, margin: Array, noise: float) -> Array:
        return margin > clear_margin(noise)
