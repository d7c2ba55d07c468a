"""Findings sorted into kinds, the worst kind first."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dxonnx.runs.records import Finding


class Group(NamedTuple):
    kind: str
    odd_model: int | None
    classes: tuple[int, int] | None
    """The seed's class, and the class that differs from it."""
    constraint_id: int | None


def group_of(finding: Finding) -> Group:
    before, after = (
        [x for x in each if isinstance(x, int)] for each in (finding.seed_predictions, finding.predictions)
    )
    classes = None
    if before and after and finding.kind == "disagreement":
        usual = Counter(before).most_common(1)[0][0]
        classes = (usual, next((answer for answer in after if answer != usual), usual))
    return Group(finding.kind, finding.odd_model, classes, finding.constraint_id)


def _gravity(finding: Finding) -> tuple[float, float]:
    return -(math.inf if finding.margin is None else finding.peak_margin or finding.margin), finding.size


def grouped(findings: Iterable[Finding]) -> dict[Group, list[Finding]]:
    """Outputs that are not finite come first, then the largest groups. Within one, the deepest lead."""
    groups = defaultdict(list)
    for finding in sorted(findings, key=_gravity):
        groups[group_of(finding)].append(finding)
    return dict(sorted(groups.items(), key=lambda item: (item[0].kind != "non_finite", -len(item[1]))))
