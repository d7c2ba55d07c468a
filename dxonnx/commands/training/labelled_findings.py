"""A run's findings as a labelled data set."""

from dxonnx.commands.training.datasets import Dataset
from dxonnx.errors import RunError
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.tasks.base import Task
from dxonnx.tasks.labels import Label


def labelled(run: RunData) -> tuple[Dataset, int]:
    """Gives the findings that can be labelled, and how many can't."""
    pairs = [(f, label) for f in run.findings if (label := label_of(f, run.task)) is not None]
    if not pairs:
        why = f"the vote is tied on all {len(run.findings):,} findings" if run.findings else "it has no findings"
        if any(isinstance(finding.predictions[0], list) for finding in run.findings):
            raise RunError("The models have several outputs, and a label holds one.", "Label the run's files yourself.")
        raise RunError(
            f"{run.folder or 'The run'} gives no labelled input: {why}.",
            "Use seeds with labels, or three models.",
        )
    findings, labels = zip(*pairs, strict=True)
    own = [finding.label is not None for finding in findings]
    return Dataset(run.as_seeds(findings), labels, run.info.class_names, own), len(run.findings) - len(pairs)


def label_of(finding: Finding, task: Task) -> Label | None:
    """Gives a finding's label as a training sample: its seed's, or else the models' vote. None is a tie.

    A lone model has changed its mind on the finding, so its vote is its answer on the seed.
    """
    if finding.label is not None:
        return finding.label
    lone = len(finding.predictions) == 1
    return task.labels.vote(finding.seed_predictions if lone else finding.predictions)
