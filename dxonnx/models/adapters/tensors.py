"""Drives a model that takes its inputs as tensors: images, arrays and the rows of tables."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, rows_of
from dxonnx.inputs.sizes import by_size
from dxonnx.inputs.types import input_type
from dxonnx.models.adapters.base import ROUNDING, Adapter, Call, Feed, largest_value, matrices, movement, names_read_by
from dxonnx.models.outputs import Output
from dxonnx.models.pooling import before_pooling
from dxonnx.models.preprocessor import Preprocessor

if TYPE_CHECKING:
    import torch

    from dxonnx.models.torch_form import TorchForm

_VALUES_A_CALL = 2**18
_WIDE_ROWS_A_CALL = 32
_LEAST_JITTER = 2e-5
_JITTER_ALLOWANCE = 10
"""Other inputs may move this many times as far with their batch as the few that were tried."""


class TensorAdapter(Adapter):
    """Runs many inputs in one call, where the model allows that and it changes no answer."""

    def _configure(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.preprocessor = Preprocessor(self.file, settings, self.form, self.tensor)

    def tensors_of(self, inputs: Array, extras: Extras) -> Feed:
        return self.preprocessor(inputs, extras)

    def calls(self, inputs: Array, extras: Extras, names: list[str], alone: bool) -> Iterator[Call]:
        for batch in by_size(inputs, extras):
            yield from self._calls_at_one_size(*batch, names, alone)

    def _calls_at_one_size(self, inputs: Array, extras: Extras, names: list[str], alone: bool) -> Iterator[Call]:
        # Images run best in batches that fit the cache. Wide rows meet large weights, best read once for many.
        least = _WIDE_ROWS_A_CALL if input_type(self.form).favours_large_batches else 2
        roomy = max(_VALUES_A_CALL // inputs[0].size, least)
        size = 1 if alone or self._shares_an_input else self.fixed_batch or roomy
        prepared = max(size, roomy) // size * size
        for start in range(0, len(inputs), prepared):
            rows = slice(start, start + prepared)
            feed = self.preprocessor(*rows_of((inputs, extras), rows))
            for at in range(0, len(inputs[rows]), size):
                call = self._pooled_call(names, {name: x[at : at + size] for name, x in feed.items()})
                yield self._lengthened(call, inputs.shape[1:])

    def _pooled_call(self, names: list[str], feed: Feed) -> Call:
        call = self._ask(names, feed)
        for name in set(self.pooled).intersection(names):
            call.values[before_pooling(name)] = call.values[name]
            call.values[name] = self.pool(name, call.values[name])
        return call

    def _lengthened(self, call: Call, input_shape: tuple[int, ...]) -> Call:
        for name in filter(self.full_lengths.get, call.values):
            own = call.values[name].shape
            call.values[name] = full = self.at_full_length(name, call.values[name])
            kept = (length for length, most in zip(own, full.shape, strict=True) if most != 1)
            self.own_shapes[name, input_shape] = tuple(kept)
        return call

    def try_batch(
        self, inputs: Array, extras: Extras, outputs: Sequence[Output], alone: Sequence[Array]
    ) -> tuple[float, float]:
        together = self._first_batch(inputs, extras, outputs, alone)
        if together is None:
            self.fixed_batch = 1
            return 0.0, 0.0
        effect, distance = movement(alone, together)
        self.batch_sensitive |= self.file.has_halves or effect > ROUNDING
        size = max((largest_value(raw) for raw in alone if raw.dtype.kind == "f"), default=0.0)
        return effect, _LEAST_JITTER * max(size, 1.0) + _JITTER_ALLOWANCE * distance

    def _first_batch(
        self, inputs: Array, extras: Extras, outputs: Sequence[Output], alone: Sequence[Array]
    ) -> list[Array] | None:
        """Gives the outputs on the first batch of `inputs`, or None for a model that takes no batches."""
        try:
            call = next(self.calls(inputs, extras, names_read_by(outputs), alone=False))
            repeated = np.arange(call.rows) % call.real_rows
            for output, raw in zip(outputs, alone, strict=True):
                constant = output.spec.name in self.file.constant_outputs
                fits = constant or output.learn_batch_axis(output.pick(call.values), raw[repeated])
                if not fits and not self.fixed_batch:
                    return None
            return matrices(call, outputs)
        except ModelError:
            return None

    def torch_form(self, outputs: Sequence[Output], device: "torch.device", trainable: bool) -> "TorchForm":
        from dxonnx.models.torch_form import convert

        return convert(self.file, self.preprocessor, device, trainable, any(output.is_selected for output in outputs))
