"""Segmentation: more than a share of the pixels get another class, each model being sure of them by the margin."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.config.task_settings import OracleSettings, SegmentationSettings
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Clue, Fit, Verdicts, Weight, Wording, multiples
from dxonnx.tasks.class_head import are_shares
from dxonnx.tasks.classes import paired_by_name
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.geometry import Geometry, Overlay
from dxonnx.tasks.head import Answer, Head, OutputSample
from dxonnx.tasks.mask_head import PLANES, REPEAT, MaskHead, borders, measured_pixels, repeats, spaced
from dxonnx.tasks.objective import Objective
from dxonnx.tasks.outputs import common_width
from dxonnx.tasks.pairwise import PairwiseObjective, PairwiseTask

if TYPE_CHECKING:
    from torch import Tensor

_FEWEST_SIDE = 8
_MOST_CLASSES = 256
_COARSEST = 8
"""A map that is more times smaller than its image than this is likelier to hold features."""
_SHOWN_CLASSES = 4
_UNSURE = -1
_MOSTLY = 0.5
_SOFTNESS = 1.0
"""In logits. The count of changed pixels is smoothed over this much, so that it has a gradient."""
_SAVED_SIDE = 96
"""An answer keeps its mask at no more than this size, for reports. It packs into about a kilobyte."""
_SAVED_TYPE = np.dtype("<i2")


def _class_axis(sample: OutputSample) -> int | None:
    """Gives the classes' axis, 0 or 2, in an output of three axes, and None for a map with one value a pixel."""
    shape = sample.shape or ()
    if len(shape) != 3:
        return None
    if shape[1] == shape[2] or shape[0] == shape[1]:
        return 0 if shape[1] == shape[2] else 2
    return 2 if any(spec.layout == "nhwc" for spec in sample.file.inputs) else 0


def _kind(sample: OutputSample) -> OutputKind:
    """Works out whether a mask holds logits, probabilities or labels."""
    if sample.settings.output in ("logit", "sigmoid", "label") and _class_axis(sample) is None:
        return sample.settings.output
    shares = sample.floats and are_shares(sample.finite)
    if _class_axis(sample) is not None:
        return "probs" if shares else "logits"
    if not sample.floats or sample.ending == "ArgMax":
        return "label"
    return "sigmoid" if shares else "logit"


def _head(sample: OutputSample) -> MaskHead:
    """Makes a model's head, whose grid is the model's own pixels less those of a letterbox's bars."""
    if sample.shape is None or len(sample.shape) not in (2, 3):
        problem = f"The output {sample.name!r} of {sample.file.name} has the shape {sample.shape}, which is no mask."
        raise ModelError(problem, "A mask is (classes, height, width), channels last, or (height, width).")
    axis = _class_axis(sample)
    height, width = (size for index, size in enumerate(sample.shape) if index != axis)
    (_, down), (_, across) = sample.frame.window if sample.frame else ((0, 1), (0, 1))
    return MaskHead(
        kind=_kind(sample),
        own_size=(height, width),
        channels_last=axis == 2,
        frame=sample.frame,
        size=(max(round(height * down), 1), max(round(width * across), 1)),
        chosen_from_scores=sample.ending == "ArgMax",
    )


