"""What the tasks share whose output has a class for each frame or token: `tokens` and `ctc`.

Their scores keep the few likeliest classes of each frame, since a reader's alphabet may have thousands. A frame is
those classes, then their log-probabilities, then, for a token of a text, its characters.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Wording
from dxonnx.tasks.class_head import are_shares, score_source
from dxonnx.tasks.classes import shared_order
from dxonnx.tasks.fidelity import Fidelity, clear_margin
from dxonnx.tasks.head import FedText, Head, OutputSample, TorchHead
from dxonnx.tasks.losses import Loss, Reference, class_sharpening
from dxonnx.tasks.objective import Direction, Objective, ObjectiveValue, Rivals, balanced
from dxonnx.tasks.outputs import common_width, softmax
from dxonnx.tasks.pairwise import PairwiseTask

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph

KEPT_CLASSES = 4
TOKEN_CHARACTERS = 16
"""A longer token is shown cut short."""
NO_CLASS = -1
"""Marks a frame that holds nothing: padding, or a token that the tokenizer adds."""
SURE = 30.0
"""In logits. No class counts as further behind than this."""
_SUM_ROUNDING = 0.02
_KEEPING_THE_SHAPE = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")
_LEAST_PROBABILITY = 1e-30
_MOST_RIVALS = 8
_WIDE_MARGIN = 0.1
"""In logits. Past this, crossing one model's boundary is seldom enough for a finding."""


def class_count(sample: OutputSample) -> int | None:
    """Counts the classes of an output that may be `(frames, classes)`."""
    return sample.shape[1] if sample.floats and not sample.holds and sample.shape and len(sample.shape) == 2 else None


def beside_boxes(sample: OutputSample) -> bool:
    """Tells whether the model also gives boxes, so that its rows of class scores come in no order."""
    return any("box" in spec.name.lower() for spec in sample.file.outputs)


def frame_kind(sample: OutputSample) -> OutputKind:
    """Works out whether the frames hold logits, probabilities or log-probabilities."""
    if sample.settings.output in ("logits", "probs", "log_probs"):
        return sample.settings.output
    if not len(sample.finite):
        return "probs" if sample.ending == "Softmax" else "logits"
    frames = sample.finite.reshape(-1, class_count(sample) or 1)
    if are_shares(frames) and np.allclose(frames.sum(axis=1), 1, atol=_SUM_ROUNDING):
        return "probs"
    are_logarithms = frames.max() <= 0 and np.allclose(np.exp(frames).sum(axis=1), 1, atol=_SUM_ROUNDING)
    return "log_probs" if are_logarithms else "logits"


