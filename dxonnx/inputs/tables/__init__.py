"""A table's rows, dense or sparse, are stored as `(features,)`, each with its own name, type and range."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dxonnx.config.settings import InputSettings
from dxonnx.errors import ConfigError, ModelError, SeedError
from dxonnx.inputs.base import Cell, FileFormat, InputType, ReadOptions, Sheet
from dxonnx.inputs.form import Array, Features, FeatureType, InputRequirements, InputSpec
from dxonnx.inputs.numpy_files import NUMPY_FORMATS, batch_arrays, check_finite, holds_rows
from dxonnx.inputs.plans import FeedingPlan, ModelInput
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.tables.features import cell, observe
from dxonnx.inputs.tables.reader import read_table
from dxonnx.inputs.tables.rows import CARRIED, decode_row, encode_row, row_cells
from dxonnx.inputs.tables.sparse import decode_sparse, encode_sparse
from dxonnx.text import spelled_as, suggest

_SMALLEST_SIDE = 16
"""Below this, too many tables have a square number of columns by chance."""
_MOST_LISTED = 300
"""With more features than this, nobody would edit a rule for each."""
_STARTER_STEPS = 10
"""A starter rule lets a number move by one such part of its range, as the default constraint does."""


def _fits_square_image(width: int) -> bool:
    """Tells whether a row has a number for each pixel of a square, in grey or in colour."""
    sides = {channels: math.isqrt(width // channels) for channels in (1, 3)}
    return any(side >= _SMALLEST_SIDE and side**2 * channels == width for channels, side in sides.items())


class TableType(InputType):
    """Reads, feeds, saves and shows the rows of tables."""

    name = "table"
    plural = "rows"
    needed_as = "a table"
    formats = NUMPY_FORMATS | {
        "csv": FileFormat(".csv", encode_row, decode_row, "csv"),
        "tsv": FileFormat(".tsv", encode_row, decode_row, "csv"),
        "list": FileFormat(".txt", encode_sparse, decode_sparse, "folders"),
        "svmlight": FileFormat(".svm", encode_sparse, decode_sparse, "npz"),
    }
    default_constraints = ("features",)
    shares_one_scale = False
    favours_large_batches = True

    @property
    def _features(self) -> Features:
        assert self.form.features is not None
        return self.form.features

    @classmethod
    def read(cls, source: Any, options: ReadOptions) -> Seeds | None:
        return read_table(source, options)

    @classmethod
    def from_array(cls, array: Array, source: str, options: ReadOptions) -> tuple[InputSpec, Array] | None:
        if not holds_rows(array, options.requirements):
            return None
        check_finite(array, source, options.requirements.takes_missing)
        values = array.reshape(len(array), -1).astype(np.float64)
        names = options.settings.columns or options.requirements.feature_names
        features = observe(values, names if len(names) == values.shape[1] else None)
        low, high = options.settings.range or (-np.inf, np.inf)
        saved = {"format": "npy", "shape": list(array.shape[1:])}
        return InputSpec(cls.name, values.shape[1:], "float64", low, high, features=features, saved_as=saved), values

    @classmethod
    def random(
        cls, target: ModelInput, requirements: InputRequirements, count: int, rng: np.random.Generator
    ) -> tuple[InputSpec, Array] | None:
        columns = requirements.feature_names
        if not columns:
            return None
        texts = {columns.index(name): known or ("",) for name, known in requirements.text_features.items()}
        values = rng.random((count, len(columns)))
        values[:, list(texts)] = 0
        return InputSpec(cls.name, (len(columns),), "float64", features=observe(values, columns, texts)), values

    def check_form(self) -> None:
        if self.form.features is None or (len(self.form.features.names),) != self.form.shape:
            raise ValueError("its features don't match its shape")

    def converted(self, data: Seeds) -> Any:
        """Gives the values in this form's order of columns and numbering of categories."""
        theirs = data.form.features
        if theirs is None or data.form.sparse:
            return data.values
        order = self._order_of(theirs, data.source)
        values = data.values[:, order]
        for position, texts in self._features.categories.items():
            given = [theirs.categories[order[position]][int(index)] for index in values[:, position]]
            if unknown := set(given) - set(texts):
                column = self._features.names[position]
                problem = f"{data.source} has {min(unknown)!r} in {column!r}, unlike the seeds and the models."
                raise SeedError(problem, "Drop those rows, or add one to the seeds.")
            values[:, position] = [texts.index(text) for text in given]
        return values

    def _order_of(self, theirs: Features, source: str) -> list[int]:
        """Gives the index of each of this form's features among another table's."""
        names = list(theirs.names)
        own = list(self._features.names)
        if not (theirs.named and self._features.named) or names == own:
            return list(range(len(names)))
        own = [spelled_as(name, names) for name in own]
        if lacking := set(own) - set(names):
            raise SeedError(f"{source} has no column {min(lacking)!r}.", "Give it the seeds' columns.")
        return [names.index(name) for name in own]

    def align(self, data: Seeds) -> Seeds:
        return self.conform(data)

    def feeding_plan(self, target: ModelInput) -> FeedingPlan:
        columns = target.columns
        if not columns:
            return FeedingPlan(self.form.shape)
        features = self._features
        by_position = not features.named and len(columns) == len(features.names)
        indexes = {name: index for index, name in enumerate(columns if by_position else features.names)}
        columns = tuple(name if name in indexes else spelled_as(name, features.names) for name in columns)
        if missing := [name for name in columns if name not in indexes]:
            problem = f"{target.model} takes the column {missing[0]!r}, which the seeds lack."
            raise ModelError(problem + suggest(missing[0], indexes), "Add it, or check `input.columns`.")
        picked = [indexes[name] for name in columns]
        in_order = picked == list(range(len(indexes)))
        categories = [features.categories.get(index, ()) for index in picked]
        return FeedingPlan((len(columns),), None if in_order else np.array(picked), categories=categories)

    def white_level(self, model_takes_images: bool) -> float | None:
        most = self._features.high.max()
        are_pixels = model_takes_images or (_fits_square_image(self.form.shape[0]) and most == 255)
        return 255 if are_pixels and self._features.low.min() >= 0 and 1 < most <= 255 else None

    def feature_unfit_for(self, dtype: str, indexes: Array) -> str | None:
        features = self._features
        held = np.iinfo(dtype)
        unfit = (features.types == FeatureType.REAL) | (features.low < held.min) | (features.high > held.max)
        return next((features.names[int(index)] for index in indexes[unfit[indexes]]), None)

    def as_sheet(self, inputs: Seeds) -> Sheet:
        """Gives the rows as a sheet. Those from a CSV keep its columns."""
        if self.form.sparse:
            raise ConfigError("These findings are sparse, and too wide for a CSV.", "Pass --format npz or folders.")
        saved = self.form.saved_as
        if "places" not in saved:
            cells = [[cell(self._features, index, x) for index, x in enumerate(value)] for value in inputs.values]
            return Sheet(self._features.names, cells)
        rows = [row_cells(value, self.form, inputs.extras_of(row)) for row, value in enumerate(inputs.values)]
        return Sheet(saved["header"], rows, saved.get("label"), saved["delimiter"], saved["decimal"])

    def as_frame(self, inputs: Seeds, seed_indexes: Sequence[int]) -> Any:
        if self.form.sparse:
            raise ConfigError("These findings are sparse, and too wide for a data frame.", "Use `run.input(finding)`.")
        try:
            from dxonnx.inputs.tables.to_pandas import as_frame
        except ImportError as error:
            remedy = "Install the pandas extra: pip install 'dxonnx[pandas]'"
            raise ConfigError("A data frame needs pandas, which is not installed.", remedy) from error
        return as_frame(inputs, seed_indexes)

    def as_arrays(self, inputs: Seeds) -> dict[str, Any]:
        """Gives the members of a `.npz`.

        Sparse rows go in as the parts of a CSR matrix, which `scipy.sparse.load_npz` reads.
        """
        if self._features.categories:
            raise ConfigError("These findings have text columns, which an array can't hold.", "Pass --format csv.")
        if self.form.sparse:
            return {key: getattr(inputs.values, key) for key in ("data", "indices", "indptr", "shape", "format")}
        others = {name: values for name, values in inputs.extras.items() if name != CARRIED}
        return batch_arrays(inputs.values, self.form, others)

    def changes(self, seed: Array, found: Array, change: Array) -> list[tuple[str, Cell, Cell]]:
        features = self._features
        indexes = np.flatnonzero(change != 0).tolist()
        return [(features.names[at], cell(features, at, seed[at]), cell(features, at, found[at])) for at in indexes]

    def closeness(self, samples: Array, others: Array) -> Array:
        """Minus the distance, with each feature scaled by its range."""
        spans = self._features.high - self._features.low
        spans = np.where(spans > 0, spans, 1)
        return super().closeness(samples / spans, others / spans)

    def inferred_settings(self, given: InputSettings) -> dict[str, Any]:
        header = self.form.saved_as.get("header")
        label = self.form.saved_as.get("label")
        return {"label": header[label]} if header and label is not None else {}

    def starter_constraints(self, inline: Callable[[Any], str]) -> list[str] | None:
        if len(self._features.names) > _MOST_LISTED:
            return None
        return [
            "- features:",
            "    # max_changed: 5",
            "    # Types and ranges are the seeds'. Set `may` to stay, increase or decrease where your domain asks.",
            "    rules:",
            *(f"      - {inline(self._starter_rule(index))}" for index in range(len(self._features.names))),
        ]

    def _starter_rule(self, index: int) -> dict[str, Any]:
        kind = FeatureType(self._features.types[index])
        low = self._features.low[index]
        high = self._features.high[index]
        reach = (high - low) / _STARTER_STEPS
        rule: dict[str, Any] = {"match": self._features.names[index], "type": kind.name.lower(), "may": "change"}
        if kind == FeatureType.INTEGER:
            rule |= {"min": int(low), "max": int(high), "within": int(max(np.ceil(reach), 1))}
        elif kind == FeatureType.REAL:
            rule |= {"min": float(low), "max": float(high), "within": float(f"{reach:.3g}")}
        return rule
