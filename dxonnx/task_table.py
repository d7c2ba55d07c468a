"""The table of tasks. It holds only names, so that `--help` and the config can read it without importing a task."""

from typing import NamedTuple


class TaskEntry(NamedTuple):
    """Where a task's code is. Each field is `module:name`, within the package that its docstring gives."""

    task: str
    """Its `Task`, in `dxonnx.tasks`."""
    settings: str
    """Its section of the config's `oracle`, in `dxonnx.config`."""
    loss: str = "losses:AnswerLoss"
    """What makes the `Loss` of a lossy copy from a `Reference`, in `dxonnx.tasks`."""


TASK_TABLE = {
    "classification": TaskEntry(
        "classification:Classification", "task_settings:ClassificationSettings", "losses:ClassLoss"
    ),
    "multilabel": TaskEntry("multilabel:Multilabel", "task_settings:MultilabelSettings", "losses:LabelLoss"),
    "activity": TaskEntry("activity:Activity", "task_settings:ActivitySettings", "activity:FrameLoss"),
    "regression": TaskEntry("regression:Regression", "task_settings:RegressionSettings", "losses:VarianceLoss"),
    "embedding": TaskEntry("embedding:Embedding", "task_settings:EmbeddingSettings", "losses:NeighbourLoss"),
    "neighbours": TaskEntry("neighbours:Neighbours", "task_settings:NeighboursSettings", "losses:NeighbourLoss"),
    "detection": TaskEntry("detection:Detection", "task_settings:DetectionSettings", "losses:BoxLoss"),
    "segmentation": TaskEntry("segmentation:Segmentation", "task_settings:SegmentationSettings", "losses:PixelLoss"),
    "tokens": TaskEntry("tokens:Tokens", "task_settings:TokensSettings", "tokens:TagLoss"),
    "ctc": TaskEntry("ctc:Ctc", "task_settings:CtcSettings", "ctc:LineLoss"),
    "ranking": TaskEntry("ranking:Ranking", "task_settings:RankingSettings", "ranking:RankLoss"),
    "generation": TaskEntry("generation:Generation", "task_settings:GenerationSettings", "divergence:TokenLoss"),
    "values": TaskEntry("values:Values", "task_settings:ValuesSettings", "losses:loss_of_values"),
    "custom": TaskEntry("custom:Custom", "task_settings:CustomSettings"),
}
"""Where two tasks have equally strong clues for an output, the earlier one gets it."""
