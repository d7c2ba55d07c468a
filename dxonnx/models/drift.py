"""How far the layers of two near twins lie apart."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.models.gradients import TorchModel
from dxonnx.models.layers import Layer

Pairs = Sequence[tuple[Layer, Layer]]


def twin_layers(first: TorchModel, second: TorchModel) -> Pairs:
    """The weighted layers that match, by name or else in order. Empty for models of different shapes."""
    own, other = ([layer for layer in twin.layers if layer.weighted] for twin in (first, second))
    if sorted((x.neurons, x.values) for x in own) != sorted((x.neurons, x.values) for x in other):
        return []
    pairs = []
    for layer in own:
        alike = [x for x in other if (x.neurons, x.values) == (layer.neurons, layer.values)]
        named = [x for x in alike if x.node_name.removesuffix("_quant") == layer.node_name.removesuffix("_quant")]
        pairs.append((layer, (named or alike)[0]))
        other = [x for x in other if x is not pairs[-1][1]]
    # A layer that ends in a residual sum holds the shortcut's drift too, so it has to come after the shortcut.
    places = {name: place for place, node in enumerate(first.graph.nodes) for name in node.outputs}
    return sorted(pairs, key=lambda pair: places[pair[0].tensor])


@torch.no_grad()
def layer_drift(first: TorchModel, second: TorchModel, pairs: Pairs, inputs: Array, extras: Extras) -> Array:
    """`(batch, layers)`: 0 for layers that are equal up to scale and offset, and about 1.4 for unrelated ones."""
    ours, theirs = (twin.activations(twin.tensor(inputs), extras) for twin in (first, second))
    gaps = [(_standard(ours.values(a)) - _standard(theirs.values(b))).norm(dim=1) for a, b in pairs]
    return torch.stack(gaps, dim=1).nan_to_num(0, 0, 0).double().cpu().numpy()


def _standard(values: Tensor) -> Tensor:
    """A quantized layer may hold whole steps in place of the values that they stand for."""
    flat = values.transpose(1, 2).flatten(1)
    return torch.nn.functional.normalize(flat - flat.mean(dim=1, keepdim=True), dim=1)
