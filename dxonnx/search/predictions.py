"""What the models say of the untouched seeds."""

import numpy as np

from dxonnx.constraints.texts.edits import EditConstraint
from dxonnx.inputs.form import Array
from dxonnx.oracles.base import Oracle
from dxonnx.search.context import SearchContext
from dxonnx.tasks.base import Verdicts
from dxonnx.tasks.head import Answer


class SeedPredictions:
    """Keeps what the search needs of each seed. Its arrays have one entry a seed, filled in as seeds are judged."""

    def __init__(self, context: SearchContext) -> None:
        self._oracles = context.oracles
        self._oracle = oracle = context.oracle
        count = len(context.seeds)
        scores = context.model_set.sample_scores[:1]
        reference = oracle.remember(scores)
        rivals = oracle.objective.rivals(scores, reference)

        def like(values: Array) -> Array:
            return np.zeros((count, *values.shape[1:]), values.dtype)

        self.judged = np.zeros(count, bool)
        self.searchable = np.zeros(count, bool)
        self.answers: dict[int, list[Answer]] = {}
        on_texts = (each for each in context.constraints if isinstance(each, EditConstraint))
        self.conditions: dict[Oracle, dict[int, Array]] = {context.oracle_of(each): {} for each in on_texts}
        """By seed, for each oracle that judges edits of texts."""
        self.reference = like(reference)
        self.rivals = like(rivals.answers)
        self.leads = like(rivals.leads)
        self._broken = np.zeros((count, len(self._oracles) if oracle.has_own_constraint else 0), bool)

    @property
    def has_rivals(self) -> bool:
        """Tells whether the answers are choices, with boundaries between them."""
        return bool(self.rivals.shape[2])

    def broken_untouched(self, indexes: Array) -> Array:
        """Tells, as `(seeds, constraints)`, where a seed already fails an oracle that has a constraint of its own."""
        return np.asarray(self._broken[indexes])

    def add(self, indexes: Array, verdicts: Verdicts) -> None:
        """Stores what the verdicts on the seeds at `indexes` tell of them."""
        oracle = self._oracle
        objective = oracle.objective
        scores = verdicts.scores
        reference = oracle.remember(scores)
        rivals = objective.rivals(scores, reference)
        settled = verdicts.non_finite if objective.seeks_largest_gap or oracle.has_own_constraint else verdicts.found
        self.searchable[indexes] = ~settled & objective.searchable(scores, reference)
        if oracle.has_own_constraint:
            found = np.column_stack([other.judge(scores).found for other in self._oracles])
            self._broken[indexes] = found & self.searchable[indexes, None]
        self.answers.update(zip(indexes.tolist(), map(oracle.task.predictions, scores), strict=True))
        for judge, by_seed in self.conditions.items():
            own = judge.objective.conditions(np.nan_to_num(scores), reference)
            by_seed.update(zip(indexes.tolist(), own, strict=True))
        self.reference[indexes] = reference
        self.rivals[indexes] = rivals.answers
        self.leads[indexes] = rivals.leads
        self.judged[indexes] = True
