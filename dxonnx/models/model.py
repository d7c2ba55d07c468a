"""One model under test: its preprocessing, its runtime, and the outputs that are compared."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.models.box_outputs import join_boxes
from dxonnx.models.outputs import Output
from dxonnx.models.pooling import EveryToken, before_pooling, pool, pooled_outputs
from dxonnx.models.preprocessing import Preprocessor
from dxonnx.models.requirements import image_shape
from dxonnx.runtimes.base import HALF_PRECISIONS, Runtime
from dxonnx.tasks.base import Task
from dxonnx.tasks.head import Head
from dxonnx.tasks.losses import Loss, Reference, loss_for

_VALUES_A_CALL = 2**18
_WIDE_ROWS_A_CALL = 32
_ROUNDING = 1e-4
"""As a share of an output's size: the most that the order of a float32 sum explains."""
_LEAST_JITTER = 2e-5
_JITTER_ALLOWANCE = 10
"""Other inputs may move this many times as far with their batch as the few that were tried."""


class Model:
    token_outputs: frozenset[str] = frozenset()
    """The outputs that have a row for each token of a text."""

    def __init__(
        self, file: ModelFile, runtime: Runtime, settings: ModelSettings, form: InputSpec, tensor: str | None
    ) -> None:
        self.file = replace(file, has_halves=True) if runtime.setup.precision in HALF_PRECISIONS else file
        self.name = file.name
        self.runtime = runtime
        self.form = form
        self.tensor = tensor
        self.given = settings
        """Its settings before anything was worked out."""
        self.configure(settings)
        self.all_outputs: list[Output] = []
        """All that it gives, once `learn_outputs` has run."""
        self.outputs: list[Output] = []
        """Those that are compared, the main one first."""
        self._wholes: dict[Output, Output] = {}
        self.unpaired: list[str] = []
        """The outputs that another model has no match for."""
        self.guessed = False
        """Whether its preprocessing is a guess."""
        self.scale_choice: Literal["own", "apart"] | None = None
        """Set where dxonnx chose its scale. It is `apart` for a copy that works only at another than its original's."""
        self.other_scales: dict[str, dict[str, Any]] = {}
        """For an original whose scale dxonnx chose: the others that fit the seeds as well, by name."""
        self.alter_feed: Callable[[dict[str, Array]], dict[str, Array]] = dict
        """Changes the tensors on their way to the runtime, in an edit of a model."""
        self.seconds = 0.0
        """Spent in the runtime so far."""
        self.jitter = 0.0
        """How far a score may move with the batch that its input is in."""
        self.batch_effect = 0.0
        self.repeat_effect = 0.0
        """How far the outputs move in a batch, and when the model is asked twice, as a share of their size."""
        self._shares_an_input = None in self.preprocessor.batch_axes.values()
        """Whether an input has no batch axis, so that a call can't hold two seeds' values of it."""
        declared_batch = self.preprocessor.spec.batch_size or (1 if self._shares_an_input else None)
        self._fixed_batch = file.fixed_batch(declared_batch)
        self.declares_any_batch = not self._fixed_batch and self.preprocessor.spec.shape is not None
        self.batch_sensitive = self.scales_by_batch

    def configure(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.preprocessor = Preprocessor(self.file, settings, self.form, self.tensor)

    @property
    def pooled(self) -> list[str]:
        """The outputs whose tokens' vectors are pooled into one."""
        return pooled_outputs(self.file, self.settings)

    @property
    def scales_by_batch(self) -> bool:
        """Dynamic quantization takes its scale from the whole batch."""
        return any(kind.startswith("DynamicQuantize") for kind in self.file.operators)

    @property
    def takes_any_batch(self) -> bool:
        return not self._fixed_batch

    @property
    def is_random(self) -> bool:
        return self.repeat_effect > _ROUNDING

    @property
    def head(self) -> Head:
        """The main output's."""
        return self.outputs[0].head

    @property
    def output_size(self) -> int:
        """How many values the compared outputs have for one input."""
        return sum(output.size for output in self.outputs)

    @property
    def own_labels(self) -> list[Output]:
        """The labels that it gives beside the scores that are compared."""
        return [output for output in self.all_outputs if output.is_label and output not in self.outputs]

    def whole(self, output: Output) -> Output:
        """Gives one of its outputs with all of its values, also those that pooling or decoding leaves aside."""
        if output not in self._wholes:
            self._wholes[output] = EveryToken.of_pooled(output) if output.spec.name in self.pooled else output.whole
        return self._wholes[output]

    def scores(self, inputs: Array, extras: Extras, alone: bool = False) -> Array:
        """`(batch, width)` for stored inputs: each compared output's, as its head gives them, side by side."""
        # Call by call, since an output may be a hundred times the size of its scores.
        return np.concatenate([self.scores_of(part) for part in self._raw_parts(inputs, extras, alone, self.outputs)])

    def scores_of(self, raws: Sequence[Array]) -> Array:
        each = [output.head.scores(raw, self.name) for output, raw in zip(self.outputs, raws, strict=True)]
        return each[0] if len(each) == 1 else np.hstack(each)

    def raw(
        self, inputs: Array, extras: Extras, alone: bool = False, outputs: Sequence[Output] | None = None
    ) -> list[Array]:
        """`(batch, values)` for each of `outputs`, or of those that are compared."""
        parts = self._raw_parts(inputs, extras, alone, self.outputs if outputs is None else outputs)
        return [np.concatenate(own) for own in zip(*parts, strict=True)]

    def _raw_parts(
        self, inputs: Array, extras: Extras, alone: bool, outputs: Sequence[Output]
    ) -> Iterator[list[Array]]:
        for values, rows, count in self._calls(inputs, extras, outputs, alone or self.batch_sensitive):
            yield [output.matrix(output.pick(values), rows)[:count] for output in outputs]

    def _calls(
        self, inputs: Array, extras: Extras, outputs: Sequence[Output] | None, alone: bool
    ) -> Iterator[tuple[dict[str, Any], int, int]]:
        """For each call of the runtime: what it gave by name, the rows that it was fed, and how many were real."""
        names = [spec.name for spec in self.file.outputs]
        if outputs is not None:
            names = [name for each in outputs for name in each.reads]
        # Images run best in batches that fit the cache. Wide rows meet large weights, best read once for many.
        least = _WIDE_ROWS_A_CALL if input_type(self.form).favours_large_batches else 2
        roomy = max(_VALUES_A_CALL // inputs[0].size, least)
        size = 1 if alone or self._shares_an_input else self._fixed_batch or roomy
        prepared = max(size, roomy) // size * size
        for start in range(0, len(inputs), prepared):
            rows = slice(start, start + prepared)
            feed = self.preprocessor(inputs[rows], {name: values[rows] for name, values in extras.items()})
            for at in range(0, len(inputs[rows]), size):
                yield self._run(list(dict.fromkeys(names)), {name: x[at : at + size] for name, x in feed.items()})

    def _run(self, names: list[str], feed: dict[str, Array]) -> tuple[dict[str, Any], int, int]:
        values, rows, count = self._ask(names, feed)
        tokens = {before_pooling(name): values[name] for name in self.pooled if name in values}
        return {name: self.pool(name, value) for name, value in values.items()} | tokens, rows, count

    def pool(self, name: str, values: Any) -> Any:
        """One output as it is compared, from an array or a tensor."""
        return pool(values, self.settings.pooling) if name in self.pooled else values

    def _ask(self, names: list[str], feed: dict[str, Array]) -> tuple[dict[str, Any], int, int]:
        count = len(next(iter(feed.values())))
        rows = self._fixed_batch or count
        feed = self.alter_feed(self.as_called(feed))
        started = time.perf_counter()
        values = self.runtime.run(names, feed)
        self.seconds += time.perf_counter() - started
        return dict(zip(names, values, strict=True)), rows, count

    def as_called(self, feed: dict[str, Array]) -> dict[str, Array]:
        """Takes tensors that come batch first, and gives them as the runtime gets them."""
        count = len(next(iter(feed.values())))
        if self._fixed_batch and self._fixed_batch > count:
            feed = {name: x[np.arange(self._fixed_batch) % count] for name, x in feed.items()}
        return {name: _with_batch_at(self.preprocessor.batch_axes[name], x) for name, x in feed.items()}

    def declare_outputs(self, inputs: Array, extras: Extras) -> None:
        """Runs an original, whose file doesn't say what it gives, on one input."""
        if not self.file.outputs:
            self.file = self.file.with_outputs(self.runtime.outputs_on(self.feed_of(inputs, extras)))

    def running(self, file: ModelFile, runtime: Runtime) -> "Model":
        """An edit of this model, with all that is known of its inputs and outputs."""
        edit = copy.copy(self)
        edit.file = replace(file, has_halves=True) if runtime.setup.precision in HALF_PRECISIONS else file
        edit.name = file.name
        edit.runtime = runtime
        return edit

    def rescaled(self, scale: Mapping[str, Any]) -> "Model":
        """Gives the same model, fed at another scale."""
        other = copy.copy(self)
        other.configure(self.settings.model_copy(update={"divide": None, "mean": None, "std": None, **scale}))
        return other

    def feed_of(self, inputs: Array, extras: Extras) -> dict[str, Array]:
        """What the runtime is given for a batch of one stored input."""
        return self.as_called(self.tensors_of(inputs, extras))

    def tensors_of(self, inputs: Array, extras: Extras) -> dict[str, Array]:
        """Gives the model's tensors for a batch of one stored input, batch first."""
        return self.preprocessor(inputs, extras)

    def _axes(self) -> list[tuple[str, int, bool]]:
        """Gives each axis of a seed in the searched input: its name, its index, and whether it is free."""
        shape = self.preprocessor.spec.item_shape or ()
        if image_shape(self.preprocessor.spec, self.settings):
            first = int((self.settings.layout or self.preprocessor.spec.layout) == "nchw")
            return [(name, first + axis + 1, not shape[first + axis]) for axis, name in enumerate(("height", "width"))]
        if self.form.features:
            return []
        return [(f"length on axis {axis + 1}", axis + 1, not size) for axis, size in enumerate(shape)]

    def other_sizes(self, tensors: dict[str, Array]) -> list[tuple[str, list[list[int]]]]:
        """Gives each axis's name and, if it is free, the sizes to try. Each comes with others for want of it."""
        shape = tensors[self.preprocessor.spec.name].shape
        return [
            (name, [[2 * shape[axis]], [(3 * shape[axis] // 4) | 1, max(shape[axis] // 2, 1)]] if free else [])
            for name, axis, free in self._axes()
        ]

    def resized(self, tensors: dict[str, Array], index: int, size: int) -> dict[str, Array]:
        """Stretches one of the axes of `other_sizes`, in every input that has it, by repeating or dropping values."""
        searched = tensors[self.preprocessor.spec.name]
        axes = self._axes()
        if index >= len(axes) or not (axes[index][2] or self.file.original):
            raise ModelError(f"{self.name} takes only one size.", "Feed it that.")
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

    def unknown_tokens(self, inputs: Array) -> float:
        """Gives the share of the inputs' tokens that the model's tokenizer doesn't know."""
        return 0.0

    def loss_on(self, task: Task, output: Output, raw: Array) -> Loss:
        """Gives the measure of what a copy loses on one of its outputs, from that output on a sample of the seeds."""
        scores = output.head.scores(raw, self.name)
        may_be_logits = "logit" in output.name.lower() or output.spec.name in self.token_outputs
        finite = scores[~np.isnan(scores).any(axis=1)]
        is_list = bool(output.list_columns)
        size = self.preprocessor.frame.filled if self.preprocessor.frame else None
        return loss_for(
            Reference(task, output.head, finite, output.shape, output.is_float, may_be_logits, is_list, size)
        )

    def learn_outputs(self, inputs: Array, extras: Extras, task: str | None, earlier: Sequence[Output] = ()) -> None:
        """Finds out what the model gives, from a few inputs.

        `task` is the one that the config gives all outputs, and `earlier` has the outputs of the run's first model.
        """
        calls = [values for values, _, _ in self._calls(inputs, extras, None, alone=True)]
        self.all_outputs = []
        for spec in self.file.outputs:
            values = [call[spec.name] for call in calls]
            for output in Output.of(self.file, spec, values):
                output.learn_shape(values, 1 if spec.name in self.file.constant_outputs else self._fixed_batch or 1)
                self.all_outputs.append(output)
        if self.preprocessor.frame and task in (None, "detection"):
            free = [output for output in self.all_outputs if not self._is_set_apart(output)]
            self.all_outputs = join_boxes(self.all_outputs, free, calls, self._fixed_batch or 1, earlier)
        self.outputs = list(self.all_outputs)

    def _is_set_apart(self, output: Output) -> bool:
        """Whether the config has it compared alone, as something other than boxes, or not at all."""
        own = (self.settings.outputs or {}).get(output.name)
        if own and (own.ignore or own.task not in (None, "detection")):
            return True
        whole_list = len(self.all_outputs) == 1 and self.settings.output != "values"
        return self.settings.output_name == output.name and not whole_list

    def try_out(self, inputs: Array, extras: Extras) -> None:
        """Asks twice, and alone against in a batch: whether it takes batches, and what changes its answers."""
        alone = self.raw(inputs, extras, alone=True)
        self.repeat_effect = movement(alone, self.raw(inputs, extras, alone=True))[0]
        if self._fixed_batch == 1 or len(inputs) == 1:
            return
        together = self._together(inputs, extras, alone)
        if together is None:
            self._fixed_batch = 1
            for output in self.all_outputs:
                output.outer = 1
            return
        self.batch_effect, distance = movement(alone, together)
        self.batch_sensitive |= self.file.has_halves or self.batch_effect > _ROUNDING
        size = max((_size(raw) for raw in alone if raw.dtype.kind == "f"), default=0.0)
        self.jitter = _LEAST_JITTER * max(size, 1.0) + _JITTER_ALLOWANCE * distance

    def _together(self, inputs: Array, extras: Extras, alone: Sequence[Array]) -> list[Array] | None:
        """The outputs on the first batch of `inputs`. None for a model that takes no batches."""
        try:
            values, rows, count = next(self._calls(inputs, extras, self.outputs, alone=False))
            for output, own in zip(self.outputs, alone, strict=True):
                constant = output.spec.name in self.file.constant_outputs
                fits = constant or output.learn_batch_axis(output.pick(values), own[np.arange(rows) % count])
                if not fits and not self._fixed_batch:
                    return None
            return [output.matrix(output.pick(values), rows)[:count] for output in self.outputs]
        except ModelError:
            return None


def _with_batch_at(axis: int | None, batch: Array) -> Array:
    if axis is None:
        return batch[0, ...]
    return np.ascontiguousarray(np.moveaxis(batch, 0, axis)) if axis else batch


def _size(raw: Array) -> float:
    return float(np.abs(np.nan_to_num(raw, posinf=0, neginf=0)).max(initial=0))


def movement(first: Sequence[Array], second: Sequence[Array]) -> tuple[float, float]:
    """The largest difference on the rows that `second` has: as a share of its output's size, and as an amount."""
    share = distance = 0.0
    for before, after in zip(first, second, strict=True):
        before = before[: len(after)]
        if before.dtype.kind != "f":
            share = max(share, float((before != after).any()))
            continue
        with np.errstate(invalid="ignore"):
            moved = _size(after.astype(np.float64) - before)
        share = max(share, moved / (_size(before) or 1))
        distance = max(distance, moved)
    return share, distance
