"""Ranking: two models disagree when they put the rows that share a first text in another order.

An input's *rivals* are the seeds of its group, each with the score that the same model gave it.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.config.task_settings import OracleSettings, RankingSettings
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Clue, Fit, Weight, Wording, multiples
from dxonnx.tasks.class_head import score_source
from dxonnx.tasks.fidelity import Fidelity, clear_margin
from dxonnx.tasks.head import Answer, FedText, Head, OutputSample, TorchHead, blank_if_not_finite
from dxonnx.tasks.losses import Changes, Loss, Reference, class_sharpening
from dxonnx.tasks.objective import Direction, Objective, ObjectiveValue, balanced
from dxonnx.tasks.outputs import softmax
from dxonnx.tasks.pairwise import PairwiseTask
from dxonnx.text import amount

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph

SCORE, GROUP, RIVAL_COUNT, RIVALS = range(4)
"""The columns of the scores. The rivals' scores come last."""
_MOST_RIVALS = 200
_AIMED_RIVALS = 8
"""In a longer list, an edit that goes further than these lands among the others by chance."""
_GROUPS = 2**24
"""A group is a hash of its first text, which float32 has to hold exactly."""
_FAR = 30.0
"""In logits: how far an input without rivals is from a finding."""
_LEAST_SHARE = 1e-12


@dataclass
class RankHead(Head):
    """Gives an input's score as a logit, with its group and its rivals' scores."""

    kind: OutputKind
    reads_text: bool = False
    _seeds: Array = field(default_factory=lambda: np.zeros((0, 2)))
    """Each seed's score and group."""

    def text_columns(self, text: FedText) -> Array:
        return np.array([zlib.crc32(text.first.encode()) % _GROUPS])

    def values(self, raw: Array, model: str) -> Array:
        return raw[:, :1].astype(np.float64)

    def shared_values(self, raw: Array, model: str) -> Array:
        """Gives the score as a logit."""
        score = self.values(raw, model)
        return np.log(score.clip(_LEAST_SHARE) / (1 - score).clip(_LEAST_SHARE)) if self.kind == "sigmoid" else score

    def _own(self, raw: Array) -> Array:
        """Gives each row's score and group. Inputs that are no pairs of texts are all of one group."""
        return np.column_stack([self.shared_values(raw, ""), raw[:, 1] if self.reads_text else np.zeros(len(raw))])

    def learn_seeds(self, raw: Array) -> None:
        self._seeds = np.nan_to_num(self._own(raw), posinf=0, neginf=0)

    def scores(self, raw: Array, model: str) -> Array:
        scores = np.zeros((len(raw), RIVALS + _MOST_RIVALS))
        scores[:, :RIVAL_COUNT] = self._own(raw)
        for row in scores:
            rivals = self._seeds[self._seeds[:, GROUP] == row[GROUP], SCORE][:_MOST_RIVALS]
            row[RIVAL_COUNT] = len(rivals)
            row[RIVALS : RIVALS + len(rivals)] = rivals
        return blank_if_not_finite(scores)

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        """Gives only the score. The objective takes the rivals from the seed's reference."""
        import torch

        source, kind = score_source(graph, output, self.kind)

        def scores(values: Tensor) -> Tensor:
            score = values.logit(_LEAST_SHARE) if kind == "sigmoid" else values
            return torch.nn.functional.pad(score, (0, RIVALS + _MOST_RIVALS - 1))

        return TorchHead(source, scores)


def _leads(scores: Array) -> Array:
    """Gives how far an input is ahead of each rival, and 0 where there is none."""
    return np.asarray((scores[..., :1] - scores[..., RIVALS:]) * _present(scores))


def _present(scores: Array) -> Array:
    return np.asarray(np.arange(_MOST_RIVALS) < scores[..., RIVAL_COUNT, None])


def _is_other_seed(reference: Array) -> Array:
    """Tells, as `(batch, rivals)`, which rivals are not the seed itself."""
    return np.asarray((_leads(reference) != 0).any(axis=1))


