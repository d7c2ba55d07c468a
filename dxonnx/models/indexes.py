"""Refuses small changes to ids, such as a text's tokens: the id next to a word's is no word like it."""

from collections.abc import Mapping, Sequence
from typing import Any

from dxonnx.errors import ConfigError
from dxonnx.models.model import Model


def refuse_nudging_ids(models: Sequence[Model], constraints: Sequence[Mapping[str, Any]]) -> None:
    """Raises `ConfigError` where a constraint would nudge a model's ids.

    Rules for single features, and a user's own constraint, may know what the ids mean.
    """
    if not any(map(_nudges, constraints)):
        return
    for model in models:
        searched = model.preprocessor.searched_inputs
        if all(spec.index_count for spec in searched):
            problem = (
                f"{model.name} looks its input {searched[0].name!r} up in a table of {searched[0].index_count:,} rows. "
                "Such ids or bytes are no quantities, and a small change to one makes no similar input."
            )
            remedy = (
                "Pass text seeds, with the model's tokenizer.json beside it, or write a constraint that knows what "
                "they mean. `dxonnx diff` takes them as they are."
            )
            raise ConfigError(problem, remedy)


def _nudges(entry: Mapping[str, Any]) -> bool:
    if "chain" in entry:
        return any(map(_nudges, entry["chain"]))
    is_noise = not entry.keys().isdisjoint({"noise", "snr", "gain"})
    return is_noise or ("features" in entry and not (entry["features"] or {}).get("rules"))
