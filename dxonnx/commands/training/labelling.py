"""The label that a finding gets as a training sample."""

from dxonnx.runs.records import Finding
from dxonnx.tasks.base import Task
from dxonnx.tasks.labels import Label


def label_of(finding: Finding, task: Task) -> Label | None:
    """The seed's own, else the models' vote. None is a tie.

    A lone model has changed its mind on the finding, so its vote is its answer on the seed.
    """
    if finding.label is not None:
        return finding.label
    lone = len(finding.predictions) == 1
    return task.labels.vote(finding.seed_predictions if lone else finding.predictions)
