"""Detection: one model is sure of a box for which the other has no match of that class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.task_settings import DetectionSettings, OracleSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.inputs.form import Array
from dxonnx.tasks import box_objectives, box_outlines, boxes
from dxonnx.tasks.base import Clue, Fit, Verdicts, Weight, Wording, multiples
from dxonnx.tasks.box_heads import CLASS, PROPOSALS, RIVAL, SCORE, AnchorHead, BoxHead
from dxonnx.tasks.box_layouts import has_known_coordinates, raw_grid, read_head, table_of
from dxonnx.tasks.box_motion import are_excused, moved_proposals
from dxonnx.tasks.box_outlines import BOX, COLUMNS
from dxonnx.tasks.classes import paired_by_name
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.geometry import DrawnBox, Geometry, Overlay
from dxonnx.tasks.head import Answer, Head, OutputSample
from dxonnx.tasks.objective import Direction, Objective, ObjectiveValue
from dxonnx.tasks.outputs import common_width
from dxonnx.tasks.pairwise import PairwiseObjective, PairwiseTask
from dxonnx.text import some

if TYPE_CHECKING:
    from torch import Tensor

_USUAL_THRESHOLD = 0.25
_USUAL_NMS_IOU = 0.45
"""YOLO's own."""
_SAVED_BOXES = 30
_NAMED_BOXES = 3
_VISIBLE = 0.5
"""The confidence from which a keypoint is drawn."""


def _with_defaults(
    section: DetectionSettings, samples: Sequence[OutputSample], heads: Sequence[BoxHead]
) -> DetectionSettings:
    """Fills in the settings that the config leaves open.

    A model that chooses its boxes itself hides the rest, so all are held to the strictest such model's limits.
    """
    limits = [sample.file.box_limits for sample in samples if sample.holds == "listed boxes"]
    threshold = max([section.score_threshold or _USUAL_THRESHOLD, *(each.score or 0 for each in limits)])
    if section.min_margin >= min(threshold, 1 - threshold):
        problem = f"No score can be {section.min_margin:g} clear of the threshold of {threshold:g} on both sides."
        raise ConfigError(problem, "Lower `min_margin`, or move `score_threshold`.")
    overlapping = any(isinstance(head, AnchorHead) and not _predicts_a_set(head) for head in heads)
    iou = min((each.iou for each in limits if each.iou), default=_USUAL_NMS_IOU if overlapping else 1.0)
    counts = [head.classes if isinstance(head, AnchorHead) else None for head in heads]
    classes = common_width(samples, counts, "classes") or section.classes
    return section.model_copy(
        update={"score_threshold": threshold, "nms_iou": section.nms_iou or iou, "classes": classes}
    )


def _predicts_a_set(head: AnchorHead) -> bool:
    """Tells whether a model is of DETR's kind: one query an object, in no fixed order, with no suppression."""
    return head.layout.is_set or (head.kind == "logits" and head.background != 0)


def _aligned(heads: Sequence[BoxHead]) -> list[AnchorHead]:
    """Gives the heads marked as aligned if all have the same anchors in one order, and otherwise none."""
    fixed = [
        replace(head, aligned=True) for head in heads if isinstance(head, AnchorHead) and not _predicts_a_set(head)
    ]
    return fixed if len(fixed) == len(heads) and len({(head.anchors, head.frame) for head in fixed}) == 1 else []


