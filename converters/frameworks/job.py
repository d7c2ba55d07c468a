"""The settings of one conversion, and the helpers that every framework's loader and exporter share."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dxonnx.errors import DxonnxError, ModelError

Array = NDArray[Any]
BatchFunction = Callable[[Sequence[Array]], Sequence[Array]]

BATCH = "batch"
ML_OPSET = 3
_INSTALL_JAX2ONNX = "pip install --no-deps 'jax2onnx==0.17.*'"


@dataclass(frozen=True)
class Job:
    """One conversion's settings. `name` is the source as messages call it."""

    name: str
    weights: Path | None = None
    input_shapes: Sequence[str | Sequence[int]] = ()
    example: Any = None
    opset: int = 18
    allow_code: bool = False

    def need_trust(self, subject: object, what: str) -> None:
        """Raises, unless the user has agreed to load `subject`, whose format can run code."""
        if not self.allow_code:
            raise ModelError(
                f"{subject} is {what}, which can run any code when it is loaded.",
                "If you trust whoever made it, pass --allow-code (in Python, allow_code=True).",
            )


def require(extra: str, *modules: str, subject: str = "This conversion") -> None:
    """Imports `modules`, or says which extra installs them."""
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            problem = f"{subject} needs {module}, which can't be imported: {error}."
            remedy = f"Install the {extra} extra: pip install 'dxonnx[{extra}]'"
            if extra == "jax":
                remedy += f" && {_INSTALL_JAX2ONNX}\nWithout --no-deps, its onnxruntime overwrites onnxruntime-gpu."
            raise ModelError(problem, remedy) from error


@contextmanager
def blamed_on(problem: str, remedy: str) -> Iterator[None]:
    """Reports any failure of the user's code or of a framework's as bad input. They raise all kinds."""
    try:
        yield
    except DxonnxError:
        raise
    except SystemExit as ending:
        guard = 'Put what the script runs under `if __name__ == "__main__":`.'
        raise ModelError(f"{problem}: it calls sys.exit({ending.code!r}).", guard) from ending
    except Exception as error:
        raise ModelError(f"{problem}: {_summary(error)}", remedy) from error


def _summary(error: BaseException) -> str:
    """Gives the first lines of the innermost cause. Exporters wrap it in pages of general advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:4])[:600]}"


def in_batches_of(size: int | None, function: BatchFunction) -> BatchFunction:
    """Makes a function that takes exactly `size` rows take any number."""
    if size is None:
        return function

    def batched(inputs: Sequence[Array]) -> list[Array]:
        count = len(inputs[0])
        batches = np.resize(np.arange(count), (-(-count // size), size))
        answers = [function([array[rows] for array in inputs]) for rows in batches]
        return [np.concatenate(parts)[:count] for parts in zip(*answers, strict=True)]

    return batched


def numbered(stem: str, count: int) -> list[str]:
    """Gives names for a graph's inputs or outputs: `input` alone, or `input_0`, `input_1` and so on."""
    return [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]
