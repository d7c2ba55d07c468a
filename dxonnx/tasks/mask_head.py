"""From a segmenter's output, of any size and layout, to three numbers for each pixel of a grid that all models share.

They are its two best classes, and the first's lead over the second in logits. So what is held of an answer doesn't
grow with the number of classes. A smaller input's pixels are repeated to fill the grid, and all but one of each are
marked as repeats, which nothing counts: `REPEAT` is added to their second class.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dxonnx.config.settings import OutputKind
from dxonnx.inputs.form import Array
from dxonnx.inputs.plans import Frame
from dxonnx.inputs.sizes import stretched
from dxonnx.model_files.outline import PASS_THROUGH
from dxonnx.tasks.class_head import score_source
from dxonnx.tasks.classes import relabelled
from dxonnx.tasks.head import Head, TorchHead

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph

PLANES = 3
REPEAT = 0.5
"""A fraction, since a model's labels may be any whole numbers."""
_FLOOR = 1e-30
_CERTAIN = 1e3
"""The lead of a label that comes without scores."""
_MEASURED_SIDE = 64
"""`diff`'s error is taken on at most this many rows and columns, which is plenty for a mean."""


def spaced(length: int, most: int) -> Array:
    """Picks up to `most` indexes, spread evenly over `length`."""
    count = min(length, most)
    return ((np.arange(count) + 0.5) * length / count).astype(np.intp)


def measured_pixels(size: tuple[int, int]) -> int:
    """Gives how many of a mask's pixels `diff` measures its error on."""
    return math.prod(min(side, _MEASURED_SIDE) for side in size)


def repeats(classes: Array) -> Array:
    """Tells which pixels are marked as repeats of another."""
    return np.asarray(classes - np.floor(classes) == REPEAT)


def borders(labels: Array, reach: int = 1) -> Array:
    """Tells which pixels of a `(height, width)` mask have one of another class within `reach`."""
    from scipy.ndimage import maximum_filter, minimum_filter

    return np.asarray(maximum_filter(labels, 2 * reach + 1) != minimum_filter(labels, 2 * reach + 1))


