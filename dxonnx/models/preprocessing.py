"""From stored inputs to one model's tensors. The same steps run in NumPy for verdicts and in torch for gradients."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.model_files.file import ModelFile, TensorSpec
from dxonnx.models import requirements
from dxonnx.text import suggest

_LUMA = np.array([[0.299], [0.587], [0.114]])


@dataclass(frozen=True)
class Backend:
    """The few calls in which NumPy and torch differ."""

    constant: Callable[[Array], Any]
    cast: Callable[[Any, str], Any]
    permute: Callable[[Any, tuple[int, ...]], Any]
    texts: Callable[[Any, Array], Any]
    """From category indexes `(batch, columns)` and each column's texts, what a text input takes."""


def _cast(x: Array, dtype: str) -> Array:
    if x.dtype.kind == "f" and "int" in dtype:
        x = np.rint(x).clip(np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**62))
    return np.ascontiguousarray(x, dtype)


NUMPY = Backend(lambda x: x, _cast, np.transpose, lambda indexes, texts: texts[indexes.astype(np.intp)])


def resize_matrix(old: int, new: int) -> Array:
    """`(new, old)` weights of bilinear resizing with antialiasing, as Pillow and torchvision define it."""
    scale = old / new
    centres = (np.arange(new)[:, None] + 0.5) * scale
    weights = np.maximum(0, 1 - np.abs(np.arange(old) + 0.5 - centres) / max(scale, 1))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


