"""Takes each input's values out of what a runtime gives for a batch, however the model lays that out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Sample
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.tasks.head import Head, Holds, PlainHead, TorchHead

if TYPE_CHECKING:
    from dxonnx.models.torch_form import TorchForm

FED_TEXT = "\0text"
"""The key under which a call's results keep the `FedText` that they are for."""
_ROOM_TO_GROW = 4
_LEAST_ROOM = 1024
"""An output whose size varies is padded to several times the largest seen, and to at least this many values."""


@dataclass(eq=False)
class Output:
    """Reads one tensor that a model gives: an output of its graph, or one item of an output that is a sequence."""

    holds: ClassVar[Holds | None] = None
    is_selected: ClassVar[bool] = False
    """Whether the graph selects its rows from candidates, which are then what its gradients come from."""

    file: ModelFile
    spec: TensorSpec
    item: int | None = None
    shape: tuple[int, ...] | None = None
    """Of one input's values, without axes of size 1. None where that differs from input to input."""
    room: int = 0
    """For an output whose size varies: how many values a row has room for, before the mark of its end."""
    outer: int = 1
    """How many values' worth of axes lie before the batch's."""
    head: Head = field(default_factory=PlainHead)
    width: int = 0
    """How many scores its head gives."""

    @property
    def name(self) -> str:
        return self.spec.name if self.item is None else f"{self.spec.name}[{self.item}]"

    @property
    def reads(self) -> list[str]:
        """Names the graph's outputs that it is made from."""
        return [self.spec.name]

    def read_by(self, head: Head, width: int) -> "Output":
        """Gives the output that `head` turns into `width` scores, which is this one unless the head reads the text."""
        if head.reads_text:
            return OutputWithText(self.file, self.spec, self.item, self.shape, head=head, width=width, plain=self)
        self.head = head
        self.width = width
        return self

    def pick(self, values: Mapping[str, Any]) -> Any:
        """Takes its own part of all that the runtime gave."""
        return values[self.spec.name]

    @property
    def compared_in_torch(self) -> Sequence["Output"]:
        """Gives the tensors by which a torch form is checked against the runtime."""
        return [self]

    def torch_head(self, form: "TorchForm", sample: Sample, raw: Callable[["Output"], Array]) -> TorchHead | None:
        """Gives the way to its scores in torch, if there is one. `raw` runs the runtime on `sample`."""
        if self.spec.name not in form.graph.output_names:
            return None
        return self.head.for_torch(form.graph.index, self.spec.name, form.constant)

    @property
    def whole(self) -> "Output":
        """Gives the output with all of its values, also those that its task leaves aside."""
        return self

    @property
    def chooses(self) -> bool:
        """Tells whether the graph picks and ranks rows, whose order may then hang on rounding."""
        return "NonMaxSuppression" in self.file.operators or "TopK" in self.file.operators

    @property
    def list_columns(self) -> int | None:
        """Counts how many values a row has, for a table whose rows come in no fixed order."""
        return self.shape[-1] if self.chooses and self.shape and len(self.shape) == 2 else None

    def arrays(self, values: Mapping[str, Any]) -> list[Array]:
        """Gives the tensors that it is made of, as the runtime gave them."""
        return [self.array(values[self.spec.name])]

    @property
    def size(self) -> int:
        """Counts how many values an input gives."""
        return self.room or math.prod(self.shape or ())

    @property
    def is_label(self) -> bool:
        """Tells whether it is a few whole numbers or texts, as a model gives beside its scores."""
        flat = self.shape is not None and len(self.shape) <= 1
        return flat and not self.is_float

    @property
    def is_float(self) -> bool:
        return self.spec.dtype in ("map", "sequence") or "float" in self.spec.dtype

    @property
    def gradient_blocker(self) -> str | None:
        """Says why no gradient can come from it, if none can."""
        if self.room:
            return "the size of its output varies"
        return self.head.gradient_blocker or ("it gives only texts" if self.spec.dtype == "str" else None)

    @classmethod
    def of(cls, file: ModelFile, spec: TensorSpec, values: Sequence[Any]) -> list[Self]:
        """Makes the outputs that one of the graph's holds, from what the runtime gave for some inputs alone."""
        lengths = {len(value) for value in values} if spec.dtype == "sequence" else set()
        if len(lengths) == 1 and (count := lengths.pop()):
            return [cls(file, spec, item) for item in range(count)]
        return [cls(file, spec)]

    def array(self, value: Any) -> Array:
        """Gives its values as one array, from what the runtime gave under the graph's name."""
        if self.item is not None:
            if self.item >= len(value):
                raise self._changed_shape()
            return np.asarray(value[self.item])
        if self.spec.dtype == "sequence":
            return np.concatenate([np.ravel(each) for each in value] or [np.zeros(0)])
        if self.spec.dtype == "map":
            # A runtime sorts a map's keys, so their order says nothing.
            rows = [{str(key): x for key, x in row.items()} for row in (value if isinstance(value, list) else [value])]
            keys = self.file.map_keys.get(self.spec.name) or list(rows[0])
            return np.array([[row[key] for key in keys] for row in rows], np.float32)
        return np.asarray(value)

    def learn_shape(self, values: Sequence[Any], rows: int) -> None:
        """Sets `shape` or `room`, from what the runtime gave for some inputs, each repeated `rows` times."""
        shapes = {self.array(value).shape for value in values}
        free = sum(size is None for size in self.spec.shape or ())
        selects = free and selects_rows(self.file)
        if len(shapes) > 1 or (selects and self.spec.shape and None in self.spec.shape[1:]) or 0 in min(shapes):
            self.room = max(_ROOM_TO_GROW * max(map(math.prod, shapes)), _LEAST_ROOM)
            return
        shape = list(shapes.pop())
        if rows > 1:
            axis = next((axis for axis, size in enumerate(shape) if size % rows == 0), None)
            if axis is not None:
                self.outer = math.prod(shape[:axis])
                shape[axis] //= rows
        self.shape = tuple(size for size in shape if size != 1)

    def learn_batch_axis(self, value: Any, alone: Array) -> bool:
        """Finds where a batch's rows lie, by where each input's own values turn up. False if nowhere."""
        together = self.array(value)
        if self.room or together.size != alone.size:
            return False
        rows = len(alone)
        sizes = together.shape
        folds = [(math.prod(sizes[:axis]), size // rows) for axis, size in enumerate(sizes) if size % rows == 0]
        # An axis that the batch is folded into may run input by input, or have the inputs take turns.
        options = list(dict.fromkeys(outer * turns for outer, folded in folds for turns in (1, folded)))

        def mismatch(outer: int) -> float:
            values = _by_row(together, outer, rows)
            if values.dtype.kind != "f":
                return float((values != alone).sum())
            return float(np.nan_to_num(np.abs(values.astype(np.float64) - alone), posinf=0).sum())

        if options:
            self.outer = min(options, key=mismatch)
        return bool(options)

    def matrix(self, value: Any, rows: int) -> Array:
        """Gives a batch's values as `(rows, width)`, of whatever type the model gives."""
        array = self.array(value)
        if self.room:
            if array.size > self.room:
                raise self._changed_shape()
            padded = np.zeros((rows, 1 + self.room), np.result_type(array.dtype, np.int32))
            padded[:, : array.size] = array.reshape(-1)
            # The mark shows a change of length. It is of the values' own size, since a count would drown their errors.
            largest = np.abs(array[np.isfinite(array)]).max(initial=0) if array.dtype.kind == "f" else 0
            padded[:, array.size] = largest or 1
            return padded
        width = math.prod(self.shape or ())
        if array.size == width and rows > 1 and self.spec.name in self.file.constant_outputs:
            return np.tile(array.reshape(1, -1), (rows, 1))
        if array.size != rows * width:
            raise self._changed_shape()
        return np.asarray(self.by_row(array, rows))

    def by_row(self, values: Any, rows: int) -> Any:
        """Lays an array or a tensor out with a row for each input."""
        return _by_row(values, self.outer, rows)

    def _changed_shape(self) -> ModelError:
        problem = f"The output {self.name!r} of {self.file.name} has a shape unlike that on the first seeds."
        return ModelError(problem, "Compare another with `output_name`, or leave it out with `ignore` under `outputs`.")


def selects_rows(file: ModelFile) -> bool:
    """Tells whether the graph has a tensor whose size hangs on the input's values."""
    return any(kind in file.operators for kind in ("NonMaxSuppression", "NonZero", "Unique"))


@dataclass(eq=False, kw_only=True)
class OutputWithText(Output):
    """Reads a text model's output, followed by what its head needs to know of the text."""

    plain: Output

    def pick(self, values: Mapping[str, Any]) -> Any:
        return self.plain.pick(values), values[FED_TEXT]

    def matrix(self, value: Any, rows: int) -> Array:
        return np.hstack([self.plain.matrix(value[0], rows), np.tile(self.head.text_columns(value[1]), (rows, 1))])

    @property
    def compared_in_torch(self) -> Sequence[Output]:
        return [self.plain]


def _by_row(values: Any, outer: int, rows: int) -> Any:
    return values.reshape(outer, rows, -1).swapaxes(0, 1).reshape(rows, -1)
