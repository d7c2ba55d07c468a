"""Holds a user's inputs, in their stored form."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.sizes import ragged, stacked
from dxonnx.inputs.spool import SpooledRows

Extras = Mapping[str, Array]
"""What travels with inputs unchanged, batch first: a model's other inputs, or a table's label and id columns."""
Sample = tuple[Array, Extras]
"""Some stored inputs, with their values for a model's other inputs."""


@dataclass(frozen=True, eq=False)
class Seeds:
    """Holds inputs of one form, with their names, labels and extras."""

    form: InputSpec
    values: Any
    """`(seeds, *form.shape)` of `form.dtype`: an array, a SciPy CSR array where `form.sparse`, or a ragged batch.

    Many images are `SpooledRows`, which can only be indexed and iterated. `take` gives an array of any of these.
    """
    names: Sequence[str]
    labels: Sequence[str] | None = None
    """As the user wrote them. An empty text is a seed without a label."""
    extras: Extras = field(default_factory=dict)
    source: str = "seeds"
    """Where they came from, to name in messages."""
    skipped: Sequence[str] = ()
    """A line for each seed that could not be read, with the cause."""
    available: int | None = None
    """How many seeds the source holds, where there is a limit and that is known."""
    inferred: Mapping[str, Any] = field(default_factory=dict)
    """The keys of the config's `input` that it left open, and that other data has to be read with too."""
    unused_texts: tuple[str, ...] = ()
    """A table's other columns of free text, which no model is fed, where the config doesn't say that this is meant."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def unreadable(self) -> int:
        """Gives how many of the files or rows that were offered as seeds were skipped."""
        return len(self.skipped)

    def distinct(self) -> Array:
        """Gives the sorted indexes of the first of each set of seeds that give the models the same inputs."""
        # Extras of Python objects are a table's label and id cells, which no model takes.
        other_inputs = [values for values in self.extras.values() if values.dtype != object]
        first: dict[bytes, int] = {}
        for index in range(len(self)):
            digest = hashlib.sha256()
            for part in (*self._stored_parts(index), *(values[index] for values in other_inputs)):
                digest.update(str(np.shape(part)).encode() + _canonical_bytes(np.asarray(part)))
            first.setdefault(digest.digest(), index)
        return np.fromiter(first.values(), np.int64, len(first))

    def _stored_parts(self, index: int) -> list[Array]:
        """Gives one seed's values or, if it is sparse, the sorted indexes and values of those that aren't 0."""
        if not self.form.sparse:
            return [self.values[index]]
        row = slice(*self.values.indptr[index : index + 2])
        features, values = self.values.indices[row], self.values.data[row]
        order = np.argsort(features, kind="stable")
        order = order[values[order] != 0]
        return [features[order], values[order]]

    def take(self, indexes: Array) -> Array:
        """Gives a dense copy of some seeds, `(len(indexes), *form.shape)`, or a ragged batch if they differ in size."""
        rows = self.values[indexes]
        if self.form.ragged and not isinstance(rows, SpooledRows):
            return stacked(rows)
        return np.asarray(rows.toarray() if self.form.sparse else rows)

    def by_size(self, indexes: Array) -> dict[tuple[int, ...], Array]:
        """Groups `indexes` by their seeds' shape, and gives each group's positions among them."""
        if not self.form.ragged:
            return {self.form.shape: np.arange(len(indexes))}
        groups: dict[tuple[int, ...], list[int]] = {}
        for position, shape in enumerate(_shapes_of(self.values[indexes])):
            groups.setdefault(shape, []).append(position)
        return {shape: np.array(positions) for shape, positions in groups.items()}

    def of_shape(self, shape: tuple[int, ...]) -> "Seeds":
        """Gives the seeds that have this shape, in a form of that one size."""
        if not self.form.ragged:
            return self
        rows = np.flatnonzero([own == shape for own in _shapes_of(self.values)])
        alike = replace(self.subset(rows), form=self.form.at(shape))
        return alike if isinstance(alike.values, SpooledRows) else replace(alike, values=self.take(rows))

    def column(self, index: int) -> Array:
        """Gives one feature of a table, for every seed."""
        values = self.values[:, [index]]
        return np.asarray(values.toarray() if self.form.sparse else values)[:, 0]

    def batch(self, rows: Array) -> Sample:
        """Gives the seeds at `rows`, and their values for a model's other inputs."""
        return self.take(rows), self.take_extras(rows)

    def take_extras(self, indexes: Array) -> dict[str, Array]:
        """Gives the extras of the seeds at `indexes`."""
        return {name: values[indexes] for name, values in self.extras.items()}

    def extras_of(self, index: int) -> dict[str, Array]:
        """Gives one seed's extras, with no batch axis."""
        return {name: values[index] for name, values in self.extras.items()}

    def subset(self, indexes: Array) -> "Seeds":
        """Gives some seeds, in the form of the whole set."""
        return replace(
            self,
            values=self.values[indexes],
            names=[self.names[i] for i in indexes],
            labels=None if self.labels is None else [self.labels[i] for i in indexes],
            extras=self.take_extras(indexes),
        )


def _shapes_of(rows: Any) -> list[tuple[int, ...]]:
    return rows.shapes if isinstance(rows, SpooledRows) else [row.shape for row in rows]


def _canonical_bytes(values: Array) -> bytes:
    """Gives the same bytes for equal values: there are two zeros, and many NaNs."""
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), np.nan, values + 0.0)
    return values.tobytes()


def compact(values: Array, form: InputSpec) -> Any:
    """Gives a dense batch as `Seeds.values` holds it."""
    if form.ragged:
        return ragged(values)
    if not form.sparse:
        return values
    from scipy.sparse import csr_array

    return csr_array(values)


def stack(parts: Sequence[Any], form: InputSpec) -> Any:
    """Joins batches of stored values, dense or sparse."""
    if not form.sparse:
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, format="csr")


def rows_of(sample: Sample, rows: Array | slice) -> Sample:
    """Gives some of a sample's inputs."""
    return sample[0][rows], {name: values[rows] for name, values in sample[1].items()}