class Preprocessor:
    """Colour, size, `(x / divide - mean) / std`, layout and type, in that order."""

    def __init__(self, file: ModelFile, settings: ModelSettings, form: InputSpec, tensor: str | None) -> None:
        self._file, self._form = file, form
        self.spec = requirements.searched_input(file, tensor)
        self._work = "float64" if "float64" in (self.spec.dtype, form.dtype) or form.dtype == "int64" else "float32"
        self._shape = form.shape
        self._mix: Array | None = None
        self._resize: tuple[Array, Array] | None = None
        self._channels_first = False
        self._picked: Array | None = None
        self._columns: list[tuple[TensorSpec, Array, Array]] = []
        self.vocabularies: dict[str, list[str]] = {}
        if form.kind == "image":
            self._plan_image(settings)
        elif columns := requirements.columns_of(file, settings):
            self._plan_columns(settings, columns)
        self._divide, self._mean, self._std = (self._amount(settings, key) for key in ("divide", "mean", "std"))
        self._final = () if self._columns else self._final_shape()

    def __call__(self, x: Any, extras: Extras, backend: Backend = NUMPY) -> dict[str, Any]:
        """`x` is `(batch, *form.shape)`. Each tensor comes batch first, in the order of the graph's inputs."""
        constant = backend.constant
        x = backend.cast(x, self._work)
        if self._picked is not None:
            x = x[:, constant(self._picked)]
        if self._mix is not None:
            x = x @ constant(self._mix)
        if self._resize is not None:
            rows, columns = map(constant, self._resize)
            x = backend.permute(rows @ backend.permute(x, (0, 3, 1, 2)) @ columns, (0, 2, 3, 1))
        x = x if self._divide is None else x / constant(self._divide)
        x = x if self._mean is None else x - constant(self._mean)
        x = x if self._std is None else x / constant(self._std)
        if self._columns:
            return {spec.name: self._column(x, spec, at, texts, backend) for spec, at, texts in self._columns}
        x = backend.permute(x, (0, 3, 1, 2)) if self._channels_first else x
        given = {**extras, self.spec.name: x.reshape(len(x), *self._final)}
        return {spec.name: backend.cast(given[spec.name], spec.dtype) for spec in self._file.inputs}

    def integer_inputs(self) -> list[tuple[TensorSpec, Array]]:
        """For a table: each input that takes whole numbers, with the features that go into it."""
        features = np.arange(self._form.shape[0]) if self._picked is None else self._picked
        shares = [(spec, features[places]) for spec, places, _ in self._columns] or [(self.spec, features)]
        return [(spec, places) for spec, places in shares if "int" in spec.dtype]

    def _column(self, x: Any, spec: TensorSpec, places: Array, texts: Array, backend: Backend) -> Any:
        part = x[:, backend.constant(places)]
        if spec.dtype == "str":
            # Each column's categories follow those of the columns before it in this input's list.
            part = backend.texts(part + backend.constant(self._offsets[spec.name]), texts)
        else:
            part = backend.cast(part, spec.dtype)
        return part.reshape(-1) if spec.item_shape == () else part

    def _plan_image(self, settings: ModelSettings) -> None:
        height, width, channels = self._form.shape
        asked = requirements.image_shape(self.spec, settings) or self._flat_image()
        self._shape = (asked[0] or height, asked[1] or width, asked[2] or channels)
        if self._shape[2] not in (1, 3):
            raise self._misfit()
        mix = {(3, 1): _LUMA, (1, 3): np.ones((1, 3))}.get((channels, self._shape[2]))
        if settings.channels == "bgr" and (channels, self._shape[2]) == (3, 3):
            mix = np.eye(3)[::-1]
        self._mix = None if mix is None else mix.astype(self._work)
        if self._shape[:2] != (height, width):
            matrices = resize_matrix(height, self._shape[0]), resize_matrix(width, self._shape[1]).T
            self._resize = (matrices[0].astype(self._work), matrices[1].astype(self._work))
        default = "nchw" if self.spec.shape is None else "nhwc"
        self._channels_first = (settings.layout or self.spec.layout or default) == "nchw"

    def _flat_image(self) -> tuple[int | None, int | None, int | None]:
        """The image that a model with a flat or two-axis input takes."""
        count = requirements.width_of(self.spec)
        sides = [size for size in self.spec.item_shape or () if size != 1]
        if count in (None, math.prod(self._form.shape)):
            return None, None, None
        if len(sides) == 2:
            return sides[0], sides[1], 1
        if count == math.prod(self._form.shape[:2]):
            return None, None, 1
        raise self._misfit()

    def _plan_columns(self, settings: ModelSettings, columns: tuple[str, ...]) -> None:
        features = self._form.features
        if features is None:
            raise self._misfit()
        if not features.named and len(columns) == len(features.names):
            places = {name: place for place, name in enumerate(columns)}
        else:
            places = {name: place for place, name in enumerate(features.names)}
        if missing := [name for name in columns if name not in places]:
            problem = f"{self._file.name} takes the column {missing[0]!r}, which the seeds lack."
            raise ModelError(problem + suggest(missing[0], places), "Add it, or check `input.columns`.")
        picked = np.array([places[name] for name in columns])
        self._picked = None if np.array_equal(picked, np.arange(len(places))) else picked
        self._shape = (len(columns),)
        self._offsets: dict[str, Array] = {}
        start = 0
        for spec, names in (
            requirements.input_columns(self._file, settings) if requirements.takes_columns(self._file) else ()
        ):
            lists = [features.categories.get(places[name], ()) for name in names]
            if any(bool(texts) != (spec.dtype == "str") for texts in lists):
                problem = f"{self._file.name} takes {spec.name!r} as {spec.dtype}, unlike the seeds or another model."
                raise ModelError(problem, "Pass a table with a header, and export the models with like inputs.")
            texts = [text for own in lists for text in own]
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
        return np.array(value, self._work).reshape(-1)

    def _final_shape(self) -> tuple[int, ...]:
        shape = (self._shape[2], *self._shape[:2]) if self._channels_first else self._shape
        declared = self.spec.item_shape
        if declared is None:
            return shape
        if len(declared) == len(shape) and all(d in (None, s) for d, s in zip(declared, shape, strict=True)):
            return shape
        fixed, count = math.prod(size or 1 for size in declared), math.prod(shape)
        sides, own = ([size for size in sizes if size != 1] for sizes in (declared, shape))
        # Reshaping between two different grids would scramble the values.
        scrambles = len(sides) > 1 and len(own) > 1 and sides != own and None not in sides
        if count % fixed or (None not in declared and count != fixed) or declared.count(None) > 1 or scrambles:
            raise self._misfit()
        return tuple(size or count // fixed for size in declared)

    def _misfit(self) -> ModelError:
        kind = {"image": "images", "table": "rows", "array": "arrays"}[self._form.kind]
        problem = f"{self._file.name} takes {self.spec}, but the seeds are {kind} of shape {self._form.shape}."
        return ModelError(problem, "Check that all the models do one job, and that the seeds are theirs.")
