"""Neighbours: two embedders disagree when they put an input near different seeds. Their widths may differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.config.task_settings import NeighboursSettings, OracleSettings
from dxonnx.errors import SeedError
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Calibration, Fit, Verdicts, Wording
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.head import Answer, Head, OutputSample, TorchHead, blank_if_not_finite
from dxonnx.tasks.nearest import FEWEST_SEEDS, neighbours_among, ranked, unit_vectors
from dxonnx.tasks.objective import Objective
from dxonnx.tasks.pairwise import PairwiseObjective, PairwiseTask
from dxonnx.text import counted, some

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph

_MOST_SEEDS = 200
"""The seeds that an input is placed among. A run keeps them, so that it can be replayed."""
_ABSENT = -2.0
"""The score of an index for which there is no seed: below any cosine."""
_SHOWN_SEEDS = 3


class NeighboursHead(Head):
    """Reads a vector as its cosines to the model's own vectors of the seeds."""

    kind: OutputKind = "values"

    def __init__(self, raw: Array) -> None:
        self.learn_seeds(raw)

    def learn_seeds(self, raw: Array) -> None:
        known = unit_vectors(np.nan_to_num(raw[:_MOST_SEEDS].astype(np.float64), posinf=0, neginf=0))
        self._seeds = np.pad(known, ((0, _MOST_SEEDS - len(known)), (0, 0))).T
        self._offsets = np.where(np.arange(_MOST_SEEDS) < len(known), 0, _ABSENT)

    def vectors(self, raw: Array) -> Array:
        return blank_if_not_finite(raw.astype(np.float64))

    def every_value(self, raw: Array, model: str) -> Array:
        return self.vectors(raw)

    def scores(self, raw: Array, model: str) -> Array:
        return np.asarray(unit_vectors(self.vectors(raw)) @ self._seeds + self._offsets)

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        def scores(vectors: Tensor) -> Tensor:
            unit: Tensor = vectors / vectors.norm(dim=1, keepdim=True).clamp(min=1e-30)
            return unit @ constant(self._seeds).float() + constant(self._offsets).float()

        return TorchHead(output, scores)


@dataclass(frozen=True, kw_only=True)
class Neighbours(PairwiseTask):
    """The task of embedders whose vectors have no cosine, which `Embedding.fit` falls back on.

    The margin is the share of an input's nearest seeds that the two models don't have in common.
    """

    name = "neighbours"

    given: NeighboursSettings
    seeds: tuple[str, ...] = field(default=(), compare=False)
    """The names of those that inputs are placed among."""

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        threshold = round(1 - given.section(NeighboursSettings).min_overlap, 12)
        return Fit(cls.stored(given, threshold, _MOST_SEEDS, None), [NeighboursHead(each.raw) for each in samples])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        section = given.section(NeighboursSettings)
        return cls(threshold=threshold, width=width, given=section, seeds=tuple(names or ()))

    def settings(self) -> OracleSettings:
        return OracleSettings.of(self.given)

    def calibrated(self, sample: Calibration) -> Self:
        seeds = sample.seed_names
        if len(seeds) < FEWEST_SEEDS:
            problem = f"Neighbours can't be compared among {counted(len(seeds), 'seed')}."
            raise SeedError(problem, f"Pass at least {FEWEST_SEEDS}, and better a hundred.")
        count = neighbours_among(min(len(seeds), _MOST_SEEDS), self.given.neighbours)
        return replace(
            self, seeds=tuple(seeds[:_MOST_SEEDS]), given=self.given.model_copy(update={"neighbours": count})
        )

    @property
    def keeps_seeds(self) -> bool:
        return True

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.seeds or None

    def distance(self, first: Array, second: Array) -> Array:
        """Gives the share of the nearest seeds that differ.

        A seed that both rank first is left out: as a rule it is the input's own, and no sign of agreement.
        """
        count = self.given.neighbours
        ours = ranked(first, count + 1)
        theirs = ranked(second, count + 1)
        own_seed = (ours[:, 0] == theirs[:, 0])[:, None]
        ours = np.where(own_seed, ours[:, 1:], ours[:, :-1])
        theirs = np.where(own_seed, theirs[:, 1:], theirs[:, :-1])
        shared = (ours[:, :, None] == theirs[:, None, :]).sum(axis=(1, 2))
        return np.asarray(np.round(1 - shared / count, 12))

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """Calls every finding thin, since any may rest on two seeds that are nearly as near."""
        return verdicts.found

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        nearest = ranked(summaries[model : model + 1], self.given.neighbours + 1)[0]
        overlap = 1 - float(self.distance(summaries[:1], summaries[model : model + 1])[0])
        return {"nearest": nearest.tolist(), "overlap": round(overlap, 6)}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        nearest = f"near {some([self.seeds[index] for index in answer['nearest']], _SHOWN_SEEDS)}"
        return nearest if answer["overlap"] == 1 else f"{nearest}; {answer['overlap']:.0%} in common with the first"

    @property
    def wording(self) -> Wording:
        count = self.given.neighbours
        depths = [self.threshold, *(x / count for x in range(count) if x / count > self.threshold + 1e-9)]
        loosen = "the share of other neighbours allowed, by raising `min_overlap`"
        return Wording("share of other neighbours", depths, loosen)

    @property
    def objective(self) -> Objective:
        return NeighboursObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return NeighboursFidelity(self)


class NeighboursObjective(PairwiseObjective):
    """Moves one model's vector away from the seeds that are nearest in the other model."""

    task: Neighbours

    def _neighbour_weights(self, scores: Tensor) -> Tensor:
        """Gives weights that set the nearest seeds' scores against those of all."""
        nearest = scores.topk(self.task.given.neighbours + 1, dim=1).indices
        present = scores.new_tensor(np.arange(scores.shape[1]) < (len(self.task.seeds) or scores.shape[1]))
        return scores.new_zeros(scores.shape).scatter(1, nearest, 1 / nearest.shape[1]) - present / present.sum()

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        return ((other - mover) * self._neighbour_weights(other.detach())).sum(dim=1)

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        return (scores * self._neighbour_weights(reference[:, 0].float())).sum(dim=1)


@dataclass(frozen=True)
class NeighboursFidelity(Fidelity):
    """Compares only the seeds' nearest neighbours, since the vectors lie in different spaces."""

    task: Neighbours
    gives_amounts = False

    @property
    def neighbourhood(self) -> NeighboursSettings:
        return self.task.given
