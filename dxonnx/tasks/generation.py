"""Generation: two models disagree on a prompt when each is sure of another next token."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.config.task_settings import GenerationSettings, OracleSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array
from dxonnx.model_files.generators import token_text
from dxonnx.tasks.base import Clue, Fit, Task, Weight, Wording, multiples
from dxonnx.tasks.classes import Classes
from dxonnx.tasks.classification import Classification, ClassObjective
from dxonnx.tasks.divergence import floored
from dxonnx.tasks.head import Answer, Head, OutputSample, TorchHead, blank_if_not_finite
from dxonnx.tasks.labels import LabelRules
from dxonnx.tasks.objective import Objective
from dxonnx.tasks.outputs import softmax

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph


@dataclass(frozen=True)
class NextTokenHead(Head):
    """Reads the logits of the tokens that all the models have. An exporter may pad the vocabulary."""

    width: int
    kind: OutputKind = "logits"

    def scores(self, raw: Array, model: str) -> Array:
        return blank_if_not_finite(floored(raw[:, : self.width]))

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        return TorchHead(output, lambda values: values[:, : self.width].nan_to_num())

    def confidences(self, scores: Array) -> Array:
        return np.asarray(softmax(scores).max(axis=1))


@dataclass(frozen=True, kw_only=True)
class Generation(Classification):
    """The task of a text generator. Scores are the next token's logits, and `diff` compares them at every token."""

    name = "generation"
    scores_are = None  # type: ignore[assignment]

    tokenizer: str | None = field(default=None, compare=False, repr=False)
    """The first model's `tokenizer.json`, which spells the answers."""

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        return Clue(Weight.GRAPH, "it scores the next token", certain=True) if sample.of_next_token else None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        for sample in (each for each in samples if not each.flat):
            problem = f"{sample.file.name} doesn't generate text: {sample.name!r} is no score for each next token."
            raise ModelError(problem, "Name decoders with all their logits, or another task.")
        width = min(sample.raw.shape[1] for sample in samples)
        task = cls.stored(given, given.section(GenerationSettings).min_margin, width, None)
        return Fit(replace(task, tokenizer=samples[0].file.tokenizer), [NextTokenHead(width) for _ in samples])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        return cls(threshold=threshold, width=width, classes=Classes(width, None))

    def settings(self) -> OracleSettings:
        return OracleSettings.of(GenerationSettings(min_margin=self.threshold))

    def spelled_by(self, fitted: Task) -> Self:
        return replace(self, tokenizer=fitted.tokenizer) if isinstance(fitted, Generation) else self

    def aimed(self, target: int | None, from_class: int | str | None, to_class: int | str | None) -> Self:
        if (from_class, to_class) != (None, None):
            raise ConfigError("A text generator has no classes to aim at.", "Leave out --from-class and --to-class.")
        return replace(self, target=target)

    def read_labels(self, labels: Sequence[str] | None, on_event: Listener) -> tuple[Self, Array | None]:
        return self, None

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        return {}

    def predictions(self, scores: Array) -> list[Answer]:
        def answer(token: int) -> Answer:
            return {"token": token, "text": token_text(self.tokenizer, token) if self.tokenizer else f"<{token}>"}

        return [None if np.isnan(own[0]) else answer(int(own.argmax())) for own in scores]

    def odd_one(self, scores: Array) -> int | None:
        return Classification.stored(OracleSettings(), self.threshold, self.width, None).odd_one(scores)

    def show(self, answer: Answer) -> str:
        return repr(answer.get("text")) if isinstance(answer, dict) else str(answer)

    def differ(self, first: Answer, second: Answer) -> bool:
        first, second = (each.get("token") if isinstance(each, dict) else each for each in (first, second))
        return bool(first != second)

    @property
    def class_count(self) -> int:
        return 0

    @property
    def labels(self) -> LabelRules:
        return LabelRules(self.width)

    @property
    def wording(self) -> Wording:
        return Wording("margin", multiples(self.threshold), "--min-margin")

    @property
    def objective(self) -> Objective:
        return NextTokenObjective(self)


class NextTokenObjective(ClassObjective):
    """Widens the models' gap over whichever tokens lead, since most edits of a prompt change those."""

    levels_off = False

    def conditions(self, scores: Array, reference: Array) -> Array:
        """Gives the margin or, where the models agree, how far the least sure one is from another token."""
        if scores.shape[1] == 1 or self.task.target is not None:
            return super().conditions(scores, reference)
        least_lead = self.task.leads(scores, scores[:, 0].argmax(axis=1)).min(axis=1)
        return np.asarray(self.task.margin(scores, None) - least_lead.clip(min=0) - self.threshold)[:, None, None]

    def doubts(self, reference: Array, text: str) -> Array:
        """Puts the last word far ahead of the others. A copy is at its worst after a piece of a word."""
        doubts = np.zeros(len(text))
        for from_the_end, word in enumerate(reversed(list(re.finditer(r"\S+", text))), 1):
            doubts[word.start() : word.end()] = 1 / from_the_end**2
        return doubts
