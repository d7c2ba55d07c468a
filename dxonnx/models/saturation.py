"""Whether a quantized model's answers depend on int8 kernels that saturate."""

import copy
from dataclasses import replace

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.models.model import Model
from dxonnx.runtimes.cpu import int8_saturates
from dxonnx.runtimes.onnx_runtime import CPU, OnnxRuntime
from dxonnx.tasks.base import Task


def may_saturate(model: Model) -> bool:
    on_default_kernels = model.runtime.provider == CPU and model.file.options.int8 != "exact"
    return model.file.quantized and on_default_kernels and int8_saturates()


def with_exact_kernels(model: Model, on_event: Listener) -> Model | None:
    """The same model, fed and read the same way. None, with a warning, where onnxruntime can't run it so."""
    exact = copy.copy(model)
    exact.file = replace(model.file, options=replace(model.file.options, int8="exact"))
    try:
        exact.runtime = OnnxRuntime(exact.file, model.runtime.level)
    except ModelError as error:
        on_event(Caution(f"This CPU's int8 kernels can saturate, and the effect can't be measured. {error.problem}"))
        return None
    return exact


def exact_name(model: Model) -> str:
    """What to write for the model, to get the exact kernels."""
    options = model.file.options
    path = model.name.removesuffix(options.suffix) if model.file.path else "MODEL.onnx"
    return path + replace(options, int8="exact").suffix


def warn_of_saturated_seeds(
    model: Model, task: Task, inputs: Array, extras: Extras, scores: Array, on_event: Listener
) -> None:
    """`scores` are the model's own on `inputs`."""
    exact = with_exact_kernels(model, on_event) if may_saturate(model) else None
    if exact is None:
        return
    own = np.nan_to_num(scores)
    right = np.nan_to_num(exact.scores(inputs, extras))
    moved = int((~np.isclose(own, right)).any(axis=1).sum())
    if not moved:
        return
    effect = f"its outputs on {moved:,} of {len(inputs):,} sample seeds"
    effect += f", and its answer on {int(task.judge(np.stack([own, right], axis=1)).found.sum()):,}"
    problem = f"This CPU's int8 kernels saturate on {model.name}: exact ones change {effect}."
    on_event(Caution(f"{problem} To test the model and not the CPU, pass {exact_name(model)}."))