@dataclass(frozen=True, kw_only=True)
class Detection(PairwiseTask):
    """The task of a detector.

    The margin is the lesser of how sure one model is of a box, and how far the other is from having it. Boxes are
    matched one to one with the other model's proposals before suppression, so a tie in that is no finding.
    """

    name = "detection"

    given: DetectionSettings
    names: tuple[str, ...] | None
    anchor_width: int = field(default=1, compare=False)
    """How many of `Head.values` an anchor has, where those come anchor by anchor."""

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        if sample.holds:
            return Clue(Weight.GRAPH, f"it holds {sample.holds}", certain=True)
        found = table_of(sample) if sample.image_size else None
        if found is None or sample.ending == "Softmax":
            return None
        if stated := sample.file.description.boxes:
            return Clue(Weight.GRAPH, f"{stated.origin} says so", certain=True)
        if not found[1] and raw_grid(found[0], sample.frame) is not None:
            return Clue(Weight.VALUES, "it has a box and probabilities for each cell of YOLOX's grids")
        if not has_known_coordinates(found[0], sample.frame):
            return None
        if found[0][..., :BOX].max(initial=0) > 1:
            return Clue(Weight.VALUES, "it has a box and probabilities for each anchor")
        return Clue(Weight.NAME, "of its name and shape") if sample.is_named("output0", "det", "box") else None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        section = given.section(DetectionSettings)
        heads = [read_head(sample, samples[0], section.classes) for sample in samples]
        section = _with_defaults(section, samples, heads)
        names, orders = paired_by_name(samples, section.classes)
        heads = [replace(head, order=order) for head, order in zip(heads, orders, strict=True)]
        if len({head.proposal_width for head in heads}) > 1:
            problem = f"The boxes of {some([sample.file.name for sample in samples])} differ in angles or keypoints."
            raise ModelError(problem, "Pass models that do one job, each with its maker's metadata.")
        task = cls.stored(OracleSettings.of(section), section.min_margin, PROPOSALS * heads[0].proposal_width, names)
        if aligned := _aligned(heads):
            return Fit(replace(task, anchor_width=BOX + aligned[0].classes), aligned)
        return Fit(task, heads)

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        section = given.section(DetectionSettings)
        return cls(threshold=threshold, width=width, given=section, names=tuple(names) if names else None)

    def settings(self) -> OracleSettings:
        return OracleSettings.of(self.given)

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.names

    @property
    def columns(self) -> int:
        """Counts a proposal's numbers, with its outline."""
        return self.width // PROPOSALS

    @property
    def score_threshold(self) -> float:
        """Gives the score from which a proposal is a detection."""
        return self.given.score_threshold or _USUAL_THRESHOLD

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        best = np.nan_to_num(scores[..., SCORE :: self.columns]).max(axis=(0, 2))
        symptom = "finds no box on the seeds. Unless they are empty, it is broken or fed wrongly"
        return dict.fromkeys(np.flatnonzero(best < self.score_threshold).tolist(), symptom)

    def summarise(self, scores: Array) -> Array:
        return scores.astype(np.float32)

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """Calls every finding thin, since an overlap may hang on rounding however deep the margin."""
        return verdicts.found

    def sureness(self, proposals: Array) -> Array:
        """Gives how far each proposal is ahead of both the threshold and its box's other classes."""
        return np.asarray(proposals[:, SCORE] - proposals[:, RIVAL].clip(self.score_threshold))

    def detect(self, proposals: Array) -> Array:
        """Gives the proposals that are left after the threshold and suppression, the best first."""
        iou = self.given.nms_iou or 1.0
        above = proposals[(self.sureness(proposals) >= 0) & (proposals[:, CLASS] >= 0)]
        return above[boxes.suppress(above, above[:, SCORE], above[:, CLASS], iou, box_outlines.overlaps)]

    def _box_margins(self, found: Array, other: Array) -> Array:
        """Gives the margin of each box in `found`, under the matching that leaves the fewest of them findings."""
        from scipy.optimize import linear_sum_assignment

        if not len(found):
            return np.zeros(0)
        # A box that isn't among the other's proposals may score as much as the last of them.
        absent = other[:, SCORE].min() - self.score_threshold
        near = other[(found[:, [CLASS]] == other[:, CLASS]).any(axis=0) & (self.sureness(other) > absent)]
        matches = box_outlines.matches(found, near, self.given.iou_threshold)
        matches &= found[:, [CLASS]] == near[:, CLASS]
        held = np.where(matches, self.sureness(near), absent)[:, matches.any(axis=0)]
        held = np.hstack([held, np.full((len(found), len(found)), absent)])
        margins = np.minimum(self.sureness(found)[:, None], -held)
        chosen = margins[linear_sum_assignment(margins + 2 * len(found) * self.deep_enough(margins))]
        return np.asarray(np.where(are_excused(found, other), np.minimum(chosen, 0), chosen))

    def _margins_of_both(self, first: Array, second: Array) -> Array:
        """Gives the margins of both models' boxes, from their summaries of one input."""
        first = first.reshape(PROPOSALS, -1)
        second = second.reshape(PROPOSALS, -1)
        return np.concatenate(
            [self._box_margins(self.detect(first), second), self._box_margins(self.detect(second), first)]
        )

    def distance(self, first: Array, second: Array) -> Array:
        """Gives the largest margin of any box or, without a box, how far the likeliest is from the threshold."""
        likeliest = np.maximum(first, second)[:, SCORE :: self.columns].max(axis=1)
        each = [self._margins_of_both(*pair) for pair in zip(first, second, strict=True)]
        return np.array(
            [max(own, default=min(best - self.score_threshold, 0)) for own, best in zip(each, likeliest, strict=True)]
        )

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        """Gives `boxes` as corners, score and class, starting with the `unmatched` ones, which another model lacks.

        Rotated boxes and poses also get their `outlines`.
        """
        proposals = summaries.reshape(len(summaries), PROPOSALS, -1)
        found = self.detect(proposals[model])
        unmatched = np.zeros(len(found), bool)
        for other in np.delete(proposals, model, axis=0):
            unmatched |= self.deep_enough(self._box_margins(found, other))
        saved = found[np.argsort(~unmatched, kind="stable")[:_SAVED_BOXES]].astype(np.float64).round(3)
        answer = {"count": len(found), "unmatched": int(unmatched.sum()), "boxes": saved[:, :RIVAL].tolist()}
        return answer | ({"outlines": saved[:, COLUMNS:].tolist()} if self.columns > COLUMNS else {})

    def caption(self, box: Sequence[float]) -> str:
        """Names a saved box by its class and score, such as `dog (87%)`."""
        label = int(box[CLASS])
        return f"{self.names[label] if self.names and label < len(self.names) else label} ({box[SCORE]:.0%})"

    def describe(self, answer: Mapping[str, Answer]) -> str:
        count = answer["count"]
        if not count:
            return "no box"
        named = [self.caption(box) for box in answer["boxes"][:_NAMED_BOXES]]
        named = [text + " unmatched" * (index < answer["unmatched"]) for index, text in enumerate(named)]
        return f"{count} box{'es' * (count > 1)}: {', '.join(named)}{', …' * (count > len(named))}"

    @property
    def wording(self) -> Wording:
        return Wording("margin", multiples(self.threshold), "`oracle.detection.min_margin`")

    @property
    def objective(self) -> Objective:
        return BoxObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return BoxFidelity(self)

    @property
    def geometry(self) -> Geometry:
        return BoxGeometry(self)


