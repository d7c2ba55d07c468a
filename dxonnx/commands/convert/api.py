"""`dxonnx.convert` loads a model, exports it, checks the export, and only then writes it."""

import io
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import onnx

from dxonnx.commands.convert.check import ExportCheck
from dxonnx.commands.convert.seeds import read_csv
from dxonnx.commands.diff.limits import GivenLimits
from dxonnx.converters.frameworks import sources
from dxonnx.converters.frameworks.exports import TABLE_FRAMEWORKS, export_model
from dxonnx.converters.frameworks.job import Job
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import EventLog, Listener, Note
from dxonnx.gates.results import Outcome
from dxonnx.lfs import refuse_pointer
from dxonnx.outputs import Claim, Location, refuse_existing, remove_files
from dxonnx.reports.blocks import Block, Verdict
from dxonnx.results import RecordResult
from dxonnx.runs.records import GateResult

# Protobuf can't write a message of 2 GiB, so larger weights go in a file beside the graph.
EMBEDDED_BYTES = 2_000_000_000


@dataclass(frozen=True)
class ExportedTensor:
    """An input or output of the exported graph. A free size is a name, or `?`."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    @classmethod
    def of(cls, value: onnx.ValueInfoProto) -> "ExportedTensor":
        """Describes one of a graph's inputs or outputs."""
        tensor = value.type.tensor_type
        dtype = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
        shape = tuple(dim.dim_value or dim.dim_param or "?" for dim in tensor.shape.dim)
        return cls(value.name, {"float": "float32", "double": "float64"}.get(dtype, dtype), shape)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} ({', '.join(map(str, self.shape))})"


class Conversion(RecordResult):
    """A file that was written, and how closely it matches its source. It is what `dxonnx convert --json` prints."""

    command = "convert"

    path: Path
    weights_file: Path | None
    """Set where the weights didn't fit in `path`."""
    framework: str
    opset: int
    inputs: tuple[ExportedTensor, ...]
    outputs: tuple[ExportedTensor, ...]
    outcome: Outcome = "passed"
    passed: bool = True
    """Any other outcome raises instead."""
    grade: str
    """`equal`, or `close` within a limit that was given."""
    difference: float
    """The largest `error` of any output, as `diff` measures it."""
    checked_on: Literal["example", "random"]
    rows: int
    batch_sizes: tuple[int, ...]
    """The least and the greatest that the export was run at."""
    rows_with_missing_values: int
    """How many copies of the rows were also checked, each with a value taken out."""
    unchecked_outputs: tuple[str, ...]
    """Those that the exporter added, and the source doesn't give."""
    gates: list[GateResult]
    warnings: list[str]

    def subject(self) -> str:
        return self.path.name

    def blocks(self) -> list[Block]:
        beside = f", with its weights in {self.weights_file}" if self.weights_file else ""
        inputs = f"your examples ({self.rows:,} of {self.rows:,})"
        if self.checked_on == "random":
            inputs = f"{self.rows:,} random inputs"
        sizes = " to ".join(map(str, self.batch_sizes))
        blocks: list[Block] = [
            Verdict(f"Wrote {self.path} ({self.framework}, opset {self.opset}){beside}.", True),
            *(f"  in   {tensor}" for tensor in self.inputs),
            *(f"  out  {tensor}" for tensor in self.outputs),
            f"It is {self.grade} to the source on {inputs} at batch sizes {sizes}, within {self.difference:.1e}.",
        ]
        if self.rows_with_missing_values:
            blocks.append(f"It also matches on {self.rows_with_missing_values:,} copies with a value missing.")
        if self.unchecked_outputs:
            blocks.append(f"Not checked, as the source has no such output: {', '.join(self.unchecked_outputs)}.")
        if self.checked_on == "random":
            blocks.append("Random inputs can miss a fault that real ones show: give those with --example.")
        return blocks


