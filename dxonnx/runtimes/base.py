"""The one door to a model under test."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from dxonnx.events import Listener
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile


@dataclass(frozen=True)
class RuntimeSetup:
    """What a model really runs on, as `run.json` records it."""

    version: str
    provider: str
    on_gpu: bool = False
    optimization: str = "all"
    int8: Literal["default", "exact"] = "default"


class Runtime(ABC):
    """Runs one unmodified model on batches. Every verdict comes from here.

    An implementation has to keep to this, and `tests/test_runtimes.py` checks that it does:

    - It runs the model as `file.options` and `gpu` ask, or refuses to open. It never falls back in silence.
    - `run` leaves its inputs unchanged, and keeps nothing from one call to the next.
    - A model that can't be loaded or run raises `ModelError`, with the model's name. A lack of memory is `MemoryError`.
    """

    name: ClassVar[str]
    setup: RuntimeSetup

    @classmethod
    @abstractmethod
    def open(cls, files: Sequence[ModelFile], gpu: bool, on_event: Listener) -> list[Self]:
        """One for each file. They come together, so that what is slow to start is started once."""

    @classmethod
    def can_use_gpu(cls) -> bool:
        return False

    @abstractmethod
    def run(self, outputs: Sequence[str], feed: Mapping[str, Array]) -> list[Any]:
        """For each name an array or, for a sequence, a list of arrays or of dicts."""

    def with_exact_kernels(self) -> "Runtime | None":
        """The same model on int8 kernels that can't saturate. None where its own don't, on this machine."""
        return None
