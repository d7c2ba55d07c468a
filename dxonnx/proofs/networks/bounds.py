"""Linear bounds on a network over parts of its input space, by substituting backwards through the layers (CROWN).

Every bound also holds for the network as a runtime computes it: each argument of an activation, and each output, may be
off by its layer's `rounding`. The bounds on the arguments include that error.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dxonnx.proofs.base import Deadline
from dxonnx.proofs.networks.affine import matrix_of
from dxonnx.proofs.networks.network import AffineLayer, Matrix, Network
from dxonnx.proofs.networks.relaxations import Lines, Relaxation
from dxonnx.proofs.networks.spaces import Box

_VALUES_A_PASS = 2**17
"""The coefficients of one layer that are worked on at once, so that they stay in the cache."""
_LEAST_ROWS_A_PASS = 128
_MOST_SPARSE_SHARE = 0.2
"""Coefficients that are fuller than this are multiplied faster as dense ones."""


class ProofTimeout(Exception):
    """The deadline has passed."""


def check_time(deadline: Deadline) -> None:
    if deadline.passed:
        raise ProofTimeout


@dataclass
class Linear:
    """Lower bounds of some rows: `coefficients @ input + offsets`."""

    coefficients: Tensor
    offsets: Tensor
    rounding: Tensor
    """How much has been taken off the offsets for the runtime's rounding."""
    pulls: dict[int, Tensor] = field(default_factory=dict)
    """For each layer that was passed, the coefficients of its activations."""


Penalty = Callable[[int, Tensor], tuple[Tensor, Tensor] | None]
"""From a layer's number and its activations' coefficients: terms to add to its arguments' and to the offsets."""


def substitute(
    network: Network,
    start: dict[int, Tensor],
    lines: Callable[[int], Lines],
    rounding: Mapping[int, Tensor],
    owners: Tensor | None = None,
    penalty: Penalty | None = None,
) -> Linear:
    """Bounds linear functions of some sources from below, by linear functions of the input.

    `start` has their `(..., rows, values)` coefficients, by source. `owners` gives each row's part. Without it, the
    lines and the rounding are those of the row itself, or of one part for all.
    """

    def own(values: Tensor) -> Tensor:
        return values if owners is None or len(values) == 1 else values.index_select(0, owners)

    offsets = error = start[0].new_zeros(start[0].shape[:-1])
    pulls = {}
    while number := max(start):
        layer, found = network.layers[number], lines(number)
        pull = pulls[number] = start.pop(number)
        down = pull.clamp(max=0)
        up = pull - down
        offsets = offsets + (down * own(found.high_offset)).sum(-1)
        if found.low_offset is not None:
            offsets = offsets + (up * own(found.low_offset)).sum(-1)
        slopes = torch.addcmul(up[..., None, :] * own(found.low_slope), down[..., None, :], own(found.high_slope))
        slopes = slopes.flatten(-2)
        if penalty and (terms := penalty(number, pull)):
            slopes, offsets = slopes + terms[0], offsets + terms[1]
        offsets = offsets + slopes @ layer.bias
        error = error + (slopes.detach().abs() * own(rounding[number])).sum(-1)
        for source, matrix in layer.weights.items():
            pulled = matrix.pull_back(slopes)
            start[source] = start[source] + pulled if source in start else pulled
    return Linear(start[0], offsets - error, error, pulls)


def bound_outputs(
    network: Network,
    rows: Tensor,
    sources: Sequence[int],
    inputs: int,
    lines: Callable[[int], Lines],
    rounding: Mapping[int, Tensor],
    owners: Tensor | None = None,
    penalty: Penalty | None = None,
) -> Linear:
    """Bounds `rows @ outputs` from below. `sources` are those of the outputs that the rows weigh."""
    last = network.output
    start = {0: rows.new_zeros(len(rows), inputs)} | {each: last.weights[each].pull_back(rows) for each in sources}
    linear = substitute(network, start, lines, rounding, owners, penalty)
    own = rounding[len(network.layers)]
    error = (rows.detach().abs() * (own if owners is None or len(own) == 1 else own[owners])).sum(-1)
    return Linear(linear.coefficients, linear.offsets + rows @ last.bias - error, linear.rounding + error, linear.pulls)