@dataclass(frozen=True, kw_only=True)
class Ranking(PairwiseTask):
    """The task of a reranker.

    The margin is how surely one model puts an input above a rival, and another below it.
    """

    name = "ranking"

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        if sample.grouped and sample.floats and sample.shape == ():
            return Clue(Weight.GRAPH, "it is one score for a pair of texts, and the seeds share their first texts")
        return None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        for sample in samples:
            if not sample.floats or sample.shape != ():
                problem = f"The output {sample.name!r} of {sample.file.name} is not one score for each input."
                raise ModelError(problem, "Pick another output with `output_name`, or another task.")
        kinds: list[OutputKind] = [
            "sigmoid" if sample.settings.output == "sigmoid" or sample.ending == "Sigmoid" else "logit"
            for sample in samples
        ]
        task = cls.stored(given, given.section(RankingSettings).min_margin, RIVALS + _MOST_RIVALS, None)
        return Fit(task, [RankHead(kind, sample.paired) for kind, sample in zip(kinds, samples, strict=True)])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        return cls(threshold=threshold, width=width)

    def settings(self) -> OracleSettings:
        return OracleSettings.of(RankingSettings(min_margin=self.threshold))

    @property
    def keeps_seeds(self) -> bool:
        return True

    @property
    def keeps_first_text(self) -> bool:
        return True

    def margin(self, scores: Array, reference: Array | None) -> Array:
        """Leaves out the seed that an input was made from, since the two are not in one list."""
        if reference is None:
            return super().margin(scores, None)
        is_itself = ~_is_other_seed(reference)[:, None]

        def level_with_itself(own: Array) -> Array:
            return np.concatenate([own[..., :RIVALS], np.where(is_itself, own[..., :1], own[..., RIVALS:])], axis=2)

        return super().margin(level_with_itself(scores), reference)

    def distance(self, first: Array, second: Array) -> Array:
        ours, theirs = _leads(first), _leads(second)
        apart = np.maximum(np.minimum(ours, -theirs), np.minimum(-ours, theirs))
        return np.asarray(apart.max(axis=1, where=(ours != 0) | (theirs != 0), initial=-_FAR))

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        """Gives the score, and which rivals come before the input."""
        leads = _leads(summaries)
        others = int((leads != 0).any(axis=0).sum())
        before = np.flatnonzero(leads[model] < 0).tolist()
        return {"score": float(summaries[model, SCORE]), "after": before, "of": others + 1}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        return f"rank {len(answer['after']) + 1} of {answer['of']}, with {amount(answer['score'])}"

    def differ(self, first: Answer, second: Answer) -> bool:
        if isinstance(first, dict) and isinstance(second, dict):
            return first.get("after") != second.get("after")
        return super().differ(first, second)

    @property
    def wording(self) -> Wording:
        return Wording("margin", multiples(self.threshold), "`min_margin`")

    @property
    def objective(self) -> Objective:
        return RankObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return RankFidelity()


class RankObjective(Objective):
    """Takes an input past its nearest rival in one model, while another holds it back."""

    levels_off = False

    def searchable(self, scores: Array, reference: Array) -> Array:
        return np.asarray(_is_other_seed(reference).any(axis=1))

    def conditions(self, scores: Array, reference: Array) -> Array:
        """Takes each of the rivals nearest to the seed for a boundary."""
        at_the_seed = _leads(reference).mean(axis=1)
        counts = _is_other_seed(reference)
        nearest = np.where(counts, np.abs(at_the_seed), np.inf).argsort(axis=1, kind="stable")[:, :_AIMED_RIVALS]
        leads = _leads(np.nan_to_num(scores)) * np.where(at_the_seed < 0, -1, 1)[:, None]
        return self.parting(np.take_along_axis(np.where(counts[:, None], leads, _FAR), nearest[:, None], axis=2))

    def _leads(self, scores: Tensor, reference: Tensor, model: int) -> Tensor:
        return scores[:, :1] - reference[:, model, RIVALS:].to(scores)

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        """Raises the mover's score. A lone model's seed stands in as the model at index 1."""
        lone = reference.shape[1] == 1
        raised, lowered = (
            self._leads(scores.get(model, reference[:, 0].float()), reference, 0 if lone else model)
            for model in (direction.mover, direction.other)
        )
        counts = raised.new_tensor(_is_other_seed(reference.cpu().numpy())).bool()
        nearest = raised.minimum(-lowered).where(counts, -math.inf).max(dim=1, keepdim=True)
        value = balanced(raised, -lowered).gather(1, nearest.indices)[:, 0]
        return ObjectiveValue(value, self.threshold - nearest.values[:, 0].clamp(min=-_FAR))

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        return scores[:, SCORE] * signs

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        """Moves the score one way. Every step is a candidate."""
        return ObjectiveValue(-self.support(scores, reference, signs), scores.new_zeros(len(scores)))


class RankFidelity(Fidelity):
    """Measures a copy's noise on the score."""

    def noise(self, scores: Array) -> Array:
        return np.asarray(np.abs(scores[:, 0, SCORE] - scores[:, 1, SCORE]))

    def beyond_rounding(self, margin: Array, noise: float) -> Array:
        return margin >= clear_margin(noise)


def _groups(scores: Array) -> list[Array]:
    """Gives the indexes of each group's rows."""
    order = np.argsort(scores[:, GROUP], kind="stable")
    return np.split(order, np.flatnonzero(np.diff(scores[order, GROUP])) + 1)


def _ranks(scores: Array) -> Array:
    """Gives each score's rank from 1. Ties share the last of theirs, so that a constant copy gains nothing."""
    return np.asarray(np.searchsorted(np.sort(-scores), -scores, side="right"))


class RankLoss(Loss):
    """The expected share of a group's reciprocal rank that is lost, by the original's softmax over the group."""

    limit = 0.02
    of = "the reciprocal rank"
    takes_all_seeds = True

    def __init__(self, reference: Reference) -> None:
        super().__init__(reference)
        lists = [reference.scores[rows, SCORE] for rows in _groups(reference.scores)]
        best_two = [np.sort(scores)[-2:] for scores in lists if len(scores) > 1]
        self._factor = class_sharpening(np.reshape(best_two, (-1, 2)))

    def measure(self, original: Array, copy: Array) -> Changes:
        """Gives the loss of each group in one of its rows, since the groups are the trials."""
        losses = np.full((len(copy), 1), np.nan)
        same = np.ones(len(copy), bool)
        for rows in (rows for rows in _groups(original) if len(rows) > 1):
            beliefs = softmax(self._factor * original[rows, SCORE])
            expected, given = _ranks(original[rows, SCORE]), _ranks(copy[rows, SCORE])
            losses[rows[0]] = max(1 - (beliefs / given).sum() / (beliefs / expected).sum(), 0)
            same[rows] = expected == given
        return Changes(losses, same)
