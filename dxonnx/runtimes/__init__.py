"""What runs a model and gives the verdicts: a file for each runtime, and the table that names them."""

from collections.abc import Sequence

from dxonnx.events import Listener
from dxonnx.model_files.file import ModelFile
from dxonnx.runtimes.base import Runtime
from dxonnx.runtimes.onnx_runtime import CUDA, OnnxRuntime

RUNTIMES: dict[str, type[Runtime]] = {each.name: each for each in (OnnxRuntime,)}


def open_runtimes(files: Sequence[ModelFile], gpu: bool, on_event: Listener) -> list[Runtime]:
    """Each file in the runtime that it asks for."""
    opened: dict[int, Runtime] = {}
    for name in dict.fromkeys(file.options.runtime for file in files):
        places = [place for place, file in enumerate(files) if file.options.runtime == name]
        opened.update(zip(places, RUNTIMES[name].open([files[place] for place in places], gpu, on_event), strict=True))
    return [opened[place] for place in range(len(files))]


def can_use_gpu() -> bool:
    """Whether the default runtime can give verdicts on a GPU here."""
    return OnnxRuntime.can_use_gpu()


def is_gpu(provider: str) -> bool:
    """For a provider that a run has recorded."""
    return provider == CUDA
