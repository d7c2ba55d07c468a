"""Embedding: two models disagree when the cosine of their vectors is below `min_cosine`.

Vectors of different widths have no cosine, and are compared by their neighbours.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.task_settings import EmbeddingSettings, NeighboursSettings, OracleSettings
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Clue, Fit, Weight, Wording, multiples
from dxonnx.tasks.class_head import are_shares
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.head import Answer, Head, OutputSample, PlainHead
from dxonnx.tasks.neighbours import Neighbours
from dxonnx.tasks.objective import Objective
from dxonnx.tasks.pairwise import PairwiseObjective, PairwiseTask
from dxonnx.text import amount

if TYPE_CHECKING:
    from torch import Tensor


_FEWEST_DIMENSIONS = 8
_USUAL_WIDTHS = (128, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048, 3072, 4096)
_UNIT_ROUNDING = 0.01
_NEARLY_ONE_HOT = 0.95
"""A classifier that is sure of one class has a vector of length 1 too."""
_SHOWN_VALUES = 3
_SIDEWAYS = 0.1
"""A cosine is flat where it is 1, so a vector is also pushed to one side, with this weight, to get it started."""


def cosine(first: Array, second: Array) -> Array:
    """Gives the cosine along the last axis. Two vectors of zeros are alike, and unlike any other."""
    lengths = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    alike = (first == second).all(axis=-1)
    return np.where(alike, 1.0, (first * second).sum(axis=-1) / np.where(lengths > 0, lengths, 1))


def _unit(vectors: Tensor) -> Tensor:
    unit: Tensor = vectors / vectors.norm(dim=1, keepdim=True).clamp(min=1e-30)
    return unit


@dataclass(frozen=True, kw_only=True)
class Embedding(PairwiseTask):
    """The task of a model that gives a vector. The margin is 1 less the cosine."""

    name = "embedding"

    given: EmbeddingSettings

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        if not sample.flat or not sample.floats or sample.raw.shape[1] < _FEWEST_DIMENSIONS:
            return None
        lengths = np.linalg.norm(sample.finite, axis=1)
        one_hot = are_shares(sample.finite) or (np.abs(sample.finite).max(axis=1) > _NEARLY_ONE_HOT).all()
        unit = np.allclose(lengths, 1, atol=_UNIT_ROUNDING) and not one_hot
        if unit or sample.ending == "LpNormalization":
            return Clue(Weight.GRAPH, "it is a vector of length 1", certain=True)
        if sample.pooled:
            return Clue(Weight.GRAPH, "it has a vector for each token")
        if sample.is_named("embed", "feat", "pooler", "vector", "latent", "last_hidden"):
            return Clue(Weight.GRAPH, "of its name")
        return Clue(Weight.VALUES, "of its width") if sample.raw.shape[1] in _USUAL_WIDTHS else None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        width, *other_widths = {sample.raw.shape[1] for sample in samples}
        if other_widths:
            shared = NeighboursSettings(**given.section(EmbeddingSettings).model_dump(exclude={"min_cosine"}))
            return Neighbours.fit(samples, given if "neighbours" in given.named else OracleSettings.of(shared))
        threshold = round(1 - given.section(EmbeddingSettings).min_cosine, 12)
        return Fit(cls.stored(given, threshold, width, None), [PlainHead() for _ in samples])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        return cls(threshold=threshold, width=width, given=given.section(EmbeddingSettings))

    def settings(self) -> OracleSettings:
        return OracleSettings.of(self.given)

    def distance(self, first: Array, second: Array) -> Array:
        return 1 - cosine(first, second)

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        start = summaries[model, :_SHOWN_VALUES].tolist()
        return {"starts": start, "cosine": round(float(cosine(summaries[0], summaries[model])), 6)}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        start = f"({', '.join(map(amount, answer['starts']))}, …)"
        return start if answer["cosine"] == 1 else f"{start}, cosine {answer['cosine']:.3f} to the first"

    @property
    def wording(self) -> Wording:
        return Wording(
            "cosine distance", multiples(self.threshold), "the cosine distance allowed, by raising `min_cosine`"
        )

    @property
    def objective(self) -> Objective:
        return EmbeddingObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return EmbeddingFidelity(self)


class EmbeddingObjective(PairwiseObjective):
    """Turns two models' vectors away from each other."""

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        return (_unit(mover) - _unit(other)).square().sum(dim=1) / 2

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        seed = _unit(reference[:, 0].float())
        return (_unit(scores) * (seed + _SIDEWAYS * signs[:, None] * seed.roll(1, dims=1))).sum(dim=1)


@dataclass(frozen=True)
class EmbeddingFidelity(Fidelity):
    """Compares the seeds' nearest neighbours too, and measures all dimensions on one scale."""

    task: Embedding

    @property
    def neighbourhood(self) -> EmbeddingSettings:
        return self.task.given

    def shares_a_scale(self, head: Head) -> bool:
        return True
