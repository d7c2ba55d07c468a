"""Findings sorted into groups that probably share a cause."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dxonnx.runs.records import Finding
from dxonnx.tasks.base import Task
from dxonnx.tasks.head import Answer


class Group(NamedTuple):
    """What the findings of one group have in common."""

    kind: str
    odd_model: int | None
    change: tuple[Answer, Answer] | None
    """The seed's answer, and the one that differs from it."""
    constraint_id: int | None
    output: str | None


def group_of(finding: Finding, task: Task) -> Group:
    change = (
        task.labels.change(finding.seed_predictions, finding.predictions) if finding.kind == "disagreement" else None
    )
    return Group(finding.kind, finding.odd_model, change, finding.constraint_id, finding.output)


def _gravity(finding: Finding) -> tuple[float, float]:
    """Gives the sort key that puts the widest margin first, and then the smallest change."""
    return -(finding.peak_margin or finding.margin or 0), finding.size


def grouped(findings: Iterable[Finding], task: Task) -> list[list[Finding]]:
    """Sorts findings into their groups: the largest group first, and within each the widest margin first."""
    groups = defaultdict(list)
    for finding in sorted(findings, key=_gravity):
        groups[group_of(finding, task)].append(finding)
    return sorted(groups.values(), key=len, reverse=True)