def convert(
    source: Any,
    out: Location,
    *,
    weights: Location | None = None,
    input_shapes: Sequence[str | Sequence[int]] = (),
    example: Any = None,
    opset: int = Job.opset,
    max_loss: float | None = None,
    tolerance: float | None = None,
    missing_values: bool = True,
    allow_code: bool = False,
    overwrite: bool = False,
    report: Location | None = None,
    junit: Location | None = None,
    on_event: Listener | None = None,
) -> Conversion:
    """Exports `source` to `out` with a free batch axis, if `diff` passes the export. Otherwise it raises.

    `source` is a live model, a file, a SavedModel folder or `"module:factory"`. `input_shapes` has one shape
    an input, without the batch axis: `[(3, 224, 224)]` or `["28,28,1:uint8"]`. `example` holds real inputs,
    with the batch axis: an array, a tuple or dict of arrays, a data frame, or a .npy, .npz or .csv file.
    Every row is checked. `missing_values` adds copies with a value missing, where the source takes that.
    `max_loss` and `tolerance` are those of `diff`, and `report` names a file for its page, whatever the verdict.
    `allow_code` permits formats that can run code when they are loaded.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
    out = Path(out)
    events = EventLog(on_event)
    with Claim(files=[out, report], junit=junit, overwrite=overwrite, inputs=[source, weights, example]) as claim:
        job = Job(name, Path(weights) if weights else None, _listed(input_shapes), example, opset, allow_code)
        limits = GivenLimits(max_loss, tolerance)
        _check_files(job, out)
        framework, model = sources.load(source, job)
        table = None if framework in TABLE_FRAMEWORKS else read_csv(example, events)
        with _as_a_note(events):
            export = export_model(framework, model, job if table is None else replace(job, example=table.values))
        with _staging(out) as staged:
            _save(export.model, staged)
            check = ExportCheck(staged, export, job, limits, events)
            # An earlier page would vouch for an export that may now fail before it has one.
            remove_files([Path(report)] if report is not None and overwrite else [])
            try:
                checked = check.on_examples(table.names if table else None)
                gapped_rows = check.on_missing_values(checked) if missing_values else 0
            except ModelError as error:
                if report is None or check.deciding is None:
                    raise
                claim.write(report, check.deciding.page().encode())
                raise ModelError(error.problem, f"{error.remedy}\nOpen {report}") from error
            weights_file = _move_into_place(staged, out, overwrite)
        (copy,) = checked.result.copies
        result = Conversion(
            path=out,
            weights_file=weights_file,
            framework=framework,
            opset=next((entry.version for entry in export.model.opset_import if not entry.domain), opset),
            inputs=tuple(map(ExportedTensor.of, export.model.graph.input)),
            outputs=tuple(map(ExportedTensor.of, export.model.graph.output)),
            grade=copy.grade,
            difference=max(output.error or 0 for output in copy.outputs),
            checked_on="random" if checked.is_random else "example",
            rows=checked.result.seeds,
            batch_sizes=tuple(sorted({1, max(check.batch_sizes)})),
            rows_with_missing_values=gapped_rows,
            unchecked_outputs=checked.unchecked_outputs(),
            gates=copy.gates,
            warnings=events.warnings,
        )
        if report is not None:
            result.write_page(claim, report, checked.page())
        return result.publish(claim)


@contextmanager
def _as_a_note(on_event: Listener) -> Iterator[None]:
    """Turns what an exporter prints into a routine note, and silences its logs.

    Before it fails, torch prints the whole graph that it has traced. The error says all that a user needs.
    """
    printed = io.StringIO()
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            yield
    finally:
        logging.disable(disabled)
        if text := printed.getvalue().strip():
            on_event(Note(f"The exporter printed:\n{text}", routine=True))


def _listed(shapes: Any) -> Sequence[str | Sequence[int]]:
    """Gives a list of shapes. One bare shape stands for a list of one."""
    bare = isinstance(shapes, str) or any(isinstance(size, int) for size in shapes)
    return [shapes] if bare else list(shapes)


def _check_files(job: Job, out: Path) -> None:
    if out.suffix.lower() != ".onnx":
        raise ConfigError(f"{out} can't be the exported file.", "Give a file name that ends in .onnx.")
    if job.weights is not None and not job.weights.is_file():
        raise ConfigError(f"The weights {job.weights} are not a file.", "Check the path.")
    for given in (job.weights, job.example):
        if isinstance(given, str | os.PathLike):
            refuse_pointer(given, ConfigError)


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """Gives a path of `out`'s name on `out`'s disk, in a folder that is removed whatever happens."""
    try:
        with tempfile.TemporaryDirectory(prefix=".dxonnx-", dir=out.parent) as folder:
            yield Path(folder) / out.name
    except OSError as error:
        raise ConfigError(f"{out} can't be written: {error.strerror}.", "Choose another place.") from error


def _weights_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def _save(model: onnx.ModelProto, path: Path) -> None:
    large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > EMBEDDED_BYTES
    if large:
        for tensor in model.graph.initializer:
            # Small tensors are often shapes, which onnxruntime must find in the graph itself.
            if len(tensor.raw_data) >= 1024:
                onnx.external_data_helper.set_external_data(tensor, _weights_beside(path).name)
    onnx.save(model, path, format="protobuf")


def _move_into_place(staged: Path, out: Path, overwrite: bool) -> Path | None:
    """Moves the checked files into place, the graph last. Gives the weights' file, if there is one."""
    files = [file for file in (_weights_beside(staged), staged) if file.exists()]
    for file in files:
        refuse_existing(out.with_name(file.name), overwrite)
    for file in files:
        file.replace(out.with_name(file.name))
    return _weights_beside(out) if len(files) > 1 else None
