"""One model under test, as its runtime runs it."""

import time
from typing import Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.models.preprocessing import Preprocessor
from dxonnx.runtimes.base import Runtime
from dxonnx.tasks.head import Head, PlainHead
from dxonnx.tasks.inference import choose_output

_VALUES_A_CALL = 2**18
_WIDE_ROWS_A_CALL = 32


def _as_matrix(output: Any, rows: int) -> Array:
    """`(rows, width)`, of whatever type the model gives."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return np.array([list(row.values()) for row in output])
    return np.asarray(output).reshape(rows, -1)


class Model:
    def __init__(
        self, file: ModelFile, runtime: Runtime, settings: ModelSettings, form: InputSpec, tensor: str | None
    ) -> None:
        self.file, self.name, self.runtime = file, file.name, runtime
        self.form, self.tensor = form, tensor
        self.output = choose_output(file, settings)
        self.head: Head = PlainHead()
        self.guessed = False
        self.seconds = 0.0
        """Spent in the runtime so far."""
        self.jitter = 0.0
        """How far a score may move with the batch that its input is in."""
        self.configure(settings)
        spec = self.preprocessor.spec
        self._fixed_batch = (spec.shape or (None,))[0] if spec.has_batch else 1
        # Dynamic quantization takes its scale from the whole batch.
        self.batch_sensitive = any(kind.startswith("DynamicQuantize") for kind in file.operators)

    def configure(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.preprocessor = Preprocessor(self.file, settings, self.form, self.tensor)

    def scores(self, inputs: Array, extras: Extras, alone: bool = False) -> Array:
        """`(batch, classes or outputs)` for stored inputs, as `Head.scores` defines them."""
        return self.head.scores(self.raw(inputs, extras, alone), self.name)

    def raw(self, inputs: Array, extras: Extras, alone: bool = False) -> Array:
        """The chosen output, `(batch, width)`."""
        # Images run best in batches that fit the cache. Wide rows meet large weights, best read once for many.
        least = _WIDE_ROWS_A_CALL if input_type(self.form).favours_large_batches else 2
        roomy = max(_VALUES_A_CALL // inputs[0].size, least)
        size = 1 if alone or self.batch_sensitive else self._fixed_batch or roomy
        parts = []
        for start in range(0, len(inputs), max(size, roomy) // size * size):
            rows = slice(start, start + max(size, roomy) // size * size)
            feed = self.preprocessor(inputs[rows], {name: values[rows] for name, values in extras.items()})
            count = len(inputs[rows])
            parts += [self._run({n: x[at : at + size] for n, x in feed.items()}) for at in range(0, count, size)]
        return np.concatenate(parts)

    def _run(self, feed: dict[str, Array]) -> Array:
        count = len(next(iter(feed.values())))
        rows = self._fixed_batch or count
        if rows > count:
            feed = {name: x[np.arange(rows) % count] for name, x in feed.items()}
        if not self.preprocessor.spec.has_batch:
            feed = {name: x[0] for name, x in feed.items()}
        started = time.perf_counter()
        (output,) = self.runtime.run([self.output.name], feed)
        self.seconds += time.perf_counter() - started
        try:
            return _as_matrix(output, rows)[:count]
        except ValueError as error:
            problem = f"The output {self.output.name!r} of {self.name} doesn't have a row for each input."
            raise ModelError(problem, "Name the scores with `output_name` in the config.") from error

    def try_batches(self, inputs: Array, extras: Extras) -> None:
        """Finds out whether the model takes batches, and how much they change its answers."""
        alone = self.raw(inputs, extras, alone=True)
        if self.batch_sensitive or self._fixed_batch == 1:
            return
        try:
            together = self.raw(inputs, extras)
        except ModelError:
            together = alone[:0]
        if together.shape != alone.shape:
            self._fixed_batch = 1
        elif alone.dtype.kind == "f":
            size = max(float(np.abs(np.nan_to_num(alone, posinf=0, neginf=0)).max()), 1.0)
            half = alone.dtype == np.float16 or any(spec.dtype == "float16" for spec in self.file.inputs)
            moved = np.nan_to_num(np.abs(together.astype(np.float64) - alone), posinf=0).max()
            self.batch_sensitive = bool(half or moved > 1e-4 * size)
            self.jitter = 2e-5 * size + 10 * float(moved)
