"""Labelled inputs as the files that training code reads. Each writer yields names and contents."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.errors import ConfigError
from dxonnx.inputs import saving
from dxonnx.inputs.delimited import write_rows
from dxonnx.inputs.features import cell
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.tables import CARRIED, row_cells

Files = Iterator[tuple[str, bytes]]


@dataclass(frozen=True)
class Dataset:
    inputs: Seeds
    labels: Sequence[int | float]
    class_names: Sequence[str] | None
    """None for regressors too."""
    own: Sequence[bool]
    """Whether each label is its seed's."""

    def text(self, row: int) -> str:
        label, names = self.labels[row], self.class_names or ()
        return names[label] if isinstance(label, int) and 0 <= label < len(names) else str(label)

    def row(self, row: int) -> tuple[Array, Extras]:
        return self.inputs.take(np.array([row]))[0], {name: x[row] for name, x in self.inputs.extras.items()}


def folder_name(text: str) -> str:
    """A class's name as one harmless part of a path."""
    name = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. ]|[. ]$', "_", text)
    return name.encode(errors="replace")[:200].decode(errors="ignore") or "_"


def class_folders(data: Dataset) -> Files:
    form, names = (
        data.inputs.form,
        {label: folder_name(data.text(row)) for row, label in enumerate(data.labels)},
    )
    if any(isinstance(label, float) for label in names):
        raise ConfigError("Class folders need classes, and these labels are amounts.", "Pass --format npz or csv.")
    if len({name.lower() for name in names.values()}) < len(names):
        names = {label: str(label) for label in names}
    for row, label in enumerate(data.labels):
        value, extras = data.row(row)
        yield (
            f"{names[label]}/{data.inputs.names[row]}{saving.suffix(form)}",
            saving.encode(value, form, extras),
        )


def table(data: Dataset) -> Files:
    """Rows from a CSV keep its columns. Anything else gets a column for each value."""
    form, saved = data.inputs.form, data.inputs.form.saved_as
    if form.sparse:
        raise ConfigError("These findings are sparse, and too wide for a CSV.", "Pass --format npz or folders.")
    from_csv, features = "places" in saved, form.features
    names = saved["header"] if from_csv else features.names if features else map(str, range(np.prod(form.shape)))
    place = saved.get("label")
    rows: list[Sequence[object]] = [[*names, *["label"] * (place is None)]] if names else []
    for row in range(len(data.inputs)):
        value, extras = data.row(row)
        cells: list[object] = [*row_cells(value, form, extras)] if from_csv else value.reshape(-1).tolist()
        if features and not from_csv:
            cells = [cell(features, index, x) for index, x in enumerate(value)]
        label = data.text(row).replace(".", saved.get("decimal", ".")) if data.class_names is None else data.text(row)
        if place is None:
            cells.append(label)
        elif not data.own[row]:
            cells[place] = label
        rows.append(["" if x is None else x for x in cells])
    yield "", write_rows(rows, saved.get("delimiter", ",")).encode()


def archive(data: Dataset) -> Files:
    """`x` and `y`. Sparse rows go in as the parts of a CSR matrix, which `scipy.sparse.load_npz` reads."""
    inputs, saved, buffer = data.inputs, data.inputs.form.saved_as, io.BytesIO()
    values = inputs.values
    if inputs.form.features and inputs.form.features.categories:
        raise ConfigError("These findings have text columns, which an array can't hold.", "Pass --format csv.")
    if inputs.form.sparse:
        arrays = {key: getattr(values, key) for key in ("data", "indices", "indptr", "shape", "format")}
    else:
        values = values.transpose(0, 3, 1, 2) if saved.get("layout") == "nchw" else values
        arrays = {saved.get("key", "x"): values.reshape(len(values), *saved.get("shape", values.shape[1:]))}
        arrays |= {name: x for name, x in inputs.extras.items() if name != CARRIED}
    arrays |= {"y": np.array(data.labels), "ids": np.array(inputs.names)}
    arrays |= {"class_names": np.array(data.class_names)} if data.class_names else {}
    np.savez_compressed(buffer, **arrays)
    yield "", buffer.getvalue()


WRITERS: dict[str, Callable[[Dataset], Files]] = {"folders": class_folders, "csv": table, "npz": archive}
"""A file without a name is the whole data set."""
