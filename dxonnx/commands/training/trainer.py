"""Fine-tunes a model's torch form, and writes the weights back into its own graph."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from dxonnx.constraints.base import Constraint, GradientStep, working_dtype
from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.events import Listener, Progress
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.models.model import Model
from dxonnx.models.torch_model import TorchModel
from dxonnx.streams import Streams

Batch = tuple[Tensor, Extras, Tensor]
"""Inputs, what travels with them, and labels."""
_ELSEWHERE = "Train its source on the output of `dxonnx augment`."
_TRIAL_ROWS = 4
"""Enough seeds to see that the torch form gives the model's outputs."""
_WARM_UP_PARTS = 20
"""The learning rate rises over the first such part of the steps, while Adam's estimates are still poor."""
_REFRESHED_SHARE = 0.75
"""Of a batch's findings, those that are aimed again. The rest stay as saved, so that those are learnt too."""


@dataclass(frozen=True)
class Refresher:
    """Aims findings again at a model in training, which soon learns the saved ones by heart, and is no sturdier.

    `origins` and `constraint_ids` have an entry for each finding. An id of -1 leaves it as it is.
    """

    constraints: Sequence[Constraint]
    origins: Seeds
    constraint_ids: Array

    @torch.no_grad()
    def __call__(
        self, rows: Array, inputs: Tensor, loss: Callable[[Tensor], Tensor], rng: np.random.Generator
    ) -> Tensor:
        """Makes one full move from each finding's seed under its constraint, along the loss's slope at the finding."""
        x = inputs.to(working_dtype(self.origins.form), copy=True).requires_grad_()
        with torch.enable_grad():
            gradient = torch.autograd.grad(loss(x), x)[0].nan_to_num()
        fresh = x.detach()
        for place, constraint in enumerate(self.constraints):
            if not len(own := np.flatnonzero(self.constraint_ids[rows] == place)):
                continue
            seeds = torch.from_numpy(self.origins.take(rows[own])).to(fresh)
            moves = constraint.start(seeds)
            ones = torch.ones(len(own), device=fresh.device)
            streams = Streams(torch.from_numpy(rng.integers(2**62, size=len(own))).to(fresh.device))
            for step in range(1 if constraint.smooth else constraint.greedy_steps):
                moves = constraint.step(seeds, moves, GradientStep(gradient[own], ones, ones > step), streams)
            fresh[own] = constraint.apply(seeds, moves)
        return fresh.to(inputs.dtype)


@dataclass(frozen=True)
class Samples:
    """The `rows` of `inputs`. `labels` has an entry for every input."""

    inputs: Seeds
    labels: Array
    rows: Array
    refresher: Refresher | None = None


@dataclass(frozen=True)
class Schedule:
    """The settings of one training."""

    epochs: int
    learning_rate: float
    batch_size: int
    share: float
    """How much of each batch is findings."""
    rng_seed: int


def trainable_model(model: Model, seeds: Seeds, device: torch.device) -> TorchModel:
    """Gives the model's torch form, or raises where it has none that can be trained."""
    rows = np.arange(min(len(seeds), _TRIAL_ROWS))
    try:
        torch_model = TorchModel(model, (seeds.take(rows), seeds.take_extras(rows)), device, trainable=True)
    except UnsupportedGraphError as error:
        raise ModelError(f"{model.name} can't be trained: {'; '.join(error.blockers)}.", _ELSEWHERE) from error
    if torch_model.graph.quantized:
        raise ModelError(
            f"{model.name} is quantized, and can't be trained.",
            "Retrain its float original, and quantize that.",
        )
    fault = model.head.gradient_blocker or torch_model.mismatch()
    if fault or not torch_model.graph.weights():
        raise ModelError(
            f"{model.name} can't be trained: {fault or 'it has no weights among its initializers'}.",
            _ELSEWHERE,
        )
    return torch_model


def fine_tune(torch_model: TorchModel, data: Samples, extra: Samples, schedule: Schedule, on_event: Listener) -> None:
    """Trains the model in place. An epoch is one pass over `data`, and every batch also draws from `extra`."""
    rng = np.random.default_rng(schedule.rng_seed)
    drawn = round(schedule.batch_size * schedule.share)
    size = max(schedule.batch_size - drawn, 1)
    batches = math.ceil(len(data.rows) / size)
    optimiser = torch.optim.Adam(torch_model.graph.weights().values(), schedule.learning_rate)
    total = schedule.epochs * batches
    annealing = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (total / _WARM_UP_PARTS), 1 - step / total)
    )
    for epoch in range(schedule.epochs):
        for batch, rows in enumerate(np.array_split(rng.permutation(data.rows), batches)):
            parts = [
                _batch(torch_model, data, rows, rng),
                _batch(torch_model, extra, rng.choice(extra.rows, drawn), rng),
            ]
            loss = _loss(torch_model, *_joined(parts))
            if not loss.isfinite():
                raise ModelError(f"The training of {torch_model.name} has diverged.", "Lower --learning-rate.")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            annealing.step()
            on_event(Progress("training", epoch * batches + batch + 1, total))


def _batch(torch_model: TorchModel, samples: Samples, rows: Array, rng: np.random.Generator) -> Batch:
    names = samples.inputs.extras.keys() & {spec.name for spec in torch_model.model.file.inputs}
    x = torch_model.tensor(samples.inputs.take(rows))
    extras = {name: samples.inputs.extras[name][rows] for name in names}
    labels = torch.from_numpy(samples.labels[rows]).to(torch_model.device)
    if samples.refresher and (count := int(len(rows) * _REFRESHED_SHARE)):
        loss = partial(
            _loss, torch_model, extras={name: each[:count] for name, each in extras.items()}, labels=labels[:count]
        )
        x = torch.cat([samples.refresher(rows[:count], x[:count], loss, rng), x[count:]])
    return x, extras, labels


def _joined(parts: Sequence[Batch]) -> Batch:
    inputs, extras, labels = zip(*parts, strict=True)
    return (
        torch.cat(inputs),
        {name: np.concatenate([own[name] for own in extras]) for name in extras[0]},
        torch.cat(labels),
    )


def _loss(torch_model: TorchModel, x: Tensor, extras: Extras, labels: Tensor) -> Tensor:
    return torch_model.model.head.training_loss(torch_model.scores(x, extras), labels)


def with_weights(file: ModelFile, weights: Mapping[str, Tensor]) -> onnx.ModelProto:
    """Gives the file's graph, with new values in these initializers, each of its old type."""
    proto = file.editable()
    for tensor in (tensor for tensor in proto.graph.initializer if tensor.name in weights):
        values = weights[tensor.name].detach().cpu().numpy().astype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
        tensor.CopyFrom(numpy_helper.from_array(np.ascontiguousarray(values), tensor.name))
    return proto
