"""Drives a model that generates text. As a model under test, it answers a prompt with the next token's logits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.events import Listener, Note
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.texts.codes import is_pair, to_codes, to_texts
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.generators import GeneratorFiles, cache_outputs, is_cache, logits_of, vocabulary_size
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.model_files.tokenizers import find_tokenizer, with_tokenizer
from dxonnx.models.adapters.base import Adapter, Call, Feed
from dxonnx.models.adapters.texts import TextAdapter
from dxonnx.models.outputs import Output
from dxonnx.models.prompts import PromptPreprocessor

if TYPE_CHECKING:
    import torch

    from dxonnx.models.torch_form import TorchForm

_ADAPTER = "\0adapter"
_OF_TRANSFORMERS = (TensorSpec("logits", "float32", (None, None, None)), TensorSpec("present", "object", None))
"""The outputs of an original whose cache is one object."""
_CHARACTERS_TO_LEARN_FROM = 24
_PROBE_TOKENS = 6
_LEAST_SHARE_OF_VOCABULARY = 0.9
"""A tokenizer may have a few added tokens that its model lacks."""
_MOST_LOOKING_AHEAD = 1e-3
_MOST_LOOKING_AHEAD_IF_RESCALED = 0.2
"""How far later tokens may move a generator's logits, as a share of how far they move their own.

