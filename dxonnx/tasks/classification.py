"""Classification: two models have different top classes, and each prefers its own by at least the margin."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from dxonnx.config.task_settings import ClassificationSettings, OracleSettings
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Calibration, Clue, Fit, Task, Weight, Wording
from dxonnx.tasks.class_head import fit_heads, read_kind
from dxonnx.tasks.classes import Classes
from dxonnx.tasks.fidelity import Fidelity, clear_margin
from dxonnx.tasks.head import Answer, Head, OutputSample
from dxonnx.tasks.labels import ClassLabelRules, LabelRules
from dxonnx.tasks.margins import DefaultMargin
from dxonnx.tasks.objective import Direction, Objective, ObjectiveValue, Rivals, balanced, model_pairs
from dxonnx.tasks.outputs import are_amounts, as_number

if TYPE_CHECKING:
    from torch import Tensor

_DEFAULT_MARGIN = DefaultMargin(0.001)
_WIDE_MARGIN = 0.1
"""In logits. A step across one model's boundary usually gives this much, but not more."""
_DEPTHS = (0.1, 0.5, 1.0, 2.0, 4.0, 8.0)
_MOST_RIVALS = 9
"""Classes further down the ranking are hardly ever the easiest to reach."""
_DLFUZZ_RIVALS = 4
_DLFUZZ_RIVAL_WEIGHT = 0.5
"""Both are those of DLFuzz's authors, who weigh logits. Their paper weighs all the probabilities alike."""
_TIE_BREAK = 0.02
_SURE = 20
"""Trees are flat nearly everywhere, so without gradients the models' leads, up to this many logits, break ties."""
_LEAST_CHANGE = 1e-9
"""The depth of a change from or to a tie."""
_FEWEST_TO_JUDGE_FEEDING = 20
_ONE_CLASS_SHARE = 0.95


def _score_of(scores: Array, classes: Array) -> Array:
    """Picks one class's score from each row of `(batch, classes)`."""
    return np.asarray(scores[np.arange(len(scores)), classes])


def _are_two_classes(labels: frozenset[str]) -> bool:
    numbers = set(map(as_number, labels))
    return len(labels) == 2 if any(map(math.isnan, numbers)) else numbers in ({0, 1}, {-1, 1})


def _are_classes(labels: frozenset[str], count: int) -> bool:
    return 0 < len(labels) <= count and not any(as_number(label) > count for label in labels)


def lead(scores: Tensor, own: Tensor, rival: Tensor | None = None) -> Tensor:
    """Gives how far class `own` is ahead of `rival`, or of the next best where that is None or -1."""
    best = scores.scatter(1, own[:, None], -math.inf).amax(dim=1)
    if rival is not None:
        best = best.where(rival < 0, scores.gather(1, rival.clamp(min=0)[:, None])[:, 0])
    return scores.gather(1, own[:, None])[:, 0] - best


