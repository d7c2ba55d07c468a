"""Resizing, one axis at a time, and sampling on a grid."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dxonnx.converters.operators.table import Floats, Ints, operator

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Values = NDArray[np.float64]


class _Axis(NamedTuple):
    """One axis that is resized, with its old and new lengths."""

    old: int
    new: int
    scale: float
    region: tuple[float, float]
    coordinates: str

    def sources(self) -> Values:
        """Gives where each new element lies among the old ones."""
        positions = np.arange(self.new, dtype=np.float64)
        exact = self.old * self.scale
        last = self.old - 1
        centred = (positions + 0.5) / self.scale - 0.5
        match self.coordinates:
            case "asymmetric":
                return positions / self.scale
            case "tf_half_pixel_for_nn":
                return centred + 0.5
            case "align_corners":
                return positions * last / max(self.new - 1, 1)
            case "pytorch_half_pixel":
                return centred * (self.new > 1)
            case "half_pixel_symmetric":
                return centred + self.old / 2 * (1 - self.new / exact)
            case "tf_crop_and_resize":
                start, end = self.region
                return (
                    start + (end - start) * (positions / (self.new - 1) if self.new > 1 else positions + 0.5)
                ) * last
        return centred


def _nearest(axis: _Axis, rounding: str) -> Tensor:
    """Gives the index of the old element that each new one copies."""
    sources = axis.sources().round(5)
    rounded = {
        "floor": np.floor(sources),
        "ceil": np.ceil(sources),
        "round_prefer_floor": np.ceil(sources - 0.5),
        "round_prefer_ceil": np.floor(sources + 0.5),
    }[rounding]
    return torch.from_numpy(rounded.clip(0, axis.old - 1).astype(np.int64))


@lru_cache(maxsize=64)
def _weights(axis: _Axis, cubic: float | None, antialias: bool, exclude_outside: bool) -> Values:
    """Gives the `(old, new)` weights of interpolation. Taps past an edge fall on it, unless they are excluded."""
    stretch = min(axis.scale, 1) if antialias else 1
    reach = math.ceil((1 if cubic is None else 2) / stretch)
    sources = axis.sources()[:, None]
    taps = np.floor(sources).astype(np.intp) + np.arange(1 - reach, reach + 1)
    gap = np.abs(taps - sources) * stretch
    if cubic is None:
        shares = (1 - gap).clip(0)
    else:
        near = ((cubic + 2) * gap - cubic - 3) * gap**2 + 1
        far = cubic * (((gap - 5) * gap + 8) * gap - 4)
        shares = np.select([gap <= 1, gap < 2], [near, far])
    if exclude_outside:
        shares = shares * ((taps >= 0) & (taps < axis.old))
    weights = np.zeros((axis.old, axis.new))
    totals = shares.sum(axis=1, keepdims=True)
    np.add.at(weights, (taps.clip(0, axis.old - 1), np.arange(axis.new)[:, None]), shares / (totals + (totals == 0)))
    return weights


def _targets(old: Ints, scales: Floats | None, sizes: Ints | None, policy: str) -> Sequence[tuple[int, float]]:
    """Gives each axis's new length and scale, from either `scales` or `sizes`."""
    if not sizes:
        pairs = zip(old, scales or (), strict=True)
        return [(int(np.float32(length) * np.float32(scale)), scale) for length, scale in pairs]
    ratios = [new / length for new, length in zip(sizes, old, strict=True)]
    if policy == "stretch":
        return list(zip(sizes, ratios, strict=True))
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [(int(length * ratio + 0.5), ratio) for length in old]


@operator("Resize")
def resize(
    x: Tensor,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
) -> Tensor:
    if opset < 11:
        return upsample(x, roi or (), mode=mode)
    axes = axes or range(x.ndim)
    cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    targets = _targets([x.shape[position] for position in axes], scales, sizes, keep_aspect_ratio_policy)
    result = x
    outside = []
    for index, (position, (new, scale)) in enumerate(zip(axes, targets, strict=True)):
        region = (roi[index], roi[index + len(axes)]) if cropped and roi else (0.0, 1.0)
        axis = _Axis(x.shape[position], new, scale, region, coordinate_transformation_mode)
        if (scale, region) == (1, (0, 1)):
            continue
        if mode == "nearest":
            result = result.index_select(position, _nearest(axis, nearest_mode).to(x.device))
        else:
            weights = _weights(axis, cubic_coeff_a if mode == "cubic" else None, bool(antialias), bool(exclude_outside))
            result = result if result.is_floating_point() else result.float()
            result = (result.movedim(position, -1) @ torch.tensor(weights).to(result)).movedim(-1, position)
        if cropped:
            beyond = torch.from_numpy((axis.sources() < 0) | (axis.sources() > axis.old - 1))
            outside.append(beyond.to(x.device).reshape(-1, *[1] * (x.ndim - 1 - position % x.ndim)))
    for mask in outside:
        result = result.masked_fill(mask, extrapolation_value)
    return result.to(x.dtype)


@operator("Upsample")
def upsample(x: Tensor, scales: Floats, *, mode: Mode = "nearest") -> Tensor:
    rounding: Rounding = "ceil" if min(scales) < 1 else "floor"
    return resize(
        x,
        None,
        scales,
        coordinate_transformation_mode="asymmetric",
        mode=mode,
        nearest_mode=rounding,
        opset=11,
    )


@operator("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    if x.ndim not in (4, 5) or (x.ndim == 5 and "cubic" in mode):
        raise NotImplementedError(f"{mode} sampling in {x.ndim - 2} dimensions")
    name = mode if mode == "nearest" else f"bi{mode.removeprefix('bi')}"
    return functional.grid_sample(x, grid.to(x.dtype), name, padding_mode, bool(align_corners))
