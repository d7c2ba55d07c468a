"""What an exporter is asked for and what it hands back. Each framework has a module that does the rest."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from dxonnx.converters.frameworks.examples import FEWEST_ROWS, Array, Examples
from dxonnx.converters.frameworks.tensors import TensorInfo, describe
from dxonnx.errors import DxonnxError, ModelError

Reference = Callable[[Sequence[Array]], Sequence[Array]]

BATCH = "batch"
ML_OPSET = 3
# A batch whose activations fit in memory even for a large network.
_NETWORK_BATCH = 32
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
        """Stop, unless the user has agreed to load `subject`, whose format can run code."""
        if not self.allow_code:
            raise ModelError(
                f"{subject} is {what}, which can run any code when it is loaded.",
                "If you trust whoever made it, pass --allow-code (in Python, allow_code=True).",
            )


@dataclass(frozen=True)
class Export:
    """An unchecked graph, and the means to check it.

    `examples` has an array for each of the graph's inputs. `reference` gives the source's answers for any number
    of such rows, in the order of the graph's outputs. It may leave out the last outputs, and mask values, where
    the source has no one right answer. `columns` names each input's columns, where the source takes a table.
    """

    model: onnx.ModelProto
    examples: Examples
    reference: Reference
    columns: Sequence[Sequence[str]] = ()
    largest_batch: int = _NETWORK_BATCH
    known_cause: str | None = None
    """Why the export would differ, where the source's make-up already shows that."""

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The graph's inputs."""
        return tuple(map(describe, self.model.graph.input))

    @property
    def batch_size(self) -> int:
        """The number of rows that are checked at a time."""
        return min(max(len(self.examples), FEWEST_ROWS), self.largest_batch)


def require(extra: str, *modules: str, subject: str = "This conversion") -> None:
    """Import `modules`, or say which extra installs them."""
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
    """Report any failure of the user's code or of a framework's as bad input. They raise all kinds."""
    try:
        yield
    except DxonnxError:
        raise
    except Exception as error:
        raise ModelError(f"{problem}: {_summary(error)}", remedy) from error


def _summary(error: BaseException) -> str:
    """The first lines of the innermost cause. Exporters wrap it in pages of general advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:4])[:600]}"


def in_batches_of(size: int | None, reference: Reference) -> Reference:
    """`reference` for any number of rows, where the source itself takes exactly `size`."""
    if size is None:
        return reference

    def batched(inputs: Sequence[Array]) -> list[Array]:
        count = len(inputs[0])
        batches = np.resize(np.arange(count), (-(-count // size), size))
        answers = [reference([array[rows] for array in inputs]) for rows in batches]
        return [np.concatenate(parts)[:count] for parts in zip(*answers, strict=True)]

    return batched


def numbered(stem: str, count: int) -> list[str]:
    """Names for a graph's inputs or outputs: `input` alone, or `input_0`, `input_1` and so on."""
    return [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]
