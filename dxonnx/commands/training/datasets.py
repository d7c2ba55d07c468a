"""A run's findings with labels, as the files that training code reads. Each writer yields names and contents."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.errors import ConfigError, RunError
from dxonnx.inputs import saving
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.tables.delimited import write_rows
from dxonnx.inputs.types import input_type
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.tasks.base import Task
from dxonnx.tasks.labels import Label

Files = Iterator[tuple[str, bytes]]

_LONGEST_NAME = 200
"""In bytes: within the 255 that file systems allow."""


@dataclass(frozen=True)
class Dataset:
    """Inputs, each with a label."""

    inputs: Seeds
    labels: Sequence[int | float]
    class_names: Sequence[str] | None
    """None for regressors too."""
    own: Sequence[bool]
    """Whether each label is its seed's."""

    def text(self, row: int) -> str:
        """Gives one row's label as it is written in a file."""
        label = self.labels[row]
        names = self.class_names or ()
        return names[label] if isinstance(label, int) and 0 <= label < len(names) else str(label)

    def row(self, row: int) -> tuple[Array, Extras]:
        """Gives one row's input, and what travels with it."""
        return self.inputs.take(np.array([row]))[0], self.inputs.extras_of(row)


def folder_name(text: str) -> str:
    """Gives a class's name as one harmless part of a path."""
    name = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. ]|[. ]$', "_", text)
    return name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore") or "_"


def class_folders(data: Dataset) -> Files:
    """Yields a file for each input, in a folder for each class."""
    form = data.inputs.form
    names = {label: folder_name(data.text(row)) for row, label in enumerate(data.labels)}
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
    """Yields one CSV, with the label in the seeds' own label column or else in a new one."""
    sheet = input_type(data.inputs.form).as_sheet(data.inputs)
    place = sheet.label_column
    rows: list[Sequence[object]] = []
    if sheet.header:
        rows.append([*sheet.header, "label"] if place is None else sheet.header)
    for row, values in enumerate(sheet.rows):
        cells = ["" if value is None else value for value in values]
        label = data.text(row).replace(".", sheet.decimal) if data.class_names is None else data.text(row)
        if place is None:
            cells.append(label)
        elif not data.own[row]:
            cells[place] = label
        rows.append(cells)
    yield "", write_rows(rows, sheet.delimiter).encode()


def archive(data: Dataset) -> Files:
    """Yields one `.npz` of the inputs, with their labels as `y`."""
    arrays = input_type(data.inputs.form).as_arrays(data.inputs)
    arrays |= {"y": np.array(data.labels), "ids": np.array(data.inputs.names)}
    if data.class_names:
        arrays["class_names"] = np.array(data.class_names)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    yield "", buffer.getvalue()


WRITERS: dict[str, Callable[[Dataset], Files]] = {"folders": class_folders, "csv": table, "npz": archive}
"""A file without a name is the whole data set."""


def labelled(run: RunData) -> tuple[Dataset, int]:
    """Gives the findings that can be labelled, and how many can't."""
    pairs = [(f, label) for f in run.findings if (label := label_of(f, run.task)) is not None]
    if not pairs:
        why = f"the vote is tied on all {len(run.findings):,} findings" if run.findings else "it has no findings"
        if any(isinstance(finding.predictions[0], list) for finding in run.findings):
            raise RunError("The models have several outputs, and a label holds one.", "Label the run's files yourself.")
        raise RunError(
            f"{run.folder or 'The run'} gives no labelled input: {why}.",
            "Use seeds with labels, or three models.",
        )
    findings, labels = zip(*pairs, strict=True)
    own = [finding.label is not None for finding in findings]
    return Dataset(run.as_seeds(findings), labels, run.info.class_names, own), len(run.findings) - len(pairs)


def label_of(finding: Finding, task: Task) -> Label | None:
    """Gives a finding's label as a training sample: its seed's, or else the models' vote. None is a tie.

    A lone model has changed its mind on the finding, so its vote is its answer on the seed.
    """
    if finding.label is not None:
        return finding.label
    lone = len(finding.predictions) == 1
    return task.labels.vote(finding.seed_predictions if lone else finding.predictions)
