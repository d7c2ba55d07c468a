"""`dxonnx.augment`: findings as a labelled data set."""

import shutil
from collections import Counter
from pathlib import Path
from typing import Literal

from dxonnx.api.arguments import Location
from dxonnx.api.run import Run, open_run
from dxonnx.errors import ConfigError
from dxonnx.inputs.types import input_type
from dxonnx.outputs import check_new, write_file
from dxonnx.runs.records import Record
from dxonnx.training.datasets import WRITERS
from dxonnx.training.labelled_findings import labelled

_MARK = ".dxonnx-augment"


class Augmented(Record):
    out: str
    format: str
    written: int
    own_labels: int
    voted_labels: int
    """These are model-labelled."""
    ties: int
    """Findings that were left out, for want of a label."""
    classes: dict[str, int]


def augment(
    run: Location | Run,
    *,
    out: Location | None = None,
    format: Literal["folders", "csv", "npz"] | None = None,
    overwrite: bool = False,
) -> Augmented:
    """Writes a run's findings with labels. The format follows `out`'s suffix, else the form of the seeds."""
    opened = open_run(run)
    data, ties = labelled(opened)
    native = input_type(opened.form).file_format.dataset_format
    by_name = None if out is None else {".csv": "csv", ".npz": "npz"}.get(Path(out).suffix.lower())
    kind = format or by_name or ("npz" if native == "folders" and not opened.task.class_count else native)
    if kind not in WRITERS:
        raise ConfigError(f"There is no format {kind!r}.", f"Use one of: {', '.join(WRITERS)}.")
    path = Path(out or "dxonnx-augmented")
    if kind != "folders" and (out is None or not path.suffix or path.is_dir()):
        path = path.with_suffix(f".{kind}") if out is None else path / f"findings.{kind}"
    files = list(WRITERS[kind](data))
    check_new(path, overwrite, [opened.folder])
    if kind == "folders":
        _clear(path)
    for name, content in files:
        write_file(path / name, content)
    classes = Counter(map(data.text, range(len(data.labels)))) if opened.task.class_count else {}
    return Augmented(
        out=str(path),
        format=kind,
        written=len(data.labels),
        own_labels=sum(data.own),
        voted_labels=len(data.own) - sum(data.own),
        ties=ties,
        classes=dict(sorted(classes.items())),
    )


def _clear(folder: Path) -> None:
    """Only a folder that `augment` made is emptied. In any other, its files join what is there."""
    if (folder / _MARK).is_file():
        for path in folder.iterdir():
            shutil.rmtree(path, ignore_errors=True)
    elif not folder.is_dir() or not any(folder.iterdir()):
        write_file(folder / _MARK, b"")
