"""Findings sorted into kinds, the worst kind first."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dxonnx.runs.records import Finding
from dxonnx.tasks.base import Answer, Task


class Group(NamedTuple):
    kind: str
    odd_model: int | None
    change: tuple[Answer, Answer] | None
    """The seed's answer, and the one that differs from it."""
    constraint_id: int | None
    output: str | None


def group_of(finding: Finding, task: Task) -> Group:
    change = task.change(finding.seed_predictions, finding.predictions) if finding.kind == "disagreement" else None
    return Group(finding.kind, finding.odd_model, change, finding.constraint_id, finding.output)


def _gravity(finding: Finding) -> tuple[float, float]:
    return -(math.inf if finding.margin is None else finding.peak_margin or finding.margin), finding.size


def grouped(findings: Iterable[Finding], task: Task) -> dict[Group, list[Finding]]:
    """Outputs that are not finite come first, then the largest groups. Within one, the deepest lead."""
    groups = defaultdict(list)
    for finding in sorted(findings, key=_gravity):
        groups[group_of(finding, task)].append(finding)
    return dict(sorted(groups.items(), key=lambda item: (item[0].kind != "non_finite", -len(item[1]))))