@dataclass(frozen=True, kw_only=True)
class Classification(Task):
    """The task of a classifier. Scores are logits or log-probabilities, and a seed's reference is its class."""

    name = "classification"
    scores_are = "probabilities"

    classes: Classes
    from_class: int | None = None
    to_class: int | None = None
    winner: Literal["highest", "lowest"] | None = None
    open_margin: DefaultMargin | None = field(default=None, compare=False)
    """Set until `calibrated` has scaled a margin that the config leaves open."""

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        if not sample.flat:
            return None
        width = sample.raw.shape[1]
        kind = read_kind(sample)
        if kind == "label":
            return Clue(Weight.GRAPH, "it is a label", certain=sample.ending == "ArgMax" or sample.is_named("label"))
        if "Classifier" in sample.ending or sample.spec.dtype == "map":
            return Clue(Weight.GRAPH, "it is a classifier's scores", certain=True)
        if kind in ("probs", "log_probs"):
            return Clue(Weight.GRAPH, "it is a probability for each class", certain=True)
        if are_amounts(sample.labels) or not sample.floats:
            return None
        if width == 1:
            if _are_two_classes(sample.labels):
                return Clue(Weight.LABELS, "it is one score, and the seeds have two labels", certain=True)
            return Clue(Weight.VALUES, "it is one sigmoid") if sample.ending == "Sigmoid" else None
        if _are_classes(sample.labels, width):
            return Clue(Weight.LABELS, "the seeds' labels fit its scores", certain=len(sample.labels) == width)
        if len(sample.file.class_names or ()) == width and sample.ending != "Sigmoid":
            return Clue(Weight.NAME, "the model names a class for each score")
        if sample.is_named("logit", "class") and sample.ending != "Sigmoid":
            return Clue(Weight.NAME, "of its name")
        return Clue(Weight.SHAPE, "it is a row of scores")

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        section = given.section(ClassificationSettings)
        for sample in (each for each in samples if not (each.flat or each.settings.output)):
            problem = (
                f"The output {sample.name!r} of {sample.file.name} has the shape {sample.shape}, not one score a class."
            )
            raise ConfigError(problem, "Name its task with --task.")
        heads, names = fit_heads(samples, negated=section.winner == "lowest")
        margin = section.min_margin or _DEFAULT_MARGIN.usual
        for sample, head in zip(samples, heads, strict=True):
            if head.kind == "label" and margin > 1:
                problem = f"{sample.file.name} gives only a label, so its margin is always 1."
                raise ConfigError(problem, "Lower --min-margin.")
        task = cls.stored(given, margin, len(heads[0].texts), names)
        return Fit(replace(task, open_margin=None if section.min_margin else _DEFAULT_MARGIN), heads)

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        classes = Classes(width, tuple(names) if names else None)
        winner = given.section(ClassificationSettings).winner
        return cls(threshold=threshold, width=width, classes=classes, winner=winner)

    def settings(self) -> OracleSettings:
        return OracleSettings.of(ClassificationSettings(min_margin=self.threshold, winner=self.winner))

    def calibrated(self, sample: Calibration) -> Self:
        if self.open_margin is None:
            return self
        ranked = np.sort(sample.scores, axis=2)
        margin = self.open_margin.scaled(ranked[..., -1] - ranked[..., -2], ranked[..., -1], self.name, sample)
        return replace(self, threshold=margin, open_margin=None)

    def aimed(self, target: int | None, from_class: int | str | None, to_class: int | str | None) -> Self:
        source = None if from_class is None else self.classes.index(from_class, "--from-class")
        goal = None if to_class is None else self.classes.index(to_class, "--to-class")
        if source is not None and source == goal:
            raise ConfigError("--from-class and --to-class name one class.", "Name two different ones.")
        return self.toward(target, source, goal)

    def toward(self, target: int | None, from_class: int | None, to_class: int | None) -> Self:
        """Gives the task that `aimed` would, from the classes' indexes."""
        return replace(self, target=target, from_class=from_class, to_class=to_class)

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        if len(scores) < _FEWEST_TO_JUDGE_FEEDING or (labels is not None and len(set(labels)) == 1):
            return {}
        found = {}
        for model, predicted in enumerate(np.nan_to_num(scores).argmax(axis=2).T):
            counts = np.bincount(predicted)
            if counts.max() >= _ONE_CLASS_SHARE * len(scores):
                share = f"{counts.max() / len(scores):.0%} of the seeds in class {counts.argmax()}"
                found[model] = f"puts {share}. Unless they are of one class, it is fed wrongly"
        return found

    def margin(self, scores: Array, reference: Array | None) -> Array:
        tops = scores.argmax(axis=2)
        count = scores.shape[1]
        if count == 1 and reference is not None:
            margin = _score_of(scores[:, 0], tops[:, 0]) - _score_of(scores[:, 0], reference)
            return margin if self.to_class is None else margin * (tops[:, 0] == self.to_class)
        directed = reference is not None and (self.target, self.to_class) != (None, None)
        margin = np.zeros(len(scores))
        for i, j in model_pairs(count, self.target) if directed else itertools.combinations(range(count), 2):
            mover_prefers = _score_of(scores[:, i], tops[:, i]) - _score_of(scores[:, i], tops[:, j])
            other_prefers = _score_of(scores[:, j], tops[:, j]) - _score_of(scores[:, j], tops[:, i])
            weaker = np.minimum(mover_prefers, other_prefers)
            if directed:
                weaker = weaker * (tops[:, j] == reference) * (self.to_class is None or tops[:, i] == self.to_class)
            margin = np.maximum(margin, weaker)
        return margin

    def class_change(self, scores: Array, seed_scores: Array) -> Array:
        """Gives how deeply one model's class differs from that on the seed: above 0 where it is another.

        Both scores are `(batch, classes)`. The lead between the two classes has to swing by the margin. A tie goes to
        the first class, as a label does.
        """
        before = seed_scores.argmax(axis=1)
        after = scores.argmax(axis=1)
        gained = _score_of(scores, after) - _score_of(scores, before)
        lost = _score_of(seed_scores, before) - _score_of(seed_scores, after)
        changed = (after != before) & (gained + lost >= self.threshold)
        kept = self.leads(scores[:, None], before)[:, 0].clip(min=0)
        return np.where(changed, np.minimum(gained, lost).clip(min=_LEAST_CHANGE), -kept)

    def deep_enough(self, margin: Array) -> Array:
        return margin >= self.threshold

    def reference(self, scores: Array) -> Array:
        """Gives the class that most models give, and among equals the one that they prefer most."""
        known = np.nan_to_num(scores)
        behind = known - known.max(axis=2, keepdims=True)
        return np.asarray(((behind == 0).sum(axis=1) + 0.5 * np.exp(behind.mean(axis=1))).argmax(axis=1))

    def predictions(self, scores: Array) -> list[Answer]:
        tops = zip(scores.argmax(axis=1).tolist(), np.isnan(scores[:, 0]).tolist(), strict=True)
        return [None if broken else top for top, broken in tops]

    def odd_one(self, scores: Array) -> int | None:
        answers = self.predictions(scores)
        counts = Counter(answers).most_common()
        clear = len(answers) > 2 and len(counts) == 2 and counts[1][1] == 1
        return answers.index(counts[1][0]) if clear else None

    def leads(self, scores: Array, reference: Array) -> Array:
        """Gives by how much each model prefers the seed's class to its rival, as `(batch, models)`."""
        rows = np.arange(len(scores))
        others = scores.copy()
        others[rows, :, reference] = -np.inf
        rival = others.max(axis=2) if self.to_class is None else scores[:, :, self.to_class]
        return np.asarray(scores[rows, :, reference] - rival)

    @property
    def class_count(self) -> int:
        return self.width

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.classes.names

    def read_labels(self, labels: Sequence[str] | None, on_event: Listener) -> tuple[Self, Array | None]:
        classes, indexes = self.classes.read_labels(labels, on_event)
        return replace(self, classes=classes), indexes

    def show(self, answer: Answer) -> str:
        names = self.classes.names or ()
        return names[int(answer)] if isinstance(answer, int | float) and 0 <= answer < len(names) else str(answer)

    @property
    def wording(self) -> Wording:
        return Wording(
            "margin",
            depths=[self.threshold, *(depth for depth in _DEPTHS if depth > self.threshold)],
            loosen="--min-margin" if self.threshold > _DEFAULT_MARGIN.usual else None,
            hint="For amounts, pass --task regression. For costs, set `oracle: {classification: {winner: lowest}}`.",
        )

    @property
    def objective(self) -> Objective:
        return ClassObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return ClassFidelity()

    @property
    def labels(self) -> LabelRules:
        return ClassLabelRules(self.width)


