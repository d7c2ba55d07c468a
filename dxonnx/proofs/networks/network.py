"""A network in the one form that the bounds work on: flat layers, each an activation of an affine function."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dxonnx.proofs.networks.affine import ONE, Affine
from dxonnx.proofs.networks.relaxations import Relaxation

_FLOAT32_ROUNDING = 1.001 * 2.0**-24
"""The relative error of one rounding. The extra thousandth is room for the bounds' own rounding, in float64."""
_LARGEST_SAFE = float(np.finfo(np.float32).max) / 2
_LEAST_DENSE_SHARE = 0.2
"""A dense product does about five multiplications in the time that a sparse one takes for one."""
_ROWS_A_PRODUCT = 32
"""A sparse product is fastest on about this many rows, which stay in the cache while they are transposed."""


class Matrix:
    """A layer's weights on one source, `(outputs, inputs)`. A convolution's are sparse."""

    def __init__(self, entries: sparse.csr_array) -> None:
        self.entries = entries
        self.is_dense = entries.nnz >= _LEAST_DENSE_SHARE * entries.shape[0] * entries.shape[1]

    @cached_property
    def _tensor(self) -> Tensor:
        return torch.from_numpy(self.entries.toarray()) if self.is_dense else _sparse_tensor(self.entries)

    @cached_property
    def _transposed(self) -> Tensor:
        return _sparse_tensor(self.entries.T.tocsr())

    def apply(self, values: Tensor) -> Tensor:
        """Gives the outputs for `(..., inputs)`."""
        return values @ self._tensor.T if self.is_dense else _sparse_product(self._tensor, values)

    def pull_back(self, coefficients: Tensor) -> Tensor:
        """Turns `(..., outputs)` coefficients of the outputs into those of the inputs."""
        if self.is_dense:
            return coefficients @ self._tensor
        pulled: Tensor = _PullBack.apply(coefficients, self)
        return pulled

    def rows(self, indexes: Tensor) -> Tensor:
        if self.is_dense:
            return self._tensor.index_select(0, indexes)
        return torch.from_numpy(self.entries[indexes.numpy()].toarray())


class _PullBack(torch.autograd.Function):
    """Keeps torch from transposing the sparse matrix anew for each gradient."""

    @staticmethod
    def forward(ctx: Any, coefficients: Tensor, matrix: Matrix) -> Tensor:
        ctx.matrix = matrix
        return _sparse_product(matrix._transposed, coefficients)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.apply(gradient), None


def _sparse_tensor(entries: sparse.csr_array) -> Tensor:
    entries = entries.sorted_indices()
    starts, columns = (torch.from_numpy(each.astype(np.int32)) for each in (entries.indptr, entries.indices))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        values = torch.from_numpy(entries.data)
        return torch.sparse_csr_tensor(starts, columns, values, entries.shape, check_invariants=False)


def _sparse_product(matrix: Tensor, values: Tensor) -> Tensor:
    blocks = values.reshape(-1, values.shape[-1]).split(_ROWS_A_PRODUCT)
    result = values.new_empty(*values.shape[:-1], matrix.shape[0])
    for block, place in zip(blocks, result.view(-1, matrix.shape[0]).split(_ROWS_A_PRODUCT), strict=True):
        place.copy_((matrix @ block.T.contiguous()).T)
    return result


class AffineLayer:
    """`activation(weights @ sources + bias)`. The arguments lie flat, one candidate's after another's."""

    def __init__(self, arguments: Affine, activation: type[Relaxation] | None, candidates: int = 1) -> None:
        self.activation = activation
        self.size = arguments.size
        self.candidates = candidates
        sources = [source for source, each in arguments.sizes.items() if source != ONE and each.nnz]
        self.weights = {source: Matrix(arguments.weights[source]) for source in sources}
        self.sizes = {source: Matrix(arguments.sizes[source]) for source in sources}
        self.bias = self._column(arguments.weights.get(ONE))
        self._bias_size = self._column(arguments.sizes.get(ONE))
        self._roundings = arguments.roundings
        self._peak = arguments.peak

    def _column(self, column: sparse.csr_array | None) -> Tensor:
        return torch.from_numpy(np.zeros(self.size) if column is None else column.toarray()[:, 0])

    def grouped(self, flat: Tensor) -> Tensor:
        """Gives `(parts, size)` as `(parts, candidates, neurons)`."""
        return torch.unflatten(flat, -1, (self.candidates, -1))

    def arguments(self, sources: Sequence[Tensor]) -> Tensor:
        """Gives the flat arguments, from the input and the earlier layers' activations."""
        start = self.bias.expand(len(sources[0]), -1)
        return sum((matrix.apply(sources[source]) for source, matrix in self.weights.items()), start)

    def spread(self, amounts: Sequence[Tensor]) -> Tensor:
        """Gives the most that the arguments move if each source's values move by these amounts."""
        start = self.bias.new_zeros(len(amounts[0]), self.size)
        return sum((matrix.apply(amounts[source]) for source, matrix in self.sizes.items()), start)

    def rounding(self, largest: Sequence[Tensor]) -> Tensor:
        """Bounds how far float32 leaves the arguments from their exact values, given the sources' largest sizes.

        It is infinite where a sum may overflow, so that nothing is proved there.
        """
        total = self.spread(largest) + self._bias_size
        error = float(np.expm1((self._roundings + 1e-3) * _FLOAT32_ROUNDING)) * total
        sources = torch.stack([total.new_ones(len(total)), *(largest[source].amax(1) for source in self.sizes)])
        return torch.where(self._peak * sources.amax(0)[:, None] < _LARGEST_SAFE, error, torch.inf)


class Network:
    """Layer `k` reads the input, which is source 0, and earlier layers. The last has no activation."""

    def __init__(self, layers: Sequence[AffineLayer]) -> None:
        self.layers = dict(enumerate(layers, 1))
        self.output = layers[-1]
        self.hidden = list(layers[:-1])

    @cached_property
    def neurons(self) -> int:
        """Counts the arguments of all activations."""
        return sum(layer.size for layer in self.hidden)

    @cached_property
    def is_dense(self) -> bool:
        return all(matrix.is_dense for layer in self.hidden for matrix in layer.weights.values())

    def sources_of(self, forms: Tensor) -> list[int]:
        """Gives the sources of the outputs that any of these `(..., outputs)` forms weighs, such as one model's."""
        is_used = forms.flatten(0, -2).any(0).double()[None]
        return [source for source, matrix in self.output.sizes.items() if matrix.pull_back(is_used).any()]

    def __call__(self, inputs: Tensor) -> Tensor:
        """Gives the outputs for flat `(batch, inputs)`, in float64."""
        sources = [inputs]
        for layer in self.hidden:
            assert layer.activation is not None
            sources.append(layer.activation.apply(layer.grouped(layer.arguments(sources))))
        return self.output.arguments(sources)
