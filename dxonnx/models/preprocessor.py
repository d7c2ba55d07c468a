"""Turns stored inputs into one model's tensors. The same steps run in NumPy for verdicts and in torch for gradients."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.other_inputs import SET_A_CONSTANT
from dxonnx.inputs.seeds import Extras
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import AS_STORED, ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.models import requirements

_LARGEST_WHOLE = 2**62
"""A float above this may round to a number that int64 can't hold."""


@dataclass(frozen=True)
class Backend:
    """Holds the few calls in which NumPy and torch differ."""

    constant: Callable[[Array], Any]
    cast: Callable[[Any, str], Any]
    permute: Callable[[Any, tuple[int, ...]], Any]
    texts: Callable[[Any, Array], Any]
    """From category indexes `(batch, columns)` and each column's texts, what a text input takes."""


def _cast(x: Array, dtype: str) -> Array:
    if x.dtype.kind == "f" and "int" in dtype:
        x = np.rint(x).clip(np.iinfo(dtype).min, min(np.iinfo(dtype).max, _LARGEST_WHOLE))
    # What doesn't fit a half-precision input is infinite, as it would be in production.
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(x, None if dtype == AS_STORED and x.dtype.kind == "f" else dtype)


NUMPY = Backend(lambda x: x, _cast, np.transpose, lambda indexes, texts: texts[indexes.astype(np.intp)])


def _saved_input(file: ModelFile, form: InputSpec) -> str | None:
    """Gives the input that was searched when the seeds were read, where others came with them."""
    return next((spec.name for spec in file.inputs if spec.name == form.saved_as.get("key")), None)


