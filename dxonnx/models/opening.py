"""Makes the model under test from a file, with its tokenizer and its pooling where it needs them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dxonnx.config.settings import Config, ModelSettings
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.texts.codes import to_texts
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tokenizers import pools_the_first_token, with_tokenizer
from dxonnx.models.model import Model
from dxonnx.models.pooling import has_token_vectors, token_vectors
from dxonnx.models.text_model import TextModel
from dxonnx.runtimes.base import Runtime
from dxonnx.text import some


def open_model(
    file: ModelFile, runtime: Runtime, settings: ModelSettings, seeds: Seeds, config: Config, on_event: Listener
) -> Model:
    if not input_type(seeds.form).tokenized:
        return Model(file, runtime, settings, seeds.form, config.input.tensor)
    model = TextModel(with_tokenizer(file, settings.tokenizer), runtime, settings, seeds.form, None)
    if not settings.tokenizer:
        on_event(Note(f"{file.name} is fed through the tokenizer {model.settings.tokenizer}."))
    _warn_of_truncation(model, seeds, on_event)
    return model


def choose_pooling(models: Sequence[Model], config: Config, on_event: Listener) -> None:
    """For the models whose settings leave it open. An output that is to be compared value by value stays as it is."""
    files = [model.file for model in models]
    names = {name for file in files for name in token_vectors(file)}
    undecided = [model for model in models if not model.settings.pooling and has_token_vectors(model.file, files)]
    listed = [(name, own) for model in models for name, own in (model.settings.outputs or {}).items()]
    tasks = {config.task, *(own.task for name, own in listed if name in names)}
    tokenizers = (Path(model.settings.tokenizer) for model in models if model.settings.tokenizer)
    pooling = "cls" if pools_the_first_token(next(tokenizers, None)) else "mean"
    if "values" in tasks or config.oracle.named == ["values"]:
        pooling = "none"
    for model in undecided:
        model.configure(model.settings.model_copy(update={"pooling": pooling}))
    if pooled := [repr(name) for model in undecided for name in model.pooled]:
        subject = some(list(dict.fromkeys(pooled)))
        if pooling == "cls":
            on_event(Note(f"{subject} is pooled by its first token, as the model's pooling config says."))
        else:
            on_event(Note(f"{subject} is pooled by the mean of its tokens. For the first, set `pooling: cls`."))


def _warn_of_truncation(model: TextModel, seeds: Seeds, on_event: Listener) -> None:
    cut = np.flatnonzero([model.preprocessor.tokens(text).truncated for text in to_texts(seeds.values)])
    if cut.size:
        names = some([seeds.names[index] for index in cut.tolist()])
        reads = f"{model.name} reads only {model.preprocessor.max_tokens:,} tokens of a text"
        on_event(Caution(f"{reads}, so {len(cut):,} of the {len(seeds):,} seeds are truncated: {names}."))
