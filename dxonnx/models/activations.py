"""Gives a model's neurons for a batch of inputs, worked out only as far as a criterion asks."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from dxonnx.models.layers import Layer


class Activations:
    """Holds a model's neurons on a batch.

    Each property is `(batch, neurons)` over all layers in order, averaged over space, and differentiable.
    """

    def __init__(self, layers: Sequence[Layer], tensors: Mapping[str, Tensor], scores: Tensor) -> None:
        self._layers = layers
        self._tensors = tensors
        self.scores = scores

    def values(self, layer: Layer, before: bool = False) -> Tensor:
        """Gives a layer's whole tensor, as `Layer.view` lays it out."""
        values = self._tensors[layer.before if before else layer.tensor]
        return layer.view(values.float(), len(self.scores), before)

    def settled(self) -> "Activations":
        """Keeps only `before`, which frees the layers' tensors, and gives itself."""
        self.before = self.before.detach()
        self._tensors = {}
        return self

    @cached_property
    def _means(self) -> list[Tensor]:
        return [self.values(layer).mean(dim=(1, 3)) for layer in self._layers]

    @cached_property
    def raw(self) -> Tensor:
        return torch.cat(self._means, dim=1)

    @cached_property
    def before(self) -> Tensor:
        """Gives the values that enter each activation."""
        return torch.cat([self.values(layer, before=True).mean(dim=(1, 3)) for layer in self._layers], dim=1)

    @cached_property
    def off(self) -> Tensor:
        """Marks the neurons that their activation holds at 0, as a ReLU does, and that so have no gradient."""
        return (self.raw == 0) & (self.before < 0)

    @cached_property
    def scaled(self) -> Tensor:
        """Gives each input's layer, scaled to [0, 1] by its own minimum and maximum.

        A layer of one value, or of equal ones, can't be scaled, and is clipped to [0, 1].
        """
        parts = []
        for layer, means in zip(self._layers, self._means, strict=True):
            values = self.values(layer)
            low = values.amin(dim=(1, 2, 3))[:, None]
            high = values.amax(dim=(1, 2, 3))[:, None]
            flat = high == low
            parts.append(torch.where(flat, means.clamp(0, 1), (means - low) / torch.where(flat, 1, high - low)))
        return torch.cat(parts, dim=1)
