"""Makes the model under test from a file, with its tokenizer and its pooling where it needs them."""

import numpy as np

from dxonnx.config.settings import Config, ModelSettings
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.texts.codes import to_texts
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tokenizers import with_tokenizer
from dxonnx.models.model import Model
from dxonnx.models.pooling import token_vectors
from dxonnx.models.text_model import TextModel
from dxonnx.runtimes.base import Runtime
from dxonnx.text import some


def open_model(
    file: ModelFile, runtime: Runtime, settings: ModelSettings, seeds: Seeds, config: Config, on_event: Listener
) -> Model:
    if not input_type(seeds.form).tokenized:
        return Model(file, runtime, _with_pooling(file, settings, config, on_event), seeds.form, config.input.tensor)
    file = with_tokenizer(file, settings.tokenizer)
    model = TextModel(file, runtime, _with_pooling(file, settings, config, on_event), seeds.form, None)
    if not settings.tokenizer:
        on_event(Note(f"{file.name} is fed through the tokenizer {model.settings.tokenizer}."))
    _warn_of_truncation(model, seeds, on_event)
    return model


def _with_pooling(file: ModelFile, settings: ModelSettings, config: Config, on_event: Listener) -> ModelSettings:
    """An output that is to be compared value by value stays as it is."""
    names = token_vectors(file)
    if settings.pooling or not names:
        return settings
    tasks = {config.task, *(own.task for name, own in (settings.outputs or {}).items() if name in names)}
    if "values" in tasks or config.oracle.named == ["values"]:
        return settings.model_copy(update={"pooling": "none"})
    pooled = some([repr(name) for name in names])
    on_event(Note(f"{file.name}: {pooled} is pooled by the mean of its tokens. For the first, set `pooling: cls`."))
    return settings.model_copy(update={"pooling": "mean"})


def _warn_of_truncation(model: TextModel, seeds: Seeds, on_event: Listener) -> None:
    cut = np.flatnonzero([model.preprocessor.tokens(text).truncated for text in to_texts(seeds.values)])
    if cut.size:
        names = some([seeds.names[index] for index in cut.tolist()])
        reads = f"{model.name} reads only {model.preprocessor.max_tokens:,} tokens of a text"
        on_event(Caution(f"{reads}, so {len(cut):,} of the {len(seeds):,} seeds are truncated: {names}."))
