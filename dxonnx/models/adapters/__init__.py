"""Holds the table of adapters."""

from dxonnx.config.settings import ModelSettings
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.generators import refuse_encoder_decoder
from dxonnx.models.adapters.base import Adapter
from dxonnx.models.adapters.generators import GeneratorAdapter, as_generator, settings_beside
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
    GeneratorAdapter,
    OriginalTextAdapter,
    TextAdapter,
    OriginalStreamAdapter,
    StreamAdapter,
    OriginalAdapter,
    TensorAdapter,
]
"""The first that drives a model gets it. The last drives any."""


def open_adapter(
    file: ModelFile,
    runtime: Runtime,
    settings: ModelSettings,
    seeds: Seeds,
    tensor: str | None,
    first: Adapter | None = None,
) -> Adapter:
    """Gives the adapter that drives the model in `file` on these seeds. `first` is that of the run's first model."""
    kind = next(adapter for adapter in ADAPTERS if adapter.drives(file, seeds.form))
    if not issubclass(kind, TextAdapter):
        return kind(file, runtime, settings, seeds, tensor)
    refuse_encoder_decoder(file)
    settings = settings_beside(first, file, settings)
    return as_generator(kind(file, runtime, settings, seeds, tensor), first, settings, seeds)
