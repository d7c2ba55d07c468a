"""All that a search works with, loaded once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dxonnx.config.settings import SearchSettings
from dxonnx.constraints.base import Constraint, working_dtype
from dxonnx.criteria.meter import Measured
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.models.gradients import TorchModel
from dxonnx.models.panel import Panel
from dxonnx.oracle import Oracle


@dataclass(frozen=True)
class Bench:
    seeds: Seeds
    panel: Panel
    twins: Sequence[TorchModel | None]
    """Each model's torch form, where it has one."""
    oracle: Oracle
    constraints: Sequence[Constraint]
    unfit: Sequence[Array | None]
    """For each constraint, the seeds that break its rules untouched."""
    settings: SearchSettings
    """With `steps`, `batch_size` and the lambdas filled in."""
    from_class: int | None
    measured: Measured
    criterion: str
    """The one that guides."""
    device: torch.device

    @property
    def steps(self) -> int:
        return self.settings.steps or 1

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size or 1

    @cached_property
    def movers(self) -> list[int]:
        """The models whose gradients may be followed: the target, or those that can stand in for it."""
        able = [place for place, twin in enumerate(self.twins) if twin is not None]
        return [self.oracle.target] if self.oracle.target in able else able  # type: ignore[list-item]

    def twin(self, place: int) -> TorchModel:
        twin = self.twins[place]
        assert twin is not None
        return twin

    def extras(self, indexes: Array) -> Extras:
        """The other tensors that the models take."""
        names = {port.name for model in self.panel.models for port in model.file.inputs}
        return {name: values[indexes] for name, values in self.seeds.extras.items() if name in names}

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.device, working_dtype(self.seeds.form))

    def stored(self, inputs: Tensor) -> Array:
        return np.asarray(inputs.detach().cpu().numpy(), self.seeds.form.dtype)


def batch_size_for(seeds: Seeds, twins: Sequence[TorchModel | None], device: torch.device) -> int:
    """As many rows as keep a CPU's cache or a GPU's memory in use, and no more."""
    inner = max((sum(layer.values for layer in twin.layers) for twin in twins if twin), default=0)
    values = 4 * math.prod(seeds.form.shape) + inner
    if device.type == "cuda":
        rows, least, most = torch.cuda.mem_get_info(device)[0] // (values * 64), 1, 4096
    else:
        rows, least, most = 4_000_000 // values, 32 if seeds.form.kind == "table" else 4, 256
    return int(min(max(2 ** (max(rows, 1).bit_length() - 1), least), most))
