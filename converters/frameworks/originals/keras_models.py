"""Keras 3 models, on any backend."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from dxonnx.converters.frameworks.job import Array, Job, blamed_on
from dxonnx.converters.frameworks.originals.base import Original, named_outputs, precision_of
from dxonnx.converters.frameworks.samples import Spec


class KerasModel(Original):
    """A Keras model as an original."""

    framework = "keras"

    def __init__(self, model: Any) -> None:
        self._model = model
        self._structure = _input_structure(model)
        self.inputs = [Spec(tuple(one.shape[1:]), one.dtype, one.name) for one in keras.tree.flatten(self._structure)]
        self.precision = precision_of(model.compute_dtype)
        places = [str(getattr(weight.value, "device", "")).lower() for weight in model.weights[:1]]
        self.device = "cuda" if any("gpu" in place or "cuda" in place for place in places) else "cpu"

    def call(self, *tensors: Any) -> Any:
        """Runs the model as it behaves at inference, on a tensor for each input."""
        if self.inputs:
            return self._model(keras.tree.pack_sequence_as(self._structure, tensors), training=False)
        return self._model(tensors[0] if len(tensors) == 1 else list(tensors), training=False)

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        answers = named_outputs(self.call(*map(keras.ops.convert_to_tensor, feed.values())))
        return {name: keras.ops.convert_to_numpy(answer) for name, answer in answers.items()}

    def versions(self) -> dict[str, str]:
        backend = keras.backend.backend()
        return {self.framework: keras.__version__, backend: str(importlib.import_module(backend).__version__)}

    def contents(self) -> bytes:
        layers = " ".join(type(layer).__name__ for layer in self._model.layers)
        return b"".join([layers.encode(), *(weight.tobytes() for weight in self._model.get_weights())])


def load(source: Any, job: Job) -> KerasModel:
    """Loads a live Keras model or a file of one, with any weights that the job names."""
    model = _read(source, job) if isinstance(source, Path) else source
    if job.weights is not None:
        with blamed_on(f"{job.weights} can't be loaded into {job.name}", "Give this model's .weights.h5."):
            model.load_weights(job.weights)
    return KerasModel(model)


def _input_structure(model: Any) -> Any:
    """Gives the model's symbolic inputs, nested as it takes them. A subclassed model has none."""
    if isinstance(model, keras.Sequential):
        inputs = getattr(model, "inputs", [])
        return inputs[0] if len(inputs) == 1 else inputs
    return getattr(model, "input", [])


def _read(path: Path, job: Job) -> Any:
    if path.suffix.lower() != ".keras":
        # Keras's safe mode was made for .keras, and many releases ignore it for the older format.
        job.need_trust(path, "in Keras's old HDF5 format")
    remedy = "Give a file from model.save. For custom layers, give module:factory with --weights."
    with blamed_on(f"{path} can't be loaded", remedy):
        try:
            return keras.saving.load_model(path, compile=False, safe_mode=not job.allow_code)
        except (ValueError, TypeError) as error:
            if "safe_mode" in str(error) or "unsafe_deserialization" in str(error):
                job.need_trust(path, "a Keras model with Python code inside")
            raise
