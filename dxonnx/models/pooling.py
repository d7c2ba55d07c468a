"""Finds outputs with a vector for each token or patch, and pools them into the one vector that stands for them."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.models.outputs import Output

_TOKEN_VECTORS = ("last_hidden", "token_embed", "sequence_output", "encoder_output", "patchtokens", "patch_tokens")
_NARROWEST = 64
"""A text model's narrower rows are likelier a score for each tag than a token's vector."""


def _holds_vectors(spec: TensorSpec, of_text: bool) -> bool:
    name = spec.name.lower()
    wide = ((spec.shape or (0,))[-1] or 0) >= _NARROWEST
    return any(word in name for word in _TOKEN_VECTORS) or (of_text and wide and "logit" not in name)


def _by_token(file: ModelFile) -> list[TensorSpec]:
    return [spec for spec in file.outputs if "float" in spec.dtype and len(spec.shape or ()) == 3]


def token_vectors(file: ModelFile) -> list[str]:
    """Names the outputs that are `(batch, tokens, width)`, and by their name or width hold vectors."""
    return [spec.name for spec in _by_token(file) if _holds_vectors(spec, file.tokenizer is not None)]


def has_token_vectors(file: ModelFile, run: Sequence[ModelFile]) -> bool:
    """Tells whether a model gives a vector for each token.

    Also under a name that says nothing, where another model of the run shows them and has no other such output.
    """
    telling = {name: other for other in run for name in token_vectors(other)}
    plain = {spec.name for other in telling.values() for spec in other.outputs} - set(telling)
    own = {spec.name for spec in _by_token(file)}
    return bool(token_vectors(file) or (telling and own and not own & plain))


def pooled_outputs(file: ModelFile, settings: ModelSettings) -> list[str]:
    """Names the outputs that are pooled.

    Where the config asks for pooling and no output looks the part, it means any of that shape.
    """
    if settings.pooling in (None, "none"):
        return []
    return token_vectors(file) or [spec.name for spec in _by_token(file)]


def pool(values: Any, how: str | tuple[str, ...] | None) -> Any:
    """Gives one vector for an array or a tensor `(..., tokens, width)` that holds no padding.

    For several ways of pooling, it gives one vector for each, on the tokens' axis.
    """
    is_array = isinstance(values, np.ndarray)
    count = values.shape[-2]
    if isinstance(how, tuple):
        vectors = [pool(values, each) for each in how]
        return np.stack(vectors, -2) if is_array else importlib.import_module("torch").stack(vectors, -2)
    if how in ("cls", "lasttoken"):
        return values[..., 0 if how == "cls" else -1, :]
    if how == "max":
        return values.max(-2) if is_array else values.amax(-2)
    if how == "weightedmean":
        weights = np.arange(1, count + 1) / (count * (count + 1) / 2)
        return (weights.astype(values.dtype) if is_array else values.new_tensor(weights)) @ values
    return values.mean(-2) * count**0.5 if how == "mean_sqrt_len_tokens" else values.mean(-2)


def side_by_side(pooled: Any, how: str | tuple[str, ...] | None) -> Any:
    """Joins the vectors that several ways of pooling gave."""
    return pooled.reshape(*pooled.shape[:-2], -1) if isinstance(how, tuple) else pooled


def before_pooling(name: str) -> str:
    """Gives the key under which a call's results keep a pooled output's tokens."""
    return f"{name}\0tokens"


@dataclass(eq=False)
class EveryToken(Output):
    """Reads a pooled output as three vectors that miss no token: the mean, the first, and a randomly signed sum."""

    @classmethod
    def of_pooled(cls, output: Output, how: str | tuple[str, ...] | None) -> "EveryToken":
        return cls(output.file, output.spec, shape=(3, output.size // (len(how) if isinstance(how, tuple) else 1)))

    @property
    def chooses(self) -> bool:
        return False

    def pick(self, values: Mapping[str, Any]) -> Any:
        tokens = values[before_pooling(self.spec.name)].astype(np.float64)
        count = tokens.shape[-2]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], count) / np.sqrt(count)
        return np.stack([tokens.mean(axis=-2), tokens[..., 0, :], signs @ tokens], axis=-2)