Dynamic quantization takes its scales from all the tokens."""


class GeneratorAdapter(TextAdapter):
    """Runs a decoder in one pass, or step by step through its cache."""

    predicts_next = True
    preprocessor: PromptPreprocessor

    @classmethod
    def drives(cls, file: ModelFile, form: InputSpec) -> bool:
        has_logits = bool(file.original) or any("logit" in x.name or x.name == "output" for x in file.outputs)
        return super().drives(file, form) and has_logits and any(map(is_cache, file.inputs))

    def _configure(self, settings: ModelSettings) -> None:
        self.file = with_tokenizer(
            self.file if self.file.outputs else self.file.with_outputs(_OF_TRANSFORMERS), settings.tokenizer
        )
        self.has_graph = self.file.original is None
        self.preprocessor = own = PromptPreprocessor(self.file, settings, self.form)
        self._logits = logits_of(self.file)
        self._presents = cache_outputs(self.file)
        found = {"max_tokens": own.max_tokens, "first_position": own.first_position, "head_size": own.head_size}
        tokenizer = own.path and str(own.path.absolute())
        self.settings = settings.model_copy(update=found | {"tokenizer": tokenizer, "chat": own.chat})

    def _learn_signature(self, inputs: Array, extras: Extras) -> None:
        """Finds out whether a call gives the logits of every token, or only those of the last."""
        self._steps_only = self.preprocessor.one_at_a_time
        if not self._steps_only and self.has_cache:
            self._steps_only = self._call(np.zeros((1, 2), int), np.ones((1, 2), int))[0].shape[1] == 1

    @property
    def inputs(self) -> Sequence[TensorSpec]:
        return [replace(self.preprocessor.spec, dtype="int64")]

    @property
    def outputs(self) -> Sequence[TensorSpec]:
        return [self._logits]

    @property
    def has_cache(self) -> bool:
        return bool(self._presents)

    def to_learn_from(self, seeds: Seeds) -> Seeds:
        first = seeds.subset(np.arange(1))
        start = to_texts(first.values)[0][:_CHARACTERS_TO_LEARN_FROM]
        return replace(first, values=to_codes([start], seeds.form.shape[0]))

    def announce(self, given: ModelSettings, seeds: Seeds, on_event: Listener) -> None:
        if not given.tokenizer:
            on_event(Note(f"{self.file.name} is fed through the tokenizer {self.settings.tokenizer}.", routine=True))
        if given.chat is True:
            on_event(Note(f"Each text is put in the chat template {self.settings.chat!r}."))

    def as_called(self, feed: Feed) -> Feed:
        return feed

    def tensors_of(self, inputs: Array, extras: Extras) -> Feed:
        return self.feed_of_ids(self._prompt(to_texts(inputs)[0]))

    def feed_of_ids(self, ids: Array, mask: Array | None = None) -> Feed:
        """Gives what the runtime gets for one pass over some tokens."""
        rows = (self.fixed_batch or 1, 1)
        return self.preprocessor.feed(np.tile(ids, rows), np.tile(np.ones_like(ids) if mask is None else mask, rows))

    def _prompt(self, text: str) -> Array:
        tokens = self.preprocessor.tokens(text)
        return np.asarray(tokens.feed[self.preprocessor.spec.name][0, tokens.real])

    def calls(self, inputs: Array, extras: Extras, names: list[str], alone: bool) -> Iterator[Call]:
        rows = self.fixed_batch or 1
        for text in to_texts(inputs):
            values: dict[str, Any] = {_ADAPTER: self}
            if self._logits.name in names:
                values[self._logits.name] = self.read(self._prompt(text)[None])[:, -1].repeat(rows, axis=0)
            yield Call(values, rows, 1)

    def try_batch(
        self, inputs: Array, extras: Extras, outputs: Sequence[Output], alone: Sequence[Array]
    ) -> tuple[float, float]:
        return 0.0, 0.0

    def raw_with_padding(self, inputs: Array, outputs: Sequence[Output]) -> None:
        return None

    def torch_form(self, outputs: Sequence[Output], device: "torch.device", trainable: bool) -> "TorchForm":
        from dxonnx.models.text_graph import TextGraph

        if self.preprocessor.one_at_a_time:
            raise UnsupportedGraphError(f"{self.file.name} has no torch form.", blockers=["it takes one token a call"])
        pooling = {} if self._steps_only else {self._logits.name: "lasttoken"}
        return TextGraph(self.file, self.preprocessor, dict.fromkeys(pooling), pooling, device, trainable)

    def _call(
        self,
        ids: Array,
        mask: Array,
        cache: Mapping[str, Array] | None = None,
        keeps_cache: bool = False,
        skips_padding: bool = True,
    ) -> tuple[Array, Feed]:
        """Calls the runtime once. Gives `(batch, tokens, vocabulary)`, and the next cache if it `keeps_cache`."""
        rows = np.arange(self.fixed_batch or len(ids)) % len(ids)
        presents = self._presents if keeps_cache else {}
        feed = self.preprocessor.feed(ids[rows], mask[rows], cache, skips_padding)
        values = self.run([self._logits.name, *presents.values()], feed)
        logits = values[self._logits.name]
        logits = logits.reshape(len(rows), -1, logits.shape[-1])[: len(ids), : ids.shape[1]]
        return logits, {name: values[output] for name, output in presents.items()}

    def read(self, ids: Array, mask: Array | None = None, steps: int = 0, skips_padding: bool = True) -> Array:
        """Gives the logits after each of `(batch, tokens)` ids, with the last `steps` fed singly through the cache."""
        mask = np.ones_like(ids) if mask is None else mask
        count = ids.shape[1]
        prompt = 1 if self._steps_only else max(count - steps * self.has_cache, 1)
        logits, cache = self._call(ids[:, :prompt], mask[:, :prompt], None, prompt < count, skips_padding)
        parts = [logits]
        for end in range(prompt + 1, count + 1):
            logits, cache = self._call(ids[:, end - 1 : end], mask[:, :end], cache, True, skips_padding)
            parts.append(logits)
        logits = np.concatenate(parts, axis=1) if parts[1:] else logits
        if logits.shape[1] != count:
            problem = f"{self.file.name} gives logits for {logits.shape[1]:,} of {count:,} tokens."
            raise ModelError(problem, "Export it with the logits of every token, or with a cache.")
        return logits

    def continued(self, prompt: Array, count: int) -> tuple[Array, Array]:
        """Decodes `count` tokens greedily, through the cache if there is one. Gives them, and their logits."""
        ids = prompt.tolist()
        cache: Feed = {}
        done = 0
        chosen_from = []
        while len(ids) < len(prompt) + count:
            end = done + 1 if self._steps_only else len(ids)
            logits, cache = self._call(np.array([ids[done:end]]), np.ones((1, end), int), cache, keeps_cache=True)
            done = end if cache else 0
            if end == len(ids):
                chosen_from.append(logits[0, -1].copy())
                ids.append(int(np.nan_to_num(chosen_from[-1], nan=-np.inf).argmax()))
        return np.array(ids[len(prompt) :]), np.array(chosen_from)

    def feed_of_step(self, ids: Array) -> Feed:
        """Gives what the runtime gets for the last of some tokens, with the others in the cache."""
        ids = ids[None].repeat(self.fixed_batch or 1, axis=0)
        cache = self._call(ids[:, :-1], np.ones_like(ids[:, :-1]), keeps_cache=True)[1]
        return self.preprocessor.feed(ids[:, -1:], np.ones_like(ids), cache)

    def looks_ahead(self) -> bool:
        """Tells whether later tokens move the logits of earlier ones, as they do in an encoder."""
        count = min(_PROBE_TOKENS, self.preprocessor.max_tokens)
        ids = np.random.default_rng(0).integers(vocabulary_size(self.file.tokenizer) // 2, size=(2, count))
        ids[1, : count // 2] = ids[0, : count // 2]
        first, second = (np.nan_to_num(self.read(row[None]).astype(np.float32), neginf=0) for row in ids)
        moved = np.abs(first - second).mean(axis=(0, 2))
        most = _MOST_LOOKING_AHEAD_IF_RESCALED if self.scales_by_batch else _MOST_LOOKING_AHEAD
        return bool(moved[: count // 2].mean() > most * moved[count // 2 :].mean())


def settings_beside(first: Adapter | None, file: ModelFile, settings: ModelSettings) -> ModelSettings:
    """Gives a folder its own tokenizer, and a later generator the first one's tokenizer and template if it has none."""
    lent: dict[str, Any] = {}
    if file.path and (file.path / "tokenizer.json").is_file() and not settings.tokenizer:
        lent["tokenizer"] = str(file.path)
    if isinstance(first, GeneratorAdapter):
        if not (file.tokenizer or lent.get("tokenizer") or find_tokenizer(file, settings.tokenizer)):
            lent["tokenizer"] = first.settings.tokenizer
        own = GeneratorFiles(file, find_tokenizer(file, settings.tokenizer))
        if first.settings.chat and (settings.chat is None or (settings.chat is True and not own.chat_source())):
            lent["chat"] = first.settings.chat
    return settings.model_copy(update=lent)


