"""Hold an exported file to its source's answers, in onnxruntime."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from dxonnx.converters.frameworks.causes import likely_cause
from dxonnx.converters.frameworks.differences import Differences
from dxonnx.converters.frameworks.examples import Array, Examples, filled_rows, is_csv
from dxonnx.converters.frameworks.job import Export, Job, Reference, blamed_on
from dxonnx.converters.frameworks.missing import with_missing_values
from dxonnx.errors import ModelError

# As many rows or columns as fit on a line of a message.
_MOST_NAMED = 10
_FREE_THE_BATCH = "Write the model so that no shape in it depends on a fixed batch size."


@dataclass(frozen=True)
class Match:
    """What a passed check covered. `Conversion` explains the fields."""

    difference: float
    rows_with_missing_values: int
    unchecked_outputs: tuple[str, ...]


def check(path: Path, export: Export, job: Job, tolerance: float | None, missing_values: bool) -> Match:
    """Compare on every example, then on copies with a value missing. Raises where the export differs."""
    checker = _Checker(path, export, job, tolerance)
    outputs = checker.check_examples()
    gapped_rows, gapped_difference = checker.check_missing_values() if missing_values else (0, 0.0)
    difference = max(gapped_difference, *(output.largest for output in outputs))
    return Match(difference, gapped_rows, tuple(checker.output_names[len(outputs) :]))


class _Checker:
    def __init__(self, path: Path, export: Export, job: Job, tolerance: float | None) -> None:
        self._export = export
        self._job = job
        self._tolerance = tolerance
        with blamed_on(
            f"The export of {job.name} doesn't load in onnxruntime",
            "Try another --opset, or replace the operation that the message names.",
        ):
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4
            self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]

    def check_examples(self) -> list[Differences]:
        examples = self._export.examples
        outputs = self._compare(examples, _batches(len(examples), self._export.batch_size))
        for output in outputs:
            if not output.has_value:
                raise ModelError(
                    f"Output {output.name!r} of {self._job.name} has no finite value to check.",
                    "Give real inputs with --example.",
                )
        failed = [output for output in outputs if len(output.wrong_rows())]
        if not failed:
            return outputs
        wrong = np.unique(np.concatenate([output.wrong_rows() for output in failed]))
        if self._job.example is None:
            where = f"{len(wrong):,} of {len(examples):,} random inputs"
        else:
            where = f"{len(wrong):,} of {len(examples):,} examples: {self._name_rows(wrong)}"
        lines = [f"The export of {self._job.name} differs from it on {where}.", *map(_extent, failed)]
        raise ModelError("\n".join(lines), f"Likely cause: {likely_cause(self._export, wrong, failed)}")

    def check_missing_values(self) -> tuple[int, float]:
        """The number of rows tried, and their largest difference."""
        count = 0
        largest = 0.0
        columns = []
        remedy = (
            "Likely cause: the exporter left out the source's rule for missing values. Fill them before they reach "
            "the model. If your inputs never have any, pass --no-missing-values (in Python, missing_values=False)."
        )
        for gapped in with_missing_values(self._export):
            try:
                outputs = self._compare(gapped.examples, [np.arange(len(gapped.examples))])
            except ModelError:
                columns.append(gapped.column)
                continue
            count += len(gapped.examples)
            largest = max(largest, *(output.largest for output in outputs))
            if any(len(output.wrong_rows()) for output in outputs):
                columns.append(gapped.column)
        if columns:
            problem = f"The export of {self._job.name} differs from it when a value is missing in {_some(columns)}."
            raise ModelError(problem, remedy)
        return count, largest

    def _compare(self, examples: Examples, batches: Iterable[Array]) -> list[Differences]:
        outputs = [Differences(name, len(examples), self._tolerance) for name in self.output_names]
        for rows in batches:
            expected = self._run(self._export.reference, examples, rows, f"{self._job.name} itself fails")
            found = self._run(self._exported, examples, rows, f"The export of {self._job.name} fails in onnxruntime")
            self._check_shapes(expected, found, len(rows))
            outputs = outputs[: len(expected)]
            for output, source_answer, answer in zip(outputs, expected, found, strict=False):
                output.add(rows, source_answer, answer)
        return outputs

    def _exported(self, batch: Sequence[Array]) -> list[Array]:
        inputs = zip(self._export.model.graph.input, batch, strict=True)
        feed = {value.name: _as_type(array, value.type.tensor_type.elem_type) for value, array in inputs}
        return [np.asarray(answer) for answer in self._session.run(None, feed)]

    def _run(self, model: Reference, examples: Examples, rows: Array, failure: str) -> Sequence[Array]:
        """The model's answers. A failure is blamed on the first row that fails alone, or else on the batch."""
        try:
            answers = model(examples.take(rows))
        except Exception:
            if len(rows) > 1:
                for row in rows:
                    self._run(model, examples, row[None], failure)
                where = f"a batch of {len(rows)}"
                remedy = _FREE_THE_BATCH
            else:
                where = "a random input" if self._job.example is None else self._name_rows(rows)
                where += ", in a batch of 1"
                remedy = f"Give rows that the model takes with --example. {_FREE_THE_BATCH}"
            with blamed_on(f"{failure} on {where}", remedy):
                raise
        return answers

    def _name_rows(self, indexes: Array) -> str:
        """Names examples as a spreadsheet shows the rows of a CSV, and others by their index."""
        noun = "row" if len(indexes) == 1 else "rows"
        if not is_csv(self._job.example):
            return f"{noun} {_some(indexes.tolist())} (counted from 0)"
        # Only a header can come before the examples.
        numbers = [number for number, _ in filled_rows(self._job.example)][-len(self._export.examples) :]
        return f"{noun} {_some([numbers[index] for index in indexes])}"

    def _check_shapes(self, expected: Sequence[Array], found: Sequence[Array], size: int) -> None:
        if not 0 < len(expected) <= len(found):
            raise ModelError(
                f"{self._job.name} has {len(expected)} outputs, and its export has {len(found)}.",
                "Wrap the model so that it returns a tensor, or a tuple of tensors.",
            )
        for name, source_answer, answer in zip(self.output_names, expected, found, strict=False):
            if np.squeeze(source_answer).shape != np.squeeze(answer).shape:
                raise ModelError(
                    f"Output {name!r} of {self._job.name}, on a batch of {size}, has shape {source_answer.shape}, "
                    f"but {answer.shape} in the export.",
                    _FREE_THE_BATCH,
                )


def _batches(count: int, size: int) -> Iterator[Array]:
    """The first row alone, then all rows. The last batch is filled up from the start."""
    yield np.arange(1)
    for start in range(0, count, size):
        yield np.arange(start, start + size) % count


def _as_type(array: Array, element_type: int) -> Array:
    if element_type == onnx.TensorProto.STRING:
        return array.astype(str).astype(object)
    with np.errstate(invalid="ignore", over="ignore"):
        return array.astype(onnx.helper.tensor_dtype_to_np_dtype(element_type), copy=False)


def _extent(output: Differences) -> str:
    count = len(output.wrong_rows())
    if output.is_label:
        return f"Output {output.name!r} is another label on {count:,} of them."
    return (
        f"Output {output.name!r} differs on {count:,} of them, by up to {output.largest:.3g} of its size, "
        f"where {output.tolerance:g} is allowed."
    )


def _some(names: Sequence[object]) -> str:
    listed = ", ".join(map(str, names[:_MOST_NAMED]))
    return listed if len(names) <= _MOST_NAMED else f"{listed} and {len(names) - _MOST_NAMED:,} more"
