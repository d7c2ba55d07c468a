"""The oracles that compare answers: those of several models, or one model's on an input and on its seed."""

from dxonnx.inputs.form import Array
from dxonnx.oracles.base import Expectation, Oracle
from dxonnx.tasks.base import Verdicts
from dxonnx.tasks.classification import Classification
from dxonnx.tasks.multilabel import Multilabel


class AnswerOracle(Oracle):
    """Leaves it to the task to say whether two answers disagree."""

    def judge(self, scores: Array, expected: Expectation | None = None) -> Verdicts:
        return self.task.judge(scores, expected.reference if expected else None)

    def fails_at_all(self, verdicts: Verdicts) -> Array:
        if isinstance(self.task, Classification | Multilabel) and not self.task.wording.loosen:
            return verdicts.found | (verdicts.margin > 0)
        return verdicts.found


class SeedOracle(AnswerOracle):
    """Holds a lone model to its own answer on the seed."""


class ModelsOracle(AnswerOracle):
    """Holds each model to the others. The seed counts only in a search that says which model or class has to move."""

    @property
    def needs_seeds(self) -> bool:
        aims_at_a_class = isinstance(self.task, Classification) and self.task.to_class is not None
        return self.task.target is not None or aims_at_a_class
