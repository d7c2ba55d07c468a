"""What a model takes and gives, and how dxonnx sees it, as random inputs show."""

from collections.abc import Sequence

import numpy as np
import torch

from dxonnx.config import Config
from dxonnx.config.settings import ModelSettings
from dxonnx.errors import DxonnxError
from dxonnx.events import ignore
from dxonnx.inputs.features import observe
from dxonnx.inputs.form import InputSpec
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile, TensorSpec
from dxonnx.models import requirements
from dxonnx.models.model_set import fit_models
from dxonnx.models.torch_model import load_torch_model
from dxonnx.runs.records import Record
from dxonnx.runtimes import open_runtimes

_ROWS = 4
"""More than one, so that a model which mixes the rows of a batch shows it."""
_OPEN_IMAGE_SIDE = 64
"""For a side that the model leaves open: large enough for the usual five poolings."""
_OPEN_AXIS = 8


class TensorInfo(Record):
    name: str
    dtype: str
    shape: list[int | None] | None


class LayerInfo(Record):
    name: str
    neurons: int


class Inspection(Record):
    name: str
    sha256: str
    producer: str
    opsets: dict[str, int]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: dict[str, int]
    optimization: str
    output: str | None = None
    """How the scores would be read, as the config's `output` names it."""
    classes: int | None = None
    gradients: bool = False
    blocked_by: list[str]
    layers: list[LayerInfo]
    neurons: int = 0


def inspect_files(files: Sequence[ModelFile]) -> list[Inspection]:
    runtimes = open_runtimes(files, False, ignore)
    return [_inspect(file, runtime.setup.optimization) for file, runtime in zip(files, runtimes, strict=True)]


def _tensor_infos(specs: tuple[TensorSpec, ...]) -> list[TensorInfo]:
    return [TensorInfo.model_validate(vars(spec)) for spec in specs]


def _inspect(file: ModelFile, level: str) -> Inspection:
    found = Inspection(
        name=file.name,
        sha256=file.sha256,
        producer=file.producer,
        opsets=dict(file.opsets),
        inputs=_tensor_infos(file.inputs),
        outputs=_tensor_infos(file.outputs),
        operators=dict(file.operators),
        optimization=level,
        blocked_by=[],
        layers=[],
    )
    try:
        seeds = random_seeds(file)
        model_set = fit_models([file], [ModelSettings()], seeds, Config(), False, ignore)
    except DxonnxError as error:
        found.blocked_by = [f"it can't be tried without real seeds: {error.problem}"]
        return found
    torch_model, found.blocked_by = load_torch_model(
        model_set.models[0], (seeds.values, seeds.extras), torch.device("cpu")
    )
    found.output = model_set.models[0].head.kind
    found.classes = model_set.task.class_count or None
    found.gradients = bool(torch_model)
    found.layers = [
        LayerInfo(name=layer.name, neurons=layer.neurons) for layer in (torch_model.layers if torch_model else ())
    ]
    found.neurons = sum(layer.neurons for layer in found.layers)
    return found


def random_seeds(file: ModelFile, rows: int = _ROWS) -> Seeds:
    """Inputs that fit the model's declared shapes and types."""
    rng = np.random.default_rng(0)
    names = [str(row) for row in range(rows)]
    asked = requirements.requirements_of([file], [ModelSettings()], None)
    if columns := asked.feature_names:
        texts = {columns.index(name): known or ("",) for name, known in asked.text_features.items()}
        values = rng.random((rows, len(columns)))
        values[:, list(texts)] = 0
        return Seeds(
            InputSpec("table", (len(columns),), "float64", features=observe(values, columns, texts)), values, names
        )

    def draw(spec: TensorSpec) -> np.ndarray:
        open_size = _OPEN_IMAGE_SIDE if spec.layout else _OPEN_AXIS
        shape = (rows, *(size or open_size for size in spec.item_shape or ()))
        return (rng.random(shape) if "float" in spec.dtype else rng.integers(0, 2, shape)).astype(spec.dtype)

    spec = requirements.searched_input(file, None)
    extras = {other.name: draw(other) for other in file.inputs if other is not spec}
    if shape := requirements.image_shape(spec, ModelSettings()):
        size = (shape[0] or _OPEN_IMAGE_SIDE, shape[1] or _OPEN_IMAGE_SIDE, shape[2] or 3)
        return Seeds(
            InputSpec("image", size, "uint8", 0, 255, 1),
            rng.integers(0, 256, (rows, *size), np.uint8),
            names,
            None,
            extras,
        )
    values = draw(spec).astype(np.float32)
    values = values.reshape(rows, *values.shape[1:] or (1,))
    return Seeds(InputSpec("array", values.shape[1:], "float32", 0, 1), values, names, None, extras)
