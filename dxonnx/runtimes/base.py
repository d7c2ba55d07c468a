"""A `Runtime` is the one door to a model under test."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from dxonnx.errors import ModelError
from dxonnx.events import Listener, ignore
from dxonnx.inputs.form import Array
from dxonnx.memory import is_out_of_memory
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.text import reason

HALF_PRECISIONS = ("f16", "bf16", "tf32")
"""TF32 is stored as float32, but multiplies with as few bits as float16."""


@dataclass(frozen=True)
class RuntimeSetup:
    """Says what a model really runs on, as `run.json` records it."""

    version: str
    provider: str
    precision: str
    """What it computes in: `f64`, `f32`, `tf32`, `bf16`, `f16`, `int8`, or `unknown`."""
    on_gpu: bool = False
    optimization: str = "all"
    crashes_by_default: bool = False
    """Whether it was given a lower `optimization` than its default, at which it crashed."""
    int8: Literal["default", "exact"] = "default"
    cpu_operators: tuple[str, ...] = ()
    """Those that a provider leaves to the CPU."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """The versions of the other libraries that its answers come from."""


class Runtime(ABC):
    """Runs one unmodified model on batches. Every verdict comes from here.

    An implementation has to keep to this, and `tests/runtimes/test_runtimes.py` checks that it does:

    - It runs the model as `file.options` and `gpu` ask, or refuses to open. It never falls back in silence.
    - `run` leaves its inputs unchanged, and keeps nothing from one call to the next.
    - A model that can't be loaded or run raises `ModelError`, with the model's name. A lack of memory is `MemoryError`.
    """

    name: str
    """As it is written after a model's `@`."""
    settings: ClassVar[frozenset[str]] = frozenset()
    """The keys of `file.options.settings` that it heeds. A model that has any other is refused before `open`."""
    setup: RuntimeSetup

    @classmethod
    @abstractmethod
    def open(cls, files: Sequence[ModelFile], gpu: bool, on_event: Listener) -> list[Self]:
        """Opens a runtime for each file. They come together, so that what is slow to start is started once."""

    @classmethod
    def can_use_gpu(cls) -> bool:
        """Tells whether it can run a model on this machine's GPU."""
        return False

    @abstractmethod
    def run(self, outputs: Sequence[str], feed: Mapping[str, Array]) -> list[Any]:
        """Runs the model, and gives for each name an array or, for a sequence, a list of arrays or of dicts."""

    def outputs_on(self, feed: Mapping[str, Array]) -> tuple[TensorSpec, ...]:
        """Finds out what a model gives, for one whose file doesn't say."""
        return ()

    @property
    def widens_halves(self) -> bool:
        """Tells whether it computes in a wider type what the file has in half precision, which hides an overflow."""
        return self.setup.precision != "f16"

    def open_edit(self, file: ModelFile) -> "Runtime":
        """Gives an edit of this runtime's model, run in the same way."""
        return self.open([file.self_contained()], self.setup.on_gpu, ignore)[0]

    def release(self) -> None:  # noqa: B027
        """Frees the weights of a large model, if it can load them again when it is next run."""

    def with_exact_kernels(self) -> "Runtime | None":
        """Gives the same model on int8 kernels that can't saturate. None where its own don't, on this machine."""
        return None

    @property
    def survives_fork(self) -> bool:
        """Tells whether it runs in a copy of this process, after `after_fork`. A library's threads are not copied."""
        return False

    def after_fork(self) -> None:  # noqa: B027
        """Readies it to run on one thread."""

    def __str__(self) -> str:
        return f"{self.name} {self.setup.version} on {self.setup.provider}, precision {self.setup.precision}"


@contextmanager
def failing_as(problem: str, remedy: str = "Check the seeds against `dxonnx inspect`.") -> Iterator[None]:
    """Turns whatever a runtime's library raises into what the contract asks for."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError(reason(error)) from error
        raise ModelError(f"{problem}: {reason(error)}.", remedy) from error


def refuse_gpu(files: Sequence[ModelFile], gpu: bool) -> None:
    """Refuses a request for CUDA, for a runtime that can't use it."""
    if gpu:
        raise ModelError(f"{files[0].name}: {files[0].runtime} doesn't run on CUDA.", "Leave out `cuda`.")


def declared_precision(file: ModelFile) -> str:
    """Gives the precision of a runtime that computes in the file's own types."""
    if file.quantized:
        return "int8"
    if file.has_halves:
        return "f16"
    floats = {spec.dtype for spec in (*file.inputs, *file.outputs) if "float" in spec.dtype}
    return "f64" if floats == {"float64"} else "f32"
