"""The oracle that holds a lone model to one property, and the objective that searches for a breach of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.oracles.base import Expectation, Motions, Oracle, SeedsAndInputs
from dxonnx.oracles.properties.base import Property
from dxonnx.oracles.properties.bounds import Bounds
from dxonnx.tasks.base import Task, Verdicts
from dxonnx.tasks.objective import Direction, Objective, ObjectiveValue

if TYPE_CHECKING:
    from torch import Tensor


class PropertyOracle(Oracle):
    """Finds the inputs that break one property. A margin is the excess, and a reference is the seed's scores."""

    has_own_constraint = True
    compares_seed_scores = True

    def __init__(self, task: Task, tested: Property) -> None:
        super().__init__(task, PropertyObjective(task, tested))
        self.tested = tested

    @property
    def follows_pixels(self) -> bool:
        return False

    def remember(self, seed_scores: Array) -> Array:
        return np.nan_to_num(seed_scores[:, 0])

    def expect(
        self, reference: Array, motions: Motions | None = None, values: SeedsAndInputs | None = None
    ) -> Expectation:
        return Expectation(reference, self.tested.trend(*values()) if values else None)

    def _compared(self, scores: Array, expected: Expectation | None) -> tuple[Array, Array, Array]:
        """Gives the arguments of `Property.excess`. A seed is compared with itself."""
        expected = expected or Expectation(self.remember(scores))
        trend = np.zeros(len(scores)) if expected.trend is None else expected.trend
        return self.remember(scores), expected.reference, trend

    def judge(self, scores: Array, expected: Expectation | None = None) -> Verdicts:
        excess = self.tested.excess(*self._compared(scores, expected))
        return Verdicts.of(scores, excess, excess > 0, self.tested.part)

    def gap(self, scores: Array, expected: Expectation) -> Array:
        return -self.tested.excess(*self._compared(scores, expected))

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        return np.asarray(verdicts.found & (verdicts.margin < jitter))

    def describe(self, verdicts: Verdicts, expected: Expectation | None) -> dict[str, Any]:
        fields = super().describe(verdicts, expected)
        if verdicts.non_finite[0]:
            return fields
        evidence = self.tested.evidence(*self._compared(verdicts.scores, expected))
        return fields | {"kind": "property", "property": self.tested.title, "scores": evidence}


class PropertyObjective(Objective):
    """Climbs towards a breach of `bounds`. A property of columns is searched by trying values, and needs none."""

    def __init__(self, task: Task, tested: Property) -> None:
        super().__init__(task)
        self.threshold = 0.0
        self._tested = tested

    def closeness(self, scores: Array, reference: Array) -> Array:
        return self._tested.excess(np.nan_to_num(scores[:, 0]), reference, np.zeros(len(scores)))

    def _towards_limit(self, side: int, scores: Tensor) -> ObjectiveValue:
        """Leads to the upper limit for 1 and the lower for -1 or, where that side has none, to the other."""
        bounds = self._tested
        assert isinstance(bounds, Bounds)
        side = side if side in bounds.limits else -side
        excess, nearest = scores.new_tensor(bounds.past(scores.detach().cpu().double().numpy(), side)).max(dim=1)
        output = scores[:, bounds.output_columns]
        # A probability rises with its logit's lead over the others.
        output = output - output.mean(dim=1, keepdim=True) if bounds.task.class_count else output
        return ObjectiveValue(side * output[:, bounds.counted.tolist()].gather(1, nearest[:, None])[:, 0], -excess)

    def _towards_nearest_limit(self, scores: Tensor) -> ObjectiveValue:
        up, down = (self._towards_limit(side, scores) for side in (1, -1))
        return ObjectiveValue(up.value.where(up.gap < down.gap, down.value), up.gap.minimum(down.gap))

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        return self._towards_limit(direction.other - direction.mover, scores[0])

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        return -self._towards_nearest_limit(scores).value

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        return self._towards_nearest_limit(scores)
