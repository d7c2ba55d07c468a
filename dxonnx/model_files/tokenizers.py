"""Finds the `tokenizer.json` that goes with a model, and what the files beside it say of a text's length."""

import json
from dataclasses import replace
from pathlib import Path

from dxonnx.errors import ModelError
from dxonnx.model_files.descriptions import side_file
from dxonnx.model_files.file import ModelFile
from dxonnx.text import read_text

_NAME = "tokenizer.json"
_LIMITS = (
    [("sentence_bert_config.json", "max_seq_length")],
    [("tokenizer_config.json", "model_max_length"), ("config.json", "max_position_embeddings")],
)
"""The first group that states any counts. Both libraries replace the truncation that `tokenizer.json` stores."""
_NO_LIMIT = 10**6
"""transformers writes a number far above this where it knows of none."""
_TOKEN_INPUTS = ("input_ids", "input_word_ids", "token_ids")
HOW_TO_GET_ONE = (
    "Name its tokenizer.json with --tokenizer, or put it beside the model. "
    "transformers' `tokenizer.save_pretrained(FOLDER)` writes one."
)


def takes_tokens(file: ModelFile, named: str | None) -> bool:
    """Tells whether a model reads token ids: by its inputs' names, or since the user `named` a tokenizer."""
    return bool(named) or any(word in spec.name for spec in file.inputs for word in _TOKEN_INPUTS)


def find_tokenizer(file: ModelFile, named: str | None) -> Path | None:
    """Gives the path of the tokenizer that was named, or else of one beside the model or one folder up."""
    if named:
        return Path(named, _NAME) if Path(named).is_dir() else Path(named)
    return side_file(file.path, _NAME) if file.path else None


def with_tokenizer(file: ModelFile, named: str | None) -> ModelFile:
    """Gives the file with its tokenizer's text. One that has brought it along, as from a run folder, keeps that."""
    if file.tokenizer is not None:
        return file
    path = find_tokenizer(file, named)
    if path is None:
        raise ModelError(f"The seeds are texts, and {file.name} has no tokenizer.", HOW_TO_GET_ONE)
    return replace(file, tokenizer=read_text(path, ModelError))


def stated_limit(tokenizer: Path | None) -> int | None:
    """Gives the most tokens that the model's own library reads, by the files that were saved with its tokenizer."""
    for sources in _LIMITS:
        limits = (_stated(tokenizer, name, key) for name, key in sources)
        if found := [int(limit) for limit in limits if isinstance(limit, int | float) and 0 < limit < _NO_LIMIT]:
            return min(found)
    return None


def pools_the_first_token(tokenizer: Path | None) -> bool:
    """Tells whether sentence-transformers takes the first token's vector for the text's."""
    return _stated(tokenizer, "1_Pooling/config.json", "pooling_mode_cls_token") is True


def _stated(tokenizer: Path | None, name: str, key: str) -> object:
    """Reads one key of a JSON file beside the tokenizer. Gives None where either is missing or damaged."""
    try:
        return tokenizer and json.loads(read_text(tokenizer.parent / name, ModelError))[key]
    except (ModelError, ValueError, LookupError, TypeError):
        return None
