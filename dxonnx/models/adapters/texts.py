"""Drives a model that reads texts. Each is run alone and unpadded, so that no answer depends on other texts."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.texts.codes import to_texts
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tokenizers import with_tokenizer
from dxonnx.models.adapters.base import Adapter, Call, Feed, joined, matrices, movement, names_read_by
from dxonnx.models.outputs import FED_TEXT, Output
from dxonnx.models.pooling import before_pooling
from dxonnx.models.text_preprocessor import TextPreprocessor, TokenizedText
from dxonnx.text import some

if TYPE_CHECKING:
    import torch

    from dxonnx.models.torch_form import TorchForm

_PROBES = ("a", "a b c d e f g")
"""An output that follows the length of both has a row for each token."""
_UNMOVED_BY_FILLING = ("mean", "cls", "max")
_LEAST_PADDING = 8
"""In tokens, so that even the longest of some texts is padded."""


class TextAdapter(Adapter):
    """Feeds a model through its tokenizer, and gives outputs of one size whatever a text's length."""

    preprocessor: TextPreprocessor

    @classmethod
    def drives(cls, file: ModelFile, form: InputSpec) -> bool:
        return input_type(form).tokenized

    def _configure(self, settings: ModelSettings) -> None:
        self.file = with_tokenizer(self.file, settings.tokenizer)
        self.preprocessor = TextPreprocessor(self.file, settings, self.form)
        path = self.preprocessor.path
        found = {"tokenizer": path and str(path.absolute()), "max_tokens": self.preprocessor.max_tokens}
        self.settings = settings.model_copy(update=found | {"first_position": self.preprocessor.first_position})

    @property
    def token_rows(self) -> int:
        """Counts how many rows an unpooled token output has: one for each character that a text may have."""
        return min(self.preprocessor.max_tokens, self.form.shape[0])

    def tensors_of(self, inputs: Array, extras: Extras) -> Feed:
        return self.preprocessor.tokens(to_texts(inputs)[0]).feed

    def other_sizes(self, tensors: Feed) -> list[tuple[str, list[list[int]]]]:
        """Gives the model's limit as the length to try. RoBERTa's config states two positions more than it takes."""
        most = self.preprocessor.max_tokens
        return [("length", [] if self.preprocessor.fixed_length else [[most, most - 2, most // 2]])]

    def resized(self, tensors: Feed, index: int, size: int) -> Feed:
        stretched = super().resized(tensors, index, size)
        positions = np.arange(size)[None] + (self.preprocessor.first_position or 0)
        return {name: positions.astype(x.dtype) if "position" in name else x for name, x in stretched.items()}

    def _learn_signature(self, inputs: Array, extras: Extras) -> None:
        every = [spec.name for spec in self.file.outputs]
        names = set(every)
        for tokens in map(self.preprocessor.tokens, _PROBES):
            values = self._ask(every, tokens.feed).values
            names = {name for name in names if getattr(values[name], "shape", ())[1:2] == tokens.real.shape}
        self.token_outputs = frozenset(names)

    def announce(self, given: ModelSettings, seeds: Seeds, on_event: Listener) -> None:
        if not given.tokenizer:
            on_event(Note(f"{self.file.name} is fed through the tokenizer {self.settings.tokenizer}.", routine=True))
        cut = np.flatnonzero([self.preprocessor.tokens(text).truncated for text in to_texts(seeds.values)])
        if cut.size:
            names = some([seeds.names[index] for index in cut.tolist()])
            reads = f"{self.file.name} reads only {self.preprocessor.max_tokens:,} tokens of a text"
            on_event(Caution(f"{reads}, so {len(cut):,} of the {len(seeds):,} seeds are truncated: {names}."))

    def unknown_share(self, inputs: Array) -> float:
        return self.preprocessor.unknown_share(to_texts(inputs))

    def calls(self, inputs: Array, extras: Extras, names: list[str], alone: bool) -> Iterator[Call]:
        return (self._read(names, self.preprocessor.tokens(text)) for text in to_texts(inputs))

    def _read(self, names: list[str], tokens: TokenizedText) -> Call:
        """Runs one text, and drops the padding from its token outputs."""
        call = self._ask(names, tokens.feed)
        call.values[FED_TEXT] = tokens.text
        for name in self.token_outputs.intersection(names):
            real = call.values[before_pooling(name)] = call.values[name][:, tokens.real]
            call.values[name] = super().pool(name, real) if name in self.pooled else self._filled(real)
        return call

    def pool(self, name: str, values: Any) -> Any:
        """Pools a tensor of the torch form, which has done so itself where filling the texts up would change that."""
        if self.settings.pooling in _UNMOVED_BY_FILLING or name not in self.pooled:
            return super().pool(name, values)
        return values.flatten(1)

    def _filled(self, values: Array) -> Array:
        """Fills up to `token_rows` with the mean of the real tokens, which adds no difference that they don't have."""
        kept = values[:, : self.token_rows]
        mean = kept.mean(axis=1, keepdims=True).astype(kept.dtype)
        return np.concatenate([kept, mean.repeat(self.token_rows - kept.shape[1], axis=1)], axis=1)

    def try_batch(
        self, inputs: Array, extras: Extras, outputs: Sequence[Output], alone: Sequence[Array]
    ) -> tuple[float, float]:
        if self.fixed_batch:
            return 0.0, 0.0
        # The texts are as long alone as together, so that only the batch can make a difference.
        texts = to_texts(inputs)
        feeds = [self.preprocessor.tokens(text, self._most_tokens(texts)).feed for text in texts]
        names = names_read_by(outputs)
        try:
            together = self._ask(names, {name: np.concatenate([x[name] for x in feeds]) for name in feeds[0]}).values
        except ModelError:
            return 0.0, 0.0
        singles = [self._ask(names, feed).values for feed in feeds]
        plain = [name for name in names if getattr(together[name], "shape", ())[:1] == (len(feeds),)]
        apart = joined([values[name] for name in plain] for values in singles)
        return movement(apart, [together[name] for name in plain])[0], 0.0

    def _most_tokens(self, texts: Sequence[str]) -> int:
        return max(len(self.preprocessor.tokens(text).real) for text in texts)

    def raw_with_padding(self, inputs: Array, outputs: Sequence[Output]) -> list[Array] | None:
        """Pads the texts. A model of a fixed length is always padded, so it gets other tokens under its mask."""
        preprocessor = self.preprocessor
        if preprocessor.fixed_length and not preprocessor.has_mask:
            return None
        texts = to_texts(inputs)
        length = min(self._most_tokens(texts) + _LEAST_PADDING, preprocessor.max_tokens)
        filler = None
        if preprocessor.fixed_length:
            first = preprocessor.tokens(texts[0])
            real = first.feed[preprocessor.spec.name][0, first.real]
            filler = int(real[len(real) // 2])
        calls = (self._read(names_read_by(outputs), preprocessor.tokens(text, length, filler)) for text in texts)
        return joined(matrices(call, outputs) for call in calls)

    def torch_form(self, outputs: Sequence[Output], device: "torch.device", trainable: bool) -> "TorchForm":
        from dxonnx.models.text_graph import TextGraph

        lengths = {name: None if name in self.pooled else self.token_rows for name in self.token_outputs}
        how = self.settings.pooling
        pooling = {} if how in _UNMOVED_BY_FILLING else dict.fromkeys(self.pooled, how)
        return TextGraph(self.file, self.preprocessor, lengths, pooling, device, trainable)
