"""Holds the table of adapters."""

from dxonnx.config.settings import ModelSettings
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.models.adapters.base import Adapter
from dxonnx.models.adapters.originals import (
    OriginalAdapter,
    OriginalStreamAdapter,
    OriginalStringAdapter,
    OriginalTextAdapter,
)
from dxonnx.models.adapters.streams import StreamAdapter
from dxonnx.models.adapters.strings import StringAdapter
from dxonnx.models.adapters.tensors import TensorAdapter
from dxonnx.models.adapters.texts import TextAdapter
from dxonnx.runtimes.base import Runtime

ADAPTERS: list[type[Adapter]] = [
    OriginalStringAdapter,
    StringAdapter,
    OriginalTextAdapter,
    TextAdapter,
    OriginalStreamAdapter,
    StreamAdapter,
    OriginalAdapter,
    TensorAdapter,
]
"""The first that drives a model gets it. The last drives any."""


def open_adapter(
    file: ModelFile, runtime: Runtime, settings: ModelSettings, seeds: Seeds, tensor: str | None
) -> Adapter:
    """Gives the adapter that drives the model in `file` on these seeds."""
    kind = next(adapter for adapter in ADAPTERS if adapter.drives(file, seeds.form))
    return kind(file, runtime, settings, seeds, tensor)
