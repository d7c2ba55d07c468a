"""Drives a model over a clip, frame by frame, and hands it its own state from each frame to the next."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError
from dxonnx.events import Listener, Note
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds, rows_of
from dxonnx.inputs.sizes import by_size
from dxonnx.model_files.file import ModelFile
from dxonnx.models.adapters.base import Adapter, Call, Feed, matrices
from dxonnx.models.adapters.tensors import TensorAdapter
from dxonnx.models.framing import Framing
from dxonnx.models.outputs import Output
from dxonnx.models.preprocessor import Preprocessor
from dxonnx.text import some

if TYPE_CHECKING:
    import torch

    from dxonnx.models.torch_form import TorchForm

_CLIPS_A_CALL = 64


def state_outputs(adapter: Adapter, feed: Feed) -> dict[str, str]:
    """Runs one feed, and pairs each state with an output that fits it: the likest in name, and else the first."""
    file = adapter.file
    fed = adapter.as_called(feed)
    given = adapter.run([spec.name for spec in file.outputs], fed)
    unused = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
    pairs = {}
    for spec in (spec for spec in file.inputs if spec.is_state):
        state = fed[spec.name]
        fitting = [name for name, value in unused.items() if value.shape == state.shape and value.dtype == state.dtype]
        fitting = fitting or [name for name, value in unused.items() if spec.takes(value)]
        if not fitting:
            raise ModelError(f"No output of {file.name} fits its state {spec.name!r}.", "Export it with its states.")
        pairs[spec.name] = max(fitting, key=lambda name: difflib.SequenceMatcher(None, spec.name, name).ratio())
        del unused[pairs[spec.name]]
    return pairs


def carried(
    adapter: Adapter, feeds: Iterable[Feed], names: Sequence[str], states: Mapping[str, str]
) -> Iterator[dict[str, Any]]:
    """Runs feeds in turn, each with the state that the one before left, and yields what each call gave."""
    asked = list(dict.fromkeys([*names, *states.values()]))
    state: Feed = {}
    for feed in feeds:
        given = adapter.run(asked, adapter.as_called(feed) | state)
        state = {name: given[output] for name, output in states.items()}
        yield given


class StreamAdapter(TensorAdapter):
    """Gives outputs with a row for each frame. A state is the model's own affair, and is not compared."""

    carries_state = True
    states: Mapping[str, str] = MappingProxyType({})
    """The output that hands each state on."""

    @classmethod
    def drives(cls, file: ModelFile, form: InputSpec) -> bool:
        return "context" in form.saved_as

    def _configure(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.framing = Framing.of(self.form)
        frame = replace(self.form, shape=(self.framing.width, *self.form.shape[1:]), smallest=None)
        self.preprocessor = Preprocessor(self.file, settings, frame, self.tensor)

    def _learn_signature(self, inputs: Array, extras: Extras) -> None:
        # A state of a fixed size allows no other batch, whatever the frames' input declares.
        axes = self.preprocessor.batch_axes
        sizes = (spec.shape[axes[spec.name] or 0] for spec in self.file.inputs if spec.is_state and spec.shape)
        self.fixed_batch = self.fixed_batch or next(filter(None, sizes), None)
        self.declares_any_batch &= not self.fixed_batch
        self.states = state_outputs(self, next(self._feeds(inputs, extras, 1)))
        answers = tuple(spec for spec in self.file.outputs if spec.name not in self.states.values())
        self.file = replace(self.file, outputs=answers or self.file.outputs)

    def announce(self, given: ModelSettings, seeds: Seeds, on_event: Listener) -> None:
        handed = [f"{output!r} to {name!r}" for name, output in self.states.items()]
        state = f"hands {some(handed)}" if handed else "has no state"
        on_event(Note(f"{self.file.name} is fed frames of {self.framing.frame:,} samples, and {state}."))

    def _feeds(self, inputs: Array, extras: Extras, count: int) -> Iterator[Feed]:
        """Yields the tensors of the clips' first `count` frames, with the first state in each."""
        samples = np.pad(np.nan_to_num(inputs), [(0, 0), self.framing.margins, *[(0, 0)] * (inputs.ndim - 2)])
        return (self.preprocessor(samples[:, self.framing.window(index)], extras) for index in range(count))

    def tensors_of(self, inputs: Array, extras: Extras) -> Feed:
        """Gives the tensors of the clip's middle frame, with the state that the model has by then."""
        *earlier, feed = self._feeds(inputs, extras, int(self.framing.counts(inputs)[0]) // 2 + 1)
        for given in carried(self, earlier if self.states else (), (), self.states):
            for name, output in self.states.items():
                axis = self.preprocessor.batch_axes[name]
                feed[name] = given[output][None] if axis is None else np.moveaxis(given[output], axis, 0)[: len(inputs)]
        return feed

    def other_sizes(self, tensors: Feed) -> list[tuple[str, list[list[int]]]]:
        """Gives none, since the frame's length is settled."""
        return []

    def calls(self, inputs: Array, extras: Extras, names: list[str], alone: bool) -> Iterator[Call]:
        return self._streamed(inputs, extras, dict.fromkeys(names), alone)

    def raw_parts(self, inputs: Array, extras: Extras, outputs: Sequence[Output], alone: bool) -> Iterator[list[Array]]:
        calls = self._streamed(inputs, extras, _paddings(outputs), alone or self.batch_sensitive)
        return (matrices(call, outputs) for call in calls)

    def _first_batch(
        self, inputs: Array, extras: Extras, outputs: Sequence[Output], alone: Sequence[Array]
    ) -> list[Array] | None:
        try:
            return matrices(next(self._streamed(inputs, extras, _paddings(outputs), alone=False)), outputs)
        except ModelError:
            return None

    def _streamed(
        self, inputs: Array, extras: Extras, paddings: Mapping[str, float | None], alone: bool
    ) -> Iterator[Call]:
        """Runs clips side by side, for the outputs that `paddings` names. Each is `(rows, frames, ...)`."""
        size = 1 if alone or self._shares_an_input else self.fixed_batch or _CLIPS_A_CALL
        batches = by_size(inputs, extras)
        parts = (rows_of(own, slice(at, at + size)) for own in batches for at in range(0, len(own[0]), size))
        for clips, others in parts:
            counts = self.framing.counts(clips)
            feeds = self._feeds(clips, others, counts.max())
            frames = list(carried(self, feeds, list(paddings), self.states))
            counts = np.resize(counts, self.fixed_batch or len(clips))
            values = {name: self._stacked([own[name] for own in frames], counts, x) for name, x in paddings.items()}
            yield Call(values, len(counts), len(clips))

    def _stacked(self, frames: Sequence[Any], counts: Array, padding: float | None) -> Array:
        """Joins one output's frames. Past a clip's end comes `padding`, or the mean, which adds no difference."""
        rows = len(counts)
        if len({np.shape(frame) for frame in frames}) > 1 or np.size(frames[0]) % rows or np.ndim(frames[0]) == 0:
            problem = f"An output of {self.file.name} has no values of one shape for each frame."
            raise ModelError(problem, "Export it with only its answers and its states.")
        shape = frames[0].shape[1:] if len(frames[0]) == rows else (frames[0].size // rows,)
        stacked = np.stack(frames).reshape(len(frames), rows, *shape)
        values = np.empty((rows, self.framing.most, *shape), stacked.dtype)
        for row, count in enumerate(counts):
            values[row, :count] = real = stacked[:count, row]
            values[row, count:] = real.mean(axis=0) if padding is None else padding
        return values

    def torch_form(self, outputs: Sequence[Output], device: "torch.device", trainable: bool) -> "TorchForm":
        from dxonnx.converters import to_torch
        from dxonnx.models.stream_graph import StreamGraph

        graph = to_torch(self.file.for_torch(), trainable=trainable).to(device)
        steps = (self.framing, self.states, _paddings(outputs))
        return StreamGraph(graph, self.preprocessor, device, *steps, any_batch=not self.fixed_batch)


def _paddings(outputs: Sequence[Output]) -> dict[str, float | None]:
    return {name: output.head.padding for output in outputs for name in output.reads}
