"""A model that reads texts. It is asked about each alone and unpadded, so that no answer depends on other texts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras
from dxonnx.inputs.texts.codes import to_texts
from dxonnx.models.model import Model, movement
from dxonnx.models.outputs import Output
from dxonnx.models.pooling import before_pooling
from dxonnx.models.tokenizing import TextPreprocessor, Tokens

_PROBES = ("a", "a b c d e f g")
"""An output that follows the length of both has a row for each token."""
_LEAST_PADDING = 8
"""In tokens, so that even the longest of some texts is padded."""


class TextModel(Model):
    preprocessor: TextPreprocessor

    def configure(self, settings: ModelSettings) -> None:
        self.preprocessor = TextPreprocessor(self.file, settings)
        path = self.preprocessor.path
        found = {"tokenizer": path and str(path.absolute()), "max_tokens": self.preprocessor.max_tokens}
        self.settings = settings.model_copy(update=found)

    @property
    def token_rows(self) -> int:
        """How many rows a token output has where it isn't pooled: one for each character that a text may have."""
        return min(self.preprocessor.max_tokens, self.form.shape[0])

    def tensors_of(self, inputs: Array, extras: Extras) -> dict[str, Array]:
        return self.preprocessor.tokens(to_texts(inputs)[0]).feed

    def other_sizes(self, tensors: dict[str, Array]) -> list[tuple[str, list[list[int]]]]:
        """A text is tried at the model's limit. RoBERTa's config states two positions more than it takes."""
        most = self.preprocessor.max_tokens
        return [("length", [] if self.preprocessor.fixed_length else [[most, most - 2, most // 2]])]

    def resized(self, tensors: dict[str, Array], index: int, size: int) -> dict[str, Array]:
        stretched = super().resized(tensors, index, size)
        return {
            name: np.arange(size, dtype=x.dtype)[None] if "position" in name else x for name, x in stretched.items()
        }

    def unknown_tokens(self, inputs: Array) -> float:
        return self.preprocessor.unknown_share(to_texts(inputs))

    def learn_outputs(self, inputs: Array, extras: Extras, task: str | None, earlier: Sequence[Output] = ()) -> None:
        every = [spec.name for spec in self.file.outputs]
        names = set(every)
        for tokens in map(self.preprocessor.tokens, _PROBES):
            values = self._ask(every, tokens.feed)[0]
            names = {name for name in names if getattr(values[name], "shape", ())[1:2] == tokens.real.shape}
        self.token_outputs = frozenset(names)
        super().learn_outputs(inputs, extras, task, earlier)

    def _calls(
        self, inputs: Array, extras: Extras, outputs: Sequence[Output] | None, alone: bool
    ) -> Iterator[tuple[dict[str, Any], int, int]]:
        names = [spec.name for spec in self.file.outputs] if outputs is None else [each.spec.name for each in outputs]
        for text in to_texts(inputs):
            yield self._read(list(dict.fromkeys(names)), self.preprocessor.tokens(text))

    def _read(self, names: list[str], tokens: Tokens) -> tuple[dict[str, Any], int, int]:
        values, rows, count = self._ask(names, tokens.feed)
        for name in self.token_outputs.intersection(names):
            real = values[before_pooling(name)] = values[name][:, tokens.real]
            values[name] = self.pool(name, real) if name in self.pooled else self._filled(real)
        return values, rows, count

    def _filled(self, values: Array) -> Array:
        """To `token_rows`, with the mean of the real tokens, which adds no difference that they don't have."""
        kept = values[:, : self.token_rows]
        mean = kept.mean(axis=1, keepdims=True).astype(kept.dtype)
        return np.concatenate([kept, mean.repeat(self.token_rows - kept.shape[1], axis=1)], axis=1)

    def try_out(self, inputs: Array, extras: Extras) -> None:
        self.repeat_effect = movement(self.raw(inputs, extras), self.raw(inputs, extras))[0]
        if not self.takes_any_batch:
            return
        # The texts are as long alone as together, so that only the batch can make a difference.
        texts = to_texts(inputs)
        feeds = [self.preprocessor.tokens(text, self._longest(texts)).feed for text in texts]
        names = list(dict.fromkeys(output.spec.name for output in self.outputs))
        try:
            together = self._ask(names, {name: np.concatenate([x[name] for x in feeds]) for name in feeds[0]})[0]
        except ModelError:
            return
        alone = [self._ask(names, feed)[0] for feed in feeds]
        plain = [x for x in names if getattr(together[x], "shape", ())[:1] == (len(feeds),)]
        joined = [np.concatenate([values[name] for values in alone]) for name in plain]
        self.batch_effect = movement(joined, [together[name] for name in plain])[0]

    def _longest(self, texts: Sequence[str]) -> int:
        return max(len(self.preprocessor.tokens(text).real) for text in texts)

    def raw_with_padding(self, inputs: Array) -> list[Array] | None:
        """`raw`, with the texts padded as in one batch. None where there is nothing to try.

        A model of a fixed length is always padded. If it has a mask, other tokens under that must change nothing.
        """
        preprocessor = self.preprocessor
        if preprocessor.fixed_length and not preprocessor.has_mask:
            return None
        texts = to_texts(inputs)
        length = min(self._longest(texts) + _LEAST_PADDING, preprocessor.max_tokens)
        filler = None
        if preprocessor.fixed_length:
            first = preprocessor.tokens(texts[0])
            real = first.feed[preprocessor.spec.name][0, first.real]
            filler = int(real[len(real) // 2])
        names = list(dict.fromkeys(output.spec.name for output in self.outputs))
        calls = [self._read(names, preprocessor.tokens(text, length, filler)) for text in texts]
        return [
            np.concatenate([output.matrix(values[output.spec.name], rows)[:count] for values, rows, count in calls])
            for output in self.outputs
        ]
