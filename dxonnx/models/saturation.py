"""Measures whether a quantized model's answers depend on int8 kernels that saturate."""

from dataclasses import replace

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.models.model import Model
from dxonnx.tasks.base import Task


def with_exact_kernels(model: Model, on_event: Listener) -> Model | None:
    """Gives the same model, fed and read the same way.

    None where its own kernels don't saturate, or it has no others.
    """
    try:
        runtime = model.runtime.with_exact_kernels()
    except ModelError as error:
        on_event(Caution(f"This CPU's int8 kernels can saturate, and the effect can't be measured. {error.problem}"))
        return None
    return None if runtime is None else model.running(model.file, runtime)


def exact_name(model: Model) -> str:
    """Gives what to write for the model, to get the exact kernels."""
    options = model.file.options
    path = model.name.removesuffix(options.suffix) if model.file.path else "MODEL.onnx"
    return path + replace(options, int8="exact").suffix


def warn_of_saturated_seeds(
    model: Model, task: Task, inputs: Array, extras: Extras, scores: Array, on_event: Listener
) -> None:
    """Warns where exact kernels would change a model's outputs. `scores` are the model's own on `inputs`."""
    exact = with_exact_kernels(model, on_event)
    if exact is None:
        return
    own = np.nan_to_num(scores)
    right = np.nan_to_num(exact.scores(inputs, extras))
    moved = int((~np.isclose(own, right)).any(axis=1).sum())
    if not moved:
        return
    effect = f"its outputs on {moved:,} of {len(inputs):,} sample seeds"
    effect += f", and its answer on {int(task.judge(np.stack([own, right], axis=1)).found.sum()):,}"
    problem = f"This CPU gets some of {model.name}'s int8 sums wrong, as they saturate. Exact ones change {effect}."
    on_event(Caution(f"{problem} To test the model and not the CPU, pass {exact_name(model)}."))