def as_generator(adapter: Adapter, first: Adapter | None, settings: ModelSettings, seeds: Seeds) -> Adapter:
    """Gives a generator's adapter for a text model with no cache, if it generates text, and else the one it has.

    It does if it scores the whole vocabulary at each token, and doesn't look ahead or is a copy of one that doesn't.
    """
    if not isinstance(adapter, TextAdapter) or adapter.predicts_next or is_pair(seeds.form):
        return adapter
    logits = logits_of(adapter.file)
    if logits.name not in adapter.token_outputs or len(logits.shape or "any") != 3 or adapter.file.class_names:
        return adapter
    follows_one = first is not None and first.predicts_next
    if not (follows_one or _scores_the_vocabulary(adapter, logits, seeds)):
        return adapter
    generator = GeneratorAdapter(adapter.file, adapter.runtime, settings, seeds, adapter.tensor)
    return generator if follows_one or not generator.looks_ahead() else adapter


def _scores_the_vocabulary(adapter: Adapter, output: TensorSpec, seeds: Seeds) -> bool:
    """Tells by an output's width. Only one that is named as logits may be padded, since vectors have any width."""
    width = (output.shape or (None,))[-1]
    if not width:
        width = adapter.run([output.name], adapter.feed_of(*seeds.batch(np.arange(1))))[output.name].shape[-1]
    count = vocabulary_size(adapter.file.tokenizer)
    if "logit" in output.name:
        return bool(width >= _LEAST_SHARE_OF_VOCABULARY * count)
    return width in (count, adapter.preprocessor.spec.index_count)


@dataclass(eq=False)
class EveryPosition(Output):
    """Stands for a generator's logits at every token of a seed, which are too many to hand around.

    A row holds the adapter that can work them out.
    """

    @property
    def reads(self) -> list[str]:
        return []

    def pick(self, values: Mapping[str, Any]) -> Any:
        return values[_ADAPTER]

    def matrix(self, value: Any, rows: int) -> Array:
        return np.full((rows, 1), value, object)
