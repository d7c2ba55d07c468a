"""What the tasks share whose verdict is a distance between two models' answers."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Task
from dxonnx.tasks.head import Answer
from dxonnx.tasks.objective import Direction, Objective, ObjectiveValue

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class PairwiseTask(Task):
    """A task whose margin is the distance between two models' answers, which a subclass defines."""

    def summarise(self, scores: Array) -> Array:
        """Reduces `(batch, models, width)` to all that `distance` needs, which is also a seed's reference."""
        return scores

    @abstractmethod
    def distance(self, first: Array, second: Array) -> Array:
        """Gives the `(batch,)` distance between two models' summaries. It is the same either way round."""

    @abstractmethod
    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        """Gives one model's answer as plain JSON, from one row's `(models, ...)` summaries."""

    @abstractmethod
    def describe(self, answer: Mapping[str, Answer]) -> str:
        """Puts a well-formed answer in a few words."""

    def reference(self, scores: Array) -> Array:
        return self.summarise(np.nan_to_num(scores))

    def margin(self, scores: Array, reference: Array | None) -> Array:
        summaries = self.summarise(scores)
        count = summaries.shape[1]
        if count == 1 and reference is not None:
            return self.distance(summaries[:, 0], reference[:, 0])
        margin = np.zeros(len(scores)) if count == 1 else np.full(len(scores), -np.inf)
        for i, j in itertools.combinations(range(count), 2):
            if reference is None or self.target in (None, i, j):
                margin = np.maximum(margin, self.distance(summaries[:, i], summaries[:, j]))
        if reference is None or self.target is None:
            return margin
        moved = np.stack([self.distance(summaries[:, model], reference[:, model]) for model in range(count)])
        return np.where(moved[self.target] >= moved.max(axis=0), margin, np.minimum(margin, 0))

    def predictions(self, scores: Array) -> list[Answer]:
        summaries = self.summarise(np.nan_to_num(scores)[None])[0]
        return [None if np.isnan(own[0]) else self.answer(summaries, model) for model, own in enumerate(scores)]

    def odd_one(self, scores: Array) -> int | None:
        if len(scores) < 3 or np.isnan(scores).any():
            return None
        rest = (np.delete(scores, model, axis=0)[None] for model in range(len(scores)))
        odd = [model for model, others in enumerate(rest) if not self.judge(others).found[0]]
        return odd[0] if len(odd) == 1 else None

    def show(self, answer: Answer) -> str:
        try:
            return self.describe(answer)
        except (LookupError, TypeError, ValueError, AttributeError):
            # A run folder that was edited may hold anything.
            return str(answer)[:80]


class PairwiseObjective(Objective):
    """Climbs a smooth stand-in for a `PairwiseTask`'s distance, and takes the gap from the distance itself."""

    task: PairwiseTask

    @abstractmethod
    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        """Gives the `(batch,)` value to climb, from two models' scores. `seed` is the mover's summary of the seed."""

    def _gap(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> Tensor:
        """Gives how far each row is from a finding, by the verdict's own distance on torch's scores."""

        def summary(model: int) -> Array:
            if model not in scores:
                return reference[:, direction.mover].cpu().numpy()
            return self.task.summarise(scores[model].detach().cpu().numpy()[:, None])[:, 0]

        distance = self.task.distance(summary(direction.mover), summary(direction.other))
        return scores[direction.mover].new_tensor(self.threshold - distance)

    def directions(self, models: Sequence[int], count: int) -> list[Direction]:
        if count == 1:
            return [Direction(0, 1), Direction(0, -1)]
        return super().directions(models, count)

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        """Separates two models. A lone one leaves its seed's answer to the side that the sign of `other` says."""
        own = scores[direction.mover]
        if direction.other in scores:
            value = self.separation(own, scores[direction.other], reference[:, direction.mover])
        else:
            value = -self.support(own, reference, own.new_full((len(own),), direction.other))
        return ObjectiveValue(value, self._gap(scores, direction, reference))

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        # Among several models, any move may be a finding, since the others move too.
        lone = reference.shape[1] == 1
        gap = self._gap({0: scores}, Direction(0, 1), reference) if lone else scores.new_zeros(len(scores))
        return ObjectiveValue(-self.support(scores, reference, signs), gap)
