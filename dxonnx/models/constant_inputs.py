"""Gives a model's inputs the values that `models.NAME.inputs` sets for every seed, such as a sample rate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dxonnx.config.settings import Constant, ModelSettings
from dxonnx.errors import ConfigError
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.text import some, suggest


def with_constant_inputs(files: Sequence[ModelFile], settings: Sequence[ModelSettings]) -> list[ModelFile]:
    """Gives the files with each such input's `constant` set. A name has to be an input of at least one model."""
    known = list(dict.fromkeys(spec.name for file in files for spec in file.inputs))
    for name in (name for own in settings for name in own.inputs or () if name not in known):
        problem = f"`inputs` sets {name!r}, which no model takes.{suggest(name, known)}"
        raise ConfigError(problem, f"The inputs: {some(known)}.")
    return [
        _with_constants(file, own.inputs) if own.inputs else file for file, own in zip(files, settings, strict=True)
    ]


def _with_constants(file: ModelFile, given: dict[str, Constant]) -> ModelFile:
    inputs = tuple(_set(file, spec, given[spec.name]) if spec.name in given else spec for spec in file.inputs)
    if all(spec.constant is not None or spec.is_state for spec in inputs):
        raise ConfigError(f"`inputs` leaves {file.name} no input for the seeds.", "Set only its other inputs.")
    return replace(file, inputs=inputs)


def _set(file: ModelFile, spec: TensorSpec, value: Constant) -> TensorSpec:
    values = np.atleast_1d(value)
    width = spec.shape[-1] if spec.shape else 1
    rounded = "float" not in spec.dtype and (values % 1).any()
    if spec.dtype == "str" or rounded or (spec.shape is not None and width and len(values) not in (1, width)):
        problem = f"{file.name} takes {spec}, which `inputs` can't set to {values.tolist()}."
        raise ConfigError(problem, "Give one number of that type, or one for each place along its last axis.")
    return replace(spec, constant=tuple(values.tolist()), is_state=False)
