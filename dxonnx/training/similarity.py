"""How much each sample resembles the nearest of some inputs."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dxonnx.inputs.form import Array, InputSpec

_WINDOW = 7
_STRIDE = 3
_SIDE = 32
_C1 = 0.01**2
_C2 = 0.03**2


def _windows(images: Array, form: InputSpec) -> tuple[Tensor, Tensor, Tensor]:
    """Each window's centred values `(windows, images, values)`, its mean and its variance."""
    planes = ((torch.from_numpy(images).float() - form.low) / (form.high - form.low)).permute(0, 3, 1, 2)
    planes = functional.adaptive_avg_pool2d(planes, (min(planes.shape[2], _SIDE), min(planes.shape[3], _SIDE)))
    side = min(_WINDOW, *planes.shape[2:])
    values = planes.unfold(2, side, _STRIDE).unfold(3, side, _STRIDE).flatten(4).flatten(1, 3).transpose(0, 1)
    mean = values.mean(dim=2, keepdim=True)
    centred = (values - mean) / max(side * side - 1, 1) ** 0.5
    return centred, mean, centred.square().sum(dim=2, keepdim=True)


def structural_similarity(samples: Array, others: Array, form: InputSpec) -> Array:
    """`(samples, others)`: SSIM, as the mean over 7x7 windows at every third pixel, at 32x32 at most."""
    x, mean_x, var_x = _windows(samples, form)
    y, mean_y, var_y = _windows(others, form)
    brightness = (2 * mean_x * mean_y.mT + _C1) / (mean_x.square() + mean_y.mT.square() + _C1)
    return (brightness * (2 * x @ y.mT + _C2) / (var_x + var_y.mT + _C2)).mean(dim=0).numpy()


def closeness(samples: Array, others: Array, form: InputSpec) -> Array:
    """`(samples, others)`: SSIM for images, else minus the distance, with each feature scaled by its range."""
    if form.kind == "image":
        return structural_similarity(samples, others, form)
    span = form.features.high - form.features.low if form.features else np.array(1.0)
    x, y = (np.nan_to_num(each.reshape(len(each), -1) / np.where(span > 0, span, 1)) for each in (samples, others))
    apart = torch.cdist(torch.from_numpy(x), torch.from_numpy(y))
    return apart.neg().numpy()
