"""Measures how far the layers of a model and a near copy of it lie apart."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.models.layers import Layer
from dxonnx.models.torch_model import TorchModel

Pairs = Sequence[tuple[Layer, Layer]]


def paired_layers(first: TorchModel, second: TorchModel) -> Pairs:
    """Gives the weighted layers that match, by name or else in order. Empty for models of different shapes."""
    if len({(each.model.file.tokenizer, each.model.settings.max_tokens) for each in (first, second)}) > 1:
        return []
    own, other = ([layer for layer in torch_model.layers if layer.weighted] for torch_model in (first, second))
    if sorted((x.neurons, x.values) for x in own) != sorted((x.neurons, x.values) for x in other):
        return []
    # Names go first, so that a layer which was renamed can't take the partner of one that wasn't.
    partners: dict[str, Layer] = {}
    for by_name in (True, False):
        for layer in (x for x in own if x.name not in partners):
            alike = [x for x in other if (x.neurons, x.values) == (layer.neurons, layer.values)]
            alike = [x for x in alike if not by_name or _plain_name(x) == _plain_name(layer)]
            if alike:
                partners[layer.name] = alike[0]
                other = [x for x in other if x is not alike[0]]
    pairs = [_at_the_same_place(layer, partners[layer.name]) for layer in own]
    # A layer that ends in a residual sum holds the shortcut's drift too, so it has to come after the shortcut.
    indexes = {name: index for index, node in enumerate(first.graph.nodes) for name in node.outputs}
    return sorted(pairs, key=lambda pair: indexes[pair[0].tensor])


def _plain_name(layer: Layer) -> str:
    return layer.node_name.removesuffix("_quant")


def _at_the_same_place(own: Layer, other: Layer) -> tuple[Layer, Layer]:
    """Finds the layers of two models that can be compared.

    Two files may give a residual sum to different branches, or one may hide the activation after it.
    """
    if own.summed == other.summed:
        return own, other
    if other.alternative:
        return own, other.alternative
    return own.alternative or own, other


@torch.no_grad()
def layer_drift(first: TorchModel, second: TorchModel, pairs: Pairs, inputs: Array, extras: Extras) -> Array:
    """Gives `(batch, layers)`: 0 for layers that are equal up to scale and offset, and about 1.4 for unrelated ones."""
    ours = first.activations_of([own for own, _ in pairs], first.tensor(inputs), extras)
    theirs = second.activations_of([other for _, other in pairs], second.tensor(inputs), extras)
    gaps = [(_standard(ours.values(a)) - _standard(theirs.values(b))).norm(dim=1) for a, b in pairs]
    return torch.stack(gaps, dim=1).nan_to_num(0, 0, 0).double().cpu().numpy()


def _standard(values: Tensor) -> Tensor:
    """Standardises a layer's values.

    A quantized layer may hold whole steps in place of the values that they stand for.
    """
    flat = values.transpose(1, 2).flatten(1)
    return torch.nn.functional.normalize(flat - flat.mean(dim=1, keepdim=True), dim=1)