class BoxObjective(PairwiseObjective):
    """Raises a box in one model that the other has no match for."""

    task: Detection

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        having = box_objectives.likeliest_proposals(mover)
        lacking = box_objectives.likeliest_proposals(other)
        return box_objectives.toward_unmatched(having, lacking, self.task.score_threshold, self.task.given)

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        """Separates two models. A lone one gains a box on its seed in one direction, and loses one in the other."""
        if direction.other in scores:
            return super().push_apart(scores, direction, reference)
        own = scores[direction.mover]
        seed = reference[:, direction.mover].to(own.dtype)
        value = self.separation(own, seed, seed) if direction.other > 0 else self.separation(seed, own, seed)
        return ObjectiveValue(value, self._gap(scores, direction, reference))

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        """Supports the seed's likeliest box, or opposes it where that is below the threshold."""
        likeliest = box_objectives.likeliest_proposals(reference[:, 0].to(scores.dtype), 1)
        lead = box_objectives.matched_lead(
            likeliest, box_objectives.likeliest_proposals(scores), self.task.score_threshold, self.task.given
        )
        return (lead.sigmoid() * (2 * (likeliest[..., SCORE] >= self.task.score_threshold) - 1))[:, 0]


@dataclass(frozen=True)
class BoxFidelity(Fidelity):
    """Takes each of an anchor's numbers for a channel, and measures all class scores on one scale."""

    task: Detection
    pieces = "boxes"

    def thresholded(self, scores: Array) -> Array:
        return scores[:, SCORE :: self.task.columns]

    def channels(self, count: int) -> Array:
        return np.asarray(np.arange(count) % self.task.anchor_width)

    def shares_a_scale(self, head: Head) -> Array:
        return np.asarray(np.arange(self.task.anchor_width) >= BOX)


@dataclass(frozen=True)
class BoxGeometry(Geometry):
    """Moves and draws boxes."""

    task: Detection

    def move_one(self, reference: Array, motion: Array) -> Array:
        by_model = reference.reshape(len(reference), PROPOSALS, -1)
        return np.array(
            [moved_proposals(proposals, motion, self.task.score_threshold).ravel() for proposals in by_model]
        )

    def _saved(self, answer: Answer) -> Array:
        """Gives a saved answer's boxes as proposals again."""
        rows = np.array(answer["boxes"][:_SAVED_BOXES], np.float64).reshape(-1, RIVAL)
        outlines = np.array(answer.get("outlines", [])[:_SAVED_BOXES], np.float64)
        return np.hstack([rows, 0 * rows[:, :1], outlines.reshape(len(rows), self.task.columns - COLUMNS)])

    def _drawn(self, proposal: Array, disputed: bool) -> DrawnBox:
        left, top, right, bottom = proposal[:BOX].tolist()
        box = DrawnBox((left, top, right, bottom), int(proposal[CLASS]), self.task.caption(proposal.tolist()), disputed)
        if box_outlines.is_rotated(proposal):
            return replace(box, polygon=box_outlines.corners(proposal[None])[0].tolist())
        points = box_outlines.keypoints(proposal)
        return box if points is None else replace(box, keypoints=points[points[:, 2] >= _VISIBLE, :2].tolist())

    def overlay(self, answers: Sequence[Answer], model: int) -> Overlay:
        unmatched = answers[model]["unmatched"]
        return Overlay([self._drawn(each, index < unmatched) for index, each in enumerate(self._saved(answers[model]))])

    def overlays_of_change(self, before: Answer, after: Answer, moved: bool) -> list[Overlay]:
        """Marks each box that the other answer has no box like, since saved answers hold no proposals."""
        old = self._saved(before)
        new = self._saved(after)
        alike = old[:, [CLASS]] == new[:, CLASS]
        if not moved:
            alike &= box_outlines.matches(old, new, self.task.given.iou_threshold)

        def marked(proposals: Array, matched: Array) -> Overlay:
            order = np.argsort(matched, kind="stable")
            return Overlay([self._drawn(proposals[index], not matched[index]) for index in order])

        return [marked(old, alike.any(axis=1)), marked(new, alike.any(axis=0))]
