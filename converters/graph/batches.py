"""Runs a graph that was written for one batch size at any other.

Three ways are tried, fastest first: the graph with the batch size taken out of its shapes, `torch.vmap`,
and a loop. One of the first two is used only after it has given the loop's answers on a probe.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dxonnx.converters.graph.program import Tensors
from dxonnx.errors import UnsupportedGraphError
from dxonnx.graphs.graph import Graph, Node

Runner = Callable[..., tuple[Tensor, ...]]
# What torch raises when shapes don't fit, or when vmap meets control flow that depends on the data.
MISFITS = (RuntimeError, ValueError, IndexError, UnsupportedGraphError)
_PROBE_NOISE = 0.25
"""As a share of a value's size: enough to tell rows apart, and little enough to stay a likely input."""
_MOST_ROUNDING = 1e-4
_LEAST_ROUNDING = 1e-6
"""As shares of the largest value, since rounding noise grows with it."""
_SHARE_OF_SPREAD = 1e-2
"""Of the difference between rows, so that a test doesn't pass merely because the rows are alike."""


@dataclass(frozen=True)
class Batching:
    """How inputs are cut into chunks that the graph takes.

    `size` is the rows in a chunk, `batched` marks the inputs that have rows (the others are shared), and
    `has_axis` is false for a graph that takes one input with no batch axis at all.
    """

    size: int
    batched: tuple[bool, ...]
    has_axis: bool = True

    def rows(self, inputs: Sequence[Tensor]) -> int:
        """Gives the number of rows in the inputs."""
        return len(inputs[self.batched.index(True)])

    def map(self, change: Callable[[Tensor], Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Applies `change` to the inputs that have rows, and leaves the shared ones."""
        return [change(x) if batched else x for x, batched in zip(inputs, self.batched, strict=True)]

    def cut(self, x: Tensor) -> Tensor:
        """Cuts `(rows, ...)` into `(chunks, size, ...)`. The last chunk is filled up with copies of the last row."""
        if missing := -len(x) % self.size:
            x = torch.cat([x, x[-1:].expand(missing, *x.shape[1:])])
        return x.unflatten(0, (-1, self.size)) if self.has_axis else x

    def join(self, x: Tensor, rows: int) -> Tensor:
        """Joins `(chunks, *one chunk's shape)` into `(rows, ...)`."""
        if self.size == 1:
            return x.squeeze(1) if self.has_axis and x.ndim > 1 else x
        if self.size in x.shape[1:]:
            return x.movedim(1 + x.shape[1:].index(self.size), 1).flatten(0, 1)[:rows]
        return x.reshape(len(x) * self.size, -1)[:rows]


class AnyBatch:
    """Runs `exact`, which takes one chunk, on any number of rows. Results have the batch first."""

    def __init__(self, batching: Batching, exact: Runner, loose: Runner, continuous: Sequence[bool]) -> None:
        self._batching = batching
        self._exact = exact
        self._continuous = continuous
        self._untried = [loose, self._mapped] if batching.has_axis else [self._mapped]
        self._proven: Runner | None = None

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self._batching.rows(inputs) <= self._batching.size:
            return self._looped(*inputs)
        while (runner := self._choose(inputs)) is not None:
            try:
                return runner(*inputs)
            except torch.OutOfMemoryError:
                raise
            except MISFITS:
                # Where the loop fails too the inputs are at fault, and the faster way keeps its place.
                results = self._looped(*inputs)
                self._proven = None
                return results
        return self._looped(*inputs)

    def _choose(self, inputs: Sequence[Tensor]) -> Runner | None:
        """Gives the fastest way that agrees with the loop on a probe, or None where only the loop is left."""
        if self._proven is None and self._untried:
            with torch.no_grad():
                probe = self._probe(inputs)
                expected = self._looped(*probe)
                while self._proven is None and self._untried:
                    runner = self._untried.pop(0)
                    self._proven = runner if _agrees(runner, probe, expected) else None
        return self._proven

    def _probe(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Gives two chunks of the caller's rows, with noise: on equal rows, mixing them up would not show."""
        rows = torch.arange(2 * self._batching.size) % self._batching.rows(inputs)
        probe = self._batching.map(lambda x: x[rows], inputs)
        generator = torch.Generator().manual_seed(0)
        for index, x in enumerate(probe):
            if self._continuous[index] and self._batching.batched[index]:
                noise = torch.rand(x.shape, generator=generator).to(x)
                probe[index] = x + noise * (x.abs() + 1) * _PROBE_NOISE
        return probe

    def _looped(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        batching = self._batching
        rows = self._batching.rows(inputs)
        chunks = batching.map(batching.cut, inputs)
        results = [
            self._exact(*batching.map(lambda x, index=index: x[index], chunks))  # type: ignore[misc]
            for index in range(batching.rows(chunks))
        ]
        return tuple(batching.join(torch.stack(parts), rows) for parts in zip(*results, strict=True))

    def _mapped(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        batching = self._batching
        rows = self._batching.rows(inputs)
        axes = tuple(0 if batched else None for batched in batching.batched)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            results = torch.vmap(self._exact, in_dims=axes)(*batching.map(batching.cut, inputs))
        return tuple(batching.join(result, rows) for result in results)


def _agrees(runner: Runner, probe: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    try:
        return all(map(_close, runner(*probe), expected))
    except MISFITS:
        return False


def _close(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape or not expected.numel():
        return found.shape == expected.shape
    found = found.double().cpu()
    expected = expected.double().cpu()
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    spread = float((expected - expected[:1]).nan_to_num(0, 0, 0).abs().max())
    tolerance = min(_MOST_ROUNDING * largest, max(_SHARE_OF_SPREAD * spread, _LEAST_ROUNDING * largest))
    return torch.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)


def baked_shape(node: Node, tensors: Tensors, size: int) -> list[int] | None:
    """Gives the constant shape of a Reshape of data, if that starts with the batch size."""
    if node.kind != "Reshape" or node.inputs[0] not in tensors.live or node.inputs[-1] not in tensors.constants:
        return None
    shape: list[int] = tensors.constants[node.inputs[1]].tolist()
    return shape if shape[:1] == [size] else None


def loosen(graph: Graph, tensors: Tensors, size: int) -> Graph:
    """Guesses the graph with a free batch axis. Only a comparison can tell whether the guess is right."""
    nodes = []
    for node in graph.nodes:
        if shape := baked_shape(node, tensors, size):
            name = f"{node.inputs[1]}#any"
            tensors.constants[name] = torch.tensor([0 if -1 in shape else -1, *shape[1:]])
            node = replace(node, inputs=(node.inputs[0], name), attributes={})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
