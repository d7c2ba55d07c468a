"""Gives a model's scores and neurons in torch, with gradients. These propose candidates, and never decide."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, rows_of
from dxonnx.machine import has_bfloat16
from dxonnx.models.activations import Activations
from dxonnx.models.layers import Layer
from dxonnx.models.model import Model
from dxonnx.models.outputs import Output
from dxonnx.text import reason

LARGEST_HALF = float(np.finfo(np.float16).max)

_CHECKED_SEEDS = 4
_CALL_COST = 2_000_000
"""What a pass through any model costs, in multiplications, before its own work."""
_LEAST_COST_FOR_BFLOAT16 = 500_000_000
"""In a smaller model, converting the tensors takes what the products save."""
_LEAST_BFLOAT16_COSINE = 0.8
"""Between a gradient in bfloat16 and the exact one. A ResNet's is about 0.9, and leads to a boundary as fast."""
_MASK_SIZE = 0.999 * LARGEST_HALF
_FLOAT_TOLERANCE = 2e-3
_HALF_TOLERANCE = 5e-2
_QUANTIZED_TOLERANCE = 0.35
"""The largest difference from the runtime, as a share of the output's spread."""

_COMPILE_COST = 32 * _CALL_COST
"""What it costs to compile a model's convolutions for a new batch size on a CPU: dozens of small inputs."""
_FEWEST_PADDED = 4
"""Fewer rows run on kernels that round differently, so padding would make their scores depend on earlier batches."""

_NUDGE = 1e-6
"""In stored units: too little to move a score, while its square, also after a division by 255, fits a float32."""
_NUDGE_TOLERANCE = 0.02
"""The most that it may move the scores, as a share of their size. A root makes a thousandth of it."""


class _Trial(NamedTuple):
    """What a run on the sample gave."""

    outputs: dict[Output, Tensor]
    """The file's own."""
    scores: Tensor
    slopes: Tensor | None
    """How steeply each value of the input moves the top class's lead, if any gradient reaches the input."""


class _BatchSizes:
    """Pads a batch to a size that has been compiled, until the spare rows have cost as much as compiling its own."""

    def __init__(self) -> None:
        self._compiled: set[int] = set()
        self._wasted: Counter[int] = Counter()

    def spare_rows(self, rows: int, cost: int) -> int:
        """Gives how many rows to add to a batch, where each costs so many multiplications."""
        # torch keeps only so many compiled kernels.
        own = rows if rows <= 8 else rows + -rows % (8 if rows < 64 else 16)
        size = min((size for size in self._compiled if size >= own >= _FEWEST_PADDED), default=own)
        self._wasted[own] += (size - own) * max(cost, _CALL_COST)
        size = size if self._wasted[own] < _COMPILE_COST else own
        self._compiled.add(size)
        return size - rows


