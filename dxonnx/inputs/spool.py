"""Keeps many decoded images in a temporary file, so that a command's memory doesn't grow with their number."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dxonnx.errors import SeedError
from dxonnx.inputs.form import Array
from dxonnx.inputs.sizes import ragged
from dxonnx.text import reason

_BYTES_IN_MEMORY = 2**23
"""Fewer are a small share of what Python and onnxruntime take, and stay in memory."""


class Spool:
    """Collects arrays of bytes. The file has no name, so nothing is left of it however the process ends."""

    def __init__(self) -> None:
        self.shapes: list[tuple[int, ...]] = []
        self._offsets = [0]
        self._unwritten = bytearray()
        self._descriptor: int | None = None

    @property
    def size(self) -> int:
        """Counts the bytes so far."""
        return self._offsets[-1]

    def add(self, values: Array) -> None:
        """Adds an array of `uint8`."""
        self.shapes.append(values.shape)
        self._offsets.append(self.size + values.size)
        self._unwritten += values.tobytes()
        if len(self._unwritten) > _BYTES_IN_MEMORY:
            self._write()

    def _write(self) -> None:
        try:
            if self._descriptor is None:
                with tempfile.TemporaryFile(prefix="dxonnx-") as file:
                    self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
            while self._unwritten:
                del self._unwritten[: os.write(self._descriptor, self._unwritten)]
        except OSError as error:
            problem = f"The decoded images can't be kept in the folder for temporary files: {reason(error)}."
            raise SeedError(problem, "Set TMPDIR to a folder that has room, or pass --limit.") from error

    def values(self) -> "Array | SpooledRows":
        """Gives all that was added, as `Seeds.values` holds it."""
        if self._descriptor is not None:
            self._write()
        rows = SpooledRows(self, np.arange(len(self.shapes)))
        return np.asarray(rows) if self._descriptor is None else rows

    def read(self, index: int) -> Array:
        """Gives a copy of one array. It moves no position in the file, which forked workers share."""
        start, stop = self._offsets[index : index + 2]
        if self._descriptor is None:
            data = self._unwritten[start:stop]
        else:
            data = bytearray(os.pread(self._descriptor, stop - start, start))
        return np.frombuffer(data, np.uint8).reshape(self.shapes[index])


class SpooledRows(Sequence[Array]):
    """Stands for a batch, ragged or not, whose rows are read when they are needed. `np.asarray` reads them all."""

    def __init__(self, spool: Spool, indexes: Array) -> None:
        self._spool = spool
        self._indexes = indexes

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Gives each row's shape, without reading any."""
        return [self._spool.shapes[index] for index in self._indexes.tolist()]

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, rows: Any) -> Any:
        """Reads the row at an index. Several rows are given unread."""
        picked = self._indexes[rows]
        return SpooledRows(self._spool, picked) if picked.ndim else self._spool.read(int(picked))

    def __iter__(self) -> Iterator[Array]:
        return map(self._spool.read, self._indexes.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        shapes = set(self.shapes or self._spool.shapes[:1])
        if len(shapes) != 1:
            return ragged(self)
        (shape,) = shapes
        batch = np.empty((len(self), *shape), dtype or np.uint8)
        for index, row in enumerate(self):
            batch[index] = row
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        """Sends the values themselves, since another machine doesn't have the file."""
        return np.asarray, (ragged(self) if len(set(self._spool.shapes)) > 1 else np.asarray(self),)
