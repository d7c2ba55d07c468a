"""An adapter drives one kind of model: it feeds it, batches its calls, and gives its torch form."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.sizes import stretched
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.models.outputs import Output, selects_rows
from dxonnx.models.pooling import pool, pooled_outputs, side_by_side
from dxonnx.models.preprocessor import Preprocessor
from dxonnx.models.requirements import image_shape
from dxonnx.runtimes.base import HALF_PRECISIONS, Runtime

if TYPE_CHECKING:
    import torch

    from dxonnx.models.torch_form import TorchForm

Feed = dict[str, Array]

ROUNDING = 1e-4
"""As a share of an output's size: the most that the order of a float32 sum explains."""


class Call(NamedTuple):
    """Holds what one call of a runtime gave."""

    values: dict[str, Any]
    """By the output's name."""
    rows: int
    """How many rows the runtime was fed."""
    real_rows: int
    """How many of those were real, and not repeats that fill a fixed batch."""


class Adapter(ABC):
    """Brings stored inputs to one model's runtime, and its answers back, without knowing what they mean.

    The adapters are asked in the order of `ADAPTERS` whether they drive a model. One is ready to run once it is made.
    Importing it doesn't import torch.
    """

    has_graph = True
    """Whether the model is an ONNX graph, which declares its tensors and can be read and edited."""
    carries_state: ClassVar[bool] = False
    """Whether it carries the model's state through each input, and gives outputs with a row for each frame."""
    predicts_next: ClassVar[bool] = False
    """Whether its one output holds the logits of the token that follows a text."""
    token_outputs: frozenset[str] = frozenset()
    """The outputs that have a row for each token of a text."""
    full_lengths: Mapping[str, Mapping[int, int]] = {}
    """By output, each axis that follows the input's size, counted from the end, with its length at the largest."""
    settings: ModelSettings
    preprocessor: Preprocessor

    def __init__(
        self, file: ModelFile, runtime: Runtime, settings: ModelSettings, seeds: Seeds, tensor: str | None
    ) -> None:
        """`tensor` names the searched input, where the config does."""
        self.form = seeds.form
        self.tensor = tensor
        self.alter_feed: Callable[[Feed], Feed] = dict
        """Changes the tensors on their way to the runtime, in an edit of a model."""
        self.seconds = 0.0
        """The time spent in the runtime so far."""
        self.own_shapes: dict[tuple[str, tuple[int, ...]], tuple[int, ...]] = {}
        """For each output in `full_lengths` and each size of input that was run, its shape without axes of size 1."""
        self._attach(file, runtime)
        self._configure(settings)
        spec = self.preprocessor.spec
        # An input without a batch axis can't hold two seeds' values in one call.
        axes = self.preprocessor.batch_axes
        self._shares_an_input = any(axes[own.name] is None and own.constant is None for own in file.inputs)
        self.fixed_batch = file.fixed_batch(spec.batch_size or (1 if self._shares_an_input else None))
        """The one batch size that the model takes, if it takes no other."""
        self.declares_any_batch = not self.fixed_batch and spec.shape is not None
        self.batch_sensitive = self.scales_by_batch
        """Whether an input's answer depends on its batch, so that each is run alone."""
        self._learn_signature(*seeds.batch(np.array([0])))
        if seeds.form.smallest:
            self._learn_lengths(seeds, seeds.form.smallest)

    # What each kind of model has to say

    @classmethod
    def drives(cls, file: ModelFile, form: InputSpec) -> bool:
        """Tells whether this is the adapter for the model in `file`, on seeds of this form."""
        return True

    @abstractmethod
    def _configure(self, settings: ModelSettings) -> None:
        """Sets `settings` and `preprocessor`."""

    @abstractmethod
    def calls(self, inputs: Array, extras: Extras, names: list[str], alone: bool) -> Iterator[Call]:
        """Runs the model on stored inputs, for the outputs in `names`. With `alone`, no two share a call."""

    @abstractmethod
    def try_batch(
        self, inputs: Array, extras: Extras, outputs: Sequence[Output], alone: Sequence[Array]
    ) -> tuple[float, float]:
        """Runs inputs as one batch, learns how to batch from then on, and compares with their outputs `alone`.

        Gives how far the outputs moved as a share of their size, and how far a score may move with its batch.
        """

    @abstractmethod
    def tensors_of(self, inputs: Array, extras: Extras) -> Feed:
        """Gives the model's tensors for a batch of one stored input, batch first."""

    @abstractmethod
    def torch_form(self, outputs: Sequence[Output], device: "torch.device", trainable: bool) -> "TorchForm":
        """Gives the model in torch, as far as `outputs` need it. Raises `UnsupportedGraphError` if there is none."""

    # What it may say

    def _learn_signature(self, inputs: Array, extras: Extras) -> None:  # noqa: B027
        """Finds out, from one input, what the file doesn't declare."""

    def announce(self, given: ModelSettings, seeds: Seeds, on_event: Listener) -> None:  # noqa: B027
        """Tells the user what was chosen beyond the `given` settings, and what it does to the seeds."""

    @property
    def inputs(self) -> Sequence[TensorSpec]:
        """Gives the inputs that a caller has to think of, which those of a cache are not."""
        return self.file.inputs

    @property
    def outputs(self) -> Sequence[TensorSpec]:
        """Gives the outputs that hold the model's answers."""
        return self.file.outputs

    def to_learn_from(self, seeds: Seeds) -> Seeds:
        """Gives what stands in for the seeds while `diff` loads the model: less, where each seed is dear to run."""
        return seeds

    def unknown_share(self, inputs: Array) -> float:
        """Gives the share of the inputs' tokens that the model's tokenizer doesn't know."""
        return 0.0

    def raw_with_padding(self, inputs: Array, outputs: Sequence[Output]) -> list[Array] | None:
        """Gives `raw` with the inputs padded as in one batch, or None where there is no padding to try."""
        return None

    # What all share

    def _attach(self, file: ModelFile, runtime: Runtime) -> None:
        self.file = replace(file, has_halves=True) if runtime.setup.precision in HALF_PRECISIONS else file
        self.runtime = runtime

    def _learn_lengths(self, seeds: Seeds, smallest: tuple[int, ...]) -> None:
        """Sets `full_lengths`, by running seeds at the smallest size and at the largest.

        An output whose size also hangs on the values, as that of made speech does, has none.
        """
        if selects_rows(self.file):
            return
        names = [spec.name for spec in self.file.outputs]
        by_size = np.argsort([value.size for value in seeds.values], kind="stable")

        def shapes_at(size: tuple[int, ...], row: Array, backwards: bool = False) -> dict[str, tuple[int, ...]]:
            inputs, extras = seeds.batch(row)
            inputs = stretched(inputs, dict(enumerate(size, 1)))
            values = next(self.calls(inputs[:, ::-1] if backwards else inputs, extras, names, alone=True)).values
            return {name: x.shape for name, x in values.items() if isinstance(x, np.ndarray)}

        small, large = shapes_at(smallest, by_size[:1]), shapes_at(self.form.shape, by_size[-1:])
        again = shapes_at(self.form.shape, by_size[-1:], backwards=True) if small != large else large
        self.full_lengths = {
            name: {axis: most[axis] for axis in range(-len(most), 0) if small[name][axis] != most[axis]}
            for name, most in large.items()
            if len(small[name]) == len(most) and again[name] == most
        }

    def at_full_length(self, name: str, values: Any) -> Any:
        """Repeats an output's values until it has its shape at the largest size, so that a task sees one shape.

        That drops no value, and leaves a CTC line as it reads. A head that counts values is told their `own_shapes`.
        """
        return stretched(values, self.full_lengths.get(name, {}))

    def most_repeats(self, name: str) -> int:
        """Gives the most times that `at_full_length` repeats one of an output's values along an axis."""
        ratios = np.divide(self.form.shape, self.form.smallest or self.form.shape)
        return int(np.ceil(ratios.max())) if self.full_lengths.get(name) else 1

    def running(self, file: ModelFile, runtime: Runtime) -> Self:
        """Gives an adapter for an edit of the model, which has the same inputs and outputs."""
        other = copy.copy(self)
        other._attach(file, runtime)
        return other

    def with_settings(self, **changes: Any) -> Self:
        """Gives an adapter for the same model, with some of its settings changed."""
        other = copy.copy(self)
        other._configure(self.settings.model_copy(update=changes))
        return other

    @property
    def pooled(self) -> list[str]:
        """Names the outputs whose tokens' vectors are pooled into one."""
        return pooled_outputs(self.file, self.settings)

    def pool(self, name: str, values: Any) -> Any:
        """Gives one output as it is compared, from an array or a tensor."""
        how = self.settings.pooling
        return side_by_side(pool(values, how), how) if name in self.pooled else values

    @property
    def scales_by_batch(self) -> bool:
        """Tells whether the model is quantized dynamically, which takes its scales from the whole batch."""
        return any(kind.startswith("DynamicQuantize") for kind in self.file.operators)

    def raw_parts(self, inputs: Array, extras: Extras, outputs: Sequence[Output], alone: bool) -> Iterator[list[Array]]:
        """Yields, call by call, `(batch, values)` for each of `outputs`."""
        for call in self.calls(inputs, extras, names_read_by(outputs), alone or self.batch_sensitive):
            yield matrices(call, outputs)

    def _ask(self, names: list[str], feed: Feed) -> Call:
        count = len(next(iter(feed.values())))
        return Call(self.run(names, self.as_called(feed)), self.fixed_batch or count, count)

    def run(self, names: list[str], called: Feed) -> dict[str, Any]:
        """Calls the runtime once, with tensors that are laid out `as_called`."""
        feed = self.alter_feed(called)
        started = time.perf_counter()
        values = self.runtime.run(names, feed)
        self.seconds += time.perf_counter() - started
        return dict(zip(names, values, strict=True))

    def as_called(self, feed: Feed) -> Feed:
        """Takes tensors that come batch first, and gives them as the runtime gets them."""
        count = len(next(iter(feed.values())))
        if self.fixed_batch and self.fixed_batch > count:
            feed = {name: x[np.arange(self.fixed_batch) % count] for name, x in feed.items()}
        return {name: _with_batch_at(self.preprocessor.batch_axes[name], x) for name, x in feed.items()}

    def feed_of(self, inputs: Array, extras: Extras) -> Feed:
        """Gives what the runtime gets for a batch of one stored input."""
        return self.as_called(self.tensors_of(inputs, extras))

    def _axes(self) -> list[tuple[str, int, bool]]:
        """Gives each axis of a seed in the searched input: its name, its index, and whether it is free."""
        shape = self.preprocessor.spec.item_shape or ()
        if image_shape(self.preprocessor.spec, self.settings):
            first = int((self.settings.layout or self.preprocessor.spec.layout) == "nchw")
            return [(name, first + axis + 1, not shape[first + axis]) for axis, name in enumerate(("height", "width"))]
        if self.form.features:
            return []
        return [(f"length on axis {axis + 1}", axis + 1, not size) for axis, size in enumerate(shape)]

    def other_sizes(self, tensors: Feed) -> list[tuple[str, list[list[int]]]]:
        """Gives each axis's name and, if it is free, the sizes to try. Each size comes with its fallbacks."""
        shape = tensors[self.preprocessor.spec.name].shape
        return [
            (name, [[2 * shape[axis]], [(3 * shape[axis] // 4) | 1, max(shape[axis] // 2, 1)]] if free else [])
            for name, axis, free in self._axes()
        ]

    def resized(self, tensors: Feed, index: int, size: int) -> Feed:
        """Stretches one of the axes of `other_sizes`, in every input that has it, by repeating or dropping values."""
        searched = tensors[self.preprocessor.spec.name]
        axes = self._axes()
        if index >= len(axes) or (self.has_graph and not axes[index][2]):
            raise ModelError(f"{self.file.name} takes only one size.", "Feed it that.")
        length = searched.shape[axes[index][1]]
        free_before = sum(free for _, _, free in axes[:index])
        picked = np.arange(size) * length // size
        stretched = dict(tensors)
        for spec in self.file.inputs:
            declared = spec.shape_without(self.preprocessor.batch_axes[spec.name]) or ()
            free = [axis + 1 for axis, own in enumerate(declared) if own is None]
            for axis in [axes[index][1]] if spec is self.preprocessor.spec else free[free_before : free_before + 1]:
                if tensors[spec.name].shape[axis] == length and not spec.is_state:
                    stretched[spec.name] = tensors[spec.name].take(picked, axis)
        return stretched


def names_read_by(outputs: Sequence[Output]) -> list[str]:
    """Names the graph's outputs that `outputs` are made from."""
    return list(dict.fromkeys(name for output in outputs for name in output.reads))


def matrices(call: Call, outputs: Sequence[Output]) -> list[Array]:
    """Gives `(real rows, values)` for each of `outputs`."""
    return [output.matrix(output.pick(call.values), call.rows)[: call.real_rows] for output in outputs]


def joined(parts: Iterable[list[Array]]) -> list[Array]:
    """Joins the `matrices` of several calls, output by output."""
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def _with_batch_at(axis: int | None, batch: Array) -> Array:
    if axis is None:
        return batch[0, ...]
    return np.ascontiguousarray(np.moveaxis(batch, 0, axis)) if axis else batch


def largest_value(raw: Array) -> float:
    """Gives the size of the largest finite value."""
    return float(np.abs(np.nan_to_num(raw, posinf=0, neginf=0)).max(initial=0))


def movement(first: Sequence[Array], second: Sequence[Array]) -> tuple[float, float]:
    """Gives the largest difference on the rows that `second` has: as a share of its output, and as an amount."""
    share = distance = 0.0
    for before, after in zip(first, second, strict=True):
        before = before[: len(after)]
        if before.dtype.kind != "f":
            share = max(share, float((before != after).any()))
            continue
        with np.errstate(invalid="ignore"):
            moved = largest_value(after.astype(np.float64) - before)
        share = max(share, moved / (largest_value(before) or 1))
        distance = max(distance, moved)
    return share, distance
