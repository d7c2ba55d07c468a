"""Keras 3 models, on the TensorFlow backend."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from dxonnx.converters.frameworks.from_tensorflow import export_function
from dxonnx.converters.frameworks.job import Export, Job, blamed_on
from dxonnx.errors import ModelError


def export(source: Any, job: Job) -> Export:
    """Export the model as it behaves at inference."""
    if keras.backend.backend() != "tensorflow":
        raise ModelError(
            f"Keras is running on {keras.backend.backend()}, and is exported from TensorFlow.",
            "Convert the .keras file with KERAS_BACKEND=tensorflow: any backend reads it.",
        )
    model = _load(source, job) if isinstance(source, Path) else source
    if job.weights is not None:
        with blamed_on(f"{job.weights} can't be loaded into {job.name}", "Give this model's .weights.h5."):
            model.load_weights(job.weights)
    structure = _input_structure(model)
    specs = [tf.TensorSpec((None, *one.shape[1:]), one.dtype, one.name) for one in keras.tree.flatten(structure)]

    def call(*tensors: Any) -> Any:
        if specs:
            return model(keras.tree.pack_sequence_as(structure, tensors), training=False)
        return model(tensors[0] if len(tensors) == 1 else list(tensors), training=False)

    return export_function(call, specs, job)


def _input_structure(model: Any) -> Any:
    """The model's symbolic inputs, nested as it takes them. A subclassed model has none."""
    if isinstance(model, keras.Sequential):
        inputs = getattr(model, "inputs", [])
        return inputs[0] if len(inputs) == 1 else inputs
    return getattr(model, "input", [])


def _load(path: Path, job: Job) -> Any:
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
