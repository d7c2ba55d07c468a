"""Holds the models of one run, fitted to the seeds and to each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.models.model import Model
from dxonnx.tasks.base import Task

_SAMPLE_SEEDS = 200
_SAMPLE_VALUES = 5_000_000
FEW_SEEDS = 4
"""Enough to see what an output is, and whether a batch changes it."""


@dataclass(frozen=True)
class ModelSet:
    """Holds loaded models, the task that they share, and their answers on a sample of the seeds."""

    models: list[Model]
    task: Task
    labels: Array | None
    """For each seed a class index or an amount, NaN where it has none."""
    sample_scores: Array
    """`scores` of the seeds that `sample_of` picks."""
    sample_outputs: list[list[Array]]
    """The same seeds' raw outputs, by model and output."""
    sample_rows: Array
    """Those seeds' indexes."""

    def scores(self, inputs: Array, extras: Extras, alone: bool = False) -> Array:
        """Gives `(batch, models, width)` from the runtimes."""
        return np.stack([model.scores(inputs, extras, alone) for model in self.models], axis=1)

    def with_models(self, models: Sequence[Model], seeds: Seeds) -> "ModelSet":
        """Gives a set of some of its models, or of edits of them."""
        known = dict(zip(self.models, self.sample_outputs, strict=True))
        sample = seeds.batch(self.sample_rows)
        outputs = [known.get(model) or model.raw(*sample, alone=self.task.keeps_seeds) for model in models]
        pairs = zip(models, outputs, strict=True)
        scores = np.stack([model.scores_of(raws, sample[0]) for model, raws in pairs], axis=1)
        return replace(self, models=list(models), sample_scores=scores, sample_outputs=outputs)

    def confidences(self, scores: Array) -> list[list[float | None] | None]:
        """Gives for each row of `scores` each model's confidence in its main output, or None if no model has one."""
        width = self.task.parts[0].width
        each = [model.head.confidences(scores[:, index, :width]).tolist() for index, model in enumerate(self.models)]
        rows = ([None if math.isnan(own) else round(own, 6) for own in row] for row in zip(*each, strict=True))
        return [row if row.count(None) < len(row) else None for row in rows]


def sample_of(seeds: Seeds, most: int = _SAMPLE_SEEDS, width: int = 1) -> Array:
    """Gives some seeds' indexes, spread evenly, since a folder's seeds come class by class.

    They are fewer where a seed is large, or where it has a large `width` of outputs.
    """
    most = min(most, max(_SAMPLE_VALUES // width, FEW_SEEDS))
    count = min(len(seeds), most, max(_SAMPLE_VALUES // math.prod(seeds.form.shape), 8))
    return np.linspace(0, len(seeds) - 1, count).round().astype(np.intp)
