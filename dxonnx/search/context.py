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
from dxonnx.inputs.types import input_type
from dxonnx.models.model_set import ModelSet
from dxonnx.models.torch_model import TorchModel
from dxonnx.models.tree_model import TreeModel
from dxonnx.oracles.base import Oracle
from dxonnx.oracles.properties.base import Property
from dxonnx.oracles.properties.oracle import PropertyOracle
from dxonnx.tasks.base import Task

_CACHED_VALUES = 4_000_000
"""About what a CPU's last cache holds."""
_COPIES_OF_AN_INPUT = 4
"""A step holds the seed, the move, the input and its gradient."""
_GPU_BYTES_A_VALUE = 64
"""Activations and their gradients, with room for the libraries' work space."""
_MOST_COST_OF_A_CHEAP_ROW = 50_000_000
"""In a model of fewer multiplications, a step on a few rows costs little more than on one."""
_MOST_ROWS = {"cpu": 256, "cuda": 4096}


@dataclass(frozen=True)
class SearchContext:
    """The seeds, models, task, constraints and settings of a search. It doesn't change while that runs."""

    seeds: Seeds
    model_set: ModelSet
    torch_models: Sequence[TorchModel | None]
    """Each model's torch form, where it has one."""
    tree_models: Sequence[TreeModel | None]
    """Each model's trees, where it has any."""
    oracles: Sequence[Oracle]
    """One for all the constraints, or one for each."""
    constraints: Sequence[Constraint]
    unfit: Sequence[Array | None]
    """For each constraint, the indexes of the seeds that break its rules untouched."""
    settings: SearchSettings
    """With `steps`, `batch_size` and the lambdas filled in."""
    measured: Measured
    criterion: str
    """The one that guides."""
    device: torch.device

    @property
    def oracle(self) -> Oracle:
        """Gives the first oracle, for what all of a run's have in common."""
        return self.oracles[0]

    def oracle_of(self, constraint: Constraint) -> Oracle:
        """Gives the oracle that judges the inputs made under a constraint."""
        if not self.oracle.has_own_constraint:
            return self.oracle
        return self.oracles[[each.at(constraint.form.shape) for each in self.constraints].index(constraint)]

    @property
    def task(self) -> Task:
        """Gives the task that the oracle judges by."""
        return self.oracle.task

    @property
    def steps(self) -> int:
        """Gives the budget of steps for one seed under one constraint."""
        return self.settings.steps or 1

    @property
    def batch_size(self) -> int:
        """Gives the number of rows that a batch starts with."""
        return self.settings.batch_size or 1

    @property
    def properties(self) -> Sequence[Property]:
        """Gives each constraint's property, where the run tests properties."""
        return [oracle.tested for oracle in self.oracles if isinstance(oracle, PropertyOracle)]

    @property
    def seeks_largest_gap(self) -> bool:
        """Tells whether the size of the models' gap is the result, so that findings are to be made deeper."""
        return self.oracle.objective.seeks_largest_gap

    @cached_property
    def repeats(self) -> Array:
        """Tells for each seed whether an earlier one gives the models the same input."""
        return np.isin(np.arange(len(self.seeds)), self.seeds.distinct(), invert=True)

    @cached_property
    def with_gradients(self) -> list[int]:
        """Lists the indexes of the models that have useful gradients."""
        return [index for index, torch_model in enumerate(self.torch_models) if torch_model and not torch_model.is_flat]

    @cached_property
    def followed_models(self) -> list[int]:
        """Lists the models whose gradients may be followed: the target, or those that can stand in for it."""
        able = self.with_gradients
        return [index for index in able if index == self.task.target] or able

    @cached_property
    def has_cheap_rows(self) -> bool:
        """Tells whether the models are so small that a seed's tries are best run side by side."""
        return all(each.cost < _MOST_COST_OF_A_CHEAP_ROW for each in self.torch_models if each)

    def follows(self, constraint: Constraint) -> bool:
        """Tells whether the seeds' answers count in a verdict, and have to move with this constraint's pixels."""
        return constraint.moves_pixels and self.oracle.follows_pixels

    def torch_model(self, index: int) -> TorchModel:
        """Gives the torch form of a model that has one."""
        torch_model = self.torch_models[index]
        assert torch_model is not None
        return torch_model

    def extras(self, indexes: Array) -> Extras:
        """Gives the other tensors that the models take with the seeds at `indexes`."""
        names = {spec.name for model in self.model_set.models for spec in model.file.inputs}
        return {name: values[indexes] for name, values in self.seeds.extras.items() if name in names}

    def tensor(self, values: Array) -> Tensor:
        """Converts stored inputs to the search's device and working type."""
        return torch.from_numpy(values).to(self.device, working_dtype(self.seeds.form))

    def on_device(self, values: Array | Tensor) -> Tensor:
        """Moves values to the search's device, in their own type."""
        return torch.as_tensor(values).to(self.device)

    def stored(self, inputs: Tensor) -> Array:
        """Converts inputs back to an array of the seeds' stored type."""
        return np.asarray(inputs.detach().cpu().numpy(), self.seeds.form.dtype)


def batch_size_for(seeds: Seeds, torch_models: Sequence[TorchModel | None], device: torch.device) -> int:
    """Gives as many rows as keep a CPU's cache or a GPU's memory in use, and no more."""
    inner = max(
        (sum(layer.values for layer in torch_model.layers) for torch_model in torch_models if torch_model), default=0
    )
    values = _COPIES_OF_AN_INPUT * math.prod(seeds.form.shape) + inner
    if device.type == "cuda":
        rows = torch.cuda.mem_get_info(device)[0] // (values * _GPU_BYTES_A_VALUE)
        least = 1
    else:
        rows = _CACHED_VALUES // values
        least = 32 if input_type(seeds.form).favours_large_batches else 4
    power_of_two = 2 ** (max(rows, 1).bit_length() - 1)
    return int(min(max(power_of_two, least), _MOST_ROWS[device.type]))
