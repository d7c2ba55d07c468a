"""The two kinds of input that the paper sets beside generated ones, and LeNets trained to order."""

from pathlib import Path

import numpy as np
import torch

from benchmarks import common
from dxonnx.converters import to_torch
from dxonnx.sample_models.lenets import train_lenet


def fgsm(model: Path, images: np.ndarray, labels: np.ndarray, linf: int) -> np.ndarray:
    """One signed step up the loss of one of the paper's LeNets."""
    x = torch.tensor(images.reshape(-1, 28, 28, 1) / np.float32(255), requires_grad=True)
    own = to_torch(model)(x)[0].gather(1, torch.tensor(labels).long()[:, None])
    (slope,) = torch.autograd.grad(-own.clamp(min=1e-38).log().sum(), x)
    return np.uint8(np.clip(images + linf * slope.sign().numpy().reshape(images.shape), 0, 255))


def trained(name: str, label: str, rows: slice = slice(None), labels: np.ndarray | None = None, **options: int) -> Path:
    """A LeNet on the training digits, built once under `label`."""
    path, digits = common.RESULTS / "models" / "lenets" / f"{label}.onnx", common.mnist()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        train_lenet(
            name, digits["x_train"][rows], (digits["y_train"] if labels is None else labels)[rows], path, **options
        )
    return path
