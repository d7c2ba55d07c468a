"""The tensors on which a source is traced and its export is checked: the user's examples, or random ones."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.converters.frameworks.job import Array, Job, blamed_on
from dxonnx.errors import ConfigError

_TRACED_ROWS = 2
_RANDOM_ROWS = 5
"""More than are traced, so that the check shows a batch size that was baked into the graph."""
_DTYPES = ("float32", "float64", "float16", "uint8", "int8", "int16", "int32", "int64", "bool")
_HOW = "Pass --input-shape, without the batch axis (such as 3,224,224), or real inputs with --example."


@dataclass(frozen=True)
class Spec:
    """One input, without its batch axis. `None` is a size that the source leaves free."""

    shape: tuple[int | None, ...]
    dtype: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class TensorSamples:
    """An array `(rows, ...)` for each input of a network. It may be mapped from a file that is larger than memory."""

    arrays: Sequence[Array]
    specs: Sequence[Spec]

    def __post_init__(self) -> None:
        counts = sorted({len(array) for array in self.arrays})
        if len(counts) != 1 or counts == [0]:
            raise ConfigError(
                f"The example's inputs have {' and '.join(map(str, counts)) or 'no'} rows.",
                "Give every input the same rows, at least one, along its first axis.",
            )

    @classmethod
    def random(cls, specs: Sequence[Spec]) -> "TensorSamples":
        """Makes up a few rows for each input."""
        rng = np.random.default_rng(0)
        return cls([_random(spec, rng) for spec in specs], specs)

    def to_trace(self) -> list[Array]:
        """Gives the first rows of each input, in the type that the source takes."""
        rows = np.arange(_TRACED_ROWS) % len(self.arrays[0])
        return [np.asarray(array[rows], spec.dtype) for array, spec in zip(self.arrays, self.specs, strict=True)]


def tensor_samples(job: Job, declared: Sequence[Spec] = ()) -> TensorSamples:
    """Gives the rows to trace and check on. `declared` is what the source itself says of its inputs."""
    asked = [_parse_shape(shape) for shape in job.input_shapes]
    arrays = [] if job.example is None else _read_example(job.example, [spec.name for spec in declared])
    shown = [Spec(array.shape[1:], _usual_dtype(array)) for array in arrays]
    specs = _agree(job, _agree(job, declared, asked), shown)
    if not specs or any(None in spec.shape for spec in specs):
        raise ConfigError(f"{job.name} doesn't say how large its inputs are.", _HOW)
    return TensorSamples(arrays, specs) if arrays else TensorSamples.random(specs)


def _parse_shape(shape: str | Sequence[int]) -> Spec:
    text = shape if isinstance(shape, str) else ",".join(map(str, shape))
    sizes, _, dtype = text.replace(" ", "").partition(":")
    if not re.fullmatch(r"[1-9]\d*([,x][1-9]\d*)*", sizes) or dtype not in ("", *_DTYPES):
        raise ConfigError(
            f"{text!r} is not an input shape.",
            f"Write it without the batch axis, as 3,224,224 or 28,28,1:uint8. Types: {', '.join(_DTYPES)}.",
        )
    return Spec(tuple(int(size) for size in re.split("[,x]", sizes)), dtype or None)


def _agree(job: Job, known: Sequence[Spec], given: Sequence[Spec]) -> Sequence[Spec]:
    """Gives `known`, with its gaps filled from `given`."""
    if not known or not given:
        return known or given
    if len(known) != len(given) or not all(map(_fits, known, given)):
        expected, found = (" and ".join(str(["batch", *spec.shape]) for spec in specs) for specs in (known, given))
        raise ConfigError(
            f"{job.name} takes {expected}, but was given {found}.".replace("'", ""),
            "An --input-shape leaves out the batch axis, and an --example has it. Give one for each input.",
        )
    return [Spec(new.shape, old.dtype or new.dtype, old.name) for old, new in zip(known, given, strict=True)]


def _fits(known: Spec, given: Spec) -> bool:
    sizes = zip(known.shape, given.shape, strict=False)
    return len(known.shape) == len(given.shape) and all(old in (None, new) for old, new in sizes)


def _usual_dtype(array: Array) -> str:
    """Gives the type to feed an array in. NumPy makes float64 unasked, and hardly any network takes it."""
    return "float32" if array.dtype == np.float64 else array.dtype.name


def _random(spec: Spec, rng: np.random.Generator) -> Array:
    shape, dtype = (_RANDOM_ROWS, *(size or 1 for size in spec.shape)), np.dtype(spec.dtype or "float32")
    if dtype.kind == "f":
        return rng.random(shape).astype(dtype)
    # Other integers are mostly indices, of which only 0 and 1 are sure to be valid.
    return rng.integers(256 if dtype == np.uint8 else 2, size=shape).astype(dtype)


def _read_example(example: Any, names: Sequence[str | None]) -> list[Array]:
    subject = example if isinstance(example, str | PathLike) else "The example"
    with blamed_on(f"{subject} can't be read", "Give a .npy, a .npz with an array an input, or a CSV of numbers."):
        if isinstance(example, str | PathLike):
            example = _read_file(Path(example))
        if isinstance(example, Mapping):
            example = tuple(example[name] for name in (names if names and set(names) <= {*example} else example))
        parts = example if isinstance(example, tuple) else (example,)
        arrays = [np.asarray(part.detach().cpu() if hasattr(part, "detach") else part) for part in parts]
        if any(array.ndim == 0 or array.dtype.kind not in "biuf" for array in arrays):
            raise ValueError("it holds something other than rows of numbers")
        return arrays


def _read_file(path: Path) -> Array | dict[str, Array]:
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        return dict(loaded)
