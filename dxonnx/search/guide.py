"""Coverage as the search sees it, for the neuron term of the objective and for `until_coverage`."""

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion
from dxonnx.criteria.meter import Meter
from dxonnx.inputs.seeds import Extras
from dxonnx.models.torch_model import TorchModel
from dxonnx.search.context import SearchContext
from dxonnx.streams import Streams


class Guide:
    def __init__(self, context: SearchContext) -> None:
        self.meter = Meter(context.measured, [context.criterion])
        self.weight = context.settings.lambda2 or 0.0

    def criterion(self, torch_model: TorchModel) -> Criterion | None:
        return self.meter.criteria.get(torch_model, [None])[0]

    @torch.no_grad()
    def targets(self, torch_model: TorchModel, seeds: Tensor, extras: Extras, streams: Streams) -> Tensor | None:
        """For each row, uncovered cells of this model to aim at. None for a model that has no neurons."""
        criterion = self.criterion(torch_model)
        if criterion is None:
            return None
        return criterion.choose(torch_model.activations(seeds, extras, before=True), streams)

    def scores_and_term(
        self, torch_model: TorchModel, x: Tensor, extras: Extras, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The model's scores, and its weighted coverage term."""
        activations = torch_model.activations(x, extras, before=True)
        (criterion,) = self.meter.criteria[torch_model]
        return activations.scores, self.weight * criterion.term(activations, targets)

    def covered(self) -> int:
        return sum(criterion.count() for criterion in self.meter.all())

    def least_share(self) -> float:
        return min(criterion.count() / max(len(criterion.covered), 1) for criterion in self.meter.all())
