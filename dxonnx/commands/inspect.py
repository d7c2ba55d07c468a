"""`dxonnx.inspect` says what a model takes and gives, and how dxonnx sees it, as random inputs show."""

import torch
from pydantic import Field

from dxonnx.commands.arguments import grants_libraries
from dxonnx.config import Config
from dxonnx.config.settings import ModelSettings
from dxonnx.errors import DxonnxError
from dxonnx.events import ignore
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.libraries import Libraries
from dxonnx.model_files.reader import open_files
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.models.random_seeds import random_seeds
from dxonnx.models.relations import ModelRelation
from dxonnx.models.torch_model import load_torch_model
from dxonnx.models.tree_model import load_tree_model
from dxonnx.runs.records import Record, TaskInfo
from dxonnx.runs.stored_task import task_infos
from dxonnx.runtimes import open_runtimes
from dxonnx.runtimes.base import Runtime
from dxonnx.session import Models, Session, Sources

_ROWS = 4
"""More than one, so that a model which mixes the rows of a batch shows it."""


class TensorInfo(Record):
    """One input or output of a model. None is a free size."""

    name: str
    dtype: str
    shape: list[int | None] | None


class LayerInfo(Record):
    """One layer whose neurons coverage counts."""

    name: str
    neurons: int


class Inspection(Record):
    """What `dxonnx inspect --json` prints for one model."""

    name: str
    sha256: str
    producer: str
    opsets: dict[str, int]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: dict[str, int]
    optimization: str
    runtime: str
    precision: str
    output: str | None = None
    """How the scores would be read, as the config's `output` names it."""
    classes: int | None = None
    tasks: list[TaskInfo] = Field(default_factory=list)
    gradients: bool = False
    blocked_by: list[str]
    layers: list[LayerInfo]
    neurons: int = 0
    trees: int = 0
    leaves: int = 0


@grants_libraries
def inspect(models: Models, *, op_libraries: Libraries = None, allow_code: bool = False) -> list[Inspection]:
    """Gives each model's inputs, outputs and layers, and whether it has gradients, as random inputs show them."""
    return [_inspect(file) for file in open_files(models)]


def _tensor_infos(specs: tuple[TensorSpec, ...]) -> list[TensorInfo]:
    return [TensorInfo.model_validate(vars(spec)) for spec in specs]


def _outline(file: ModelFile, runtime: Runtime) -> Inspection:
    return Inspection(
        name=file.name,
        sha256=file.sha256,
        producer=file.producer,
        opsets=dict(file.opsets),
        inputs=_tensor_infos(file.inputs),
        outputs=_tensor_infos(file.outputs),
        operators=dict(file.operators),
        optimization=runtime.setup.optimization,
        runtime=runtime.name,
        precision=runtime.setup.precision,
        blocked_by=[],
        layers=[],
    )


def _inspect(file: ModelFile) -> Inspection:
    problem = None
    try:
        seeds = random_seeds(file, _ROWS)
        model_set = Session.open(
            Sources([file], seeds, settings=[ModelSettings()]), Config(), ignore, ModelRelation()
        ).model_set
    except DxonnxError as error:
        problem = error.problem
    if problem:
        # Out here, the error no longer keeps the first runtime and its weights alive.
        found = _outline(file, open_runtimes([file], False, ignore)[0])
        found.blocked_by = [f"it can't be tried without real seeds: {problem}"]
        return found
    found = _outline(file, model_set.models[0].runtime)
    torch_model, found.blocked_by = load_torch_model(
        model_set.models[0], (seeds.values, seeds.extras), torch.device("cpu")
    )
    found.outputs = _tensor_infos(model_set.models[0].file.outputs)
    found.output = model_set.models[0].head.kind
    found.tasks = task_infos(model_set.task)
    found.classes = model_set.task.class_count or None
    found.gradients = bool(torch_model)
    found.layers = [
        LayerInfo(name=layer.name, neurons=layer.neurons) for layer in (torch_model.layers if torch_model else ())
    ]
    found.neurons = sum(layer.neurons for layer in found.layers)
    if tree_model := load_tree_model(model_set.models[0], (seeds.values, seeds.extras)):
        found.trees = tree_model.count
        found.leaves = sum(ensemble.leaf_count for ensemble in tree_model.ensembles)
    return found
