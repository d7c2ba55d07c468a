"""A chain of nothing but conditions, such as `fog+jpeg`."""

from dxonnx.constraints.base import Witness
from dxonnx.constraints.chain import Chain
from dxonnx.constraints.conditions.base import Condition
from dxonnx.constraints.lazy import Tensor, torch
from dxonnx.inputs.form import Array


class CombinedConditions(Chain):
    """Its links share a scale, so its size is that of the most severe one."""

    unit = Condition.unit
    shrinks_unevenly = True

    def loosen(self) -> str:
        return "each condition's `max`"

    def measure(self, seeds: Tensor, moves: Tensor) -> Tensor:
        parts = zip(self.links, moves.split(self._widths, dim=1), strict=True)
        each = torch.stack([link.measure(seeds, part)[:, 0] for link, part in parts], dim=1)
        return torch.stack([each.amax(dim=1), each.sum(dim=1)], dim=1)

    def size(self, seed: Array, found: Array, witness: Witness) -> float:
        return float(max(claim["severity"] for claim in witness["links"]))
