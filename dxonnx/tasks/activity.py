"""Activity: a stream's model says of each frame whether something, such as speech, is there."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from dxonnx.config.task_settings import ActivitySettings, MultilabelSettings, OracleSettings
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array
from dxonnx.tasks.base import Clue, Fit, Weight
from dxonnx.tasks.class_head import are_shares
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.head import Answer, OutputSample, TorchHead
from dxonnx.tasks.losses import Changes, LabelLoss, Loss, Reference, lead_sharpening
from dxonnx.tasks.multilabel import SUREST, Multilabel, MultilabelFidelity, MultilabelHead, MultilabelObjective
from dxonnx.tasks.objective import Objective, balanced
from dxonnx.text import some

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph

NO_FRAME = -1e4
"""The score of a frame after a clip's end, which no model's logit comes near."""


@dataclass(frozen=True, eq=False)
class ActivityHead(MultilabelHead):
    """Reads each frame's logit less that of the cutoff."""

    padding = -0.0
    """It adds nothing to any sum, and its sign tells it from a model's own zero."""

    def scores(self, raw: Array, model: str) -> Array:
        scores = super().scores(raw, model)
        return np.where((raw == 0) & np.signbit(raw) & ~np.isnan(scores), NO_FRAME, scores)

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        def scores(values: Tensor) -> Tensor:
            logits = values.logit(SUREST) if self.kind == "sigmoid" else values
            return (logits - constant(self.cutoffs).float()).masked_fill((values == 0) & values.signbit(), NO_FRAME)

        return TorchHead(output, scores)


@dataclass(frozen=True, kw_only=True)
class Activity(Multilabel):
    """The task of a stream with one score a frame. Each frame is judged as a label of its own would be."""

    name = "activity"

    cutoff: float

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        if not (sample.by_frame and sample.floats and len(sample.shape or ()) <= 1):
            return None
        if are_shares(sample.finite) or sample.is_named("logit"):
            return Clue(Weight.GRAPH, "it is one score for each frame", certain=sample.ending == "Sigmoid")
        return None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        for sample in (each for each in samples if each.shape is None or len(each.shape) > 1):
            problem = f"The output {sample.name!r} of {sample.file.name} is not one score for each frame."
            raise ConfigError(problem, "Name another task with --task.")
        fit = super().fit(samples, OracleSettings.of(MultilabelSettings(**dict(given.section(ActivitySettings)))))
        return Fit(fit.task, [ActivityHead(**vars(head)) for head in fit.heads])

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        return cls(threshold=threshold, width=width, cutoff=given.section(ActivitySettings).cutoff, names=None)

    def settings(self) -> OracleSettings:
        return OracleSettings.of(ActivitySettings(cutoff=self.cutoff, min_margin=self.threshold))

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        """Gives the first and the last frame of each active stretch, and those of the frames that are disputed."""
        active = summaries > 0
        return {"active": _stretches(active[model]), "disputed": _stretches(active[model] & ~active.all(axis=0))}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        active = f"active in frames {_spelled(answer['active'])}" if answer["active"] else "never active"
        return f"{active} (disputed: {_spelled(answer['disputed'])})" if answer["disputed"] else active

    @property
    def objective(self) -> Objective:
        return ActivityObjective(self)

    @property
    def fidelity(self) -> Fidelity:
        return ActivityFidelity()


def _stretches(flags: Array) -> list[list[int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    stretches: list[list[int]] = (edges - [0, 1]).tolist()
    return stretches


def _spelled(stretches: Sequence[Sequence[int]]) -> str:
    return some([str(first) if first == last else f"{first}-{last}" for first, last in stretches], 4)


class ActivityObjective(MultilabelObjective):
    """Draws every frame towards the cutoff, since each one that lies there is a chance for the models to part."""

    def separation(self, mover: Tensor, other: Tensor, seed: Tensor) -> Tensor:
        return balanced(mover, -other).sigmoid().sum(dim=1)


class ActivityFidelity(MultilabelFidelity):
    """Counts agreement by frames, which are all one channel."""

    pieces = "frames"

    def channels(self, count: int) -> Array:
        return np.zeros(count, np.intp)


class FrameLoss(Loss):
    """The expected share of a clip's active frames that are lost or invented. Silence would hide a deaf copy."""

    limit = LabelLoss.limit
    of = "the active frames"

    def __init__(self, reference: Reference) -> None:
        super().__init__(reference)
        self._factor = lead_sharpening(reference.scores[reference.scores != NO_FRAME])

    def measure(self, original: Array, copy: Array) -> Changes:
        expected = original > 0
        changed = expected != (copy > 0)
        sureness = np.tanh(self._factor * np.abs(original) / 2)
        loss = (sureness * changed).sum(axis=1) / (expected | changed).sum(axis=1).clip(min=1)
        kept = 1 - changed.sum(axis=1) / (original != NO_FRAME).sum(axis=1)
        return Changes(loss[:, None], ~changed.any(axis=1), kept)
