"""How far the search under one constraint has come."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dxonnx.constraints.base import Constraint
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.runs.records import Finding
from dxonnx.search.context import SearchContext


@dataclass
class ConstraintProgress:
    """The state of one cycle through the seeds under one constraint. Arrays have one entry a seed."""

    constraint: Constraint
    id: int
    """The constraint's index in the run."""
    cycle: int
    open: Array
    """The seeds that have no finding yet, and may get one."""
    spent: Array
    """The steps that each seed has had."""
    found: dict[int, Finding] = field(default_factory=dict)
    dropped: set[int] = field(default_factory=set)
    """The seeds that had a candidate refused by the constraint's check."""
    reserve: int = 0
    """The steps past its budget that a seed may take, so that it gets all the moves of `random`."""
    gained: dict[int, float] = field(default_factory=dict)
    """By open seed, the most that one try along the gradients has taken off its gap."""
    prepared: dict[type, Any] = field(default_factory=dict)
    """What attacks work out once for all the waves of seeds, by its type."""

    def at(self, shape: tuple[int, ...]) -> "ConstraintProgress":
        """Gives a view of the same progress, whose constraint is that for seeds of this shape."""
        return replace(self, constraint=self.constraint.at(shape))

    def disagreements(self, seeds: Seeds) -> Iterator[tuple["ConstraintProgress", Array]]:
        """Yields, size by size, the seeds whose finding has a margin, which one whose output is not finite lacks."""
        indexes = np.array(sorted(i for i, finding in self.found.items() if finding.kind != "non_finite"), np.intp)
        for shape, rows in seeds.by_size(indexes).items():
            yield self.at(shape), indexes[rows]


def fresh_progress(context: SearchContext, cycle: int = 0) -> list[ConstraintProgress]:
    """Starts each constraint's progress, with every seed open but those that break its rules untouched."""
    count = len(context.seeds)
    progresses = []
    for index, (constraint, unfit) in enumerate(zip(context.constraints, context.unfit, strict=True)):
        progresses.append(ConstraintProgress(constraint, index, cycle, np.ones(count, bool), np.zeros(count, np.int64)))
        if unfit is not None:
            progresses[-1].open[unfit] = False
    return progresses
