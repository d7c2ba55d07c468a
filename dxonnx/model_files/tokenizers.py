"""Finds the `tokenizer.json` that goes with a model, and what the files beside it say of a text's length."""

import json
from dataclasses import replace
from pathlib import Path
from typing import get_args

from dxonnx import limits
from dxonnx.config.settings import Pooling
from dxonnx.errors import ModelError
from dxonnx.model_files.descriptions import side_file
from dxonnx.model_files.descriptions.base import json_key
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.text import read_text

_NAME = "tokenizer.json"
_ROLES = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}
"""By a word in an input's name."""
_POSITIONS_AFTER_PADDING = ("roberta", "camembert", "mpnet", "longformer", "data2vec-text", "luke", "ibert", "xmod")
"""Parts of the `model_type`s whose positions start after the padding token's id."""
_POOLING_KEYS = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens", "weightedmean": "weightedmean_tokens"}
"""What follows `pooling_mode_` in a pooling config, where that is not the mode's own name."""
_BERT_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
"""From transformers' names to those in `tokenizer.json`."""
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


def takes_strings(file: ModelFile) -> bool:
    """Tells whether a model takes one text as a string, and cuts it into words itself."""
    if len(file.inputs) != 1 or file.inputs[0].dtype != "str" or file.inputs[0].item_shape not in ((), (1,)):
        return False
    return "Tokenizer" in file.operators or "StringSplit" in file.operators


def token_role(spec: TensorSpec) -> str:
    """Tells what an input of a text model holds: `ids`, `mask`, `types` or `positions`."""
    return next((role for word, role in _ROLES.items() if word in spec.name.lower()), "ids")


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
    return replace(file, tokenizer=_with_stated_casing(read_text(path, ModelError), path))


def _with_stated_casing(source: str, path: Path) -> str:
    """Lays over a tokenizer's text what the configs beside it say of case and accents, as their libraries do."""
    stated = {field: _stated(path, "tokenizer_config.json", key) for key, field in _BERT_NORMALIZER_KEYS.items()}
    stated = {field: value for field, value in stated.items() if isinstance(value, bool)}
    lowered = _stated(path, "sentence_bert_config.json", "do_lower_case") is True
    try:
        tokenizer = json.loads(source) if stated or lowered else {}
        own = normalizer = tokenizer["normalizer"]
        if own and own["type"] == "BertNormalizer":
            normalizer = own | stated
    except (ValueError, LookupError, TypeError, RecursionError):
        # The library says best what is wrong with a damaged file.
        return source
    if lowered:
        normalizer = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, *filter(None, [normalizer])]}
    return source if normalizer == own else json.dumps(tokenizer | {"normalizer": normalizer})


def stated_limit(tokenizer: Path | None) -> int | None:
    """Gives the most tokens that the model's own library reads, by the files that were saved with its tokenizer.

    Both libraries replace the truncation that `tokenizer.json` stores.
    """

    def limit(name: str, key: str, unused: int = 0) -> int | None:
        stated = _stated(tokenizer, name, key)
        return int(stated) - unused if isinstance(stated, int | float) and unused < stated < _NO_LIMIT else None

    positions = limit("config.json", "max_position_embeddings", first_position(tokenizer))
    transformers = min(filter(None, [limit("tokenizer_config.json", "model_max_length"), positions]), default=None)
    return limit("sentence_bert_config.json", "max_seq_length") or transformers


def first_position(tokenizer: Path | None) -> int:
    """Gives the position id of a text's first token, by the model's `config.json`."""
    if not any(kind in str(_stated(tokenizer, "config.json", "model_type")) for kind in _POSITIONS_AFTER_PADDING):
        return 0
    padding = _stated(tokenizer, "config.json", "pad_token_id")
    return 1 + (padding if isinstance(padding, int) and padding >= 0 else 1)


def stated_pooling(tokenizer: Path | None) -> tuple[Pooling, ...]:
    """Gives the ways in which sentence-transformers pools the tokens' vectors, in its order."""
    modes: tuple[Pooling, ...] = get_args(Pooling)
    config = "1_Pooling/config.json"
    if named := _stated(tokenizer, config, "pooling_mode"):
        return tuple(mode for mode in (named if isinstance(named, list) else [named]) if mode in modes)
    return tuple(x for x in modes if _stated(tokenizer, config, f"pooling_mode_{_POOLING_KEYS.get(x, x)}") is True)


def _stated(tokenizer: Path | None, name: str, key: str) -> object:
    """Reads one key of a JSON file beside the tokenizer. Gives None where either is missing or damaged."""
    return json_key(tokenizer.parent / name, key, limits.TEXT_BYTES) if tokenizer else None
