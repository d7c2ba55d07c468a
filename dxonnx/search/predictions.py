"""What the models say of the untouched seeds."""

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.oracles.properties.task import PropertyTask
from dxonnx.search.context import SearchContext
from dxonnx.tasks.base import Answer, Verdicts


class SeedPredictions:
    """Arrays have one entry a seed, filled in as the seeds are judged."""

    def __init__(self, context: SearchContext) -> None:
        self._task = context.task
        self._searches_findings_too = context.seeks_largest_gap or bool(context.properties)
        count = len(context.seeds)
        scores = context.model_set.sample_scores[:1]
        reference = self._task.reference(scores)
        rivals = self._task.rivals(scores, reference)

        def like(values: Array) -> Array:
            return np.zeros((count, *values.shape[1:]), values.dtype)

        self.judged = np.zeros(count, bool)
        self.searchable = np.zeros(count, bool)
        self.answers: dict[int, list[Answer]] = {}
        self.closeness = np.zeros(count)
        self.reference = like(reference)
        self.rivals = like(rivals.answers)
        self.leads = like(rivals.leads)

    @property
    def has_rivals(self) -> bool:
        """Whether the answers are choices, with boundaries between them."""
        return bool(self.rivals.shape[2])

    def broken_untouched(self, indexes: Array) -> Array:
        """Bool `(seeds, properties)`: those that each seed breaks as it is."""
        if not isinstance(self._task, PropertyTask):
            return np.zeros((len(indexes), 0), bool)
        return (self._task.untouched_excess(self.reference[indexes]) > 0) & self.searchable[indexes, None]

    def add(self, indexes: Array, verdicts: Verdicts) -> None:
        task = self._task
        reference = task.reference(verdicts.scores)
        rivals = task.rivals(verdicts.scores, reference)
        settled = verdicts.non_finite if self._searches_findings_too else verdicts.found
        self.searchable[indexes] = ~settled & task.searchable(verdicts.scores, reference)
        self.answers.update(zip(indexes.tolist(), map(task.predictions, verdicts.scores), strict=True))
        self.closeness[indexes] = task.closeness(verdicts.scores, reference)
        self.reference[indexes] = reference
        self.rivals[indexes] = rivals.answers
        self.leads[indexes] = rivals.leads
        self.judged[indexes] = True
