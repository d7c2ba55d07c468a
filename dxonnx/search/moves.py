"""Keeps each finding's move, which shrinking needs again, on disk so that memory stays flat."""

import tempfile
import zlib

import numpy as np
from torch import Tensor

from dxonnx.inputs.form import Array

_BYTES_IN_MEMORY = 16 * 2**20
_WORTH_COMPRESSING = 200_000
"""In values. Only a table's move is this wide, and it is nearly all zeros."""


class MoveStore:
    """By constraint and seed."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._places: dict[tuple[int, int], tuple[int, int]] = {}

    def close(self) -> None:
        self._file.close()

    def keep(self, constraint: int, seed: int, move: Array) -> None:
        data = zlib.compress(move.tobytes(), 1) if move.size > _WORTH_COMPRESSING else move.tobytes()
        self._places[constraint, seed] = self._file.seek(0, 2), len(data)
        self._file.write(data)

    def read(self, constraint: int, seeds: Array, like: Tensor) -> Tensor:
        """In the shape and type of `like`."""
        data = bytearray()
        for seed in seeds.tolist():
            start, length = self._places[constraint, seed]
            self._file.seek(start)
            stored = self._file.read(length)
            data += zlib.decompress(stored) if like[0].numel() > _WORTH_COMPRESSING else stored
        return like.new_tensor(np.frombuffer(data, f"f{like.element_size()}")).reshape(like.shape)
