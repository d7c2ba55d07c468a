"""What a lossy copy is expected to lose under each task, measured without labels.

Each measure takes the original's outputs as its belief about the truth. A changed answer costs little where the
original was in doubt, and much where it was sure. `benchmarks/losses.py` holds each measure to the true drop.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.task_table import TASK_TABLE
from dxonnx.tasks import box_outlines
from dxonnx.tasks.base import Task
from dxonnx.tasks.box_heads import CLASS, PROPOSALS, SCORE
from dxonnx.tasks.detection import Detection
from dxonnx.tasks.head import Head
from dxonnx.tasks.mask_head import PLANES, repeats
from dxonnx.tasks.outputs import softmax
from dxonnx.tasks.segmentation import commonest

_LEAST_SURENESS = 0.25
"""Scores that are on average less sure than this, from chance at 0 to certainty at 1, are no usable belief."""
_SHARPENED_SURENESS = 0.9
"""Such scores are scaled up until they are this sure, so that their small size excuses no changed answer."""
_MOST_DOUBLINGS = 60
_MOST_COLUMNS = 64
"""Up to this many values may each be a quantity of its own, and the worst counts. More are taken together."""
_CONSTANT = 1e-5
"""A column whose spread is below this share of its size doesn't vary, and is measured by its size."""
_LEAST_BOX_SIDE = 18
"""In the model's pixels. The overlap of smaller boxes turns on fractions of a pixel, which no label resolves."""
_LABEL_LEAD = 20
"""In logits: a label is as good as certain."""


@dataclass(frozen=True)
class Reference:
    """One output of the original, with its scores on a sample of the seeds."""

    task: Task
    head: Head
    scores: Array
    """`(seeds, width)`, all finite."""
    shape: tuple[int, ...] | None
    """Of one seed's values, without axes of size 1."""
    is_float: bool
    is_list: bool
    """Whether it is a table whose rows come in no fixed order."""
    image_size: tuple[int, int] | None
    """The height and the width that a seed has in the model's pixels, if it is an image."""


