"""Coverage as the search sees it, for the neuron term of the objective and for `until_coverage`."""

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion
from dxonnx.criteria.meter import Meter
from dxonnx.inputs.seeds import Extras
from dxonnx.models.gradients import TorchModel
from dxonnx.search.bench import Bench
from dxonnx.search.slots import Slots


class Guide:
    def __init__(self, bench: Bench) -> None:
        self.meter = Meter(bench.measured, [bench.criterion])
        self.weight = bench.settings.lambda2 or 0.0

    def criterion(self, twin: TorchModel) -> Criterion | None:
        return self.meter.criteria.get(twin, [None])[0]

    @torch.no_grad()
    def aim(self, twin: TorchModel, slots: Slots, extras: Extras) -> None:
        """Gives each row targets in this model, which hold for the whole attempt."""
        if self.weight and (criterion := self.criterion(twin)):
            activations = twin.activations(slots["seeds"], extras, before=True)
            slots[f"targets of {twin.name}"] = criterion.choose(activations, slots.streams())

    def scores(self, twin: TorchModel, slots: Slots, x: Tensor, extras: Extras) -> tuple[Tensor, Tensor | float]:
        """The model's scores, and its weighted neuron term."""
        if not (self.weight and (criterion := self.criterion(twin))):
            return twin.scores(x, extras), 0.0
        activations = twin.activations(x, extras, before=True)
        return activations.scores, self.weight * criterion.term(activations, slots[f"targets of {twin.name}"])

    def covered(self) -> int:
        return sum(criterion.count() for criterion in self.meter.all())

    def least_share(self) -> float:
        return min(criterion.count() / max(len(criterion.covered), 1) for criterion in self.meter.all())