def _class_count(sample: OutputSample, head: MaskHead) -> int | None:
    return None if head.kind == "label" else max(sample.raw.shape[1] // math.prod(head.own_size), 2)


@dataclass(frozen=True, kw_only=True)
class Segmentation(PairwiseTask):
    """The task of a segmenter.

    The margin is the share of the pixels that change. A summary is each pixel's class, or -1 where it is unsure,
    plus `REPEAT` where it only repeats another.
    """

    name = "segmentation"

    classes: int | None
    size: tuple[int, int]
    sureness: float
    border: int | None = None
    names: tuple[str, ...] | None

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        shape = sample.shape or ()
        if sample.image_size is None or len(shape) not in (2, 3) or sample.raw.dtype.kind not in "fiub":
            return None
        axis = _class_axis(sample)
        sides = [size for index, size in enumerate(shape) if index != axis]
        image = sample.frame.size if sample.frame else sample.image_size
        scales = [(whole or side) / side for whole, side in zip(image, sides, strict=True)]
        if min(sides) < _FEWEST_SIDE or not 1 <= min(scales) <= max(scales) <= min(_COARSEST, 1.1 * min(scales)):
            return None
        if sample.is_named("mask", "seg") or (axis is not None and sample.is_named("logit")):
            return Clue(Weight.NAME, "it has scores for each pixel, and of its name")
        if axis is None:
            binary = sample.ending in ("Sigmoid", "ArgMax") or not sample.floats
            return Clue(Weight.SHAPE, "it has a label or a probability for each pixel") if binary else None
        picture = shape[axis] == 3 and sample.ending != "Softmax" and sample.raw.min(initial=0) >= 0
        return None if picture or shape[axis] > _MOST_CLASSES else Clue(Weight.SHAPE, "it has scores for each pixel")

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        """Fits the task to compare the masks at the finest one's size."""
        section = given.section(SegmentationSettings)
        heads = [_head(sample) for sample in samples]
        classes = common_width(samples, list(map(_class_count, samples, heads)), "scores a pixel") or section.classes
        size = section.size or max((head.size for head in heads), key=math.prod)
        labels = any(head.kind == "label" for head in heads)
        coarsest = max(sample.repeats for sample in samples)
        border = section.border or (coarsest if coarsest > 1 else None)
        filled = OracleSettings.of(section.model_copy(update={"classes": classes, "size": size, "border": border}))
        names, orders = paired_by_name(samples, classes)
        task = cls.stored(filled, section.max_changed_pixels, PLANES * math.prod(size), names)
        pairs = zip(heads, orders, strict=True)
        return Fit(task, [replace(head, size=size, beside_labels=labels, order=order) for head, order in pairs])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        section = given.section(SegmentationSettings)
        return cls(
            threshold=threshold,
            width=width,
            classes=section.classes,
            size=section.size or (1, width // PLANES),
            sureness=section.min_margin,
            border=section.border,
            names=tuple(names) if names else None,
        )

    def settings(self) -> OracleSettings:
        section = SegmentationSettings(
            max_changed_pixels=self.threshold,
            min_margin=self.sureness,
            classes=self.classes,
            size=self.size,
            border=self.border,
        )
        return OracleSettings.of(section)

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.names

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        best = np.nan_to_num(scores).reshape(*scores.shape[:2], PLANES, -1)[:, :, 0]
        symptom = "gives one class to every pixel of the seeds. Unless they are empty, it is broken or fed wrongly"
        return dict.fromkeys(np.flatnonzero(np.ptp(best, axis=(0, 2)) == 0).tolist(), symptom)

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """Calls a finding thin below twice the threshold, since a pixel or two may hang on rounding."""
        return np.asarray(verdicts.found & (verdicts.margin < 2 * self.threshold))

    def summarise(self, scores: Array) -> Array:
        first, second, lead = np.moveaxis(scores.reshape(*scores.shape[:2], PLANES, -1), 2, 0)
        repeated = repeats(second)
        second = np.floor(second)
        # Exact ties on most pixels are no rounding: the model is dead, and its user gets the first class.
        tied = (lead == 0) & (first != second)
        dead = tied.mean(axis=-1, keepdims=True, where=~repeated) > _MOSTLY
        sure = (np.abs(lead) >= self.sureness) | (tied & dead)
        classes = np.where(sure, np.where(lead >= 0, first, second), _UNSURE).astype(np.int16)
        return np.asarray(classes + np.float32(REPEAT) * repeated)

    def reference(self, scores: Array) -> Array:
        """Leaves out the marks of repeats, which wouldn't move with a mask. What is compared with it has them."""
        return _classes(super().reference(scores))

    def distance(self, first: Array, second: Array) -> Array:
        """Counts the pixels of the mask that has fewer of its own, if the two differ in that."""
        ours, theirs = ~repeats(first), ~repeats(second)
        counted = np.where((ours.sum(axis=1) <= theirs.sum(axis=1))[:, None], ours, theirs)
        return np.asarray(_changed(_classes(first), _classes(second)).mean(axis=1, where=counted))

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        """Gives the largest classes and `mask`, a small copy as 16-bit classes row by row, in zlib and base64."""
        own = summaries[model]
        counted = own[~repeats(own)]
        labels, counts = np.unique(counted[counted != _UNSURE], return_counts=True)
        largest = np.argsort(-counts, kind="stable")[:_SHOWN_CLASSES]
        rows, columns = (spaced(side, _SAVED_SIDE) for side in self.size)
        small = _classes(own).reshape(self.size)[rows[:, None], columns].astype(_SAVED_TYPE)
        return {
            "classes": [[int(labels[at]), round(float(counts[at] / len(counted)), 4)] for at in largest],
            "changed": round(float(self.distance(summaries[:1], own[None])[0]), 6),
            "mask": base64.b64encode(zlib.compress(small.tobytes())).decode(),
        }

    def describe(self, answer: Mapping[str, Answer]) -> str:
        names = dict(enumerate(self.names or ()))
        shares = [f"{names.get(label, f'class {label}')}: {share:.0%}" for label, share in answer["classes"]]
        changed = f"; {answer['changed']:.2%} of the pixels unlike the first" if answer["changed"] else ""
        return (", ".join(shares) or "no sure pixel") + changed

    @property
    def wording(self) -> Wording:
        return Wording("share of pixels", multiples(self.threshold), "`max_changed_pixels`")

    @property
    def objective(self) -> Objective:
        return MaskObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return MaskFidelity(self)

    @property
    def geometry(self) -> Geometry:
        return MaskGeometry(self)


def _classes(summaries: Array) -> Array:
    """Gives each pixel's class, or `_UNSURE`, whether or not it is a repeat."""
    return np.asarray(np.floor(summaries), np.int16)


def _changed(first: Array, second: Array) -> Array:
    """Tells which pixels have two different classes, of which both models are sure."""
    return np.asarray((first != second) & (first != _UNSURE) & (second != _UNSURE))


def commonest(mask: Array) -> int:
    """Gives the class that most of a mask's pixels have."""
    labels, counts = np.unique(mask, return_counts=True)
    return int(labels[counts.argmax()])


class MaskObjective(PairwiseObjective):
    """Climbs a soft count of the pixels that change their class."""

    def _holds(self, scores: Tensor, seed: Tensor) -> Tensor:
        """Tells softly, as `(batch, pixels)` from 0 to 1, whether each pixel has the seed's class."""
        first, _, lead = scores.reshape(len(scores), PLANES, -1).unbind(dim=1)
        # A class that is not among the best two is at least as far behind as the second.
        return (lead.where(first == seed, -lead) / _SOFTNESS).sigmoid()

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        """Counts softly the pixels at which the mover has left the seed's class, and the other has not."""
        return ((1 - self._holds(mover, seed)) * self._holds(other, seed) * (seed != _UNSURE)).mean(dim=1)

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        seed = reference[:, 0]
        return (self._holds(scores, seed) * (seed != _UNSURE)).mean(dim=1)


@dataclass(frozen=True)
class MaskFidelity(Fidelity):
    """Takes each class for a channel."""

    task: Segmentation
    pieces = "foreground pixels"

    def channels(self, count: int) -> Array:
        return np.asarray(np.arange(count) // measured_pixels(self.task.size))

    def shares_a_scale(self, head: Head) -> bool:
        """Puts all classes on one scale: one that the seeds never show matters only beside the others."""
        return True


@dataclass(frozen=True)
class MaskGeometry(Geometry):
    """Moves and draws masks."""

    task: Segmentation

    def move_one(self, reference: Array, motion: Array) -> Array:
        """Moves each mask by whole pixels of its own, so its borders become unsure. So is all that comes in."""
        from scipy.ndimage import map_coordinates

        height, width = self.task.size
        to_shares = np.array([[0, 1 / width, 0.5 / width], [1 / height, 0, 0.5 / height], [0, 0, 1]])
        back = np.linalg.inv(to_shares) @ np.linalg.inv(motion) @ to_shares
        sources = back @ np.vstack([np.indices(self.task.size).reshape(2, -1), np.ones(height * width)])
        pixels = sources[:2] / sources[2]
        reach = self.task.border or 1
        inner = (np.where(borders(mask, reach), _UNSURE, mask) for mask in reference.reshape(-1, height, width))
        return np.array([map_coordinates(mask, pixels, order=0, mode="grid-constant", cval=_UNSURE) for mask in inner])

    def _saved_mask(self, answer: Mapping[str, Answer]) -> Array:
        shape = [min(side, _SAVED_SIDE) for side in self.task.size]
        data = zlib.decompressobj().decompress(
            base64.b64decode(answer["mask"]), math.prod(shape) * _SAVED_TYPE.itemsize
        )
        return np.frombuffer(data, _SAVED_TYPE).reshape(shape)

    def overlay(self, answers: Sequence[Answer], model: int) -> Overlay:
        masks = [self._saved_mask(answer) for answer in answers if answer is not None]
        own = self._saved_mask(answers[model])
        disputed = np.any([_changed(own, other) for other in masks], axis=0)
        return Overlay(mask=np.where(own == commonest(masks[0]), _UNSURE, own), disputed=np.asarray(disputed))