class ClassObjective(Objective):
    """Lowers the lead of the seed's class in one model, while another model keeps it."""

    task: Classification

    def __init__(self, task: Classification, climbs_logits: bool = False) -> None:
        super().__init__(task)
        self.climbs_logits = climbs_logits
        self.needs_wide_margin = task.threshold > _WIDE_MARGIN

    def on_logits(self) -> Objective:
        return ClassObjective(self.task, climbs_logits=True)

    def searchable(self, scores: Array, reference: Array) -> Array:
        wanted = np.asarray(reference != self.task.to_class)
        if self.task.from_class is not None:
            wanted &= reference == self.task.from_class
        if scores.shape[1] == 1:
            # Where a lone model's top two classes tie, it has no answer to be held to.
            ahead = np.diff(np.sort(scores[:, 0], axis=1)[:, -2:], axis=1)[:, 0]
            wanted &= ~(ahead < min(_DEFAULT_MARGIN.usual, self.threshold))
        return wanted

    def closeness(self, scores: Array, reference: Array) -> Array:
        leads = self.task.leads(np.nan_to_num(scores), reference)
        if leads.shape[1] == 1:
            return -leads[:, 0]
        pairs = model_pairs(leads.shape[1], self.task.target)
        apart = [np.minimum(-leads[:, mover], leads[:, other]) for mover, other in pairs]
        return np.asarray(np.max(apart, axis=0) - _TIE_BREAK * leads.clip(0, _SURE).mean(axis=1))

    def conditions(self, scores: Array, reference: Array) -> Array:
        return self.parting(self.task.leads(np.nan_to_num(scores), reference)[..., None])

    def directions(self, models: Sequence[int], count: int) -> list[Direction]:
        if count == 1:
            return [Direction(0, 1)]
        return [Direction(*pair) for pair in model_pairs(count, self.task.target) if set(pair) <= set(models)]

    def _departure_margin(self, scores: Tensor, reference: Tensor) -> Tensor:
        """Gives by how much a model has left the seed's class, or reached `to_class`."""
        if self.task.to_class is None:
            return -lead(scores, reference)
        return lead(scores, reference.new_full(reference.shape, self.task.to_class))

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        moved = self._departure_margin(scores[direction.mover], reference)
        if direction.other not in scores:
            return ObjectiveValue(moved, self.threshold - moved)
        stayed = lead(scores[direction.other], reference)
        return ObjectiveValue(balanced(moved, stayed), self.threshold - moved.minimum(stayed))

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        if self.climbs_logits:
            shares = scores
            own = scores.gather(1, reference[:, None])[:, 0]
        else:
            shares = scores.double().softmax(dim=1)
            # A sure model's own probability rounds to 1 and loses its gradient. The others' keep theirs.
            own = 1 - shares.scatter(1, reference[:, None], 0).sum(dim=1)
        return own if self.task.to_class is None else own - shares[:, self.task.to_class]

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        shares = _DLFUZZ_RIVAL_WEIGHT * scores if self.climbs_logits else scores.double().softmax(dim=1)
        raised = shares.gather(1, rivals[:, :_DLFUZZ_RIVALS]).sum(dim=1)
        return ObjectiveValue(raised - self.support(scores, reference, signs), lead(scores, reference) + self.threshold)

    def rivals(self, scores: Array, reference: Array) -> Rivals:
        rows = np.arange(len(scores))
        leads = scores[rows, :, reference][..., None] - scores
        leads[rows, :, reference] = np.inf
        if self.task.to_class is None:
            answers = leads.argsort(axis=2, kind="stable")[..., : min(self.task.width - 1, _MOST_RIVALS)]
        else:
            answers = np.full((*scores.shape[:2], 1), self.task.to_class)
        return Rivals(answers.astype(np.int32), np.take_along_axis(leads, answers, axis=2).astype(np.float32))

    def crossing(self, scores: Tensor, reference: Tensor, rival: Tensor) -> ObjectiveValue:
        if self.task.to_class is not None:
            reached = self._departure_margin(scores, reference)
            return ObjectiveValue(reached, self.threshold - reached)
        return ObjectiveValue(-lead(scores, reference, rival), lead(scores.detach(), reference) + self.threshold)

    def overshot(self, scores: Array, reference: Array) -> Array:
        return np.asarray((self.task.leads(scores, reference) < 0).all(axis=1) & (scores.shape[1] > 1))

    def past_disagreement(self, scores: Array, reference: Array) -> Array:
        # The middle of the band lies where the models' leads sum to nothing.
        leads = self.task.leads(scores, reference)
        return np.asarray(leads.min(axis=1) + leads.max(axis=1) < 0)


class ClassFidelity(Fidelity):
    """Measures a copy's noise on the lead of the top class over the second."""

    def shares_a_scale(self, head: Head) -> bool:
        return head.kind in ("probs", "sigmoid", "label")

    def noise(self, scores: Array) -> Array:
        behind = (scores - scores.max(axis=2, keepdims=True)).clip(-_SURE)
        top_two = np.argsort(-behind[:, 0], axis=1, kind="stable")[:, :2]
        return np.asarray(np.ptp(np.take_along_axis(behind[:, 0] - behind[:, 1], top_two, axis=1), axis=1))

    def beyond_rounding(self, margin: Array, noise: float) -> Array:
        return margin >= clear_margin(noise)
