"""A `Model` is one model under test: the adapter that drives it, and the outputs that are compared."""

import copy
import hashlib
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Sample
from dxonnx.inputs.sizes import at_one_size, runs_of_one_size
from dxonnx.model_files.file import ModelFile
from dxonnx.models.adapters.base import ROUNDING, Adapter, joined, movement
from dxonnx.models.box_outputs import join_boxes
from dxonnx.models.outputs import Output
from dxonnx.models.pooling import EveryToken
from dxonnx.models.preprocessor import Preprocessor
from dxonnx.runtimes.base import Runtime
from dxonnx.tasks.base import Task
from dxonnx.tasks.head import Head
from dxonnx.tasks.losses import Loss, Reference, loss_for

NO_SCALE = {"divide": None, "mean": None, "std": None}
"""The settings that make up an input scale, left open."""
_MOST_KEPT_VALUES = 250_000
"""Of its outputs on a sample, at one scale."""


class Model:
    """Gives a model's raw outputs and scores for stored inputs."""

    def __init__(
        self, adapter: Adapter, given: ModelSettings, sample: Sample, task: str | None, earlier: Sequence[Output] = ()
    ) -> None:
        """Finds out what the model gives, from the few inputs in `sample`.

        `task` is the one that the config gives all outputs, and `earlier` has the outputs of the run's first model.
        """
        self.adapter = adapter
        self.given = given
        """Its settings before anything was worked out."""
        self.all_outputs = self._find_outputs(sample, task, earlier)
        self.outputs = list(self.all_outputs)
        """Those that are compared, the main one first."""
        self._wholes: dict[Output, Output] = {}
        self._kept: dict[Hashable, list[Array]] = {}
        """Shared with its rescaled copies."""
        self.unpaired: list[str] = []
        """The outputs that another model has no match for."""
        self.guessed = False
        """Whether its preprocessing is a guess."""
        self.scale_choice: Literal["own", "apart"] | None = None
        """Set where dxonnx chose its scale. It is `apart` for a copy that works only at another than its original's."""
        self.other_scales: dict[str, dict[str, Any]] = {}
        """For an original whose scale dxonnx chose: the others that fit the seeds as well, by name."""
        self.jitter = 0.0
        """How far a score may move with the batch that its input is in."""
        self.batch_effect = 0.0
        self.repeat_effect = 0.0
        """How far the outputs move in a batch, and when the model is asked twice, as a share of their size."""

    @property
    def file(self) -> ModelFile:
        return self.adapter.file

    @property
    def name(self) -> str:
        return self.adapter.file.name

    @property
    def runtime(self) -> Runtime:
        return self.adapter.runtime

    @property
    def settings(self) -> ModelSettings:
        return self.adapter.settings

    @property
    def preprocessor(self) -> Preprocessor:
        return self.adapter.preprocessor

    @property
    def is_random(self) -> bool:
        return self.repeat_effect > ROUNDING

    @property
    def head(self) -> Head:
        """Gives the main output's head."""
        return self.outputs[0].head

    @property
    def output_size(self) -> int:
        """Counts how many values the compared outputs have for one input."""
        return sum(output.size for output in self.outputs)

    @property
    def own_labels(self) -> list[Output]:
        """Gives the labels that it gives beside the scores that are compared."""
        return [output for output in self.all_outputs if output.is_label and output not in self.outputs]

    def whole(self, output: Output) -> Output:
        """Gives one of its outputs with all of its values, also those that pooling or decoding leaves aside."""
        if output not in self._wholes:
            is_pooled = output.spec.name in self.adapter.pooled
            self._wholes[output] = EveryToken.of_pooled(output, self.settings.pooling) if is_pooled else output.whole
        return self._wholes[output]

    def scores(self, inputs: Array, extras: Extras, alone: bool = False) -> Array:
        """Gives `(batch, width)` for stored inputs: the scores of each compared output, side by side."""
        # Call by call, since an output may be a hundred times the size of its scores.
        parts = self.adapter.raw_parts(inputs, extras, self.outputs, alone)
        scores = []
        done = 0
        for part in parts:
            scores.append(self.scores_of(part, inputs[done:]))
            done += len(part[0])
        return np.concatenate(scores)

    def scores_of(self, raws: Sequence[Array], inputs: Array) -> Array:
        """Gives `scores` from the compared outputs' raw values on the first of `inputs`."""
        each = [self.output_scores(output, raw, inputs) for output, raw in zip(self.outputs, raws, strict=True)]
        return each[0] if len(each) == 1 else np.hstack(each)

    def output_scores(self, output: Output, raw: Array, inputs: Array) -> Array:
        """Gives one output's scores from its raw values on the first of `inputs`, each read at its own size."""
        if not self.adapter.form.ragged:
            return output.head.scores(raw, self.name)
        parts = []
        for rows in runs_of_one_size(inputs[: len(raw)]):
            size = inputs[rows.start].shape
            head = output.head.in_frame(self.preprocessor.at(size).frame)
            own = self.adapter.own_shapes.get((output.spec.name, size))
            parts.append(head.scores_at(raw[rows], self.name, own) if own else head.scores(raw[rows], self.name))
        return np.concatenate(parts)

    def raw(
        self, inputs: Array, extras: Extras, alone: bool = False, outputs: Sequence[Output] | None = None
    ) -> list[Array]:
        """Gives `(batch, values)` for each of `outputs`, or of those that are compared."""
        return joined(self.adapter.raw_parts(inputs, extras, self.outputs if outputs is None else outputs, alone))

    def keeps(self, sample: Sample) -> bool:
        """Tells whether `raw_on_sample` keeps its outputs on these inputs, which it does only where they are small."""
        inputs, extras = sample
        return not extras and inputs.dtype != object and len(inputs) * self.output_size <= _MOST_KEPT_VALUES

    def raw_on_sample(self, sample: Sample) -> list[Array]:
        """Gives `raw`, and asks only once at each scale: the choice of one, the load and the doubts all want it."""
        if not self.keeps(sample):
            return self.raw(*sample)
        scale = self.settings.model_dump_json(include={*NO_SCALE, "channels"})
        digest = hashlib.sha256(sample[0].tobytes()).digest()
        key = scale, self.adapter.alter_feed, tuple(self.outputs), sample[0].shape, digest
        if key not in self._kept:
            self._kept[key] = self.raw(*sample)
        return self._kept[key]

    def configure(self, **changes: Any) -> None:
        """Changes some of its settings."""
        self.adapter = self.adapter.with_settings(**changes)

    def running(self, file: ModelFile, runtime: Runtime) -> "Model":
        """Gives an edit of this model, with all that is known of its inputs and outputs."""
        edit = copy.copy(self)
        edit.adapter = self.adapter.running(file, runtime)
        edit._kept = {}
        return edit

    def rescaled(self, scale: Mapping[str, Any]) -> "Model":
        """Gives the same model, fed at another scale."""
        other = copy.copy(self)
        other.configure(**{**NO_SCALE, **scale})
        return other

    def loss_on(self, task: Task, output: Output, raw: Array) -> Loss:
        """Gives the measure of what a copy loses on one of its outputs, from that output on a sample of the seeds."""
        scores = output.head.scores(raw, self.name)
        finite = scores[~np.isnan(scores).any(axis=1)]
        is_list = bool(output.list_columns)
        size = self.preprocessor.frame.filled if self.preprocessor.frame else None
        return loss_for(Reference(task, output.head, finite, output.shape, output.is_float, is_list, size))

    def try_out(self, inputs: Array, extras: Extras) -> None:
        """Asks twice, and alone against in a batch, to learn whether it takes batches and what changes its answers."""
        inputs = at_one_size(inputs)
        alone = self.raw(inputs, extras, alone=True)
        self.repeat_effect = movement(alone, self.raw(inputs, extras, alone=True))[0]
        if self.adapter.fixed_batch == 1 or len(inputs) == 1:
            return
        self.batch_effect, self.jitter = self.adapter.try_batch(inputs, extras, self.outputs, alone)
        if self.adapter.fixed_batch == 1:
            for output in self.all_outputs:
                output.outer = 1

    def _find_outputs(self, sample: Sample, task: str | None, earlier: Sequence[Output]) -> list[Output]:
        """Gives all that the model gives, with the outputs that make up a detector's boxes joined into one."""
        names = [spec.name for spec in self.adapter.outputs]
        calls = [call.values for call in self.adapter.calls(*sample, names, alone=True)]
        rows = self.adapter.fixed_batch or 1
        # An output of a varying size needs room for the largest seed, which may not be in the sample.
        growth = math.ceil(math.prod(self.adapter.form.shape) / max(each.size for each in sample[0]))
        outputs = []
        for spec in self.adapter.outputs:
            values = [call[spec.name] for call in calls]
            for output in Output.of(self.file, spec, values):
                output.learn_shape(values, 1 if spec.name in self.file.constant_outputs else rows)
                output.room *= growth
                outputs.append(output)
        if not self.preprocessor.frame or task not in (None, "detection"):
            return outputs
        free = [output for output in outputs if not self._is_set_apart(output, is_only_output=len(outputs) == 1)]
        return join_boxes(outputs, free, calls, rows, earlier)

    def _is_set_apart(self, output: Output, is_only_output: bool) -> bool:
        """Tells whether the config has it compared alone, as something other than boxes, or not at all."""
        own = (self.settings.outputs or {}).get(output.name)
        if own and (own.ignore or own.task not in (None, "detection")):
            return True
        whole_list = is_only_output and self.settings.output != "values"
        return self.settings.output_name == output.name and not whole_list
