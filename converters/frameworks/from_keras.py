"""Keras 3 models, on the TensorFlow backend."""

from typing import Any

import keras
import tensorflow as tf

from dxonnx.converters.frameworks.exports import Export
from dxonnx.converters.frameworks.from_tensorflow import export_function
from dxonnx.converters.frameworks.job import Job
from dxonnx.converters.frameworks.originals.keras_models import load
from dxonnx.errors import ModelError


def export(source: Any, job: Job) -> Export:
    """Exports the model as it behaves at inference."""
    if keras.backend.backend() != "tensorflow":
        raise ModelError(
            f"Keras is running on {keras.backend.backend()}, and is exported from TensorFlow.",
            "Convert the .keras file with KERAS_BACKEND=tensorflow: any backend reads it.",
        )
    model = load(source, job)
    specs = [tf.TensorSpec((None, *spec.shape), spec.dtype, spec.name) for spec in model.inputs]
    return export_function(model, model.call, specs, job)