def _weights(old: int, new: int, start: float, share: float) -> Array:
    """Gives the `(new, old)` weights that sample bilinearly the `share` of a side that begins at `start`."""
    centres = ((start + (np.arange(new) + 0.5) / new * share) * old - 0.5).clip(0, old - 1)
    return np.asarray(np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(old))), np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskHead(Head):
    """Reads a segmenter's output as each pixel's two best classes, and the first's lead."""

    kind: OutputKind
    own_size: tuple[int, int]
    channels_last: bool
    frame: Frame | None
    size: tuple[int, int]
    """The shared grid's. It covers the stored image."""
    beside_labels: bool = False
    """Whether some model gives only labels, so that no scores compare."""
    chosen_from_scores: bool = False
    """For labels: whether the graph ends by taking each pixel's best class."""
    order: Array | None = None
    """For each class of the run, its index among the model's own, where those differ."""

    @property
    def gradient_blocker(self) -> str | None:
        return "it gives only labels" if self.kind == "label" and not self.chosen_from_scores else None

    @cached_property
    def _resize(self) -> tuple[Array, Array] | None:
        """Gives the matrices that take rows and columns to the shared grid, or None if they are on it."""
        window = self.frame.window if self.frame else ((0.0, 1.0), (0.0, 1.0))
        if self.size == self.own_size and all(share == 1 for _, share in window):
            return None
        rows, columns = (
            _weights(old, new, *own) for old, new, own in zip(self.own_size, self.size, window, strict=True)
        )
        return rows, columns.T

    def _planes(self, values: Any, channels_last: bool) -> Any:
        """Reshapes an array or a tensor to `(batch, classes, height, width)`."""
        if channels_last:
            return values.reshape(len(values), *self.own_size, -1).swapaxes(1, 3).swapaxes(2, 3)
        return values.reshape(len(values), -1, *self.own_size)

    def _on_the_grid(self, row: Array) -> Array:
        """Resizes one input's own numbers to the shared grid, as `(classes, height, width)`."""
        planes: Array = self._planes(row[None].astype(np.float32), self.channels_last)[0]
        if self._resize is None:
            return planes
        rows, columns = self._resize
        if self.kind == "label":
            return np.asarray(planes[:, rows.argmax(axis=1)[:, None], columns.argmax(axis=0)])
        return np.asarray(rows @ planes @ columns)

    def _in_order(self, planes: Any) -> Any:
        """Puts `(..., classes, height, width)` in the run's order of classes. A lone score stays as it is."""
        return planes if self.order is None or planes.shape[-3] == 1 else planes[..., self.order.tolist(), :, :]

    def _logits(self, planes: Array) -> Array:
        if self.kind in ("sigmoid", "logit"):
            planes = np.concatenate([1 - planes if self.kind == "sigmoid" else 0 * planes, planes])
        logits = np.log(planes.clip(_FLOOR)) if self.kind in ("sigmoid", "probs") else planes
        return np.asarray(self._in_order(logits))

    def _top_two(self, row: Array) -> Array:
        """Gives one input's three planes: the best class, the second, and the lead."""
        planes = self._on_the_grid(row)
        if self.kind == "label":
            leads = np.full(self.size, _CERTAIN)
            if self._resize is not None:
                # A border may lie anywhere within the model's own pixel.
                rows, columns = self._resize
                leads[rows @ borders(row.reshape(self.own_size).astype(np.float32)) @ columns > 0] = 0
            labels = relabelled(planes[0], self.order)
            return np.stack([labels, labels, leads])
        logits = self._logits(planes)
        first = logits.argmax(axis=0)
        best = logits.max(axis=0)
        np.put_along_axis(logits, first[None], -np.inf, axis=0)
        return np.stack([first, logits.argmax(axis=0), best - logits.max(axis=0)])

    def _row_by_row(self, raw: Array, read: Callable[[Array], Array]) -> Array:
        """Reads the outputs one input at a time, since one input's logits may take a hundred megabytes."""
        finite = np.asarray(np.isfinite(raw).all(axis=1))
        rows = [read(row if good else np.zeros_like(row)).ravel() for row, good in zip(raw, finite, strict=True)]
        return np.where(finite[:, None], np.array(rows, np.float64), np.nan)

    def scores(self, raw: Array, model: str) -> Array:
        return self._row_by_row(raw, self._top_two)

    def scores_at(self, raw: Array, model: str, shape: tuple[int, ...]) -> Array:
        size = shape[-3:-1] if self.channels_last else shape[-2:]
        return np.concatenate([self._at_own_size(row, model, *size) for row in raw])

    def _at_own_size(self, row: Array, model: str, height: int, width: int) -> Array:
        """Reads one input's output without its repeated values, and fills the shared grid with marked repeats."""
        down, across = (
            max(round(side * own / full), 1)
            for side, own, full in zip(self.size, (height, width), self.own_size, strict=True)
        )
        head = replace(self, own_size=(height, width), size=(down, across), channels_last=False)
        values = stretched(self._planes(row[None], self.channels_last), {2: height, 3: width})
        planes = head.scores(values.reshape(1, -1), model).reshape(PLANES, down, across)
        planes = stretched(planes, dict(enumerate(self.size, 1)))
        repeated = np.ones(self.size, bool)
        repeated[spaced(self.size[0], down)[:, None], spaced(self.size[1], across)] = False
        planes[1] += REPEAT * repeated
        return np.asarray(planes.reshape(1, -1))

    def _sampled(self, planes: Array) -> Array:
        """Picks the pixels that `diff` measures its error on."""
        rows, columns = (spaced(side, _MEASURED_SIDE) for side in self.size)
        return np.asarray(planes[:, rows[:, None], columns])

    def values(self, raw: Array, model: str) -> Array:
        if self.beside_labels:
            return self._row_by_row(raw, lambda row: self._sampled(self._top_two(row)[:1]))
        return self._row_by_row(raw, lambda row: self._in_order(self._sampled(self._on_the_grid(row))))

    def every_value(self, raw: Array, model: str) -> Array:
        planes = self._planes(raw.astype(np.float64), self.channels_last)
        ordered = relabelled(planes, self.order) if self.kind == "label" else self._in_order(planes)
        return np.asarray(ordered.reshape(len(raw), -1))

    def shared_values(self, raw: Array, model: str) -> Array:
        from scipy.special import softmax

        if self.beside_labels:
            return self.values(raw, model)
        return self._row_by_row(raw, lambda row: softmax(self._logits(self._sampled(self._on_the_grid(row))), axis=0))

    def _source(self, graph: Graph, output: str) -> tuple[str, str, bool]:
        """Gives the tensor to take gradients from, what kind it is, and whether its classes come last."""
        if self.kind != "label":
            return *score_source(graph, output, self.kind), self.channels_last
        chooser = graph.producers[graph.source(output, PASS_THROUGH)]
        return chooser.inputs[0], "logits", chooser.attributes.get("axis", 0) in (-1, 3)

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        import torch

        source, kind, channels_last = self._source(graph, output)

        def top_two(values: Tensor) -> Tensor:
            planes = self._planes(values, channels_last)
            if self._resize is not None:
                planes = constant(self._resize[0]) @ planes @ constant(self._resize[1])
            if kind in ("sigmoid", "logit"):
                planes = torch.cat([1 - planes if kind == "sigmoid" else 0 * planes, planes], dim=1)
            logits = self._in_order(planes.clamp(min=_FLOOR).log() if kind in ("sigmoid", "probs") else planes)
            best, first = logits.max(dim=1, keepdim=True)
            next_best, second = logits.scatter(1, first, -math.inf).max(dim=1, keepdim=True)
            return torch.cat([first, second, best - next_best], dim=1).flatten(1)

        return TorchHead(source, top_two)
