"""Turns a text into a generator's tokens, and tokens into its tensors, with an empty cache or a full one."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ConfigError, ModelError, SeedError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.texts.codes import is_pair
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.generators import TEXT, GeneratorFiles, is_cache
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.model_files.tokenizers import find_tokenizer, token_role
from dxonnx.models.text_preprocessor import TextPreprocessor, TokenizedText
from dxonnx.tasks.head import FedText
from dxonnx.text import reason

MOST_TOKENS = 2048
"""The default of `max_tokens` for a longer context. The logits of one pass then take about 1 GB at most."""
_BRANCH = "use_cache_branch"
_KEPT_LOGITS = ("num_logits_to_keep", "logits_to_keep")
"""transformers' models keep them all where this is 0."""


@dataclass(frozen=True)
class TokenWindow:
    """Holds as much of a text as a model reads in one pass."""

    ids: Array
    first: int
    """The tokens before this index are not the text's own: they are a chat template's, or repeat its start token."""


class PromptPreprocessor(TextPreprocessor):
    """Tokenizes texts for one generator, in its chat template if that is asked for."""

    def __init__(self, file: ModelFile, settings: ModelSettings, form: InputSpec) -> None:
        if is_pair(form):
            raise SeedError(
                f"The seeds are pairs of texts, and {file.name} continues one.", "Name one as `input.text`."
            )
        self.caches = [spec for spec in file.inputs if is_cache(spec)]
        plain = [x for x in file.inputs if not is_cache(x) and x.name not in (_BRANCH, *_KEPT_LOGITS)]
        ids = next((x for x in plain if token_role(x) == "ids" and not x.constant), plain[0])
        self.one_at_a_time = bool(self.caches) and ids.item_shape == (1,)
        """Whether it takes one token a call, as the second of the two files in Optimum's older exports does."""
        if self.one_at_a_time:
            plain = [replace(x, shape=(ids.batch_size, None)) if x is ids else x for x in plain]
        self.files = GeneratorFiles(file, find_tokenizer(file, settings.tokenizer))
        most = settings.max_tokens or min(self.files.context or MOST_TOKENS, MOST_TOKENS)
        super().__init__(replace(file, inputs=tuple(plain)), settings.model_copy(update={"max_tokens": most}), form)
        if self.caches and self.fixed_length:
            problem = f"{file.name} takes a cache and a fixed number of tokens, which dxonnx can't drive."
            raise ModelError(problem, "Export it with a free length.")
        if self.spec.index_count and self._pad_id >= self.spec.index_count:
            # A pad token is often added to a tokenizer alone.
            self._pad_id = 0
        self._inputs = file.inputs
        self.batch_axes = {spec.name: 0 for spec in file.inputs}
        self.has_positions = any(token_role(spec) == "positions" for spec in plain)
        self.chat = self.files.chat_template() if settings.chat is True else settings.chat or None
        self.head_size = settings.head_size
        if not self.head_size and any(spec.shape and None in spec.shape[-1:] for spec in self.caches):
            self.head_size = self.files.head_size
        self._heads = self.files.heads

    @property
    def pad_id(self) -> int:
        return self._pad_id

    def spelled(self, ids: Sequence[int] | Array) -> str:
        """Gives the text of some tokens."""
        return str(self._tokenizer.decode(list(map(int, ids)), skip_special_tokens=False))

    def _encoded(self, text: str) -> tuple[list[int], list[tuple[int, int]], int]:
        """Gives a text's ids, each one's characters in it, and how many come before the text's own."""
        before, _, after = (self.chat or TEXT).partition(TEXT)
        try:
            # Models share a parsed tokenizer, and each has its own limit.
            self._tokenizer.no_truncation()
            encoding = self._tokenizer.encode(before + text + after, add_special_tokens=not self.chat)
        except Exception as error:
            problem = f"The tokenizer of {self._file.name} fails on {text!r:.80}: {reason(error)}."
            raise ModelError(problem, "Give it a token for what it doesn't know.") from error
        spans = np.clip(np.array(encoding.offsets, int).reshape(-1, 2) - len(before), 0, len(text)).tolist()
        lead = len(list(itertools.takewhile(lambda span: not span[1], spans)))
        return encoding.ids, [(start, end) for start, end in spans], lead

    def _room(self, lead: int, most: int) -> int:
        if most <= lead:
            problem = f"{self._file.name} reads {most:,} tokens, which its chat template or its start token fills."
            raise ConfigError(problem, "Raise its `max_tokens`.")
        return most - lead

    def ids(self, text: str) -> list[int]:
        """Gives all of a text's tokens."""
        return self._encoded(text)[0]

    def windows(self, text: str, most: int) -> list[TokenWindow]:
        """Cuts a text into parts of at most `most` tokens, each of which starts as the whole does."""
        ids, _, lead = self._encoded(text)
        room = self._room(lead, most)
        return [
            TokenWindow(np.array(ids[:lead] + ids[start : start + room]), lead if self.chat or start > lead else 0)
            for start in range(lead, len(ids), room)
        ]

    def tokens(self, text: str, length: int = 0, filler: int | None = None) -> TokenizedText:
        """Tokenizes a prompt. One that is too long loses its start, since the next token follows its end."""
        ids, spans, lead = self._encoded(text)
        start = max(len(ids) - self._room(lead, self.max_tokens), lead)
        # A tokenizer may drop a whole text, and no model runs on nothing.
        ids, spans = ids[:lead] + ids[start:] or [self._pad_id], spans[:lead] + spans[start:] or [(0, 0)]
        real = np.arange(self.fixed_length or len(ids)) < len(ids)
        feed = self.feed(np.array([ids]), np.ones((1, len(ids)), int))
        words = [text[first:last] for first, last in spans]
        return TokenizedText(feed, real, spans + [(0, 0)] * (len(real) - len(ids)), start > lead, FedText(text, words))

    def feed(
        self, ids: Array, mask: Array, cache: Mapping[str, Array] | None = None, skips_padding: bool = True
    ) -> dict[str, Array]:
        """Gives the runtime's tensors for `(batch, tokens)` ids. The `mask` covers the cached tokens too.

        With `skips_padding`, masked tokens take up no position.
        """
        if self.fixed_length:
            filling = ((0, 0), (0, max(self.fixed_length - ids.shape[1], 0)))
            ids, mask = np.pad(ids, filling, constant_values=self._pad_id), np.pad(mask, filling)
        counts = (mask if skips_padding else np.ones_like(mask)).cumsum(axis=1)[:, -ids.shape[1] :]
        positions = (counts - 1).clip(0) + (self.first_position or 0)
        by_role = {"ids": ids, "mask": mask, "types": np.zeros_like(ids), "positions": positions}
        feed = {}
        for spec in self._inputs:
            if is_cache(spec):
                feed[spec.name] = cache[spec.name] if cache else self._empty_cache(spec, len(ids))
            elif spec.constant or spec.name in (_BRANCH, *_KEPT_LOGITS):
                value = spec.constant or (spec.name == _BRANCH and bool(cache))
                feed[spec.name] = np.full([size or 1 for size in spec.shape or ()], value, spec.dtype)
            else:
                values = by_role[token_role(spec)]
                # `cache_position` is one row for the whole batch.
                feed[spec.name] = np.array(values[0] if len(spec.shape or ()) == 1 else values, spec.dtype)
        return feed

    def _empty_cache(self, spec: TensorSpec, batch: int) -> Array:
        """Gives a cache of no tokens. Its free axes are the batch, the tokens, and perhaps the heads and their size."""
        if spec.dtype == "object":
            return np.empty(0, object)
        shape = list(spec.shape or (None,) * 4)
        if not self.spec.batch_size and None in shape:
            shape[spec.batch_axis or shape.index(None)] = batch
        if None in shape:
            shape[-2 if shape[-2:-1] == [None] else shape.index(None)] = 0
        if shape[-1] is None:
            shape[-1] = self.head_size
        sizes = [self._heads if size is None and axis == len(shape) - 3 else size for axis, size in enumerate(shape)]
        if None in sizes:
            problem = f"{self._file.name} doesn't say how large its cache is: {spec}."
            raise ModelError(problem, "Put its genai_config.json or config.json beside it, or set its `head_size`.")
        return np.zeros([size or 0 for size in sizes], spec.dtype)
