"""The training loop and the export that all recipes share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from dxonnx.converters.frameworks.exports import drop_notes
from dxonnx.events import Listener, Progress, ignore
from dxonnx.model_files.reader import open_file
from dxonnx.runtimes import open_runtimes

Array = NDArray[Any]
BatchLoss = Callable[[Array], Tensor]


@dataclass(frozen=True)
class AdamSchedule:
    """Adam, with a learning rate that rises to `learning_rate` and then falls to nearly nothing."""

    epochs: int
    batch_size: int = 128
    learning_rate: float = 3e-3


@contextmanager
def seeded(rng_seed: int) -> Iterator[None]:
    """Fix initial weights, batch order and dropout, and leave the caller's random stream as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(rng_seed)
        yield


def dense(*widths: int) -> list[nn.Module]:
    """Builds dense layers from `widths[0]` inputs to `widths[-1]` outputs, with a ReLU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers[:-1]


def channels_last(network: nn.Sequential) -> nn.Sequential:
    """Puts a network's filters in the memory order that convolves fastest on a CPU."""
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def fit(network: nn.Module, loss: BatchLoss, count: int, schedule: AdamSchedule, listener: Listener = ignore) -> None:
    """Train `network` in place on `count` samples. `loss` takes the indices of one batch."""
    steps = schedule.epochs * math.ceil(count / schedule.batch_size)
    optimisers = _optimisers(network, schedule.learning_rate)
    rates = [LambdaLR(optimiser, lambda step: _one_cycle(step, steps)) for optimiser in optimisers]
    network.train()
    for epoch in range(schedule.epochs):
        for batch in torch.randperm(count).split(schedule.batch_size):
            network.zero_grad()
            loss(batch.numpy()).backward()
            for optimiser, rate in zip(optimisers, rates, strict=True):
                optimiser.step()
                rate.step()
        listener(Progress("epoch", epoch + 1, schedule.epochs))
    network.eval()


def _optimisers(network: nn.Module, rate: float) -> list[torch.optim.Optimizer]:
    """Gives Adam and, for tables with sparse gradients, an optimiser that touches only a batch's rows."""
    tables = [w for layer in network.modules() if getattr(layer, "sparse", False) for w in layer.parameters()]
    others = [weight for weight in network.parameters() if not any(weight is table for table in tables)]
    adam = torch.optim.Adam(others, rate, fused=True)
    return [adam, torch.optim.SparseAdam(tables, rate)] if tables else [adam]


def _one_cycle(step: int, steps: int, peak: float = 0.15) -> float:
    """Gives the share of the learning rate at a step: it rises until `peak` of the way, and then falls to 0."""
    share = (step + 0.5) / steps
    return max(0.0, min(share / peak, (1 - share) / (1 - peak)))


def fit_classifier(
    network: nn.Module, inputs: Array, labels: Array, schedule: AdamSchedule, listener: Listener = ignore
) -> None:
    """Train a network that gives logits, on float32 `inputs` and class numbers."""
    targets = labels.astype(np.int64)

    def loss(batch: Array) -> Tensor:
        logits = network(torch.from_numpy(inputs[batch]))
        return nn.functional.cross_entropy(logits, torch.from_numpy(targets[batch]))

    fit(network, loss, len(inputs), schedule, listener)


class Standardise(nn.Module):
    """`(x - mean) / std`, kept inside a model so that it takes raw values."""

    def __init__(self, mean: Array | float, std: Array | float) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean, dtype=torch.float32))
        self.std = nn.Buffer(torch.tensor(std, dtype=torch.float32))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std


def held_out(labels: Array, share: float, rng_seed: int) -> NDArray[np.bool_]:
    """Picks a random `share` of each class, as a mask."""
    rng = np.random.default_rng(rng_seed)
    mask = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        mask[rng.choice(members, math.ceil(share * len(members)), replace=False)] = True
    return mask


def export(network: nn.Module, shape: tuple[int, ...], path: Path) -> Path:
    """Write `network` as ONNX with a free batch axis. `shape` is one input's."""
    network.to(memory_format=torch.contiguous_format)
    program = torch.onnx.export(
        network.eval(),
        (torch.rand(2, *shape),),
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        input_names=["input"],
        output_names=["output"],
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    drop_notes(model.graph)
    path.write_bytes(model.SerializeToString())
    return path


def predict(path: Path, inputs: Array, batch_size: int = 256) -> Array:
    """Runs the exported file in onnxruntime, so that a recipe's figures describe what it wrote."""
    file = open_file(path)
    (runtime,) = open_runtimes([file], False, ignore)
    output = file.outputs[0].name
    answers = []
    for start in range(0, inputs.shape[0], batch_size):
        batch: Any = inputs[start : start + batch_size]
        batch = batch if isinstance(batch, np.ndarray) else batch.toarray()
        answers.append(runtime.run([output], {file.inputs[0].name: batch.astype(np.float32, copy=False)})[0])
    return np.concatenate(answers)


def accuracy(path: Path, inputs: Array, labels: Array) -> float:
    """Gives the share of `inputs` that the exported classifier gets right."""
    return float(np.mean(predict(path, inputs).argmax(axis=1) == labels))
