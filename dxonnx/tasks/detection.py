"""Detection: one model is sure of a box for which the other has no match of that class."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.config.task_settings import DetectionSettings, OracleSettings
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Answer, Clue, Fit, Weight
from dxonnx.tasks.boxes import corners, overlaps, suppress
from dxonnx.tasks.class_head import are_shares
from dxonnx.tasks.classes import own_names
from dxonnx.tasks.head import Head, OutputSample, TorchHead, blank_if_not_finite
from dxonnx.tasks.outputs import balanced, common_width
from dxonnx.tasks.pairwise import PairwiseTask

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.converters import Node

_BOX = 4
_MOST_BOXES = 100
"""After suppression, as in COCO's evaluation."""
_SAVED_BOXES = 20


def _layout(sample: OutputSample) -> Array | None:
    """`(anchors, values)`: where in the output each anchor's box and then its probabilities lie."""
    if sample.shape is None or len(sample.shape) != 2 or not sample.floats:
        return None
    places = np.arange(sample.raw.shape[1]).reshape(sample.shape)
    options = [each for each in sorted((places, places.T), key=len, reverse=True) if each.shape[1] > _BOX]
    return next((each for each in options if are_shares(sample.finite[:, each[:, _BOX:]])), None)


@dataclass(frozen=True, eq=False)
class YoloHead(Head):
    """Gives `(anchors, 4 + classes)`, flat: a box's centre and size, and then each class's probability."""

    places: Array
    objectness: bool
    """Whether the first probability is that of any object, by which the others are multiplied."""
    kind: OutputKind = "probs"

    @property
    def classes(self) -> int:
        return int(self.places.shape[1] - _BOX - self.objectness)

    def scores(self, raw: Array, model: str) -> Array:
        anchors = blank_if_not_finite(raw.astype(np.float64))[:, self.places]
        if self.objectness:
            anchors = np.concatenate([anchors[..., :_BOX], anchors[..., _BOX + 1 :] * anchors[..., [_BOX]]], axis=2)
        return anchors.reshape(len(raw), -1)

    def for_torch(self, nodes: Sequence[Node], output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        import torch

        def scores(values: Tensor) -> Tensor:
            anchors = values[:, constant(self.places)]
            if self.objectness:
                anchors = torch.cat([anchors[..., :_BOX], anchors[..., _BOX + 1 :] * anchors[..., [_BOX]]], dim=2)
            return anchors.flatten(1)

        return TorchHead(output, scores)


def _head(sample: OutputSample, first: OutputSample, classes: int | None) -> YoloHead:
    """A copy may be too broken to show its layout, so one of the first model's shape is read as that is."""
    places = _layout(first if sample.shape == first.shape else sample)
    if places is None:
        problem = f"The output {sample.name!r} of {sample.file.name}, of shape {sample.shape}, holds no boxes."
        raise ModelError(problem, "A detector gives each anchor's centre and size, and then probabilities.")
    classes = classes or len(sample.file.class_names or ())
    # YOLOv5 lists anchor by anchor, with objectness. YOLOv8 lists value by value, without.
    anchor_by_anchor = places[0, 1] == 1 and places.shape[1] > _BOX + 1
    return YoloHead(places, places.shape[1] == _BOX + 1 + classes if classes else bool(anchor_by_anchor))


@dataclass(frozen=True, kw_only=True)
class Detection(PairwiseTask):
    """The margin is the lesser of how sure one model is of a box, and how far the other is from having it.

    A box is matched against the other model's anchors before suppression, so a tie in that is no finding.
    """

    name = "detection"
    margin_name = "margin"

    own: DetectionSettings
    names: tuple[str, ...] | None

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        places = _layout(sample) if sample.image_size else None
        if places is None or sample.ending == "Softmax":
            return None
        if sample.finite[:, places[:, :_BOX]].max() > 1:
            return Clue(Weight.VALUES, "it has a box and probabilities for each anchor")
        return Clue(Weight.NAME, "of its name and shape") if sample.is_named("output0", "det", "box") else None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        own = given.detection or DetectionSettings()
        heads = [_head(sample, samples[0], own.classes) for sample in samples]
        classes = common_width(samples, [head.classes for head in heads], "classes") or 0
        anchors = common_width(samples, [len(head.places) for head in heads], "anchors") or 0
        filled = OracleSettings(detection=own.model_copy(update={"classes": classes}))
        return Fit(
            cls.stored(filled, own.min_margin, anchors * (_BOX + classes), own_names(samples[0], classes)), heads
        )

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        own = given.detection or DetectionSettings()
        return cls(threshold=threshold, width=width, own=own, names=tuple(names) if names else None)

    def settings(self) -> OracleSettings:
        return OracleSettings(detection=self.own)

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.names

    @property
    def _values(self) -> int:
        return _BOX + (self.own.classes or 1)

    def summarise(self, scores: Array) -> Array:
        return scores.astype(np.float32)

    def _detect(self, anchors: Array) -> Array:
        """The places of the anchors that are left after the threshold and suppression."""
        best = anchors[:, _BOX:].max(axis=1)
        above = np.flatnonzero(best >= self.own.score_threshold)
        classes = anchors[above, _BOX:].argmax(axis=1)
        kept = suppress(corners(anchors[above, :_BOX]), best[above], classes, self.own.nms_iou, _MOST_BOXES)
        return np.asarray(above[kept])

    def _sureness(self, probabilities: Array) -> Array:
        """For each anchor and class: how far it is ahead of both the threshold and the anchor's other classes."""
        padded = np.pad(probabilities, ((0, 0), (0, 1)), constant_values=self.own.score_threshold)
        second, best = np.partition(padded, -2, axis=1)[:, -2:].T
        return np.asarray(probabilities - np.where(probabilities == best[:, None], second[:, None], best[:, None]))

    def _unmatched(self, sure: Array, other: Array) -> float:
        """The margin of the box of `sure` that `other` is furthest from having."""
        found = sure[self._detect(sure)]
        if not len(found):
            return float(sure[:, _BOX:].max() - self.own.score_threshold)
        classes = found[:, _BOX:].argmax(axis=1)
        matches = overlaps(corners(found[:, :_BOX]), corners(other[:, :_BOX])) >= self.own.iou_threshold
        near = matches.any(axis=0)
        held = np.where(matches[:, near], self._sureness(other[near, _BOX:])[:, classes].T, -1).max(axis=1, initial=-1)
        return float(np.minimum(self._sureness(found[:, _BOX:]).max(axis=1), -held).max())

    def distance(self, first: Array, second: Array) -> Array:
        pairs = zip(*(each.reshape(len(each), -1, self._values) for each in (first, second)), strict=True)
        return np.array([max(self._unmatched(a, b), self._unmatched(b, a)) for a, b in pairs])

    def _probabilities(self, scores: Tensor) -> Tensor:
        return scores.reshape(len(scores), -1, self._values)[..., _BOX:].flatten(1)

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        """At the anchor and class where the mover is nearest to having a box that the other lacks."""
        above = self._probabilities(mover) - self.own.score_threshold
        below = self.own.score_threshold - self._probabilities(other)
        nearest = above.minimum(below).argmax(dim=1, keepdim=True)
        # In margins, since `balanced` shares its push out over a difference of about 1.
        return balanced(above.gather(1, nearest) / self.threshold, below.gather(1, nearest) / self.threshold)[:, 0]

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        """For the seed's likeliest box, whether or not that is above the threshold."""
        best, place = self._probabilities(reference[:, 0]).max(dim=1, keepdim=True)
        return (self._probabilities(scores).gather(1, place) * (2 * (best >= self.own.score_threshold) - 1))[:, 0]

    def channels(self, count: int) -> Array:
        return np.asarray(np.arange(count) % self._values)

    def shares_a_scale(self, head: Head) -> Array:
        return np.asarray(np.arange(self._values) >= _BOX)

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        """`boxes` has the best ones' left, top, right, bottom, score and class."""
        anchors = summaries[model].reshape(-1, self._values).astype(np.float64)
        found = anchors[self._detect(anchors)]
        scores = found[:, _BOX:]
        boxes = np.column_stack([corners(found[:, :_BOX]), scores.max(axis=1), scores.argmax(axis=1)])
        return {"count": len(found), "boxes": boxes[:_SAVED_BOXES].round(3).tolist()}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        best = [f"{self.names[int(c)] if self.names else int(c)} ({score:.0%})" for *_, score, c in answer["boxes"][:3]]
        count = f"{answer['count']} box{'' if answer['count'] == 1 else 'es'}"
        return f"{count}: {', '.join(best)}{', …' * (answer['count'] > len(best))}" if best else "no box"

    def loosen(self) -> str | None:
        return "--min-margin"
