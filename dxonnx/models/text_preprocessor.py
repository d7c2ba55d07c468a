"""Turns a text into one model's tensors, through its tokenizer."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.other_inputs import SET_A_CONSTANT
from dxonnx.inputs.texts.codes import is_pair, parts_of
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.model_files.tokenizers import HOW_TO_GET_ONE, find_tokenizer, first_position, stated_limit, token_role
from dxonnx.models.preprocessor import Preprocessor
from dxonnx.models.requirements import batch_axis
from dxonnx.tasks.head import FedText
from dxonnx.text import reason, some

_USUAL_LIMIT = 512
"""In tokens: BERT's, and that of most encoders after it."""
_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>")
_TOKENIZERS_KEPT = 4
"""A model is configured several times while it is fitted, and a large vocabulary takes a while to parse."""


@dataclass(frozen=True)
class TokenizedText:
    """Holds one text, as a model is fed it."""

    feed: dict[str, Array]
    """Each tensor is `(1, tokens)`, in the order of the graph's inputs."""
    real: Array
    """`(tokens,)` bool: those that are no padding."""
    spans: list[tuple[int, int]]
    """Each token's characters."""
    truncated: bool
    text: FedText


@lru_cache(_TOKENIZERS_KEPT)
def _parse(source: str) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError as error:
        problem = "Texts need the tokenizers library, which is not installed."
        raise ConfigError(problem, "Install it with `pip install 'dxonnx[text]'`.") from error
    tokenizer = Tokenizer.from_str(source)
    stated = (tokenizer.padding or {}, tokenizer.truncation or {})
    tokenizer.no_padding()
    return tokenizer, *stated


def _input_of_ids(file: ModelFile) -> TensorSpec:
    candidates = [spec for spec in file.inputs if token_role(spec) == "ids" and spec.constant is None]
    if len(candidates) == 1 and candidates[0].dtype != "str" and len(candidates[0].item_shape or (None,)) == 1:
        return candidates[0]
    problem = f"{file.name} takes {some(file.inputs)}, which a text's tokens can't fill."
    remedy = "Export it with input_ids, and any of attention_mask, token_type_ids and position_ids."
    raise ModelError(problem, f"{remedy} {SET_A_CONSTANT}")


class TextPreprocessor(Preprocessor):
    """Tokenizes texts for one model. A text is never padded, unless its model takes a fixed length."""

    def __init__(self, file: ModelFile, settings: ModelSettings, form: InputSpec) -> None:
        self._file = file
        self._form = form
        self.spec = _input_of_ids(file)
        self.batch_axes = {spec.name: batch_axis(spec, self.spec) for spec in file.inputs}
        self.vocabularies = {}
        self.frame = None
        self._columns = []
        self.path = find_tokenizer(file, settings.tokenizer)
        try:
            self._tokenizer, padding, truncation = _parse(file.tokenizer)
        except ConfigError:
            raise
        except Exception as error:
            # The library raises nothing narrower.
            problem = f"{self.path}, the tokenizer of {file.name}, can't be read: {reason(error)}."
            raise ModelError(problem, HOW_TO_GET_ONE) from error
        known = (number for token in _PAD_TOKENS if (number := self._tokenizer.token_to_id(token)) is not None)
        self._pad_id: int = padding.get("pad_id", next(known, 0))
        self._pad_side = padding.get("direction", "right")
        self._cut_side = truncation.get("direction", "right")
        self.fixed_length = (self.spec.item_shape or (None,))[0]
        self.has_mask = any(token_role(spec) == "mask" for spec in file.inputs)
        stated = settings.max_tokens or stated_limit(self.path) or truncation.get("max_length")
        self.max_tokens: int = min(filter(None, (stated, self.fixed_length)), default=_USUAL_LIMIT)
        self.first_position = settings.first_position
        if self.first_position is None and any(token_role(spec) == "positions" for spec in file.inputs):
            self.first_position = first_position(self.path)
        if self.max_tokens - self._tokenizer.num_special_tokens_to_add(is_pair(form)) <= is_pair(form):
            problem = f"{file.name} takes {self.max_tokens} tokens, which its tokenizer's own fill."
            raise ConfigError(problem, "Raise its `max_tokens`, or export it with a free length.")

    def integer_inputs(self) -> list[tuple[TensorSpec, Array]]:
        return []

    def words(self) -> list[str]:
        """Gives the words of the tokenizer's vocabulary, sorted. A piece of a word counts without its marks."""
        decoded = self._tokenizer.decode_batch([[number] for number in self._tokenizer.get_vocab().values()])
        return sorted({word for text in decoded if (word := text.strip().removeprefix("##")).isalnum()})

    def unknown_share(self, texts: Sequence[str]) -> float:
        """Gives the share of the texts' tokens that stand for an unknown word."""
        unknown = getattr(self._tokenizer.model, "unk_token", None) or "<unk>"
        ids = [number for text in texts for number in self._tokenizer.encode(text, add_special_tokens=False).ids]
        return ids.count(self._tokenizer.token_to_id(unknown)) / max(len(ids), 1)

    def tokens(self, text: str, length: int = 0, filler: int | None = None) -> TokenizedText:
        """Tokenizes a text and pads it to `length`, with `filler` if one is given, else as the tokenizer does."""
        parts = parts_of(text, self._form)
        try:
            # Models share a parsed tokenizer, and each has its own limit.
            self._tokenizer.enable_truncation(self.max_tokens, direction=self._cut_side)
            encoding = self._tokenizer.encode(*parts)
        except Exception as error:
            problem = f"The tokenizer of {self._file.name} fails on {text!r:.80}: {reason(error)}."
            raise ModelError(problem, "Give it a token for what it doesn't know.") from error
        truncated = bool(encoding.overflowing)
        # A tokenizer without tokens of its own may drop a whole text, and no model runs on nothing.
        padded = self.fixed_length or max(length, 1)
        encoding.pad(padded, direction=self._pad_side, pad_id=self._pad_id if filler is None else filler)
        mask = np.array(encoding.attention_mask)
        by_role = {
            "ids": encoding.ids,
            "mask": mask,
            "types": encoding.type_ids,
            "positions": (mask.cumsum() * mask - 1 + (self.first_position or 0)).clip(0),
        }
        feed = {
            spec.name: np.array(
                self._constant(spec, 1, free=len(mask)) if spec.constant else [by_role[token_role(spec)]], spec.dtype
            )
            for spec in self._file.inputs
        }
        real = (mask > 0) | (not mask.any())
        starts = (len(text) - len(parts[-1]) if sequence else 0 for sequence in encoding.sequence_ids)
        spans = [(at + start, at + end) for at, (start, end) in zip(starts, encoding.offsets, strict=True)]
        words = [_spelled(text, *span) for span in itertools.compress(spans, real)]
        return TokenizedText(feed, real, spans, truncated, FedText(parts[0], words))


def _spelled(text: str, start: int, end: int) -> str:
    """Gives a token's characters, with a space in front if it starts a word."""
    starts_a_word = start < end and not text[start].isspace() and text[start - 1 : start].strip() == ""
    return " " * starts_a_word + text[start:end]
