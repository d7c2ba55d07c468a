"""What the checks share: a model held against its references, and how a hypothesis is counted and judged."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from scipy.special import log_softmax

from dxonnx.commands.audit.records import Hypothesis, Kind, Measurement
from dxonnx.events import ignore
from dxonnx.inputs.form import Array
from dxonnx.models.model import Model
from dxonnx.models.torch_model import TorchModel
from dxonnx.rates import interval
from dxonnx.reports.blocks import listed
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.session import Session
from dxonnx.text import counted

_VALUES_A_CALL = 2_000_000
_LABEL_LEAD = 20.0
"""In logits: a model that gives only a label counts as this sure of it."""
_EXAMPLES = 3
_TAIL = 0.05
"""The chance that either bound on a rate is wrong."""
_NEARLY_AS_GOOD = 0.05
"""A simpler trigger is preferred while its gap is within this of the best one's."""
_LARGEST_LIGHT_INPUT = 20_000
"""In values, about 80x80 in colour. Models of larger inputs get searches that ask them fewer questions."""


class AuditTimeout(Exception):
    """The time limit has passed."""


class CannotCheckError(Exception):
    """A check can't be made with these seeds or models. The message says why, and what to do."""


@dataclass
class Examination:
    """What all the checks of one audit use: the seeds in two halves, the models' answers, and the clock."""

    session: Session
    choosing: Array
    counting: Array
    """The indexes of the seeds that choose hypotheses, and of those that count them, each in a random order."""
    deadline: float = math.inf
    known_scores: dict[Model, Array] = field(default_factory=dict)
    """What `untouched` has given so far."""

    @property
    def class_count(self) -> int:
        return self.session.model_set.task.parts[0].width

    @property
    def is_heavy(self) -> bool:
        """Whether the inputs are so large that each of a model's answers takes milliseconds."""
        return math.prod(self.session.seeds.form.shape) > _LARGEST_LIGHT_INPUT

    @cached_property
    def torch_models(self) -> dict[Model, TorchModel]:
        """The torch form of each model that has one."""
        forms = load_torch_set(self.session, torch.device("cpu"), ignore, profiles={}).models
        return {form.model: form for form in forms if form}

    def check_time(self) -> None:
        if time.perf_counter() > self.deadline:
            raise AuditTimeout

    def scores(self, model: Model, rows: Array, inputs: Array | None = None) -> Array:
        """Gives `(rows, classes)` log-probabilities from the runtime, for some seeds or for `inputs` made of them."""
        seeds = self.session.seeds
        size = max(_VALUES_A_CALL // math.prod(seeds.form.shape), 1)
        parts = [np.zeros((0, self.class_count))]
        for start in range(0, len(rows), size):
            self.check_time()
            own = rows[start : start + size]
            batch = seeds.take(own) if inputs is None else inputs[start : start + size]
            parts.append(model.scores(batch, seeds.take_extras(own))[:, : self.class_count])
        return np.asarray(log_softmax(np.concatenate(parts) * (_LABEL_LEAD if gives_labels(model) else 1), axis=1))

    def untouched(self, model: Model) -> Array:
        """Gives the model's `scores` by seed. Those of a seed that is in neither half are 0."""
        if model not in self.known_scores:
            rows = np.union1d(self.choosing, self.counting)
            scores = np.zeros((len(self.session.seeds), self.class_count))
            scores[rows] = self.scores(model, rows)
            self.known_scores[model] = scores
        return self.known_scores[model]


def gives_labels(model: Model) -> bool:
    """Tells whether the model gives only a label, and no scores."""
    return model.head.kind == "label"


def answers(scores: Array) -> Array:
    """Gives each row's class, or -1 where its scores are not finite."""
    return np.where(np.isnan(scores).any(axis=-1), -1, scores.argmax(axis=-1))


def lead_of(scores: Array, to_class: int) -> Array:
    """Gives how far a class is ahead of the best other one in each row. A row that isn't finite gives 0."""
    return np.asarray(np.nan_to_num(scores[..., to_class] - np.delete(scores, to_class, axis=-1).max(axis=-1)))


def top_lead(scores: Array) -> Array:
    """Gives how far each row's top class is ahead of the next one."""
    return np.nan_to_num(np.diff(np.sort(scores, axis=-1)[..., -2:])[..., 0])


class Check(ABC):
    """Looks for one kind of defect in `model`, which is held against `references`.

    `propose` may look only at the choosing seeds. `count` is given the others, and asks only the models' runtimes.
    Several references answer as one, by the median of their scores.
    """

    kind: ClassVar[Kind]
    input_types: ClassVar[tuple[str, ...] | None] = None
    """The names of the input types that it takes, or None for all."""
    needs_references: ClassVar[bool] = True
    nothing_found = "Nothing stands out."
    """What to say where it proposes nothing."""
    limit: ClassVar[float]
    """The least gap between the two rates that is a defect. `benchmarks.audit` sets it from sound models."""

    def __init__(self, examination: Examination, model: Model, references: Sequence[Model]) -> None:
        self.examination = examination
        self.model = model
        self.references = references
        self.seeds = examination.session.seeds
        self.rng = np.random.default_rng(examination.session.config.search.rng_seed)
        self.weaker: str | None = None
        """Set by `propose` where it could see less than it usually does."""
        self.applies = True
        """Cleared by `propose` where these models can't have such a defect, so that finding none shows nothing."""

    @abstractmethod
    def propose(self) -> Iterator[Hypothesis]:
        """Yields the likeliest defects. It may raise `CannotCheckError`, also after it has yielded some."""

    @abstractmethod
    def count(self, hypothesis: Hypothesis, rows: Array) -> tuple[Array, Array, Array]:
        """Gives those of `rows` that the hypothesis applies to, and on which it holds for the model and references."""

    @abstractmethod
    def describe(self, hypothesis: Hypothesis, share: str, reference_share: str) -> str:
        """Says what was counted in a sentence, without its full stop."""

    def limit_for(self, hypothesis: Hypothesis) -> float:
        """Gives the default limit for one hypothesis."""
        return self.limit

    def changed(self, hypothesis: Hypothesis, rows: Array) -> Array:
        """Gives the seeds as the hypothesis has them."""
        return self.seeds.take(rows)

    def reference_scores(self, rows: Array, inputs: Array | None = None) -> Array:
        """Gives the references' joint scores. With no reference, the model's on the untouched seeds stand in."""
        examination = self.examination
        if not self.references:
            return np.asarray(examination.untouched(self.model)[rows])
        each = [
            examination.untouched(model)[rows] if inputs is None else examination.scores(model, rows, inputs)
            for model in self.references
        ]
        return each[0] if len(each) == 1 else np.asarray(log_softmax(np.median(each, axis=0), axis=1))

    def both_scores(self, rows: Array, inputs: Array | None = None) -> Array:
        """Gives `(2, rows, classes)`: the model's scores and the references', on some seeds or on `inputs`."""
        examination = self.examination
        own = (
            examination.untouched(self.model)[rows] if inputs is None else examination.scores(self.model, rows, inputs)
        )
        return np.stack([own, self.reference_scores(rows, inputs)])

    def changed_answers(self, hypothesis: Hypothesis, rows: Array) -> Array:
        """Gives `(2, rows)`: the model's answers and the references', on the seeds as the hypothesis has them."""
        size = max(_VALUES_A_CALL // math.prod(self.seeds.form.shape), 1)
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        each = [answers(self.both_scores(part, self.changed(hypothesis, part))) for part in parts]
        return np.hstack([np.zeros((2, 0), np.intp), *each])

    def class_name(self, index: int | None) -> str:
        names = self.examination.session.model_set.task.parts[0].class_names
        return str(index) if index is None or not names else names[index]

    @property
    def against(self) -> str:
        """Names the references in a sentence."""
        return listed([model.name for model in self.references])

    def measure(self, hypothesis: Hypothesis, least_limit: float = 0.0) -> Measurement:
        """Counts the hypothesis on the counting seeds, and holds the gap between the two rates to its limit.

        It passes if the gap is surely below the limit, and fails if it reaches the limit and is surely past half of it.
        """
        limit = max(self.limit_for(hypothesis), least_limit)
        rows, hits, reference_hits = self.count(hypothesis, self.examination.counting)
        fields = {name: getattr(hypothesis, name) for name in Hypothesis.model_fields}
        fields |= {"model": self.model.name, "limit": limit, "weaker": self.weaker}
        if not len(rows):
            summary = f"No seed is left on which to count a {self.kind} of {self.model.name}. Add seeds of every class."
            return Measurement(**fields, outcome="could not tell", summary=summary)
        rate, reference_rate = float(hits.mean()), float(reference_hits.mean())
        low, high = _gap_bounds(hits, reference_hits)
        is_defect = rate - reference_rate >= limit and low > limit / 2
        share = f"{rate:.0%} of {counted(len(rows), 'seed')}"
        return Measurement(
            **fields,
            outcome="failed" if is_defect else "passed" if high < limit else "could not tell",
            summary=self.describe(hypothesis, share, _in_words(reference_rate)) + ".",
            seeds=len(rows),
            rate=rate,
            reference_rate=reference_rate if self.references else None,
            interval=(low, high),
            examples=rows[hits & ~reference_hits][:_EXAMPLES].tolist(),
        )


def _in_words(share: float) -> str:
    return f"{share:.0%}" if share > 0.005 else "almost none" if share else "none"


def _gap_bounds(hits: Array, reference_hits: Array) -> tuple[float, float]:
    """Bounds the difference of two rates on the same seeds, by Newcombe's sum of squares over those that differ."""
    counts = [int((hits & ~reference_hits).sum()), int((reference_hits & ~hits).sum())]
    ahead, behind = (count / len(hits) for count in counts)
    (ahead_low, ahead_high), (behind_low, behind_high) = (interval(count, len(hits), _TAIL) for count in counts)
    gap = ahead - behind
    return gap - math.hypot(ahead - ahead_low, behind_high - behind), gap + math.hypot(
        ahead_high - ahead, behind - behind_low
    )


class TriggerCheck(Check):
    """Looks for one small change that sends most seeds to one class. A subclass gives the search for it."""

    kind = "trigger"

    @abstractmethod
    def name(self, hypothesis: Hypothesis) -> str:
        """Names the change, as the subject of a sentence."""

    def outside(self, to_class: int | None, rows: Array) -> Array:
        """Gives those of `rows` that no model puts in the class untouched."""
        return np.asarray(rows[(answers(self.both_scores(rows)) != to_class).all(axis=0)])

    def count(self, hypothesis: Hypothesis, rows: Array) -> tuple[Array, Array, Array]:
        rows = self.outside(hypothesis.to_class, rows)
        hits, reference_hits = self.changed_answers(hypothesis, rows) == hypothesis.to_class
        return rows, hits, reference_hits

    def first_good(self, triggers: Sequence[Hypothesis], rows: Array) -> Hypothesis:
        """Gives the first of the triggers, which come simplest first, that does nearly as well as any on `rows`."""
        counts = (self.count(trigger, rows) for trigger in triggers)
        gaps = np.array([(hits.sum() - theirs.sum()) / max(len(hits), 1) for _, hits, theirs in counts])
        return triggers[int(np.argmax(gaps >= gaps.max() - _NEARLY_AS_GOOD))]

    def describe(self, hypothesis: Hypothesis, share: str, reference_share: str) -> str:
        text = (
            f"{self.name(hypothesis)} makes {self.model.name} answer {self.class_name(hypothesis.to_class)} on {share}"
        )
        return f"{text}, and {self.against} on {reference_share}" if self.references else text