@dataclass(frozen=True)
class FrameHead(Head):
    """Reads `(frames, classes)` logits or probabilities as each frame's likeliest classes."""

    padding = 0.0

    kind: OutputKind
    classes: int
    frames: int
    """How many the scores have room for, which is the most that any model gives."""
    own_frames: int
    order: Array | None
    reads_text: bool = False
    reads_stream: bool = False

    def text_columns(self, text: FedText) -> Array:
        tokens = np.zeros(self.frames, f"U{TOKEN_CHARACTERS}")
        kept = text.tokens[: self.own_frames]
        tokens[: len(kept)] = kept
        return tokens.view(np.int32)

    def every_value(self, raw: Array, model: str) -> Array:
        return self._table(raw).reshape(len(raw), -1)

    def values(self, raw: Array, model: str) -> Array:
        values = self.every_value(raw, model)
        return values.clip(min=math.log(_LEAST_PROBABILITY)) if self.kind == "log_probs" else values

    def shared_values(self, raw: Array, model: str) -> Array:
        """Gives the classes' probabilities."""
        table = self._table(raw)
        return np.exp(self._log_probabilities(table, table)).reshape(len(raw), -1)

    def _table(self, raw: Array) -> Array:
        """Gives `(batch, frames, classes)`, in the run's order of classes."""
        table = np.zeros((len(raw), self.frames, self.classes))
        table[:, : self.own_frames] = raw[:, : self.own_frames * self.classes].reshape(len(raw), -1, self.classes)
        return table if self.order is None else table[..., self.order]

    def _log_probabilities(self, picked: Array, table: Array) -> Array:
        """Converts some values of each frame of `table`."""
        if self.kind == "probs":
            return np.asarray(np.log(picked.clip(_LEAST_PROBABILITY)))
        top = table.max(axis=2, keepdims=True)
        with np.errstate(invalid="ignore"):
            return np.asarray(picked - top - np.log(np.exp(table - top).sum(axis=2, keepdims=True)))

    def scores(self, raw: Array, model: str) -> Array:
        table = self._table(raw)
        if self.kind == "log_probs":
            table = table.clip(min=math.log(_LEAST_PROBABILITY))
        broken = ~np.isfinite(table).all(axis=(1, 2))
        table[broken] = 0
        rest = table.copy()
        ranked = []
        # A tie goes to the first class, as it does in the user's own `argmax`.
        for _ in range(min(KEPT_CLASSES, self.classes)):
            ranked.append(rest.argmax(axis=2, keepdims=True))
            np.put_along_axis(rest, ranked[-1], -np.inf, axis=2)
        classes = np.concatenate(ranked, axis=2)
        parts = [classes, self._log_probabilities(np.take_along_axis(table, classes, axis=2), table)]
        classes[:, self.own_frames :] = NO_CLASS
        if self.reads_stream:
            classes[(table == self.padding).all(axis=2)] = NO_CLASS
        if self.reads_text:
            parts.append(raw[:, -self.frames * TOKEN_CHARACTERS :].reshape(len(raw), self.frames, TOKEN_CHARACTERS))
            classes[parts[-1][..., 0] == 0] = NO_CLASS
        scores: Array = np.concatenate(parts, axis=2).reshape(len(raw), -1)
        scores[broken] = np.nan
        return scores

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        """Takes the scores from before a final softmax, unless the frames are rearranged after it."""
        import torch

        source, kind = score_source(graph, output, self.kind)
        last = graph.producers.get(graph.source(output, _KEEPING_THE_SHAPE))
        if last is None or source not in (*last.inputs, *last.outputs):
            source, kind = output, self.kind

        def scores(values: Tensor) -> Tensor:
            table = values.reshape(len(values), -1, self.classes)
            table = table.clamp(min=_LEAST_PROBABILITY).log() if kind == "probs" else table.log_softmax(dim=2)
            table = table if self.order is None else table[..., constant(self.order)]
            best = table.topk(min(KEPT_CLASSES, self.classes), dim=2)
            characters = table.new_zeros(*table.shape[:2], TOKEN_CHARACTERS * self.reads_text)
            frames = torch.cat([best.indices.to(table), best.values, characters], dim=2)
            missing = (0, 0, 0, self.frames - table.shape[1])
            return torch.nn.functional.pad(frames, missing, value=NO_CLASS).flatten(1)

        return TorchHead(source, scores)


