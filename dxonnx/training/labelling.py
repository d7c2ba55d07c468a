"""The label that a finding gets as a training sample."""

import statistics
from collections import Counter

from dxonnx.runs.records import Finding


def label_of(finding: Finding, task: str) -> int | float | None:
    """The seed's own, else the majority's vote, or the median of three or more regressors. None is a tie.

    A lone model has changed its mind on the finding, so its vote is its answer on the seed.
    """
    if finding.label is not None:
        return finding.label
    lone = len(finding.predictions) == 1
    votes = [x for x in (finding.seed_predictions if lone else finding.predictions) if isinstance(x, int | float)]
    if task == "regression":
        return statistics.median(votes) if len(votes) not in (0, 2) else None
    counts = [*Counter(votes).most_common(2), (None, 0), (None, 0)]
    return counts[0][0] if counts[0][1] > counts[1][1] else None