class LayerBounds:
    """The bounds of every layer's arguments over some parts, worked out from the first layer on.

    `known` has the flat bounds of all layers over larger parts. Arguments that they settle aren't bounded again.
    """

    def __init__(
        self, network: Network, space: Box, parts: Tensor, deadline: Deadline, known: tuple[Tensor, Tensor] | None
    ) -> None:
        self._network = network
        self._space = space
        self._parts = parts
        self._deadline = deadline
        self._folded: dict[int, _Folded] = {}
        self.relaxations: dict[int, Relaxation] = {}
        self.lines: dict[int, Lines] = {}
        self.rounding: dict[int, Tensor] = {}
        self.influences: list[tuple[int, Tensor, Tensor, Tensor]] = []
        """A layer's number, parts, arguments, and for each such pair the inputs' shares in the argument's range."""
        ends = [space.ends(parts)]
        self._widths = ends[0][1] - ends[0][0]
        middles, radii, largest = [], [], []
        start = 0
        for number, layer in network.layers.items():
            middles.append((ends[-1][0] + ends[-1][1]) / 2)
            radii.append((ends[-1][1] - ends[-1][0]) / 2)
            largest.append(middles[-1].abs() + radii[-1])
            self.rounding[number] = layer.rounding(largest)
            if layer.activation is None:
                break
            middle, radius = layer.arguments(middles), layer.spread(radii) + self.rounding[number]
            low, high = middle - radius, middle + radius
            if known is not None:
                low = torch.maximum(low, known[0][:, start : start + layer.size])
                high = torch.minimum(high, known[1][:, start : start + layer.size])
            start += layer.size
            unsettled = layer.activation.unsettled(layer.grouped(low), layer.grouped(high)).flatten(1)
            # Over a plain box, intervals are exact for a layer that reads only the input.
            if any(layer.weights) or type(space) is not Box or space.splits_inputs:
                self._tighten(number, low, high, unsettled)
            relaxation = self.relaxations[number] = layer.activation(layer.grouped(low), layer.grouped(high))
            self.lines[number] = relaxation.lines(relaxation.first_choice())
            ends.append(relaxation.ends())

    def flat(self) -> tuple[Tensor, Tensor]:
        """Gives the lower and the upper bounds of all layers side by side, as `(parts, neurons)`."""
        none = self._widths[:, :0]
        low = torch.cat([none, *(each.low.flatten(1) for each in self.relaxations.values())], dim=1)
        return low, torch.cat([none, *(each.high.flatten(1) for each in self.relaxations.values())], dim=1)

    def _tighten(self, number: int, low: Tensor, high: Tensor, unsettled: Tensor) -> None:
        layer = self._network.layers[number]
        pairs = unsettled.nonzero()
        widest = max(self._widths.shape[1], *(self._network.layers[each].size for each in range(1, number + 1)))
        is_sparse = len(low) == 1 and not self._network.is_dense
        count = max(_VALUES_A_PASS // (2 * widest), _LEAST_ROWS_A_PASS * (2 if is_sparse else 1))
        for chunk in pairs.split(count) if len(pairs) else ():
            check_time(self._deadline)
            owners, neurons = chunk.T.contiguous()
            if is_sparse:
                coefficients, offsets = self._substitute_sparse(layer, neurons)
            else:
                coefficients, offsets = self._substitute_dense(layer, owners, neurons)
            parts = self._parts if len(low) == 1 else self._parts[owners]
            least = self._space.least(parts, coefficients) + offsets - self.rounding[number][owners, neurons]
            low[owners, neurons] = torch.maximum(low[owners, neurons], layer.bias[neurons] + least[0])
            high[owners, neurons] = torch.minimum(high[owners, neurons], layer.bias[neurons] - least[1])
            if type(self._space) is Box and self._space.splits_inputs:
                moves = coefficients.abs().sum(0) * self._widths[owners]
                self.influences.append((number, owners, neurons, torch.nn.functional.normalize(moves, 1, eps=1e-300)))

    def _substitute_dense(self, layer: AffineLayer, owners: Tensor, neurons: Tensor) -> tuple[Tensor, Tensor]:
        """Gives linear lower bounds of the arguments less their bias, and of their negatives: `(2, rows, ...)`."""
        start = {0: self._widths.new_zeros(2, len(neurons), self._widths.shape[1])}
        for source, matrix in layer.weights.items():
            rows = matrix.rows(neurons)
            start[source] = torch.stack([rows, -rows])
        linear = substitute(self._network, start, self.lines.__getitem__, self.rounding, owners)
        return linear.coefficients, linear.offsets

    def _substitute_sparse(self, layer: AffineLayer, neurons: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the same for one part, in a time that grows with the neurons' receptive fields, not with the image."""
        start: dict[int, Any] = {0: sparse.csr_array((len(neurons), self._widths.shape[1]))}
        start |= {source: matrix.entries[neurons.numpy()] for source, matrix in layer.weights.items()}
        # The rows and their negatives share the products of the first step, which is the dearest.
        first = max(start)
        middles, radii, middle, radius = (
            self._folded_layer(first).pull_back(start.pop(first)) if first else ({}, {}, 0, 0)
        )
        start = {source: _stacked(each, -each) for source, each in start.items()}
        _add(start, {source: _stacked(each - radii[source], -each - radii[source]) for source, each in middles.items()})
        offsets = np.array([[1.0], [-1.0]]) * middle - radius + np.zeros(len(neurons))
        while number := max(start):
            middles, radii, middle, radius = self._folded_layer(number).pull_back(start.pop(number))
            _add(start, {source: each - radii[source] for source, each in middles.items()})
            offsets += (middle - radius).reshape(2, -1)
        coefficients = start[0].toarray() if sparse.issparse(start[0]) else np.ascontiguousarray(start[0])
        return torch.from_numpy(coefficients).unflatten(0, (2, -1)), torch.from_numpy(offsets)

    def _folded_layer(self, number: int) -> "_Folded":
        if number not in self._folded:
            self._folded[number] = _Folded(self._network.layers[number], self.lines[number], self.rounding[number])
        return self._folded[number]


class _Folded:
    """One part's lines of a layer, multiplied into its weights. Dead neurons and beaten candidates drop out.

    The two lines are kept as their middle and their radius, so `pull @ activations` is at least
    `pull @ middle - abs(pull) @ radius`.
    """

    def __init__(self, layer: AffineLayer, lines: Lines, rounding: Tensor) -> None:
        below, above = lines.low_slope[0].numpy(), lines.high_slope[0].numpy()
        arguments = np.arange(layer.size).reshape(below.shape)
        middle, radius = (
            matrix_of(arguments[0], np.where(slopes != 0, arguments, -1), slopes, (below.shape[1], layer.size))
            for slopes in ((above + below) / 2, (above - below) / 2)
        )
        self._middles = {source: Matrix(middle @ each.entries) for source, each in layer.weights.items()}
        self._radii = {source: Matrix(radius @ each.entries) for source, each in layer.weights.items()}
        low = (lines.low_slope * layer.grouped(layer.bias - rounding)).sum(1)[0]
        low = low if lines.low_offset is None else low + lines.low_offset[0]
        high = (lines.high_slope * layer.grouped(layer.bias + rounding)).sum(1)[0] + lines.high_offset[0]
        self._middle, self._radius = ((high + low) / 2).numpy(), ((high - low) / 2).numpy()

    def pull_back(self, pull: Any) -> tuple[dict[int, Any], dict[int, Any], Any, Any]:
        """Gives the middles and the radii of the sources' coefficients, and then those of the offsets."""
        if sparse.issparse(pull) and pull.nnz > _MOST_SPARSE_SHARE * pull.shape[0] * pull.shape[1]:
            pull = pull.toarray()
        size = abs(pull)
        middles = {source: _times(pull, matrix) for source, matrix in self._middles.items()}
        radii = {source: _times(size, matrix) for source, matrix in self._radii.items()}
        return middles, radii, pull @ self._middle, size @ self._radius


def _times(rows: Any, matrix: Matrix) -> Any:
    return rows @ matrix.entries if sparse.issparse(rows) else matrix.pull_back(torch.from_numpy(rows)).numpy()


def _stacked(first: Any, second: Any) -> Any:
    return sparse.vstack([first, second], "csr") if sparse.issparse(first) else np.vstack([first, second])


def _add(sources: dict[int, Any], terms: Mapping[int, Any]) -> None:
    for source, term in terms.items():
        is_empty = source not in sources or (sparse.issparse(sources[source]) and not sources[source].nnz)
        sources[source] = term if is_empty else sources[source] + term