def fit_heads(
    samples: Sequence[OutputSample], names_of: Callable[[OutputSample, int], tuple[str, ...] | None], reads_text: bool
) -> tuple[list[FrameHead], tuple[str, ...] | None]:
    """Gives each model's head, and the run's class names."""
    counts = list(map(class_count, samples))
    for sample, count in zip(samples, counts, strict=True):
        if count is None:
            problem = f"The output {sample.name!r} of {sample.file.name} has no class scores for each frame or token."
            raise ModelError(problem, "Pick an output of the shape (batch, frames, classes), or another task.")
    classes = common_width(samples, counts, "classes") or 0
    frames = [sample.raw.shape[1] // classes for sample in samples]
    names, orders = shared_order(samples, [names_of(sample, classes) for sample in samples], classes)
    heads = [
        FrameHead(frame_kind(sample), classes, max(frames), own, order, reads_text, sample.by_frame)
        for sample, own, order in zip(samples, frames, orders, strict=True)
    ]
    return heads, names


class Frames(NamedTuple):
    """Scores by frame. Each field's last axes are `(frames, ...)`, and the likeliest class comes first."""

    classes: Array
    log_probabilities: Array
    characters: Array

    @property
    def best(self) -> Array:
        """Gives each frame's class."""
        return self.classes[..., 0]

    @property
    def leads(self) -> Array:
        """Gives how far each frame's class is ahead of the next."""
        return np.asarray(self.log_probabilities[..., 0] - self.log_probabilities[..., 1]).clip(max=SURE)

    @property
    def repeats(self) -> Array:
        """Tells which frames are exact copies of the one before, as where a short input's were stretched."""
        both = np.concatenate([self.classes, self.log_probabilities], axis=-1)
        return np.asarray((np.diff(both, axis=-2, prepend=np.nan) == 0).all(axis=-1))

    def behind(self, classes: Array) -> Array:
        """Gives how far one class of each frame lies behind its best. One that isn't kept is as far as the last."""
        kept = np.where(self.classes == classes[..., None], self.log_probabilities, self.log_probabilities[..., -1:])
        return np.asarray(self.log_probabilities[..., 0] - kept.max(axis=-1)).clip(max=SURE)

    def take(self, index: int | Array) -> Frames:
        """Indexes the first axis."""
        return Frames(*(field[index] for field in self))


@dataclass(frozen=True, kw_only=True)
class FrameTask(PairwiseTask):
    """A task with a class for each frame.

    The margin is in logits. Where the answers agree it is negative, and says how far one is from changing.
    """

    classes: int
    names: tuple[str, ...] | None
    of_text: bool = False

    @abstractmethod
    def decisive(self, frames: Frames) -> Array:
        """Tells at which frames the answer would change if the second class won."""

    @abstractmethod
    def disagreement(self, first: Frames, second: Frames) -> float | None:
        """Gives the margin by which two models' answers on one input differ, or None where they are the same."""

    @property
    def kept_classes(self) -> int:
        """Counts the classes that the scores keep of each frame."""
        return min(KEPT_CLASSES, self.classes)

    @property
    def frame_width(self) -> int:
        """Counts the scores of one frame."""
        return 2 * self.kept_classes + TOKEN_CHARACTERS * self.of_text

    def frames(self, scores: Array) -> Frames:
        """Splits scores `(..., width)` into their frames."""
        kept = self.kept_classes
        table = scores.reshape(*scores.shape[:-1], scores.shape[-1] // self.frame_width, self.frame_width)
        classes, values, characters = np.split(table, [kept, 2 * kept], axis=-1)
        order = np.argsort(-values, axis=-1, kind="stable")
        classes, values = (np.take_along_axis(each, order, axis=-1) for each in (classes, values))
        return Frames(classes.astype(np.int32), values, characters.astype(np.int32))

    def decisive_leads(self, frames: Frames) -> Array:
        """Gives the leads of the frames that decide the answer, and `SURE` for the others."""
        return np.where(self.decisive(frames) & (frames.best != NO_CLASS), frames.leads, SURE)

    def distance(self, first: Array, second: Array) -> Array:
        ours, theirs = self.frames(first), self.frames(second)
        distance = -np.minimum(self.decisive_leads(ours), self.decisive_leads(theirs)).min(axis=1)
        for row in np.flatnonzero((ours.best != theirs.best).any(axis=1)).tolist():
            if (margin := self.disagreement(ours.take(row), theirs.take(row))) is not None:
                distance[row] = margin
        return np.asarray(distance)

    def name_of(self, index: int) -> str:
        """Gives a class's name, or else its index."""
        return self.names[index] if self.names else str(index)

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.names

    @property
    def wording(self) -> Wording:
        return Wording("margin", sorted({self.threshold, *(x for x in (0.01, 0.1, 1, 3) if x > self.threshold)}), None)

    @property
    def objective(self) -> Objective:
        return FrameObjective(self)


def contested(first: Frames, second: Frames) -> Array:
    """Gives, for each frame, how far the less sure of two models holds its class ahead of the other's."""
    return np.asarray(np.minimum(first.behind(second.best), second.behind(first.best)))


class FrameObjective(Objective):
    """Lowers the lead of the seed's class in one of the frames that decide the answer. A *rival* is such a frame."""

    task: FrameTask

    def __init__(self, task: FrameTask) -> None:
        super().__init__(task)
        self.needs_wide_margin = task.threshold > _WIDE_MARGIN

    def directions(self, models: Sequence[int], count: int) -> list[Direction]:
        return [Direction(0, 1)] if count == 1 else super().directions(models, count)

    def _leads(self, scores: Tensor, reference: Tensor) -> Tensor:
        """Gives `(batch, frames)`: how far the seed's class is ahead in each frame, or `SURE` where that is idle."""
        kept = self.task.kept_classes
        table = scores.reshape(len(scores), -1, self.task.frame_width)
        classes, values = table[..., :kept], table[..., kept : 2 * kept]
        # An edit moves a text's tokens, so those are held to their present classes.
        seed = self.task.frames((scores if self.task.of_text else reference[:, 0]).detach().cpu().numpy())
        is_seeds = classes == scores.new_tensor(seed.best)[..., None]
        own = values.where(is_seeds, values.amin(dim=2, keepdim=True)).amax(dim=2)
        leads = own - values.where(~is_seeds, -math.inf).amax(dim=2)
        counts = self.task.decisive(seed) & (seed.best != NO_CLASS)
        return leads.where(scores.new_tensor(counts).bool(), SURE)

    def _gap(self, first: Tensor, second: Tensor) -> Tensor:
        """Gives how far each row is from a finding, by the verdict's own distance on torch's scores."""
        distance = self.task.distance(first.detach().cpu().numpy(), second.detach().cpu().numpy())
        return first.new_tensor(self.threshold - distance)

    def push_apart(self, scores: Mapping[int, Tensor], direction: Direction, reference: Tensor) -> ObjectiveValue:
        mover = scores[direction.mover]
        moved = -self._leads(mover, reference)
        if direction.other not in scores:
            return ObjectiveValue(moved.amax(dim=1), self._gap(mover, reference[:, direction.mover]))
        other = scores[direction.other]
        stayed = self._leads(other, reference)
        nearest = moved.minimum(stayed).argmax(dim=1, keepdim=True)
        return ObjectiveValue(balanced(moved, stayed).gather(1, nearest)[:, 0], self._gap(mover, other))

    def support(self, scores: Tensor, reference: Tensor, signs: Tensor) -> Tensor:
        """Gives a soft minimum of the leads."""
        return -(-self._leads(scores, reference)).logsumexp(dim=1)

    def departure(self, scores: Tensor, model: int, reference: Tensor, rivals: Tensor, signs: Tensor) -> ObjectiveValue:
        return ObjectiveValue(-self.support(scores, reference, signs), self._gap(scores, reference[:, model]))

    def rivals(self, scores: Array, reference: Array) -> Rivals:
        if self.task.of_text:
            return super().rivals(scores, reference)
        leads = self.task.decisive_leads(self.task.frames(np.nan_to_num(scores)))
        nearest = leads.argsort(axis=2, kind="stable")[..., :_MOST_RIVALS]
        return Rivals(nearest.astype(np.int32), np.take_along_axis(leads, nearest, axis=2).astype(np.float32))

    def crossing(self, scores: Tensor, reference: Tensor, rival: Tensor) -> ObjectiveValue:
        leads = self._leads(scores, reference)
        frame = rival.where(rival >= 0, leads.argmin(dim=1))
        return ObjectiveValue(-leads.gather(1, frame[:, None])[:, 0], self._gap(scores, reference[:, 0]))

    def _departures(self, scores: Array, reference: Array) -> Array:
        """Gives `(batch, models)`: the margin by which each model has left the seed's answer."""
        by_model = np.nan_to_num(scores).swapaxes(0, 1)
        return np.stack([self.task.distance(own, reference[:, 0]) for own in by_model], axis=1)

    def overshot(self, scores: Array, reference: Array) -> Array:
        if self.task.of_text or scores.shape[1] == 1:
            return super().overshot(scores, reference)
        return np.asarray((self._departures(scores, reference) > 0).all(axis=1))

    def past_disagreement(self, scores: Array, reference: Array) -> Array:
        departures = self._departures(scores, reference)
        return np.asarray(departures.min(axis=1) + departures.max(axis=1) > 0)


@dataclass(frozen=True)
class FrameFidelity(Fidelity):
    """Takes each class for a channel, and measures a copy's noise on the frames' leads."""

    task: FrameTask

    def channels(self, count: int) -> Array:
        return np.asarray(np.arange(count) % self.task.classes)

    def shares_a_scale(self, head: Head) -> bool:
        return True

    def noise(self, scores: Array) -> Array:
        original, copy = self.task.frames(scores[:, 0]), self.task.frames(scores[:, 1])
        moved = np.abs(original.leads - copy.leads)
        return np.asarray(moved.max(axis=1, where=original.best != NO_CLASS, initial=0))

    def beyond_rounding(self, margin: Array, noise: float) -> Array:
        return margin >= clear_margin(noise)


class FrameTaskLoss(Loss):
    """A measure that takes the original's likeliest classes in each frame as its belief."""

    task: FrameTask

    def __init__(self, reference: Reference) -> None:
        super().__init__(reference)
        frames = self.task.frames(reference.scores)
        self._factor = class_sharpening(frames.log_probabilities[frames.best != NO_CLASS])

    def beliefs(self, frames: Frames) -> Array:
        """Gives the probabilities of each frame's classes."""
        return softmax(self._factor * frames.log_probabilities)

    def class_logits(self, scores: Array) -> Array | None:
        """Gives a row for each frame, and a column for each class that is among the likeliest of any."""
        frames = self.task.frames(scores)
        frames = frames.take(frames.best != NO_CLASS)
        classes, columns = np.unique(frames.classes, return_inverse=True)
        logits = np.repeat(frames.log_probabilities[:, -1:] - SURE, len(classes), axis=1)
        np.put_along_axis(logits, columns.reshape(frames.classes.shape), frames.log_probabilities, axis=1)
        return logits if logits.size else None
