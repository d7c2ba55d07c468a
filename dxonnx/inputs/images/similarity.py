"""Measures how much images resemble each other."""

import torch
from torch import Tensor
from torch.nn import functional

from dxonnx.inputs.form import Array, InputSpec

_WINDOW = 7
"""Pixels along a window's side, as is usual for SSIM."""
_STRIDE = 3
_SIDE = 32
"""Windows at every third pixel, of images of at most this side, keep a whole training set affordable."""
_C1 = 0.01**2
_C2 = 0.03**2
"""SSIM's own constants, which steady it in dark and in flat windows."""


def _windows(images: Array, form: InputSpec) -> tuple[Tensor, Tensor, Tensor]:
    """Gives each window's centred values `(windows, images, values)`, its mean and its variance."""
    planes = ((torch.from_numpy(images).float() - form.low) / (form.high - form.low)).permute(0, 3, 1, 2)
    planes = functional.adaptive_avg_pool2d(planes, (min(planes.shape[2], _SIDE), min(planes.shape[3], _SIDE)))
    side = min(_WINDOW, *planes.shape[2:])
    values = planes.unfold(2, side, _STRIDE).unfold(3, side, _STRIDE).flatten(4).flatten(1, 3).transpose(0, 1)
    mean = values.mean(dim=2, keepdim=True)
    centred = (values - mean) / max(side * side - 1, 1) ** 0.5
    return centred, mean, centred.square().sum(dim=2, keepdim=True)


def structural_similarity(samples: Array, others: Array, form: InputSpec) -> Array:
    """Gives `(samples, others)`: SSIM, as the mean over 7x7 windows at every third pixel, at 32x32 at most."""
    x, mean_x, var_x = _windows(samples, form)
    y, mean_y, var_y = _windows(others, form)
    brightness = (2 * mean_x * mean_y.mT + _C1) / (mean_x.square() + mean_y.mT.square() + _C1)
    return (brightness * (2 * x @ y.mT + _C2) / (var_x + var_y.mT + _C2)).mean(dim=0).numpy()
