"""A model's torch form, which proposes candidates. It never decides."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dxonnx.converters import to_torch
from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.models.activations import Activations
from dxonnx.models.layers import Layer, find_layers
from dxonnx.models.model import Model
from dxonnx.models.preprocessing import Backend
from dxonnx.text import reason

_CHECKED_SEEDS = 4
_CALL_COST = 2_000_000
"""What a pass through any model costs, in multiplications, before its own work."""
# The largest difference from onnxruntime, as a share of the output's spread.
_FLOAT_TOLERANCE, _HALF_TOLERANCE, _QUANTIZED_TOLERANCE = 2e-3, 5e-2, 0.35


class TorchModel:
    """Gives the same scores as `model`, up to a constant a row, and gradients of them in stored units."""

    def __init__(self, model: Model, sample: tuple[Array, Extras], device: torch.device, trainable: bool = False):
        self.model, self.name, self.device = model, model.name, device
        vocabularies = model.preprocessor.vocabularies
        self.graph = to_torch(model.file.for_torch(), trainable=trainable, vocabularies=vocabularies).to(device)
        self._head = model.head.for_torch(self.graph.nodes, model.output.name, self._constant)
        self._source = self._head.source
        self._constants: dict[int, tuple[Array, Tensor]] = {}
        self._backend = Backend(self._constant, self._cast, torch.permute, lambda indexes, _: indexes)
        self.sample = sample
        # A CPU convolution is compiled for each new batch size, which takes as long as dozens of small inputs.
        self._pads = device.type == "cpu" and not trainable and any("Conv" in node.op_type for node in self.graph.nodes)

    def _constant(self, array: Array) -> Tensor:
        if id(array) not in self._constants:
            self._constants[id(array)] = array, torch.tensor(array.copy(), device=self.device)
        return self._constants[id(array)][1]

    def _cast(self, x: Any, dtype: str) -> Tensor:
        """Whole numbers that follow from the searched input stay floats, so that gradients reach it."""
        if not isinstance(x, Tensor):
            return torch.tensor(np.asarray(x, dtype), device=self.device)
        if "float" not in dtype:
            return x + (x.round() - x).detach()
        return x.double() if dtype == "float64" else x.float()

    def _feed(self, x: Tensor, extras: Extras) -> list[Tensor]:
        return list(self.model.preprocessor(x, extras, self._backend).values())

    def scores(self, x: Tensor, extras: Extras) -> Tensor:
        """`(batch, classes or outputs)`, taken before any final softmax or sigmoid."""
        rows = len(x)
        if self._pads and not extras and rows > 8 and (spare := -rows % (8 if rows < 64 else 16)):
            x = torch.cat([x, x[:spare].detach()])
        return self._scores(self.graph.run(self._feed(x, extras), [self._source])[0], len(x))[:rows]

    def _scores(self, raw: Tensor, rows: int) -> Tensor:
        return self._head.scores(raw.reshape(rows, -1).float())

    @cached_property
    def layers(self) -> list[Layer]:
        inputs, extras = self.sample
        torch_models = self._feed(self.tensor(inputs[[0, 0]]), {name: x[[0, 0]] for name, x in extras.items()})
        return find_layers(self.graph, torch_models, self.model.output.name)

    @cached_property
    def cost(self) -> int:
        """Roughly the multiplications for one input."""
        return sum(layer.operations for layer in self.layers) + int(self.sample[0][0].size)

    @property
    def stiffness(self) -> float:
        """How much work it takes to move the top class's lead by one, to compare models of different scales."""
        return float((self.cost + _CALL_COST) ** 0.5 / max(self._trial[1] or 0.0, 1e-30))

    @cached_property
    def _trial(self) -> tuple[Tensor, float | None]:
        """One pass over the sample: the file's own output, and the mean slope of the lead if there is a gradient."""
        x, names = self.tensor(self.sample[0]), list(dict.fromkeys([self._source, self.model.output.name]))
        with torch.enable_grad():
            results = self.graph.run(self._feed(x.requires_grad_(), self.sample[1]), names)
            scores = self._scores(results[0], len(x))
            if not scores.requires_grad:
                return results[-1].detach(), None
            lead = scores.topk(2, dim=1).values.diff(dim=1) if scores.shape[1] > 1 else scores
            (gradient,) = torch.autograd.grad(lead.sum(), x, materialize_grads=True)
        return results[-1].detach(), float(gradient.nan_to_num().abs().mean())

    def activations(self, x: Tensor, extras: Extras, before: bool = False) -> Activations:
        """The scores and every layer. Pre-activations are kept only when `before` asks for them."""
        return self.activations_of(self.layers, x, extras, before)

    def activations_of(self, layers: Sequence[Layer], x: Tensor, extras: Extras, before: bool = False) -> Activations:
        names = [self._source, *(layer.tensor for layer in layers)]
        names = list(dict.fromkeys(names + [layer.before for layer in layers if before]))
        tensors = dict(zip(names, self.graph.run(self._feed(x, extras), names), strict=True))
        return Activations(layers, tensors, self._scores(tensors[self._source], len(x)))

    def tensor(self, inputs: Array) -> Tensor:
        return torch.tensor(inputs, device=self.device).to(torch.promote_types(torch.float32, _kind(inputs)))

    def mismatch(self) -> str | None:
        """Why this form can't be trusted, if it differs from onnxruntime on the sample or has no gradient."""
        output, slope = self._trial
        if slope is None and not self.model.preprocessor.vocabularies:
            return "no gradient reaches its input"
        expected = self.model.raw(*self.sample).astype(np.float64)
        finite = np.isfinite(expected)
        if not finite.any():
            return None
        difference = np.abs(output.cpu().numpy().reshape(expected.shape) - expected)[finite]
        size = max(np.ptp(expected[finite]), np.abs(expected[finite]).max(), 1e-6)
        if self.graph.quantized:
            error, allowed = difference.mean() / size, _QUANTIZED_TOLERANCE
        else:
            half = "float16" in (self.model.output.dtype, self.model.preprocessor.spec.dtype) or self.graph.has_halves
            error, allowed = difference.max() / size, _HALF_TOLERANCE if half else _FLOAT_TOLERANCE
        return None if error <= allowed else f"its torch form differs from onnxruntime by {error:.2%}"


def _kind(inputs: Array) -> torch.dtype:
    return torch.float64 if inputs.dtype.itemsize == 8 else torch.float32


def load_torch_model(
    model: Model, sample: tuple[Array, Extras], device: torch.device
) -> tuple[TorchModel | None, list[str]]:
    """The checked torch model, or None with every reason why there is none."""
    if blocker := model.head.gradient_blocker:
        return None, [blocker]
    inputs, extras = sample
    count = _CHECKED_SEEDS if inputs[0].size < 100_000 else 2
    try:
        torch_model = TorchModel(model, (inputs[:count], {name: x[:count] for name, x in extras.items()}), device)
        mismatch = torch_model.mismatch()
        return (None, [mismatch]) if mismatch or not torch_model.cost else (torch_model, [])  # type: ignore[list-item]
    except UnsupportedGraphError as error:
        return None, list(error.blockers)
    except (ModelError, RuntimeError, ValueError, TypeError, IndexError) as error:
        # onnxruntime runs this model, so a failure here costs only its gradients.
        return None, [f"its torch form fails: {reason(error)}"]