@dataclass(frozen=True)
class Answers:
    """The original's answers that name a class: one for each seed, label, box or region. Arrays are flat."""

    classes: Array
    sureness: Array
    """From 0 for a tie to 1."""
    kept: Array
    """Whether the copy gives that answer too."""

    @classmethod
    def joined(cls, parts: "list[Answers]") -> "Answers":
        columns = zip(*((part.classes, part.sureness, part.kept) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


@dataclass(frozen=True)
class Changes:
    """What a copy changes on a batch of seeds."""

    loss: Array
    """`(batch, columns)`, from 0 to 1. The column with the highest mean counts. NaN where there is nothing to lose."""
    same: Array
    """`(batch,)`: whether the answers are the same, however narrow the margin."""
    pieces_kept: Array | None = None
    """`(batch,)`: for answers of many pieces, the share that both models have. NaN where neither has any."""
    answers: Answers | None = None


class Loss(ABC):
    """A measure of what a copy loses on one output."""

    limit: ClassVar[float]
    """The default of `--max-loss`."""
    of: ClassVar[str]
    """What is lost. It follows "2% of"."""
    most_trials: ClassVar[int] = 1
    """How many independent trials a seed with several answers counts as. They often fail together, so it is few."""
    is_error: ClassVar[bool] = False
    """Whether it is the numerical error in another unit, so that `--tolerance` replaces it."""
    scores_classes: ClassVar[bool] = False
    """Whether each channel of the output is one class's score."""
    takes_all_seeds: ClassVar[bool] = False
    """Whether a seed's answer is its place among the others, so that `measure` has to get them all at once."""

    def __init__(self, reference: Reference) -> None:
        self.task = reference.task

    @abstractmethod
    def measure(self, original: Array, copy: Array) -> Changes:
        """Takes both models' finite scores, each `(batch, width)`."""

    def class_logits(self, scores: Array) -> Array | None:
        """Gives `(choices, classes)` logits, where the answers are choices among classes."""
        return None

    def _agree(self, original: Array, copy: Array) -> Array:
        """Applies the task's own tolerance, for answers that are amounts."""
        return np.asarray(~self.task.judge(np.stack([original, copy], axis=1)).found)


def _sharpening(sureness_at: Callable[[float], float]) -> float:
    """Gives the factor by which to multiply logits, from how sure they are at any factor."""
    if sureness_at(1.0) >= _LEAST_SURENESS:
        return 1.0
    factors = (2.0**doublings for doublings in range(1, _MOST_DOUBLINGS))
    return next((factor for factor in factors if sureness_at(factor) >= _SHARPENED_SURENESS), 2.0**_MOST_DOUBLINGS)


def class_sharpening(logits: Array) -> float:
    """Gives the factor that makes logits, with classes along the last axis, a usable belief."""
    chance = 1 / logits.shape[-1]
    if not logits.size or chance == 1:
        return 1.0
    return _sharpening(lambda factor: (softmax(factor * logits).max(axis=-1).mean() - chance) / (1 - chance))


def lead_sharpening(leads: Array) -> float:
    return _sharpening(lambda factor: np.tanh(factor * np.abs(leads) / 2).mean()) if leads.size else 1.0


def _probability_lost(beliefs: Array, answers: Array) -> Array:
    """Gives how much likelier the original holds its own answer than the copy's. Classes lie along the last axis."""
    return np.asarray(beliefs.max(axis=-1) - np.take_along_axis(beliefs, answers[..., None], axis=-1)[..., 0])


class ClassLoss(Loss):
    """The expected drop in accuracy. An original that gives only a label loses 1 for each changed answer."""

    limit = 0.02
    of = "accuracy"
    scores_classes = True

    def __init__(self, reference: Reference) -> None:
        super().__init__(reference)
        self._factor = None if reference.head.kind == "label" else class_sharpening(reference.scores)

    def class_logits(self, scores: Array) -> Array:
        return scores * _LABEL_LEAD if self._factor is None else scores

    def measure(self, original: Array, copy: Array) -> Changes:
        beliefs = original if self._factor is None else softmax(self._factor * original)
        expected = original.argmax(axis=1)
        given = copy.argmax(axis=1)
        leads = np.ptp(np.partition(beliefs, -2, axis=1)[:, -2:], axis=1)
        same = expected == given
        return Changes(_probability_lost(beliefs, given)[:, None], same, answers=Answers(expected, leads, same))


class LabelLoss(Loss):
    """The expected share of a seed's labels that are lost or invented."""

    limit = 0.02
    of = "the labels"
    scores_classes = True

    def __init__(self, reference: Reference) -> None:
        super().__init__(reference)
        self._factor = lead_sharpening(reference.scores)

    def measure(self, original: Array, copy: Array) -> Changes:
        expected = original > 0
        given = copy > 0
        sureness = np.tanh(self._factor * np.abs(original) / 2)
        loss = (sureness * (expected != given)).sum(axis=1) / (expected | given).sum(axis=1).clip(min=1)
        answers = Answers(np.nonzero(expected)[1], sureness[expected], given[expected])
        return Changes(loss[:, None], (expected == given).all(axis=1), answers=answers)


class VarianceLoss(Loss):
    """The squared error as a share of the variance across seeds, which is the expected drop in R squared."""

    limit = 0.02
    of = "the variance explained"
    is_error = True

    def __init__(self, reference: Reference) -> None:
        super().__init__(reference)
        width = reference.scores.shape[1]
        # The values of one column share a spread: those of a list's column, or all of a large output.
        self._columns = width if width <= _MOST_COLUMNS else 1
        if reference.is_list and reference.shape:
            self._columns = reference.shape[-1]
        sample = reference.scores if len(reference.scores) else np.zeros((1, width))
        variances = sample.var(axis=0).reshape(-1, self._columns).mean(axis=0)
        squares = np.square(sample).reshape(-1, self._columns).mean(axis=0)
        variances = np.where(variances > _CONSTANT**2 * squares, variances, squares)
        self._variances = np.where(variances > 0, variances, variances.max() or 1)

    def measure(self, original: Array, copy: Array) -> Changes:
        errors = np.square(copy - original).reshape(len(copy), -1, self._columns).mean(axis=1)
        return Changes((errors / self._variances).clip(max=1), self._agree(original, copy))


class AnswerLoss(Loss):
    """The share of the seeds whose answer changes, where nothing says how sure the original is."""

    limit = 0.02
    of = "the answers"

    def measure(self, original: Array, copy: Array) -> Changes:
        same = self._agree(original, copy)
        return Changes((~same)[:, None].astype(np.float64), same)


class NeighbourLoss(Loss):
    """How much less like a seed the copy's nearest neighbours are than the original's, by the original's cosines.

    It takes all the seeds at once, so `measure` gives only the agreement, and `among` the loss.
    """

    limit = 0.03
    of = "the neighbours' likeness"

    def measure(self, original: Array, copy: Array) -> Changes:
        return Changes(np.full((len(copy), 1), np.nan), self._agree(original, copy))

    @staticmethod
    def among(cosines: Array, expected: Array, given: Array) -> Array:
        """Takes the original's `(seeds, seeds)` cosines, and each model's `(seeds, neighbours)` indexes.

        A seed's loss is 1 where the copy's neighbours are no nearer than other seeds are on average.
        """
        best, found = (np.take_along_axis(cosines, nearest, axis=1).mean(axis=1) for nearest in (expected, given))
        chance = (cosines.sum(axis=1) - cosines.diagonal()) / (len(cosines) - 1)
        return np.asarray(((best - found) / np.where(best > chance, best - chance, 1)).clip(0, 1))


class BoxLoss(Loss):
    """The expected share of a seed's objects that are lost, invented or misplaced."""

    limit = 0.03
    of = "the boxes"
    most_trials = 2
    task: Detection

    def __init__(self, reference: Reference) -> None:
        super().__init__(reference)
        down, across = reference.image_size or (math.inf, math.inf)
        self._least_sides = _LEAST_BOX_SIDE / np.array([across, down])

    def measure(self, original: Array, copy: Array) -> Changes:
        pairs = zip(original.reshape(len(copy), PROPOSALS, -1), copy.reshape(len(copy), PROPOSALS, -1), strict=True)
        losses, shares, answers = zip(*(self._on_one_seed(*pair) for pair in pairs), strict=True)
        kept = np.array(shares)
        return Changes(np.array(losses)[:, None], ~(kept < 1), kept, Answers.joined(list(answers)))

    def _on_one_seed(self, original: Array, copy: Array) -> tuple[float, float, Answers]:
        from scipy.optimize import linear_sum_assignment

        expected = self.task.detect(original)
        given = self.task.detect(copy)
        overlaps, poses = self._likeness(expected, given)
        ours, theirs = linear_sum_assignment(-overlaps * poses)
        matched = overlaps[ours, theirs] > 0
        ours, theirs = ours[matched], theirs[matched]
        kept = np.isin(np.arange(len(expected)), ours)
        invented = np.delete(given, theirs, axis=0)
        answers = Answers(expected[:, CLASS], self.task.sureness(expected), kept)
        if not len(expected) + len(given):
            return math.nan, math.nan, answers
        # The copy's error in place adds to the original's own as a square. The keypoints' similarity is one already.
        box_error, pose_error = (
            (1 - each[ours, theirs]) / (1 - self.task.given.iou_threshold) for each in (overlaps, poses)
        )
        misplaced = np.maximum(np.square(box_error), pose_error) @ expected[ours, SCORE]
        lost = misplaced + self._score_moved(expected[~kept], copy) + self._score_moved(invented, original)
        at_stake = max(expected[:, SCORE].sum() + invented[:, SCORE].sum(), 1)
        return float(lost / at_stake), len(ours) / (len(expected) + len(invented)), answers

    def _likeness(self, found: Array, other: Array) -> tuple[Array, Array]:
        """Gives the overlap of each two boxes that match, with 0 for the others, and their keypoints' similarity."""
        least = self.task.given.iou_threshold
        ours, theirs = (box_outlines.grown(each, self._least_sides) for each in (found, other))
        overlaps = box_outlines.overlaps(ours, theirs)
        # Growing excuses a fraction of a pixel, and not a small box of quite another size or angle.
        matches = box_outlines.matches(found, other, least, slack=self._least_sides / _LEAST_BOX_SIDE)
        matches &= (overlaps >= least) & (found[:, [CLASS]] == other[:, CLASS])
        return overlaps * matches, box_outlines.pose_similarities(ours, theirs, matches)

    def _score_moved(self, unmatched: Array, proposals: Array) -> float:
        """Sums how far each box's score lies above that of the other model's best proposal for it."""
        held = ((self._likeness(unmatched, proposals)[0] > 0) * proposals[:, SCORE]).max(axis=1, initial=0)
        return float((unmatched[:, SCORE] - held).clip(min=0).sum())


class PixelLoss(Loss):
    """The expected share of a seed's foreground pixels that are lost. The background would hide a blind copy."""

    limit = 0.02
    of = "the foreground pixels"

    def __init__(self, reference: Reference) -> None:
        super().__init__(reference)
        self._factor = lead_sharpening(reference.scores.reshape(len(reference.scores), PLANES, -1)[:, 2])

    def measure(self, original: Array, copy: Array) -> Changes:
        pairs = zip(original.reshape(len(copy), PLANES, -1), copy.reshape(len(copy), PLANES, -1)[:, 0], strict=True)
        losses, shares, changed, answers = zip(*(self._on_one_seed(*pair) for pair in pairs), strict=True)
        same = ~self.task.deep_enough(np.array(changed))
        return Changes(np.array(losses)[:, None], same, np.array(shares), Answers.joined(list(answers)))

    def _on_one_seed(self, original: Array, given: Array) -> tuple[float, float, float, Answers]:
        counted = ~repeats(original[1])
        (expected, second, lead), given = original[:, counted], given[counted]
        sureness = np.tanh(self._factor * np.abs(lead) / 2)
        changed = expected != given
        classes, regions, sizes = np.unique(expected, return_inverse=True, return_counts=True)
        answers = Answers(classes, np.bincount(regions, sureness) / sizes, np.bincount(regions, ~changed) > 0)
        background = commonest(expected)
        foreground = np.count_nonzero((expected != background) | (given != background))
        if not foreground:
            return math.nan, math.nan, 0.0, answers
        # A class that is not the original's second is at least half lost.
        lost = np.where(given == second, sureness, (1 + sureness) / 2)[changed].sum()
        return float(lost / foreground), float(1 - changed.sum() / foreground), float(changed.mean()), answers


def loss_of_values(reference: Reference) -> Loss:
    """Picks the measure for an output that isn't understood."""
    return VarianceLoss(reference) if reference.is_float else AnswerLoss(reference)


def loss_for(reference: Reference) -> Loss:
    """Gives the measure that the table of tasks names for one output."""
    make: Callable[[Reference], Loss] = resolve_name(f"dxonnx.tasks.{TASK_TABLE[reference.task.name].loss}")
    return make(reference)
