"""The task of a run that tests properties: a finding is an input that breaks one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.task_settings import OracleSettings
from dxonnx.inputs.form import Array
from dxonnx.oracles.properties.base import Property
from dxonnx.oracles.properties.bounds import Bounds
from dxonnx.tasks.base import Answer, Clue, Direction, Fit, Label, ObjectiveValue, Task
from dxonnx.tasks.head import OutputSample

if TYPE_CHECKING:
    from torch import Tensor

_SCORES = slice(0, -2)
_PLACE = -2
_WAY = -1
"""A row of a reference has the seed's scores, the place of the property that the row is held to, and its `ways`."""


@dataclass(frozen=True, kw_only=True)
class PropertyTask(Task):
    """`properties` has one for each of the run's constraints. What an answer is, it leaves to `base`."""

    name = "properties"
    margin_name = "excess"

    base: Task
    properties: Sequence[Property]

    @classmethod
    def over(cls, base: Task, properties: Sequence[Property]) -> Self:
        return cls(threshold=0.0, width=base.width, base=base, properties=properties)

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        return None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        raise TypeError("`over` makes it from a fitted task")

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        raise TypeError("`over` makes it from a stored task")

    @property
    def parts(self) -> Sequence[Task]:
        return self.base.parts

    def settings(self) -> OracleSettings:
        return self.base.settings()

    # Verdicts

    def reference(self, scores: Array) -> Array:
        return np.hstack([np.nan_to_num(scores[:, 0]), np.zeros((len(scores), 2))])

    def held_to(self, place: int, reference: Array, seeds: Array, inputs: Array) -> Array:
        """The seeds' reference, for inputs that are held to the property at `place`."""
        held = reference.copy()
        held[:, _PLACE] = place
        held[:, _WAY] = self.properties[place].ways(seeds, inputs)
        return held

    def with_seed_scores(self, reference: Array, scores: Array) -> Array:
        return np.hstack([self.reference(scores)[:, _SCORES], reference[:, _PLACE:]])

    def untouched_excess(self, reference: Array) -> Array:
        """`(seeds, properties)`: above 0 where a seed breaks a property as it is."""
        scores = reference[:, _SCORES]
        return np.stack([each.excess(scores, scores, np.zeros(len(scores))) for each in self.properties], axis=1)

    def margin(self, scores: Array, reference: Array | None) -> Array:
        if reference is None:
            return np.asarray(self.untouched_excess(self.reference(scores)).max(axis=1))
        margin = np.zeros(len(scores))
        for place in np.unique(reference[:, _PLACE]).tolist():
            rows = reference[:, _PLACE] == place
            own = reference[rows]
            margin[rows] = self.properties[int(place)].excess(scores[rows, 0], own[:, _SCORES], own[:, _WAY])
        return margin

    def property_of(self, reference: Array | Tensor) -> Property:
        """That which a batch's first row is held to."""
        return self.properties[int(reference[0, _PLACE])]

    def evidence(self, scores: Array, reference: Array) -> tuple[float, float] | None:
        """As `Property.evidence`."""
        return self.property_of(reference).evidence(scores[:, 0], reference[:, _SCORES], reference[:, _WAY])

    def disagreeing_output(self, scores: Array, reference: Array | None) -> str:
        return (self.base.parts[0] if reference is None else self.property_of(reference).task).choice.output

    # Only bounds are searched with gradients

    def directions(self, models: Sequence[int], count: int) -> list[Direction]:
        """Up, and down."""
        return [Direction(0, 1), Direction(1, 0)]

    def _towards(self, side: int, scores: Tensor, reference: Tensor) -> ObjectiveValue:
        """Towards the limit on that side or, where there is none, the other."""
        bounds = self.property_of(reference)
        assert isinstance(bounds, Bounds)
        side = side if side in bounds.limits else -side
        excess, nearest = scores.new_tensor(bounds.past(scores.detach().cpu().double().numpy(), side)).max(dim=1)
        own = scores[:, bounds.own]
        # A probability rises with its logit's lead over the others.
        own = own - own.mean(dim=1, keepdim=True) if bounds.task.class_count else own
        return ObjectiveValue(side * own[:, bounds.counted.tolist()].gather(1, nearest[:, None])[:, 0], -excess)

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        return self._towards(direction.other - direction.mover, scores[0], reference)

    def _nearest(self, scores: Tensor, reference: Tensor) -> ObjectiveValue:
        up, down = (self._towards(side, scores, reference) for side in (1, -1))
        return ObjectiveValue(up.value.where(up.gap < down.gap, down.value), up.gap.minimum(down.gap))

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        return -self._nearest(scores, reference).value

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        return self._nearest(scores, reference)

    # Answers

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.base.class_names

    def label(self, value: float) -> Label:
        return self.base.label(value)

    def predictions(self, scores: Array) -> list[Answer]:
        return self.base.predictions(scores)

    def show(self, answer: Answer) -> str:
        return self.base.show(answer)

    def differ(self, first: Answer, second: Answer) -> bool:
        return self.base.differ(first, second)
