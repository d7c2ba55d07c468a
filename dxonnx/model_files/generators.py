"""What a text generator's files say of it: its cache, its context, its end tokens and its chat template."""

import datetime
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from dxonnx.converters.frameworks.originals import is_pretrained_folder
from dxonnx.errors import ConfigError, ModelError
from dxonnx.model_files.descriptions import side_file
from dxonnx.model_files.descriptions.base import json_key
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.text import read_text, reason

TEXT = "{text}"
"""Stands for a seed's text in a chat template."""
_GENAI = "genai_config.json"
_EXPORTS = ("model.onnx", "decoder_model_merged.onnx")
_CACHE = re.compile(r"past(_key_values?)?(?=$|[._])")
_OF_AN_ENCODER = re.compile(r"^(encoder_|decoder_input_ids)|^past.*(encoder|cross)")
_TOKENIZERS_KEPT = 2
_MOST_TOKENS = 10**7
"""transformers writes a number far above this where it knows of no limit."""


def is_cache(spec: TensorSpec) -> bool:
    """Tells whether an input takes what the model worked out for the earlier tokens."""
    return bool(_CACHE.match(spec.name)) and "int" not in spec.dtype


def cache_outputs(file: ModelFile) -> dict[str, str]:
    """Pairs each input of the cache with the output that gives its next value: by name, or else by order."""
    inputs = [spec.name for spec in file.inputs if is_cache(spec)]
    given = [spec.name for spec in file.outputs]
    named = {name: _CACHE.sub("present", name, count=1) for name in inputs}
    if set(named.values()) <= set(given):
        return named
    if len(given) != len(inputs) + 1:
        problem = f"{file.name} takes a cache, but has no output for {inputs[0]!r} and the like."
        raise ModelError(problem, "Export it with an output `present...` for each input `past_key_values...`.")
    logits = logits_of(file)
    return dict(zip(inputs, (name for name in given if name != logits.name), strict=True))


def logits_of(file: ModelFile) -> TensorSpec:
    """Gives the output that has the logits."""
    return next((spec for spec in file.outputs if "logit" in spec.name), file.outputs[0])


def other_outputs(file: ModelFile) -> list[str]:
    """Names the outputs that are neither the logits nor a cache."""
    known = {logits_of(file).name, *cache_outputs(file).values()}
    return [x.name for x in file.outputs if x.name not in known and not x.name.startswith(("present", "past"))]


@lru_cache(_TOKENIZERS_KEPT)
def _parsed(tokenizer: str | None) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_str(tokenizer or "")


def vocabulary_size(tokenizer: str | None) -> int:
    """Counts the tokens of a `tokenizer.json` that is known to be readable."""
    return int(_parsed(tokenizer).get_vocab_size())


def token_text(tokenizer: str | None, token: int) -> str:
    """Gives a token as it reads after a word, with any space before it."""
    parsed = _parsed(tokenizer)
    # Some decoders drop the space at the start of a text.
    once, twice = (str(parsed.decode([token] * count, skip_special_tokens=False)) for count in (1, 2))
    return (twice.removeprefix(once) if once.isprintable() and "\ufffd" not in once else once) or f"<{token}>"


def refuse_encoder_decoder(file: ModelFile) -> None:
    """Refuses a decoder that reads an encoder's outputs, or a graph that holds both."""
    if any(_OF_AN_ENCODER.search(spec.name) for spec in file.inputs):
        raise _encoder_decoder(file.name)


def _encoder_decoder(name: object) -> ModelError:
    problem = f"{name} belongs to an encoder-decoder, such as Whisper or T5, and only decoders can generate text here."
    return ModelError(problem, "Compare each of its ONNX files alone, on a .npz that holds all of that file's inputs.")


def decoder_in(path: Path) -> Path:
    """Gives the model in a folder that onnxruntime-genai or Optimum has written, and any other path as it is."""
    if not os.path.isdir(path):
        return path
    if json_key(path / "config.json", "is_encoder_decoder") is True:
        raise _encoder_decoder(path)
    if json_key(path / _GENAI, "model.encoder") or json_key(path / _GENAI, "model.encoder_decoder_init"):
        raise _encoder_decoder(path)
    name = json_key(path / _GENAI, "model.decoder.filename")
    if isinstance(name, str):
        return path / Path(name).name
    is_export = (path / "config.json").is_file() and not is_pretrained_folder(path)
    return next((path / name for name in _EXPORTS if is_export and (path / name).is_file()), path)


