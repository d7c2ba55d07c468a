"""Findings sorted into kinds."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dxonnx.runs.records import Finding
from dxonnx.tasks.base import Task
from dxonnx.tasks.head import Answer


class Group(NamedTuple):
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
    return -(finding.peak_margin or finding.margin or 0), finding.size


def grouped(findings: Iterable[Finding], task: Task) -> list[list[Finding]]:
    """The largest group first. Within one, the deepest lead."""
    groups = defaultdict(list)
    for finding in sorted(findings, key=_gravity):
        groups[group_of(finding, task)].append(finding)
    return sorted(groups.values(), key=len, reverse=True)
