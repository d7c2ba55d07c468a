"""A text model in torch: it runs each text alone, and says how much each character matters.

Characters have no gradient. What stands in for one is the length of the gradient at each token's embedding, shared
among the token's characters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
import torch
from torch import Tensor

from dxonnx.converters import to_torch
from dxonnx.graphs.graph import Graph
from dxonnx.inputs.seeds import Extras
from dxonnx.inputs.texts.codes import to_texts
from dxonnx.model_files.file import ModelFile
from dxonnx.models.layers import Layer, find_layers
from dxonnx.models.pooling import pool
from dxonnx.models.text_preprocessor import TextPreprocessor, TokenizedText
from dxonnx.models.torch_form import TorchForm

_PROBE = "dxonnx::embedding_probe"
_KEEPS_IDS = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_TO_FLOATS = ("DequantizeLinear", "Cast")


def _add_probe(model: onnx.ModelProto, ids: str) -> int | None:
    """Gives the model an input that is added to the tokens' embeddings. Returns their width, if it finds them."""
    graph = Graph.from_model(model)
    for lookup in graph.nodes_of_type("Gather"):
        table = graph.initializers.get(graph.source(lookup.input(0), _TO_FLOATS))
        if table is not None and len(table.dims) == 2 and graph.source(lookup.input(1), _KEEPS_IDS) == ids:
            break
    else:
        return None
    width = int(table.dims[1])
    last = next((user for user in graph.users[lookup.outputs[0]] if user.op_type in _TO_FLOATS), lookup)
    last.proto.output[0] = plain = f"{_PROBE}::plain"
    # The converter sorts the nodes.
    model.graph.node.append(onnx.helper.make_node("Add", [plain, _PROBE], [last.outputs[0]]))
    declared = next(value for value in model.graph.input if value.name == ids).type.tensor_type.shape.dim
    sizes = [size.dim_value or size.dim_param or None for size in declared] or [None, None]
    model.graph.input.append(onnx.helper.make_tensor_value_info(_PROBE, onnx.TensorProto.FLOAT, [*sizes, width]))
    return width


class _Probe(torch.autograd.Function):
    """Gives zeros `(1, tokens, width)`, through which a gradient's lengths flow back to one text's characters."""

    @staticmethod
    def forward(context: Any, characters: Tensor, spans: Sequence[tuple[int, int]], width: int) -> Tensor:
        context.spans = spans
        context.save_for_backward(characters)
        return torch.zeros(1, len(spans), width, device=characters.device)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        shares = torch.zeros_like(context.saved_tensors[0])
        for (start, end), length in zip(context.spans, gradients[0][0].norm(dim=1), strict=True):
            shares[start:end] += length / max(end - start, 1)
        return shares, None, None


class TextGraph(TorchForm):
    """The torch form of a text model, which takes characters and is differentiable in them."""

    runs_batches = False
    _preprocessor: TextPreprocessor

    def __init__(
        self,
        file: ModelFile,
        preprocessor: TextPreprocessor,
        token_rows: Mapping[str, int | None],
        pooling: Mapping[str, str | tuple[str, ...] | None],
        device: torch.device,
        trainable: bool,
    ) -> None:
        """`token_rows` has each output with a row for each token, and the rows to fill it to unless it is pooled.

        `pooling` has those that are to be pooled here, before any filling.
        """
        source = file.for_torch()
        proto = source if isinstance(source, onnx.ModelProto) else onnx.load(source, format="protobuf")
        self._width = _add_probe(proto, preprocessor.spec.name)
        super().__init__(to_torch(proto, trainable=trainable).to(device), preprocessor, device)
        self.has_numeric_input = False
        self._token_rows = token_rows
        self._pooling = pooling
        self._neurons: dict[str, tuple[int, bool]] = {}
        """For each tensor of a layer: its neurons, and whether they are its last axis."""

    def _token_feed(self, tokens: TokenizedText, characters: Tensor) -> list[Tensor]:
        feed = [torch.tensor(values, device=self.device) for values in tokens.feed.values()]
        if self._width is None:
            return feed
        return [*feed, _Probe.apply(characters, tokens.spans, self._width)]  # type: ignore[no-untyped-call]

    def find_layers(self, x: Tensor, extras: Extras, output: str) -> list[Layer]:
        """Finds the layers from one text, laid out as `run` gives their tensors."""
        characters = x[0]
        tokens = self._preprocessor.tokens(to_texts(characters[None].cpu().numpy())[0])
        # A generator's switches and its `cache_position` have no rows.
        equal_rows = [torch.cat([own, own]) if own.ndim > 1 else own for own in self._token_feed(tokens, characters)]

        def relaid(layer: Layer) -> Layer:
            for name, inner in zip((layer.tensor, layer.before), layer.inner, strict=True):
                self._neurons[name] = (layer.neurons, inner == 1)
            return replace(
                layer, inner=(1, 1), outer=1, axes=(-1, -1), alternative=layer.alternative and relaid(layer.alternative)
            )

        return [relaid(layer) for layer in find_layers(self.graph, equal_rows, output)]

    def run(self, x: Tensor, extras: Extras, names: Sequence[str]) -> tuple[Tensor, ...]:
        """Runs each text of a batch alone, and gives the tensors `names`.

        Tensors with a row for each token are filled to one length with each text's mean over its tokens. That leaves
        their means, minima and maxima as they are, which is all that pooling and coverage take.
        """
        rows = []
        for characters, text in zip(x, to_texts(x.detach().cpu().numpy()), strict=True):
            tokens = self._preprocessor.tokens(text)
            tensors = zip(names, self.graph.run(self._token_feed(tokens, characters), names), strict=True)
            rows.append([self._unpadded(name, values, tokens) for name, values in tensors])
        return tuple(self._joined(name, own) for name, own in zip(names, zip(*rows, strict=True), strict=True))

    def _unpadded(self, name: str, values: Tensor, tokens: TokenizedText) -> Tensor:
        """Gives one text's tensor as `(positions, values)`, without the padding's rows."""
        if name in self._token_rows:
            positions = values.reshape(len(tokens.real), -1)
        elif name in self._neurons:
            neurons, come_last = self._neurons[name]
            positions = values.reshape(-1, neurons) if come_last else values.reshape(neurons, -1).T
        else:
            # It may grow with the text, as the attention's scores do, and is then filled up too.
            return values.reshape(-1, 1)
        padded = len(positions) == len(tokens.real) and not tokens.real.all()
        real = positions[torch.from_numpy(tokens.real)].float() if padded else positions.float()
        return torch.atleast_2d(pool(real, self._pooling[name])) if name in self._pooling else real

    def _joined(self, name: str, rows: Sequence[Tensor]) -> Tensor:
        """Stacks the texts' tensors, each filled up with its mean or cut to one length."""
        length = self._token_rows.get(name) or max(map(len, rows))

        def filled(positions: Tensor) -> Tensor:
            if len(positions) >= length:
                return positions[:length]
            return torch.cat([positions, positions.mean(dim=0).expand(length - len(positions), -1)])

        return torch.stack([filled(positions) for positions in rows])
