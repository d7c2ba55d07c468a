"""Runs an original in its own framework."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

from dxonnx.errors import ModelError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.runtimes.base import Runtime, RuntimeSetup, failing_as


class FrameworkRuntime(Runtime):
    """Runs an original, and takes its `name` from the original's framework."""

    def __init__(self, file: ModelFile, gpu: bool) -> None:
        assert file.original is not None
        self._file = file
        self.name = file.original.framework
        device = "cuda" if gpu else file.options.device or file.original.device
        with failing_as(f"{file.name} can't be run on {device}", f"Leave out `{device}`."):
            self._original = file.original if device == file.original.device else file.original.moved_to(device)
        versions = self._original.versions()
        self.setup = RuntimeSetup(
            version=versions.pop(self.name),
            provider=device.upper(),
            precision=self._original.precision,
            on_gpu=device != "cpu",
            optimization="none",
            libraries=versions,
        )

    @classmethod
    def open(cls, files: Sequence[ModelFile], gpu: bool, on_event: Listener) -> list[Self]:
        return [cls(file, gpu) for file in files]

    def run(self, outputs: Sequence[str], feed: Mapping[str, Array]) -> list[Any]:
        answers = self._answers(feed, outputs)
        for name in (name for name in outputs if name not in answers):
            raise ModelError(f"{self._file.name} gives {name!r} on some inputs only.", "Have it always give the same.")
        return [answers[name] for name in outputs]

    def outputs_on(self, feed: Mapping[str, Array]) -> tuple[TensorSpec, ...]:
        return tuple(
            TensorSpec(name, "str" if value.dtype.kind in "OU" else value.dtype.name, (None, *value.shape[1:]))
            for name, value in self._answers(feed, None).items()
        )

    def _answers(self, feed: Mapping[str, Array], outputs: Sequence[str] | None) -> dict[str, Array]:
        shapes = " and ".join(dict.fromkeys(f"{x.dtype} {list(x.shape)}" for x in feed.values()))
        remedy = "Check that it takes such a batch, and gives arrays with a row for each input."
        # Users' code may change its input in place, and may print, where stdout is for the result alone.
        with failing_as(f"{self._file.name} fails on {shapes}", remedy), contextlib.redirect_stdout(sys.stderr):
            return self._original.run({spec.name: feed[spec.name].copy() for spec in self._file.inputs}, outputs)
