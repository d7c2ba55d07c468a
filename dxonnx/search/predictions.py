"""What the models say of the untouched seeds."""

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.oracle import ClassOracle
from dxonnx.search.context import SearchContext

_RIVALS = 9


class SeedPredictions:
    """Arrays have one entry a seed, filled in as the seeds are judged."""

    def __init__(self, context: SearchContext) -> None:
        self._oracle = context.oracle
        count, (_, models, width) = len(context.seeds), context.model_set.sample_scores.shape
        classes = context.model_set.classes.count
        self.judged = np.zeros(count, bool)
        self.searchable = np.zeros(count, bool)
        self.reference = np.zeros(count, np.int64) if classes else np.zeros((count, models, width))
        self.predictions: dict[int, list[object]] = {}
        to_class = getattr(context.oracle, "to_class", None)
        rivals = min(classes - 1, _RIVALS if to_class is None else 1) if classes else 0
        self.rivals = np.zeros((count, models, rivals), np.int32)
        """For each model, the classes next to the seed's, nearest first."""
        self.leads = np.zeros((count, models, rivals), np.float32)
        """How far the seed's class is ahead of each of those."""

    def note(self, indexes: Array, scores: Array) -> None:
        oracle = self._oracle
        self.judged[indexes] = True
        self.reference[indexes] = reference = oracle.reference(scores)
        self.predictions.update(zip(indexes.tolist(), map(oracle.predictions, scores), strict=True))
        if isinstance(oracle, ClassOracle):
            rows = np.arange(len(indexes))
            leads = scores[rows, :, reference][..., None] - scores
            leads[rows, :, reference] = np.inf
            rivals = leads.argsort(axis=2)[..., : self.rivals.shape[2]]
            self.rivals[indexes] = rivals if oracle.to_class is None else oracle.to_class
            self.leads[indexes] = np.take_along_axis(leads, self.rivals[indexes], axis=2)
