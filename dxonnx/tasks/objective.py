"""The part of a task that the search climbs. It only proposes candidates, and never decides a verdict."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from dxonnx.inputs.form import Array

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class ObjectiveValue:
    """An objective at the present inputs. Each field is `(batch,)`."""

    value: Tensor
    """What to climb."""
    gap: Tensor
    """How far the row is from a finding by torch's scores. At or below 0, it is a candidate."""


@dataclass(frozen=True)
class Direction:
    """One way to push two models apart. A lone model's answer on the seed stands in as the model at index 1."""

    mover: int
    other: int
    part: int = 0
    """Which output, where several are compared."""


@dataclass(frozen=True)
class Rivals:
    """The answers next to each seed's, nearest first. Both fields are `(seeds, models, rivals)`."""

    answers: Array
    leads: Array
    """How far the seed's answer is ahead of each."""


class _Comparison(Protocol):
    """What every objective needs of its task."""

    @property
    def threshold(self) -> float: ...

    @property
    def target(self) -> int | None: ...

    def margin(self, scores: Array, reference: Array | None) -> Array: ...


class Objective(ABC):
    """Tells the search how near inputs are to a finding, and what to climb to get nearer.

    The NumPy methods take `(batch, models, width)` scores. The torch methods take `(batch, width)` for each model that
    has gradients, by the model's index. `reference` is what `Task.reference` remembers of each row's seed.
    """

    seeks_largest_gap = False
    """Whether a search goes on past the first disagreement, and keeps the deepest."""
    needs_wide_margin = True
    """Whether a finding takes more than one model just crossing a boundary."""
    levels_off = True
    """Whether `conditions` level off a little past those of the surest seeds, as a classifier's lead does."""

    def __init__(self, task: _Comparison) -> None:
        self.task = task
        self.threshold = task.threshold
        """The `closeness` from which an input is a finding."""

    def searchable(self, scores: Array, reference: Array) -> Array:
        """Tells which seeds a search may start from, if the models agree on them."""
        return np.ones(len(scores), bool)

    def closeness(self, scores: Array, reference: Array) -> Array:
        """Gives a `(batch,)` measure that rises as rows get nearer to a finding, for a search without gradients."""
        return self.task.margin(np.nan_to_num(scores), reference)

    def conditions(self, scores: Array, reference: Array) -> Array:
        """Gives `(batch, ways, conditions)`. A row is a finding where all of one way's conditions are above 0.

        A way has one condition, or the two of `parting`. Each follows an input's change more evenly than `closeness`.
        """
        return np.asarray(self.closeness(scores, reference) - self.threshold)[:, None, None]

    def parting(self, leads: Array) -> Array:
        """Gives the `conditions` that one model crosses a boundary, and that another stays behind it.

        `leads` is `(batch, models, boundaries)`: how far each model is on the seed's side of each.
        """
        if leads.shape[1] == 1:
            return np.asarray(-leads[:, 0, :, None] - self.threshold)
        pairs = model_pairs(leads.shape[1], self.task.target)
        ways = [np.stack([-leads[:, mover], leads[:, other]], axis=2) for mover, other in pairs]
        return np.asarray(np.concatenate(ways, axis=1) - self.threshold)

    def doubts(self, reference: Array, text: str) -> Array | None:
        """Rates each character of one seed by how easily the answer on it may change, if each word has its own."""
        return None

    def directions(self, models: Sequence[int], count: int) -> list[Direction]:
        """Lists the ways to push `models` apart, in a run of `count` models."""
        if count == 1:
            return [Direction(0, 1), Direction(1, 0)]
        forward = [Direction(*pair) for pair in model_pairs(count, self.task.target) if set(pair) <= set(models)]
        return list(dict.fromkeys(forward + [Direction(way.other, way.mover) for way in forward]))

    @abstractmethod
    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        """Gives the objective that leads to a disagreement between two models."""

    @abstractmethod
    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        """Gives one model's `(batch,)` score for the seed's answer, which DeepXplore raises or lowers.

        Where an answer can move either way, `signs` says which way counts as support.
        """

    @abstractmethod
    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        """Gives DLFuzz's objective, which leads away from one model's own answer on the seed."""

    def on_logits(self) -> Objective:
        """Gives the objective whose `support` and `departure` take logits where this one's take probabilities."""
        return self

    # Only a task whose answers are choices has boundaries to cross.

    def rivals(self, scores: Array, reference: Array) -> Rivals:
        """Gives the answers that lie just across a boundary from each seed's."""
        shape = (*scores.shape[:2], 0)
        return Rivals(np.zeros(shape, np.int32), np.zeros(shape, np.float32))

    def crossing(self, scores: Tensor, reference: Tensor, rival: Tensor) -> ObjectiveValue:
        """Gives the objective that leads across one model's boundary to one of its `rivals` or, for -1, the nearest."""
        raise NotImplementedError(f"{type(self).__name__} gives rivals, and so has to give a crossing")

    def overshot(self, scores: Array, reference: Array) -> Array:
        """Tells on which rows every model has left the seed's answer, so that a disagreement may lie on the way."""
        return np.zeros(len(scores), bool)

    def past_disagreement(self, scores: Array, reference: Array) -> Array:
        """Tells which rows, on the way to an input that has `overshot`, lie beyond where the models part."""
        return np.zeros(len(scores), bool)


def model_pairs(count: int, target: int | None) -> list[tuple[int, int]]:
    """Pairs each model that may move with each that may stay. If there is a `target`, only it may move."""
    return [(mover, other) for mover, other in itertools.permutations(range(count), 2) if target in (None, mover)]


def balanced(first: Tensor, second: Tensor) -> Tensor:
    """Gives an objective that raises two margins together: most of the push goes to whichever is behind."""
    weight = (second - first).detach().sigmoid()
    return weight * first + (1 - weight) * second