class Preprocessor:
    """Applies colour, size, `(x / divide - mean) / std`, layout and type, in that order."""

    def __init__(self, file: ModelFile, settings: ModelSettings, form: InputSpec, tensor: str | None) -> None:
        self._file = file
        self._form = form
        self._at = functools.cache(lambda shape: Preprocessor(file, settings, form.at(shape), tensor))
        self.spec = requirements.searched_input(file, _saved_input(file, form) or tensor)
        self.batch_axes = {spec.name: requirements.batch_axis(spec, self.spec) for spec in file.inputs}
        """Where each input takes its batch. What a `Preprocessor` gives has it first."""
        self._work = "float64" if "float64" in (self.spec.dtype, form.dtype) or form.dtype == "int64" else "float32"
        self._target = requirements.model_input(file, self.spec, settings)
        plan = input_type(form).feeding_plan(self._target)
        self._shape = plan.shape
        self._picked = plan.picked
        self._mix = None if plan.mix is None else plan.mix.astype(self._work)
        self._resize = None if plan.resize is None else [weights.astype(self._work) for weights in plan.resize]
        self._bars = None if plan.bars is None else plan.bars.astype(self._work)
        self.frame = plan.frame
        self._channels_first = plan.channels_first
        self._columns: list[tuple[TensorSpec, Array, Array]] = []
        self._offsets: dict[str, Array] = {}
        self.vocabularies: dict[str, list[str]] = {}
        if plan.categories is not None and requirements.takes_columns(file):
            self._share_columns(settings, plan.categories)
        elif len(plan.shape) == 1:
            self._share_in_order(requirements.sharing_inputs(file, plan.shape[0]))
        self._divide = self._amount(settings, "divide")
        self._mean = self._amount(settings, "mean")
        self._std = self._amount(settings, "std")
        self._final = () if self._columns else self._final_shape()

    def at(self, shape: tuple[int, ...]) -> "Preprocessor":
        """Gives the preprocessor of those stored inputs that have this shape."""
        return self._at(shape) if self._form.ragged else self

    def __call__(self, x: Any, extras: Extras, backend: Backend = NUMPY) -> dict[str, Any]:
        """Gives the model's tensors for stored inputs.

        `x` is `(batch, *form.shape)`. Each tensor comes batch first, in the order of the graph's inputs.
        """
        if self._form.ragged:
            return self.at(tuple(x.shape[1:]))(x, extras, backend)
        constant = backend.constant
        x = backend.cast(x, self._work)
        if self._picked is not None:
            x = x[:, constant(self._picked)]
        if self._mix is not None:
            x = x @ constant(self._mix)
        if self._resize is not None:
            rows, columns = map(constant, self._resize)
            x = backend.permute(rows @ backend.permute(x, (0, 3, 1, 2)) @ columns, (0, 2, 3, 1))
        x = x if self._bars is None else x + constant(self._bars)
        x = x if self._divide is None else x / constant(self._divide)
        x = x if self._mean is None else x - constant(self._mean)
        x = x if self._std is None else x / constant(self._std)
        if self._columns:
            fed = {spec.name: self._column(x, spec, at, texts, backend) for spec, at, texts in self._columns}
        else:
            x = backend.permute(x, (0, 3, 1, 2)) if self._channels_first else x
            fed = {self.spec.name: backend.cast(x.reshape(len(x), *self._final), self.spec.dtype)}
        others = [spec for spec in self._file.inputs if spec.name not in fed]
        given = self._by_own_names(extras, [spec for spec in others if spec.constant is None])
        for spec in others:
            values = given[spec.name] if spec.name in given else self._filled_in(spec, len(x))
            fed[spec.name] = backend.cast(values, spec.dtype)
        return {spec.name: fed[spec.name] for spec in self._file.inputs}

    def _by_own_names(self, extras: Extras, others: Sequence[TensorSpec]) -> Extras:
        """Pairs this model's names for its inputs, in order, with the first model's, which the seeds use."""
        names = [spec.name for spec in self._file.inputs]
        spare = iter([name for name, values in extras.items() if name not in names and values.dtype != object])
        given = {}
        for spec in others:
            if (name := spec.name if spec.name in extras else next(spare, None)) is None:
                continue
            given[spec.name] = values = extras[name]
            declared = spec.shape_without(self.batch_axes[spec.name])
            if declared is not None and len(declared) != values.ndim - 1:
                problem = (
                    f"{self._file.name} also takes {spec}, which the seeds' {name!r} of shape {values.shape[1:]} "
                    "doesn't fit: the other inputs of the models and the seeds don't match."
                )
                raise ModelError(problem, f"Leave any states out of the seeds. {SET_A_CONSTANT}")
        return given

    def _filled_in(self, spec: TensorSpec, rows: int) -> Array:
        """Makes up an input that the seeds lack: a constant, a first state, or a pixel mask that hides nothing."""
        if spec.constant is not None:
            return self._constant(spec, rows)
        if spec.is_pixel_mask and self.frame:
            sides = zip(spec.item_shape or (), self.frame.size, strict=True)
            return np.ones((rows, *(own or fed for own, fed in sides)), np.float32)
        if not spec.is_state:
            raise self._lacks(spec.name)
        # A cache of past steps starts with none.
        free = 0 if "past" in spec.name else 1
        shape = spec.shape_without(self.batch_axes[spec.name]) or ()
        return np.zeros((rows, *(size or free for size in shape)), np.float32)

    def _constant(self, spec: TensorSpec, rows: int, free: int = 1) -> Array:
        """Gives an input that the config sets, with `free` as the length of each axis that its value leaves open."""
        declared = spec.shape_without(self.batch_axes[spec.name])
        values = np.squeeze(spec.constant or ())
        sizes = list(values.shape) if declared is None else [size or free for size in declared]
        sizes[-1:] = values.shape or sizes[-1:]
        return np.broadcast_to(values, (rows, *sizes)).copy()

    def _lacks(self, name: str) -> ModelError:
        problem = f"{self._file.name} also takes the input {name!r}, which the seeds lack."
        remedy = "Pass a .npz with an array for each input, or a table with the columns of all."
        return ModelError(problem, f"{remedy} {SET_A_CONSTANT}")

    def _share_in_order(self, specs: Sequence[TensorSpec]) -> None:
        start = 0
        for spec in specs:
            end = start + (requirements.width_of(spec) or 0)
            self._columns.append((spec, np.arange(start, end), np.array([], dtype=object)))
            start = end

    @property
    def searched_inputs(self) -> list[TensorSpec]:
        """Gives the model's inputs that the stored values go into."""
        return [spec for spec, _, _ in self._columns] or [self.spec]

    def integer_inputs(self) -> list[tuple[TensorSpec, Array]]:
        """Gives each input that takes whole numbers, with the features of a table that go into it."""
        features = np.arange(self._form.shape[0]) if self._picked is None else self._picked
        shares = [(spec, features[indexes]) for spec, indexes, _ in self._columns] or [(self.spec, features)]
        return [(spec, indexes) for spec, indexes in shares if "int" in spec.dtype]

    def _column(self, x: Any, spec: TensorSpec, indexes: Array, texts: Array, backend: Backend) -> Any:
        part = x[:, backend.constant(indexes)]
        if spec.dtype == "str":
            # Each column's categories follow those of the columns before it in this input's list.
            part = backend.texts(part + backend.constant(self._offsets[spec.name]), texts)
        else:
            part = backend.cast(part, spec.dtype)
        shape = spec.shape_without(self.batch_axes[spec.name])
        return part if shape is None or None in shape else part.reshape(len(part), *shape)

    def _share_columns(self, settings: ModelSettings, categories: Sequence[tuple[str, ...]]) -> None:
        """Shares a table's columns out among a model's several inputs."""
        start = 0
        for spec, names in requirements.input_columns(self._file, settings):
            lists = categories[start : start + len(names)]
            if any(bool(texts) != (spec.dtype == "str") for texts in lists):
                problem = f"{self._file.name} takes {spec.name!r} as {spec.dtype}, unlike the seeds or another model."
                raise ModelError(problem, "Pass a table with a header, and export the models with like inputs.")
            texts = [text for own in lists for text in own]
            if "nan" in (known := self._file.known_texts.get(spec.name, ())) and "" not in known:
                # That is how an exported encoder knows a missing category.
                texts = [text or "nan" for text in texts]
            if texts:
                self.vocabularies[spec.name] = texts
                self._offsets[spec.name] = np.cumsum([0, *map(len, lists[:-1])])
            self._columns.append((spec, np.arange(start, start + len(names)), np.array(texts, dtype=object)))
            start += len(names)

    def _amount(self, settings: ModelSettings, key: str) -> Array | None:
        value = getattr(settings, key)
        if value is None or value == (0 if key == "mean" else 1):
            return None
        if np.size(value) not in (1, self._shape[-1]):
            problem = f"`{key}` has {np.size(value)} values, but {self._file.name} takes {self._shape[-1]}."
            raise ConfigError(problem, "Give one value, or one for each channel or feature.")
        amounts = np.array(value, self._work).reshape(-1)
        # Three values at a time are too few for vector instructions, so each channel's is repeated for a whole line.
        return np.tile(amounts, (self._shape[1], 1)) if self.frame and len(amounts) > 1 else amounts

    def _final_shape(self) -> tuple[int, ...]:
        shape = (self._shape[2], *self._shape[:2]) if self._channels_first else self._shape
        declared = self.spec.item_shape
        if declared is None:
            return shape
        if len(declared) == len(shape) and all(d in (None, s) for d, s in zip(declared, shape, strict=True)):
            return shape
        fixed = math.prod(size or 1 for size in declared)
        count = math.prod(shape)
        sides = [size for size in declared if size != 1]
        own = [size for size in shape if size != 1]
        # Reshaping between two different grids would scramble the values.
        scrambles = len(sides) > 1 and len(own) > 1 and sides != own and None not in sides
        if count % fixed or (None not in declared and count != fixed) or declared.count(None) > 1 or scrambles:
            raise self._target.misfit(input_type(self._form).plural, self._form.shape)
        return tuple(size or count // fixed for size in declared)
