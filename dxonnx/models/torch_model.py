"""A model's torch form, which proposes candidates. It never decides."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import torch
from onnx import TensorProto
from torch import Tensor

from dxonnx.converters import to_torch
from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.machine import has_bfloat16
from dxonnx.model_files.selection import before_selection
from dxonnx.models.activations import Activations
from dxonnx.models.before_suppression import anchors_head
from dxonnx.models.layers import Layer, find_layers
from dxonnx.models.model import Model
from dxonnx.models.outputs import Output
from dxonnx.models.own_gradients import own_graph
from dxonnx.models.preprocessing import Backend
from dxonnx.models.text_graph import TextGraph
from dxonnx.models.text_model import TextModel
from dxonnx.tasks.box_heads import BoxHead
from dxonnx.tasks.head import TorchHead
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


class TorchModel:
    """Gives the same scores as `model`, up to a constant a row, and gradients of them in stored units."""

    def __init__(self, model: Model, sample: tuple[Array, Extras], device: torch.device, trainable: bool = False):
        self.model = model
        self.name = model.name
        self.device = device
        vocabularies = model.preprocessor.vocabularies
        self._unchosen: list[str] = []
        """For a detector that chooses its boxes itself: the last tensors before it does."""
        self._texts = TextGraph(model, device, trainable) if isinstance(model, TextModel) else None
        own = self._texts.graph if self._texts else None if trainable else own_graph(model.file, device)
        self.graph = own or to_torch(self._source(), trainable=trainable, vocabularies=vocabularies).to(device)
        self._constants: dict[int, tuple[Array, Tensor]] = {}
        self._backend = Backend(self._constant, self._cast, torch.permute, lambda indexes, _: indexes)
        self.sample = sample
        self._batch_first = set(model.preprocessor.batch_axes.values()) == {0}
        self._heads = {
            output: self._head(output)
            for output in model.outputs
            if not output.gradient_blocker and (output.holds or output.spec.name in self.graph.output_names)
        }
        # A CPU convolution is compiled for each new batch size, which takes as long as dozens of small inputs.
        self._pads = device.type == "cpu" and not trainable and any("Conv" in node.op_type for node in self.graph.nodes)

    def _source(self) -> Path | onnx.ModelProto:
        """The graph to convert, cut off before any choice of boxes."""
        if not any(output.holds == "listed boxes" for output in self.model.outputs):
            return self.model.file.for_torch()
        proto = self.model.file.editable()
        self._unchosen = before_selection(proto)
        return proto

    def _head(self, output: Output) -> TorchHead:
        if output.holds == "listed boxes":
            return self._head_before_suppression(output)
        head = output.head.for_torch(self.graph.index, output.spec.name, self._constant)
        if not output.holds:
            return head
        queries = (output.shape or (1,))[0]

        def side_by_side(*members: Tensor) -> Tensor:
            return head.scores(torch.cat([each.unflatten(1, (queries, -1)) for each in members], dim=2).flatten(1))

        return TorchHead(head.source, side_by_side, beside=tuple(output.reads[1:]))

    def _head_before_suppression(self, output: Output) -> TorchHead:
        inputs, extras = self.sample
        live = self.graph.index.data
        names = [name for name in self._unchosen if name in live]
        with torch.enable_grad():
            tensors = self.graph.run(self._feed(self.tensor(inputs).requires_grad_(), extras), names)
        listed = output.head.scores(self.model.raw(inputs, extras, outputs=[output])[0], self.name)
        return anchors_head(dict(zip(names, tensors, strict=True)), listed, cast(BoxHead, output.head))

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
        feed = self.model.preprocessor(x, extras, self._backend)
        if self._batch_first:
            return list(feed.values())
        # The graph maps itself over a further axis in front, so each row is a batch of one in the file's own layout.
        axes = self.model.preprocessor.batch_axes.values()
        return [own if at is None else own.unsqueeze(1 + at) for own, at in zip(feed.values(), axes, strict=True)]

    def scores(self, x: Tensor, extras: Extras) -> Tensor:
        """`(batch, width)`, taken before any final softmax or sigmoid. An output without gradients gives zeros."""
        rows = len(x)
        if self._pads and not (extras or self._texts) and rows > 8 and (spare := -rows % (8 if rows < 64 else 16)):
            x = torch.cat([x, x[:spare].detach()])
        return self._scores(self._run(x, extras), len(x))[:rows]

    def rough_scores(self, x: Tensor, extras: Extras) -> Tensor:
        """`scores` in bfloat16, where that is faster. They show the way to a boundary, but not where it lies."""
        return self._bfloat16_scores(x, extras) if self._gains_from_bfloat16 else self.scores(x, extras)

    def _bfloat16_scores(self, x: Tensor, extras: Extras) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            tensors = self._run(x, extras)
        return self._scores(tensors, len(x))

    @cached_property
    def _gains_from_bfloat16(self) -> bool:
        is_able = self.device.type == "cpu" and not (self.graph.quantized or self._texts)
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
        """The tensors that the scores come from, and `others`, by name."""
        sources = (name for head in self._heads.values() for name in (head.source, *head.beside))
        names = list(dict.fromkeys([*sources, *others]))
        tensors = self._texts.run(x, names) if self._texts else self.graph.run(self._feed(x, extras), names)
        return dict(zip(names, tensors, strict=True))

    def _rows(self, output: Output, tensors: Mapping[str, Any], name: str, rows: int) -> Tensor:
        """`(rows, values)`. A graph of a fixed batch runs here with the real batch in front."""
        values = tensors[name] if output.item is None or name != output.spec.name else tensors[name][output.item]
        values = self.model.pool(name, values)
        if output.spec.name in self.model.file.constant_outputs and not self._texts:
            values = values.reshape(1, -1).expand(rows, -1)
        as_in_the_file = self.model.takes_any_batch and self._batch_first
        by_row: Tensor = output.by_row(values, rows) if as_in_the_file else values.reshape(rows, -1)
        return by_row

    def _scores(self, tensors: Mapping[str, Any], rows: int) -> Tensor:
        each = []
        for output in self.model.outputs:
            if head := self._heads.get(output):
                sources = (self._rows(output, tensors, name, rows).float() for name in (head.source, *head.beside))
                each.append(head.scores(*sources))
            else:
                each.append(torch.zeros(rows, output.width, device=self.device))
        return each[0] if len(each) == 1 else torch.cat(each, dim=1)

    @cached_property
    def layers(self) -> list[Layer]:
        inputs, extras = self.sample
        if self._texts:
            return self._texts.find_layers(self.tensor(inputs[0]))
        equal_rows = self._feed(self.tensor(inputs[[0, 0]]), {name: x[[0, 0]] for name, x in extras.items()})
        return find_layers(self.graph, equal_rows, self.model.outputs[0].spec.name)

    @cached_property
    def halves(self) -> list[str]:
        """The 16-bit tensors that follow from the input. Masks, which sit at the limit on purpose, are left out."""
        graph = self.graph
        outputs = (name for node in graph.nodes for name in node.outputs)
        names = [name for name in outputs if graph.element_type(name) == TensorProto.FLOAT16]
        if not names:
            return []
        x = self.tensor(self.sample[0]).requires_grad_()
        with torch.enable_grad():
            tensors = graph.run(self._feed(x, self.sample[1]), names)
        return [
            name
            for name, values in zip(names, tensors, strict=True)
            if values.requires_grad and values.shape[:1] == x.shape[:1] and values.abs().max() < _MASK_SIZE
        ]

    def largest_half(self, x: Tensor, extras: Extras) -> Tensor:
        """`(batch,)`: the size of the largest value in `halves`."""
        tensors = self.graph.run(self._feed(x, extras), self.halves)
        return torch.stack([values.reshape(len(x), -1).abs().amax(dim=1) for values in tensors]).amax(dim=0)

    @cached_property
    def cost(self) -> int:
        """Roughly the multiplications for one input."""
        return sum(layer.operations for layer in self.layers) + int(self.sample[0][0].size)

    @property
    def stiffness(self) -> float:
        """How much work it takes to move the top class's lead by one, to compare models of different scales."""
        return float((self.cost + _CALL_COST) ** 0.5 / max(self._trial[1] or 0.0, 1e-30))

    @property
    def is_flat(self) -> bool:
        """Whether its gradients are all zero, as behind a sign or a rounding, so that they lead nowhere."""
        return self._trial[1] == 0

    @cached_property
    def _trial(self) -> tuple[dict[Output, Tensor], float | None]:
        """One pass over the sample: the file's own outputs, and the mean slope of the lead if there is a gradient."""
        x = self.tensor(self.sample[0]).requires_grad_()
        checked = [each for output in self._heads for each in output.compared_in_torch]
        with torch.enable_grad():
            tensors = self._run(x, self.sample[1], [output.spec.name for output in checked])
            outputs = {each: self._rows(each, tensors, each.spec.name, len(x)).detach() for each in checked}
            scores = self._scores(tensors, len(x))
            if not scores.requires_grad:
                return outputs, None
            lead = scores.topk(2, dim=1).values.diff(dim=1) if scores.shape[1] > 1 else scores
            (gradient,) = torch.autograd.grad(lead.sum(), x, materialize_grads=True, retain_graph=True)
            if not gradient.any():
                # The two highest may be constants, beside others that aren't.
                (gradient,) = torch.autograd.grad(scores.square().sum(), x, materialize_grads=True)
        return outputs, float(gradient.nan_to_num().abs().mean())

    def activations(self, x: Tensor, extras: Extras, before: bool = False) -> Activations:
        """The scores and every layer. Pre-activations are kept only when `before` asks for them."""
        return self.activations_of(self.layers, x, extras, before)

    def activations_of(self, layers: Sequence[Layer], x: Tensor, extras: Extras, before: bool = False) -> Activations:
        names = [layer.tensor for layer in layers] + [layer.before for layer in layers if before]
        tensors = self._run(x, extras, names)
        return Activations(layers, tensors, self._scores(tensors, len(x)))

    def tensor(self, inputs: Array) -> Tensor:
        return torch.tensor(inputs, device=self.device).to(torch.promote_types(torch.float32, _kind(inputs)))

    def mismatch(self) -> str | None:
        """Why this form can't be trusted, if it differs from onnxruntime on the sample or has no gradient."""
        outputs, slope = self._trial
        if slope is None and not (self.model.preprocessor.vocabularies or self._texts):
            return "no gradient reaches its input"
        allowed = _HALF_TOLERANCE if self.model.file.has_halves or self.graph.has_halves else _FLOAT_TOLERANCE
        raws = self.model.raw(*self.sample, outputs=list(outputs)) if outputs else []
        for own, expected in zip(outputs.values(), raws, strict=True):
            error = self._error(own.cpu().double().numpy(), expected.astype(np.float64), expected.dtype.kind != "f")
            if not error <= (_QUANTIZED_TOLERANCE if self.graph.quantized else allowed):
                return f"its torch form differs from {self.model.runtime.name} by {error:.2%}"
        return None

    def _error(self, own: Array, expected: Array, labels: bool) -> float:
        """As a share of the output's spread. Single labels, and single values of a quantized model, may be far off."""
        finite = np.isfinite(expected)
        if not finite.any():
            return 0.0
        difference = np.abs(own.reshape(expected.shape) - expected)[finite]
        size = max(np.ptp(expected[finite]), np.abs(expected[finite]).max(), 1e-6)
        return float((difference.mean() if self.graph.quantized or labels else difference.max()) / size)


def _kind(inputs: Array) -> torch.dtype:
    return torch.float64 if inputs.dtype.itemsize == 8 else torch.float32


def load_torch_model(
    model: Model, sample: tuple[Array, Extras], device: torch.device
) -> tuple[TorchModel | None, list[str]]:
    """The checked torch model, or None with every reason why there is none."""
    blockers = [output.gradient_blocker for output in model.outputs]
    if all(blockers):
        return None, list(dict.fromkeys(map(str, blockers)))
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