class TorchModel:
    """Gives the same scores as `model`, up to a constant a row, and gradients of them in stored units."""

    def __init__(self, model: Model, sample: tuple[Array, Extras], device: torch.device, trainable: bool = False):
        self.model = model
        self.name = model.name
        self.device = device
        # The runtime answers first, so that a large model is never held by it and by torch at once.
        checked = [each for output in model.outputs if not output.gradient_blocker for each in output.compared_in_torch]
        self._expected = dict(zip(checked, model.raw(*sample, outputs=checked) if checked else [], strict=True))
        model.runtime.release()
        self.form = model.adapter.torch_form(model.outputs, device, trainable)
        self.graph = self.form.graph
        self.sample = sample
        self._nudges = False
        self._heads = {
            output: head
            for output in model.outputs
            if not output.gradient_blocker and (head := output.torch_head(self.form, sample, self._raw_on_sample))
        }
        sources = {head.source for output, head in self._heads.items() if output.head.takes_logarithms}
        self.graph.unround_probabilities(sources.intersection(self.graph.output_names))
        convolves = any("Conv" in node.op_type for node in self.graph.nodes)
        pads = convolves and device.type == "cpu" and self.form.runs_batches and not trainable
        self._sizes = _BatchSizes() if pads else None

    def _raw_on_sample(self, output: Output) -> Array:
        return self.model.raw(*self.sample, outputs=[output])[0]

    def scores(self, x: Tensor, extras: Extras) -> Tensor:
        """Gives `(batch, width)`, taken before any final softmax or sigmoid.

        An output without gradients gives zeros.
        """
        rows = len(x)
        if self._sizes and not extras and (spare := self._sizes.spare_rows(rows, self.cost)):
            x = torch.cat([x, x[:1].detach().expand(spare, *x.shape[1:])])
        return self._scores(self._run(x, extras), x)[:rows]

    def rough_scores(self, x: Tensor, extras: Extras) -> Tensor:
        """Gives `scores` in bfloat16, where that is faster. They show the way to a boundary, but not where it lies."""
        return self._bfloat16_scores(x, extras) if self._gains_from_bfloat16 else self.scores(x, extras)

    def _bfloat16_scores(self, x: Tensor, extras: Extras) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            tensors = self._run(x, extras)
        return self._scores(tensors, x)

    @cached_property
    def _gains_from_bfloat16(self) -> bool:
        is_able = self.device.type == "cpu" and self.form.runs_batches and not self.graph.quantized
        if not (is_able and self.cost >= _LEAST_COST_FOR_BFLOAT16 and has_bfloat16()):
            return False
        inputs, extras = self.sample
        x = self.tensor(inputs[:1]).requires_grad_()
        extras = {name: values[:1] for name, values in extras.items()}
        with torch.enable_grad():
            exact = self.scores(x, extras)
            try:
                rough = self._bfloat16_scores(x, extras)
                slopes = [torch.autograd.grad(each[0, exact.argmax()], x)[0].flatten() for each in (exact, rough)]
            except RuntimeError:
                # Some operators refuse operands of two types.
                return False
        return bool(torch.cosine_similarity(slopes[0], slopes[1], dim=0, eps=0) >= _LEAST_BFLOAT16_COSINE)

    def _run(self, x: Tensor, extras: Extras, others: Sequence[str] = ()) -> dict[str, Any]:
        """Gives the tensors that the scores come from, and `others`, by name."""
        sources = (name for head in self._heads.values() for name in (head.source, *head.beside))
        names = list(dict.fromkeys([*sources, *others]))
        if self._nudges and x.requires_grad:
            x = x + _NUDGE * (x == 0)
        return dict(zip(names, self.form.run(x, extras, names), strict=True))

    def _rows(self, output: Output, tensors: Mapping[str, Any], name: str, rows: int) -> Tensor:
        """Gives `(rows, values)`. A graph of a fixed batch runs here with the real batch in front."""
        values = tensors[name] if output.item is None or name != output.spec.name else tensors[name][output.item]
        values = self.model.adapter.at_full_length(output.spec.name, self.model.adapter.pool(name, values))
        if output.spec.name in self.model.file.constant_outputs and self.form.runs_batches:
            values = values.reshape(1, -1).expand(rows, -1)
        as_in_the_file = self.form.batch_first and not self.model.adapter.fixed_batch
        by_row: Tensor = output.by_row(values, rows) if as_in_the_file else values.reshape(rows, -1)
        return by_row

    def _scores(self, tensors: Mapping[str, Any], x: Tensor) -> Tensor:
        rows = len(x)
        each = []
        for output in self.model.outputs:
            if head := self._heads.get(output):
                sources = (self._rows(output, tensors, name, rows).float() for name in (head.source, *head.beside))
                framed = {"frame": self.model.preprocessor.at(tuple(x.shape[1:])).frame} if head.takes_frame else {}
                each.append(head.scores(*sources, **framed))
            else:
                each.append(torch.zeros(rows, output.width, device=self.device))
        return each[0] if len(each) == 1 else torch.cat(each, dim=1)

    @cached_property
    def layers(self) -> list[Layer]:
        """Gives the layers whose neurons coverage counts."""
        inputs, extras = self.sample
        return self.form.find_layers(self.tensor(inputs[:1]), extras, self.model.outputs[0].spec.name)

    @cached_property
    def halves(self) -> list[str]:
        """Gives the 16-bit tensors that follow from the input.

        Masks, which sit at the limit on purpose, are left out.
        """
        graph = self.graph
        outputs = (name for node in graph.nodes for name in node.outputs)
        names = [name for name in outputs if graph.element_type(name) == TensorProto.FLOAT16]
        if not names:
            return []
        x = self.tensor(self.sample[0]).requires_grad_()
        with torch.enable_grad():
            tensors = self.form.run(x, self.sample[1], names)
        return [
            name
            for name, values in zip(names, tensors, strict=True)
            if values.requires_grad and values.shape[:1] == x.shape[:1] and values.abs().max() < _MASK_SIZE
        ]

    def largest_half(self, x: Tensor, extras: Extras) -> Tensor:
        """Gives `(batch,)`: the size of the largest value in `halves`."""
        tensors = self.form.run(x, extras, self.halves)
        return torch.stack([values.reshape(len(x), -1).abs().amax(dim=1) for values in tensors]).amax(dim=0)

    @cached_property
    def cost(self) -> int:
        """Estimates the multiplications for one input."""
        return sum(layer.operations for layer in self.layers) + int(self.sample[0][0].size)

    @property
    def stiffness(self) -> float:
        """Rates the work that it takes to move the top class's lead by one, to compare models of different scales."""
        slope = 0.0 if self._trial.slopes is None else float(self._trial.slopes.mean())
        return float((self.cost + _CALL_COST) ** 0.5 / max(slope, 1e-30))

    @property
    def is_flat(self) -> bool:
        """Tells whether its gradients are all zero, as behind a sign or a rounding, so that they lead nowhere."""
        return self._trial.slopes is not None and not self._trial.slopes.any()

    @cached_property
    def _trial(self) -> _Trial:
        """Runs the sample, and settles whether gradients are taken just above an input's zeros from here on.

        Black pixels and empty counts lie exactly where a ReLU, a magnitude or a root of the input has no slope.
        """
        plain = self._run_sample()
        if plain.slopes is None or not (stuck := (self.tensor(self.sample[0]) == 0) & (plain.slopes == 0)).any():
            return plain
        self._nudges = True
        nudged = self._run_sample()
        # A model may treat a zero as a thing apart, such as padding.
        is_alike = (nudged.scores - plain.scores).norm() <= _NUDGE_TOLERANCE * plain.scores.norm()
        self._nudges = bool(is_alike and nudged.slopes is not None and nudged.slopes[stuck].any())
        return plain._replace(slopes=nudged.slopes) if self._nudges else plain

    def _run_sample(self) -> _Trial:
        x = self.tensor(self.sample[0]).requires_grad_()
        checked = [each for output in self._heads for each in output.compared_in_torch]
        with torch.enable_grad():
            tensors = self._run(x, self.sample[1], [output.spec.name for output in checked])
            outputs = {each: self._rows(each, tensors, each.spec.name, len(x)).detach() for each in checked}
            scores = self._scores(tensors, x)
            if not scores.requires_grad:
                return _Trial(outputs, scores, None)
            lead = scores.topk(2, dim=1).values.diff(dim=1) if scores.shape[1] > 1 else scores
            (gradient,) = torch.autograd.grad(lead.sum(), x, materialize_grads=True, retain_graph=True)
            if not gradient.any():
                # The two highest may be constants, beside others that aren't.
                (gradient,) = torch.autograd.grad(scores.square().sum(), x, materialize_grads=True)
        return _Trial(outputs, scores.detach(), gradient.nan_to_num().abs())

    def activations(self, x: Tensor, extras: Extras, before: bool = False) -> Activations:
        """Gives the scores and every layer. Pre-activations are kept only when `before` asks for them."""
        return self.activations_of(self.layers, x, extras, before)

    def activations_of(self, layers: Sequence[Layer], x: Tensor, extras: Extras, before: bool = False) -> Activations:
        """Gives `activations` for only some layers."""
        names = [layer.tensor for layer in layers] + [layer.before for layer in layers if before]
        tensors = self._run(x, extras, names)
        return Activations(layers, tensors, self._scores(tensors, x))

    def tensor(self, inputs: Array) -> Tensor:
        """Gives stored inputs as floats on the device."""
        return self.form.tensor(inputs)

    def mismatch(self) -> str | None:
        """Says why this form can't be trusted, if it differs from onnxruntime on the sample or has no gradient."""
        outputs, _, slopes = self._trial
        if slopes is None and self.form.has_numeric_input:
            return "no gradient reaches its input"
        allowed = _HALF_TOLERANCE if self.model.file.has_halves or self.graph.has_halves else _FLOAT_TOLERANCE
        for output, own in outputs.items():
            expected = self._expected[output]
            error = self._error(own.cpu().double().numpy(), expected.astype(np.float64), expected.dtype.kind != "f")
            if not error <= (_QUANTIZED_TOLERANCE if self.graph.quantized else allowed):
                return f"its torch form differs from {self.model.runtime.name} by {error:.2%}"
        return None

    def _error(self, own: Array, expected: Array, labels: bool) -> float:
        """Gives the difference from the runtime, as a share of the output's spread.

        Single labels, and single values of a quantized model, may be far off.
        """
        finite = np.isfinite(expected)
        if not finite.any():
            return 0.0
        difference = np.abs(own.reshape(expected.shape)[finite] - expected[finite])
        size = max(np.ptp(expected[finite]), np.abs(expected[finite]).max(), 1e-6)
        return float((difference.mean() if self.graph.quantized or labels else difference.max()) / size)


def load_torch_model(
    model: Model, sample: tuple[Array, Extras], device: torch.device
) -> tuple[TorchModel | None, list[str]]:
    """Gives the checked torch model, or None with every reason why there is none."""
    blockers = [output.gradient_blocker for output in model.outputs]
    if all(blockers):
        return None, list(dict.fromkeys(map(str, blockers)))
    count = _CHECKED_SEEDS if sample[0][0].size < 100_000 else 2
    try:
        torch_model = TorchModel(model, rows_of(sample, slice(count)), device)
        mismatch = torch_model.mismatch()
        return (None, [mismatch]) if mismatch or not torch_model.cost else (torch_model, [])  # type: ignore[list-item]
    except UnsupportedGraphError as error:
        return None, list(error.blockers)
    except (ModelError, RuntimeError, ValueError, TypeError, IndexError) as error:
        # onnxruntime runs this model, so a failure here costs only its gradients.
        return None, [f"its torch form fails: {reason(error)}"]
