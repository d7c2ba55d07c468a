"""TensorFlow SavedModels, modules and functions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from dxonnx.converters.frameworks.job import Array, Job, blamed_on, in_batches_of
from dxonnx.converters.frameworks.originals.base import Original, named_outputs, precision_of
from dxonnx.converters.frameworks.samples import Spec
from dxonnx.errors import ModelError


class TensorFlowFunction(Original):
    """A SavedModel's serving signature, or any function of tensors."""

    framework = "tensorflow"

    def __init__(self, source: Any, job: Job) -> None:
        # A signature refers to its variables weakly: they die with the loaded model.
        self._owner = source
        self._function = _serving_signature(source, job) if hasattr(source, "signatures") else source
        self._structure = getattr(self._function, "structured_input_signature", None)
        if self._structure is None:
            declared = getattr(source, "input_signature", None) or getattr(source.__call__, "input_signature", None)
        else:
            declared = tf.nest.flatten(self._structure)
        self.declared = declared if declared and all(spec.shape.rank for spec in declared) else ()
        """The `tf.TensorSpec` of each input, where they are known."""
        self.inputs = [Spec(tuple(spec.shape[1:]), spec.dtype.name, spec.name) for spec in self.declared]
        self.precision = next((precision_of(s.dtype.name) for s in self.declared if s.dtype.is_floating), "f32")
        self.device = "cuda" if tf.config.list_logical_devices("GPU") else "cpu"

    def call(self, *tensors: Any) -> Any:
        if self._structure is None:
            return self._function(*tensors)
        positional, named = tf.nest.pack_sequence_as(self._structure, tensors)
        return self._function(*positional, **named)

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        names: list[str] = []

        def flat(batch: Sequence[Array]) -> list[Array]:
            # A function that declares nothing has float32 variables, and TensorFlow casts nothing unasked.
            narrowed = (x.astype(np.float32) if x.dtype.kind == "f" and not self.declared else x for x in batch)
            answers = self.call(*map(tf.constant, narrowed))
            named = named_outputs(dict(sorted(answers.items())) if isinstance(answers, dict) else answers)
            names[:] = named
            return [np.asarray(answer) for answer in named.values()]

        values = in_batches_of(self.declared[0].shape[0] if self.declared else None, flat)(list(feed.values()))
        return dict(zip(names, values, strict=True))

    def versions(self) -> dict[str, str]:
        return {self.framework: tf.__version__}


def load(source: Any, job: Job) -> TensorFlowFunction:
    """Loads a SavedModel folder, or wraps a live module or function."""
    if isinstance(source, Path):
        job.need_trust(source, "a SavedModel, a TensorFlow program")
        with blamed_on(f"{source} can't be loaded", "Give a whole folder from tf.saved_model.save."):
            source = tf.saved_model.load(str(source))
    return TensorFlowFunction(source, job)


def _serving_signature(loaded: Any, job: Job) -> Any:
    names = list(loaded.signatures)
    if "serving_default" not in names and len(names) != 1:
        raise ModelError(
            f"{job.name} has no serving_default signature. It has: {', '.join(names) or 'none'}.",
            "Save it with `signatures=`, or give module:factory, where the factory returns the function to export.",
        )
    return loaded.signatures["serving_default" if "serving_default" in names else names[0]]
