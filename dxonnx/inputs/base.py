"""Says what the rest of dxonnx asks of an input type. It knows nothing of pixels or columns itself."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from dxonnx.config.settings import InputSettings
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Listener, ignore
from dxonnx.inputs.folders import folder_labels
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.plans import FeedingPlan, ModelInput
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.strata import is_sorted, stratified_order
from dxonnx.text import TextDecoder

Cell = int | float | str | None
"""A value as the user knows it. None is a missing one."""

WHAT_TO_PASS = (
    "Pass a folder of images or sounds, or a .npy, .npz, .csv, .tsv, .parquet, .xlsx, .jsonl, .svm, .pb or .txt file."
)
_NAME_THE_ENCODING = "Save it as UTF-8, or name its encoding in the config, as in `input: {encoding: cp1252}`."


@dataclass(frozen=True)
class ReadOptions:
    """Says how seeds are to be read, for which models, and how many."""

    settings: InputSettings = InputSettings()  # noqa: RUF009
    requirements: InputRequirements = InputRequirements()  # noqa: RUF009
    limit: int | None = None
    on_event: Listener = ignore
    rows: Sequence[int] | None = None
    """The sorted indexes of the seeds that the limit takes, where the source's own labels are not to decide."""

    @property
    def decoder(self) -> TextDecoder:
        return TextDecoder(SeedError, self.on_event, self.settings.encoding, _NAME_THE_ENCODING)

    @property
    def framing(self) -> dict[str, int]:
        """Gives what a form's `saved_as` says of frames, where the config makes each seed a stream."""
        return {"frame": self.settings.frame, "context": self.settings.context or 0} if self.settings.frame else {}

    def chosen(self, count: int, labels: Sequence[str] | None = None) -> list[int]:
        """Gives the sorted indexes that the limit takes: the first seeds or, if they are sorted, each label's."""
        sorted_labels = labels if labels and self.limit and is_sorted(labels) else None
        return sorted(self._order(count, sorted_labels)[: self.limit])

    def file_order(self, names: Sequence[str]) -> Sequence[int]:
        """Gives the indexes of files in the order to read them in, so that a limit takes from every folder."""
        return self._order(len(names), folder_labels(names))

    def _order(self, count: int, labels: Sequence[str] | None) -> Sequence[int]:
        if self.limit is None or count <= self.limit:
            return range(count)
        if self.rows is not None:
            return [*(row for row in self.rows if row < count), *range(self.rows[-1] + 1, count)]
        return stratified_order(labels).tolist() if labels else range(count)

    def out_of(self, seeds: Seeds, count: int) -> Seeds:
        """Notes how many seeds the source holds, where there is a limit."""
        return seeds if self.limit is None else replace(seeds, available=count)


@dataclass(frozen=True)
class Folder:
    """Lists the files of a folder of seeds."""

    path: Path
    files: dict[str, Path]
    """At any depth, by their paths within the folder."""


@dataclass(frozen=True)
class FileFormat:
    """Says how one input and its extras, with no batch axis, become a file's bytes, and come back exactly."""

    suffix: str
    encode: Callable[[Array, InputSpec, Extras], bytes]
    decode: Callable[[bytes, InputSpec], tuple[Array, dict[str, Array]]]
    dataset_format: str
    """The format of `augment` that is nearest to it."""
    holds_other_inputs: bool = False
    """Whether its extras are tensors that the models are fed too."""


@dataclass(frozen=True)
class Sheet:
    """Holds inputs as the rows of a CSV."""

    header: Sequence[str] | None
    rows: Sequence[Sequence[Cell]]
    label_column: int | None = None
    delimiter: str = ","
    decimal: str = "."


@dataclass(frozen=True)
class Passage:
    """Holds a stretch of an input as text. A changed one is empty where only the other input has something."""

    text: str
    changed: bool