class GeneratorFiles:
    """Reads the files that lie beside a generator, or else beside its tokenizer."""

    def __init__(self, file: ModelFile, tokenizer: Path | None) -> None:
        self._name = file.name
        self._model = file.path and (file.path / _GENAI if file.path.is_dir() else file.path)
        self._tokenizer = tokenizer

    def _path(self, name: str) -> Path | None:
        beside = side_file(self._model, name) if self._model else None
        return beside or (self._tokenizer.parent / name if self._tokenizer else None)

    def _values(self, places: Iterable[str]) -> Iterator[Any]:
        return (json_key(self._path(name), keys) for name, _, keys in (place.partition(":") for place in places))

    def _count(self, *places: str) -> int | None:
        return next((x for x in self._values(places) if type(x) is int and 0 < x < _MOST_TOKENS), None)

    @property
    def context(self) -> int | None:
        """Gives the most tokens that the model says it reads."""
        return self._count(
            f"{_GENAI}:model.context_length",
            "config.json:max_position_embeddings",
            "config.json:n_positions",
            "tokenizer_config.json:model_max_length",
        )

    @property
    def heads(self) -> int | None:
        """Counts the heads that the cache has."""
        keys = ("num_key_value_heads", "num_attention_heads", "n_head")
        return self._count(f"{_GENAI}:model.decoder.num_key_value_heads", *(f"config.json:{key}" for key in keys))

    @property
    def head_size(self) -> int | None:
        width = self._count("config.json:hidden_size", "config.json:n_embd") or 0
        heads = self._count("config.json:num_attention_heads", "config.json:n_head")
        return self._count(f"{_GENAI}:model.decoder.head_size", "config.json:head_dim") or (heads and width // heads)

    @property
    def end_tokens(self) -> set[int]:
        """Gives the ids of the tokens that end a reply, from the config that its own library goes by."""
        places = (f"{_GENAI}:model.eos_token_id", "generation_config.json:eos_token_id", "config.json:eos_token_id")
        lists = (each if isinstance(each, list) else [each] for each in self._values(places))
        return next(filter(None, ({token for token in tokens if type(token) is int} for tokens in lists)), set())

    def chat_source(self) -> Any:
        """Gives the model's Jinja template, or a list of named ones, if it has any."""
        own = self._path("chat_template.jinja")
        if own and own.is_file():
            return read_text(own, ModelError)
        return json_key(self._path("tokenizer_config.json"), "chat_template")

    def chat_template(self) -> str:
        """Gives the model's template for one message of a user's, up to where the reply starts, around `TEXT`."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        remedy = f"Leave out `chat`, or write the template as its value, with {TEXT} where the text goes."
        source, config = self.chat_source(), self._path("tokenizer_config.json")
        if not source:
            raise ConfigError(f"{self._name} has no chat template beside it or beside its tokenizer.", remedy)
        names = (f"{kind}_token" for kind in ("bos", "eos", "pad", "unk"))
        tokens = {name: json_key(config, f"{name}.content") or json_key(config, name) or "" for name in names}
        # These are transformers' settings. The date is fixed, so that a run gives the same on any day.
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        jinja.add_extension("jinja2.ext.loopcontrols")
        jinja.globals |= {"raise_exception": _fail, "strftime_now": datetime.date(2025, 1, 1).strftime}
        try:
            if isinstance(source, list):
                source = {each["name"]: each["template"] for each in source}["default"]
            template = jinja.from_string(re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", source))
            text = template.render(messages=[{"role": "user", "content": TEXT}], add_generation_prompt=True, **tokens)
        except Exception as error:
            # A template is a program, and may raise anything.
            raise ModelError(f"The chat template of {self._name} can't be used: {reason(error)}.", remedy) from error
        if text.count(TEXT) != 1:
            raise ModelError(f"The chat template of {self._name} doesn't show a message once.", remedy)
        return text


def _fail(message: str) -> NoReturn:
    raise ValueError(message)
