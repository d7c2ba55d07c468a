"""How one model's output is read, so that the models of a run give scores that compare."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile, TensorSpec

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.converters import Node


@dataclass(frozen=True)
class OutputSample:
    """One output of one model, with its values on a few seeds."""

    file: ModelFile
    spec: TensorSpec
    settings: ModelSettings
    raw: Array
    """`(seeds, values)`, of whatever type the model gives."""

    @property
    def ending(self) -> str:
        """The last operator that does more than reshape or cast it."""
        return self.file.endings[self.spec.name]


@dataclass(frozen=True)
class TorchHead:
    """Where in a model's torch graph the scores are taken from, and how."""

    source: str
    scores: Callable[[Tensor], Tensor]
    """From that tensor as `(batch, values)`. It equals `Head.scores`, up to what the task pays no heed to."""


class Head(ABC):
    """Turns one model's raw output into its task's *scores*.

    Every model's head gives scores of the same width and meaning, whatever the order, scale or layout of its output.
    """

    kind: str
    """How the output is read, as the config's `output` names it."""

    @abstractmethod
    def scores(self, raw: Array, model: str) -> Array:
        """float64 `(batch, width)`. A row is all NaN where the output was not finite. `model` is for errors."""

    @property
    def gradient_blocker(self) -> str | None:
        """Why these scores have no gradient, if they can have none."""
        return None

    def for_torch(self, nodes: Sequence[Node], output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        """`constant` puts an array on the graph's device."""
        return TorchHead(output, lambda values: values)

    def confidence(self, scores: Array) -> float | None:
        """For one row, the model's own probability for its answer."""
        return None

    def label_mismatches(self, raw: Array, labels: Array, model: str) -> int:
        """On how many rows the label that the model gives beside this output is not this head's answer."""
        return 0

    def training_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return (scores[:, 0] - labels.float()).square().mean()


class PlainHead(Head):
    """The output's values as they are."""

    kind = "values"

    def scores(self, raw: Array, model: str) -> Array:
        scores = raw.astype(np.float64)
        scores[~np.isfinite(scores).all(axis=1)] = np.nan
        return scores