class InputType(ABC):
    """Stands for one kind of input: how it is read, stored, fed to a model, saved and shown.

    The class methods make seeds. The types are asked in the order of `INPUT_TYPES`, and each gives None, with no
    event, for what isn't its own. What it takes and can't read is a `SeedError` that names the file and the remedy.

    An instance serves one stored form, whose `kind` is the class's `name`, and is cheap to make. A *value* is one
    input in that form: an array of `form.shape` and `form.dtype`. The form holds all that is needed to save a value,
    to feed it and to show it, so that a run can be replayed without its seeds. A value that is saved reads back
    equal. No method changes its arguments, and importing a type doesn't import torch.
    """

    name: ClassVar[str]
    plural: ClassVar[str]
    """What messages call several inputs."""
    needed_as: ClassVar[str]
    """What completes "The constraint needs ..."."""
    formats: ClassVar[Mapping[str, FileFormat]]
    """By the `format` in a form's `saved_as`."""
    default_constraints: ClassVar[tuple[str, ...]]
    """Built-in names, for a config that lists none. The most general comes first."""
    unit: ClassVar[str] = "units"
    """What people call a stored unit."""
    shares_one_scale: ClassVar[bool] = True
    """Whether all of an input's numbers are on the scale from `form.low` to `form.high`."""
    favours_large_batches: ClassVar[bool] = False
    """Whether its models' weights outweigh their activations, and so are best read once for many inputs."""
    drawable: ClassVar[bool] = False
    """Whether it has `draw` and `draw_change`."""
    legend: ClassVar[str] = ""
    """How to read what those draw."""
    tokenized: ClassVar[bool] = False
    """Whether its values are code points, which reach a model through its tokenizer in place of a `feeding_plan`."""
    has_free_size: ClassVar[bool] = False
    """Whether its inputs may differ in size within one run."""

    def __init__(self, form: InputSpec) -> None:
        self.form = form

    # Reading

    @classmethod
    def read(cls, source: Any, options: ReadOptions) -> Seeds | None:
        """Reads seeds from the `Path` of a file, a `Folder`, or an object that was passed in Python."""
        return None

    @classmethod
    def from_array(cls, array: Array, source: str, options: ReadOptions) -> tuple[InputSpec, Array] | None:
        """Gives the form and the stored values of numbers `(seeds, ...)` that came from NumPy."""
        return None

    @classmethod
    @abstractmethod
    def random(
        cls, target: ModelInput, requirements: InputRequirements, count: int, rng: np.random.Generator
    ) -> tuple[InputSpec, Array] | None:
        """Gives the form and the values of inputs that a model can be tried on, for want of seeds."""

    def check_form(self) -> None:
        """Raises ValueError for a form, read from a file, that this type can't have made."""
        if self.form.features is not None:
            raise ValueError("its kind and its features don't go together")

    # Other data, such as a training set, in the same form

    def requirements_for_more(self, requirements: InputRequirements) -> InputRequirements:
        """Gives what to read other data with, so that it comes out in this form."""
        return requirements

    def parts_of(self, path: Path) -> Sequence[Any]:
        """Gives sources that together hold what `path` does, each small enough to read at once."""
        return [path]

    def conform(self, data: Seeds) -> Seeds:
        """Gives the same inputs in this form."""
        own = data.form
        form = self.form
        if own.ragged:
            remedy = "Run the search with one size: set `input: {resize: [HEIGHT, WIDTH]}` in its config."
            raise SeedError(f"{data.source} holds {own.kind}s of unlike sizes, and this needs one size.", remedy)
        if (own.features is None) != (form.features is None) or own.shape != form.shape:
            held = f"{data.source} holds {own.kind}s of shape {own.shape}"
            raise SeedError(f"{held}, but the seeds are {form.kind}s of {form.shape}.", "Save both in one form.")
        return replace(data, form=replace(form, sparse=own.sparse, smallest=None), values=self.converted(data))

    def converted(self, data: Seeds) -> Any:
        """Gives the values of data of the right shape on this form's scale and in its order, for `conform`."""
        return data.values

    def align(self, data: Seeds) -> Seeds:
        """Gives the same inputs with each number where it is in this form. They may keep their own scale."""
        return data

    # Feeding a model

    def feeding_plan(self, target: ModelInput) -> FeedingPlan:
        """Plans the steps from a batch of values to what a model takes. Raises `ModelError` where none do."""
        if target.columns:
            raise target.misfit(self.plural, self.form.shape)
        return FeedingPlan(self.form.shape)

    def white_level(self, model_takes_images: bool) -> float | None:
        """Gives the value of white, where the values are pixels on a known scale."""
        return None

    def feature_unfit_for(self, dtype: str, indexes: Array) -> str | None:
        """Names a feature, among those at `indexes`, whose values the integer type would round or cut off."""
        return None

    @property
    def pixel_grid(self) -> tuple[int, int, int] | None:
        """Gives `(height, width, channels)`, where a value is laid out so, and neighbours belong together."""
        return None

    @property
    def has_unit_pixels(self) -> bool:
        """Tells whether the values are pixels that have been scaled down to at most 1 already."""
        return self.pixel_grid is not None and self.form.high <= 1

    @property
    def is_wide(self) -> bool:
        """Tells whether an input has so many idle numbers that a gradient costs more than it gives."""
        return self.form.sparse

    # Saving

    @property
    def file_format(self) -> FileFormat:
        return self.formats[self.form.saved_as["format"]]

    def as_sheet(self, inputs: Seeds) -> Sheet:
        """Raises `ConfigError` where a CSV can't hold them."""
        if self.form.ragged:
            raise ConfigError("These inputs differ in size, so a table can't hold them.", "Save them as folders.")
        header = [str(index) for index in range(math.prod(self.form.shape))]
        return Sheet(header, inputs.values.reshape(len(inputs), -1).tolist())

    def as_frame(self, inputs: Seeds, seed_indexes: Sequence[int]) -> Any:
        """Gives a pandas data frame like the seeds' own. Each input has the index of the seed at its `seed_indexes`."""
        raise ConfigError(f"These findings are {self.plural}, not the rows of a table.", "Use `run.input(finding)`.")

    @abstractmethod
    def as_arrays(self, inputs: Seeds) -> dict[str, Any]:
        """Gives the members of a `.npz`. Raises `ConfigError` where one can't hold them."""

    # Showing and comparing

    def draw(self, value: Array) -> Array:
        """Gives a picture, `(height, width, 1 or 3)`, in levels from 0 to 255."""
        raise NotImplementedError

    def draw_change(self, seed: Array, found: Array) -> Array:
        """Gives a picture of where `found` differs from `seed`."""
        raise NotImplementedError

    def play(self, value: Array) -> bytes | None:
        """Gives the value as a WAV file, or None where it is no sound."""
        return None

    def spell(self, value: Array, other: Array) -> list[Passage]:
        """Gives the value as text, with the passages marked in which it differs from `other`.

        Empty where it is no text.
        """
        return []

    def changes(self, seed: Array, found: Array, change: Array) -> list[tuple[str, Cell, Cell]] | None:
        """Gives each changed part's name, with its value before and after. None where parts have no names.

        `change` is flat, and is 0 where the two are equal.
        """
        return None

    def closeness(self, samples: Array, others: Array) -> Array:
        """Rates how alike inputs are, as `(samples, others)`. By default, that is minus the Euclidean distance."""
        import torch

        def points(batch: Array) -> torch.Tensor:
            return torch.from_numpy(np.nan_to_num(batch.reshape(len(batch), -1).astype(np.float64)))

        return torch.cdist(points(samples), points(others)).neg().numpy()

    # Writing a config

    def inferred_settings(self, given: InputSettings) -> dict[str, Any]:
        """Gives what was worked out on reading, as keys of the config's `input`."""
        return {}

    def starter_constraints(self, inline: Callable[[Any], str]) -> list[str] | None:
        """Lines of YAML for `init` to list in place of the default constraints. `inline` writes a value on one line."""
        return None
