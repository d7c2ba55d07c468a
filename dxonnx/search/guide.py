"""Coverage as the search sees it, for the neuron term of the objective and for `until_coverage`."""

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion
from dxonnx.criteria.meter import Meter
from dxonnx.inputs.seeds import Extras
from dxonnx.models.torch_model import TorchModel
from dxonnx.search.batch import Slots
from dxonnx.search.context import SearchContext


class Guide:
    def __init__(self, context: SearchContext) -> None:
        self.meter = Meter(context.measured, [context.criterion])
        self.weight = context.settings.lambda2 or 0.0

    def criterion(self, torch_model: TorchModel) -> Criterion | None:
        return self.meter.criteria.get(torch_model, [None])[0]

    @torch.no_grad()
    def aim(self, torch_model: TorchModel, slots: Slots, extras: Extras) -> None:
        """Gives each row targets in this model, which hold for the whole attempt."""
        if self.weight and (criterion := self.criterion(torch_model)):
            activations = torch_model.activations(slots["seeds"], extras, before=True)
            slots[f"targets of {torch_model.name}"] = criterion.choose(activations, slots.streams())

    def scores(self, torch_model: TorchModel, slots: Slots, x: Tensor, extras: Extras) -> tuple[Tensor, Tensor | float]:
        """The model's scores, and its weighted neuron term."""
        if not (self.weight and (criterion := self.criterion(torch_model))):
            return torch_model.scores(x, extras), 0.0
        activations = torch_model.activations(x, extras, before=True)
        return activations.scores, self.weight * criterion.term(activations, slots[f"targets of {torch_model.name}"])

    def covered(self) -> int:
        return sum(criterion.count() for criterion in self.meter.all())

    def least_share(self) -> float:
        return min(criterion.count() / max(len(criterion.covered), 1) for criterion in self.meter.all())
