"""Reductions and running sums."""

from collections.abc import Callable

import torch
from torch import Tensor

from dxonnx.converters.operators.table import Ints, operator

Reducer = Callable[[Tensor, tuple[int, ...]], Tensor]


def _as_floats(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.double()


def _product(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


def _extreme(x: Tensor, axes: tuple[int, ...], largest: bool) -> Tensor:
    """Gives the maximum or the minimum along `axes`, and the type's limit for an empty tensor."""
    if x.numel():
        return x.amax(axes, keepdim=True) if largest else x.amin(axes, keepdim=True)
    if x.dtype == torch.bool:
        low = 0.0
        high = 1.0
    elif x.is_floating_point():
        low = -torch.inf
        high = torch.inf
    else:
        low = torch.iinfo(x.dtype).min
        high = torch.iinfo(x.dtype).max
    return torch.full_like(x.sum(axes, keepdim=True), low if largest else high, dtype=x.dtype)


# Each keeps the reduced axes.
REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes: x.abs().sum(axes, keepdim=True),
    "ReduceL2": lambda x, axes: torch.linalg.vector_norm(_as_floats(x), dim=axes, keepdim=True),
    "ReduceLogSum": lambda x, axes: _as_floats(x).sum(axes, keepdim=True).log(),
    "ReduceLogSumExp": lambda x, axes: _as_floats(x).logsumexp(axes, keepdim=True),
    "ReduceMax": lambda x, axes: _extreme(x, axes, largest=True),
    "ReduceMean": lambda x, axes: _as_floats(x).mean(axes, keepdim=True),
    "ReduceMin": lambda x, axes: _extreme(x, axes, largest=False),
    "ReduceProd": _product,
    "ReduceSum": lambda x, axes: x.sum(axes, keepdim=True),
    "ReduceSumSquare": lambda x, axes: x.square().sum(axes, keepdim=True),
}


def _reduction(reducer: Reducer) -> Callable[..., Tensor]:
    """Builds a Reduce operator from a function that keeps the reduced axes."""

    def reduce(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not axes and (noop_with_empty_axes or not x.ndim):
            # No axis is reduced, but the square, logarithm or magnitude still applies.
            return reducer(x.unsqueeze(0), (0,)).squeeze(0).to(x.dtype)
        chosen = tuple(axes or range(x.ndim))
        result = reducer(x, chosen).to(x.dtype)
        return result if keepdims else result.squeeze(chosen)

    return reduce


for _kind, _reducer in REDUCERS.items():
    operator(_kind)(_reduction(_reducer))


def _arg_extreme(find: Callable[[Tensor, int, bool], Tensor]) -> Callable[..., Tensor]:
    """Builds ArgMax or ArgMin from torch's function."""

    def locate(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return locate


operator("ArgMax")(_arg_extreme(torch.argmax))
operator("ArgMin")(_arg_extreme(torch.argmin))


def _running(accumulate: Callable[[Tensor, int], Tensor], neutral: int) -> Callable[..., Tensor]:
    """Builds a cumulative operator. `neutral` is what an exclusive one starts from."""

    def run(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        x = x.flip(axis) if reverse else x
        if exclusive and x.shape[axis]:
            first = torch.full_like(x.narrow(axis, 0, 1), neutral)
            x = torch.cat([first, x.narrow(axis, 0, x.shape[axis] - 1)], axis)
        result = accumulate(x, axis).to(x.dtype)
        return result.flip(axis) if reverse else result

    return run


operator("CumSum")(_running(torch.cumsum, 0))
operator("CumProd")(_running(torch.cumprod, 1))
