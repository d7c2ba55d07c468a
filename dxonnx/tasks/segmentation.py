"""Segmentation: more than a share of the pixels get another class, each model being sure of them by the margin."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.config.task_settings import OracleSettings, SegmentationSettings
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Answer, Clue, Fit, Verdicts, Weight
from dxonnx.tasks.class_head import are_shares, score_source
from dxonnx.tasks.classes import own_names
from dxonnx.tasks.head import Head, OutputSample, TorchHead, blank_if_not_finite
from dxonnx.tasks.outputs import common_width
from dxonnx.tasks.pairwise import PairwiseTask

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.converters import Node

_FEWEST_SIDE = 8
_MOST_CLASSES = 256
_COARSEST = 8
"""A map that is more times smaller than its image than this is likelier to hold features."""
_FLOOR = 1e-30
_SHOWN_CLASSES = 4
_UNSURE = -1
_SOFTNESS = 1.0
"""In logits. The count of changed pixels is smoothed over this much, so that it has a gradient."""


def _class_axis(sample: OutputSample) -> int | None:
    """0 or 2, for an output of three axes. None for a map with one value a pixel."""
    shape = sample.shape or ()
    if len(shape) != 3:
        return None
    if shape[1] == shape[2] or shape[0] == shape[1]:
        return 0 if shape[1] == shape[2] else 2
    return 2 if any(spec.layout == "nhwc" for spec in sample.file.inputs) else 0


@dataclass(frozen=True, eq=False)
class SegmentationHead(Head):
    """Gives logits as `(classes, pixels)`, flat. One score a pixel becomes two classes. A map of labels stays."""

    kind: OutputKind
    places: Array
    """`(classes, pixels)`: where in the output each value lies."""

    @property
    def gradient_blocker(self) -> str | None:
        return "it gives only labels" if self.kind == "label" else None

    def values(self, raw: Array, model: str) -> Array:
        return raw[:, self.places.reshape(-1)].astype(np.float64)

    def scores(self, raw: Array, model: str) -> Array:
        scores = blank_if_not_finite(self.values(raw, model))
        if self.kind in ("sigmoid", "logit"):
            scores = np.hstack([1 - scores if self.kind == "sigmoid" else 0 * scores, scores])
        return np.log(scores.clip(_FLOOR)) if self.kind in ("sigmoid", "probs") else scores

    def for_torch(self, nodes: Sequence[Node], output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        import torch

        source, kind = score_source(nodes, output, self.kind)

        def logits(values: Tensor) -> Tensor:
            scores = values[:, constant(self.places).flatten()]
            if kind in ("sigmoid", "logit"):
                scores = torch.cat([1 - scores if kind == "sigmoid" else 0 * scores, scores], dim=1)
            return scores.clamp(min=_FLOOR).log() if kind in ("sigmoid", "probs") else scores

        return TorchHead(source, logits)


def _head(sample: OutputSample) -> SegmentationHead:
    if sample.shape is None or len(sample.shape) not in (2, 3):
        problem = f"The output {sample.name!r} of {sample.file.name} has the shape {sample.shape}, which is no mask."
        raise ModelError(problem, "A mask is (classes, height, width), channels last, or (height, width).")
    places = np.arange(sample.raw.shape[1]).reshape(sample.shape)
    axis = _class_axis(sample)
    shares = sample.floats and are_shares(sample.finite)
    if axis is None:
        one_score: OutputKind = "sigmoid" if shares else "logit"
        return SegmentationHead(one_score if sample.floats else "label", places.reshape(1, -1))
    return SegmentationHead(
        "probs" if shares else "logits", np.moveaxis(places, axis, 0).reshape(sample.shape[axis], -1)
    )


@dataclass(frozen=True, kw_only=True)
class Segmentation(PairwiseTask):
    """The margin is the share of the pixels that change. A summary is each pixel's class, or -1 where it is unsure."""

    name = "segmentation"
    margin_name = "share of pixels"

    classes: int
    sureness: float
    names: tuple[str, ...] | None

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        shape = sample.shape or ()
        if sample.image_size is None or len(shape) not in (2, 3) or sample.raw.dtype.kind not in "fiub":
            return None
        axis = _class_axis(sample)
        sides = [size for place, size in enumerate(shape) if place != axis]
        scales = [(whole or side) / side for whole, side in zip(sample.image_size, sides, strict=True)]
        if min(sides) < _FEWEST_SIDE or not 1 <= min(scales) <= max(scales) <= min(_COARSEST, 1.1 * min(scales)):
            return None
        if sample.is_named("mask", "seg") or (axis is not None and sample.is_named("logit")):
            return Clue(Weight.NAME, "it has scores for each pixel, and of its name")
        if axis is None:
            binary = sample.ending == "Sigmoid" or not sample.floats
            return Clue(Weight.SHAPE, "it has a label or a probability for each pixel") if binary else None
        picture = shape[axis] == 3 and sample.ending != "Softmax" and sample.finite.min(initial=0) >= 0
        return None if picture or shape[axis] > _MOST_CLASSES else Clue(Weight.SHAPE, "it has scores for each pixel")

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        heads = [_head(sample) for sample in samples]
        counts = [2 if head.kind in ("sigmoid", "logit") else len(head.places) for head in heads]
        classes = common_width(samples, counts, "scores a pixel") or 0
        pixels = common_width(samples, [head.places.shape[1] for head in heads], "pixels") or 0
        names = own_names(samples[0], classes) if classes > 1 else None
        own = (given.segmentation or SegmentationSettings()).model_copy(update={"classes": classes})
        return Fit(cls.stored(OracleSettings(segmentation=own), own.max_changed_pixels, classes * pixels, names), heads)

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        own = given.segmentation or SegmentationSettings()
        named = tuple(names) if names else None
        return cls(threshold=threshold, width=width, classes=own.classes or 1, sureness=own.min_margin, names=named)

    def settings(self) -> OracleSettings:
        own = SegmentationSettings(max_changed_pixels=self.threshold, min_margin=self.sureness, classes=self.classes)
        return OracleSettings(segmentation=own)

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.names

    def thin(self, verdicts: Verdicts, jitter: float) -> Array:
        """A pixel or two may hang on rounding."""
        return np.asarray(verdicts.found & (verdicts.margin < 2 * self.threshold))

    def summarise(self, scores: Array) -> Array:
        if self.classes == 1:
            return scores.astype(np.int32)
        logits = scores.reshape(*scores.shape[:2], self.classes, -1)
        second, best = np.moveaxis(np.partition(logits, -2, axis=2)[:, :, -2:], 2, 0)
        return np.where(best - second >= self.sureness, logits.argmax(axis=2), _UNSURE).astype(np.int16)

    def distance(self, first: Array, second: Array) -> Array:
        return np.asarray(((first != second) & (first != _UNSURE) & (second != _UNSURE)).mean(axis=1))

    def _leads(self, scores: Tensor, seed: Tensor) -> Tensor:
        """`(batch, pixels)`: how far the seed's class is ahead of the next."""
        logits = scores.reshape(len(scores), self.classes, -1)
        own = seed.long().clamp(min=0)[:, None]
        return logits.gather(1, own)[:, 0] - logits.scatter(1, own, -math.inf).amax(dim=1)

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        """A soft count of the pixels at which the mover has left the class that the other gives."""
        kept = other.detach().reshape(len(other), self.classes, -1).argmax(dim=1)
        depth = (-self._leads(mover, kept)).minimum(self._leads(other, kept))
        return ((depth - self.sureness) / _SOFTNESS).sigmoid().mean(dim=1)

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        seed = reference[:, 0]
        return ((self._leads(scores, seed) / _SOFTNESS).sigmoid() * (seed != _UNSURE)).mean(dim=1)

    def channels(self, count: int) -> Array:
        return np.asarray(np.arange(count) // (self.width // self.classes))

    def shares_a_scale(self, head: Head) -> bool:
        return head.kind in ("probs", "sigmoid")

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        labels, counts = np.unique(summaries[model][summaries[model] != _UNSURE], return_counts=True)
        largest = np.argsort(-counts, kind="stable")[:_SHOWN_CLASSES]
        shares = [[int(labels[at]), round(float(counts[at] / summaries.shape[1]), 4)] for at in largest]
        return {"classes": shares, "changed": round(float(self.distance(summaries[[0]], summaries[[model]])[0]), 6)}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        shares = [f"{self.names[label] if self.names else label}: {share:.0%}" for label, share in answer["classes"]]
        changed = f"; {answer['changed']:.1%} of the pixels unlike the first" if answer["changed"] else ""
        return (", ".join(shares) or "no sure pixel") + changed

    def loosen(self) -> str | None:
        return "`max_changed_pixels`"
