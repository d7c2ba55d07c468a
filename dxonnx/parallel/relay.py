"""A writer for a worker process: it encodes the files, and sends each write on to the run's own writer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.runs.records import Finding, Miss
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import Entry, RunWriter


@dataclass(frozen=True)
class Write:
    """A call of one of `RunWriter`'s methods."""

    method: str
    arguments: tuple[Any, ...]

    def apply(self, writer: RunWriter) -> None:
        getattr(writer, self.method)(*self.arguments)


class RelayWriter(RunWriter):
    """It keeps nothing, so its `logs` stay empty."""

    def __init__(self, form: InputSpec, send: Callable[[Write], None]) -> None:
        super().__init__(MemoryStorage(), form)
        self._send = send

    def add(self, entries: Sequence[Entry]) -> None:
        files = [(finding, self._encode(x, own), self._encode(seed, own)) for finding, x, seed, own in entries]
        if files:
            self._send(Write("add_files", (files,)))

    def revise(self, finding: Finding, value: Array | None, extras: Extras) -> None:
        self._send(Write("revise_file", (finding, None if value is None else self._encode(value, extras))))

    def add_misses(self, misses: Sequence[Miss]) -> None:
        self._send(Write("add_misses", (misses,)))

    def add_round(self, seeds: Collection[int]) -> None:
        self._send(Write("add_round", (seeds,)))
