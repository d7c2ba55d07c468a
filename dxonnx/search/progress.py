"""How far the search under one constraint has come."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dxonnx.constraints.base import Constraint
from dxonnx.inputs.form import Array
from dxonnx.runs.records import Finding


@dataclass
class ConstraintProgress:
    """For one cycle through the seeds. Arrays have one entry a seed."""

    constraint: Constraint
    id: int
    """The constraint's place in the run."""
    cycle: int
    open: Array
    """The seeds that have no finding yet, and may get one."""
    spent: Array
    """The steps that each seed has had."""
    found: dict[int, Finding] = field(default_factory=dict)
    dropped: set[int] = field(default_factory=set)
    """The seeds that had a candidate refused by the constraint's check."""
    prepared: dict[type, Any] = field(default_factory=dict)
    """What attacks work out once for all the waves of seeds, by its type."""

    @classmethod
    def fresh(
        cls, constraint: Constraint, place: int, cycle: int, seeds: int, unfit: Array | None = None
    ) -> "ConstraintProgress":
        """`unfit` are the seeds that break the constraint's rules untouched."""
        progress = cls(constraint, place, cycle, np.ones(seeds, bool), np.zeros(seeds, np.int64))
        if unfit is not None:
            progress.open[unfit] = False
        return progress

    def disagreements(self) -> Array:
        """The seeds whose finding has a margin, unlike one whose output is not finite."""
        return np.array(sorted(i for i, finding in self.found.items() if finding.kind != "non_finite"), np.intp)
