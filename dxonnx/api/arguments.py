"""Turns what the public functions are given into settings."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from dxonnx.config import Config, named_constraints, override
from dxonnx.errors import ConfigError

Location = str | os.PathLike[str]
Constraints = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
DeviceName = Literal["auto", "cpu", "cuda"]


def with_options(config: Config, **sections: Mapping[str, Any]) -> Config:
    """The config with a function's arguments laid over its sections."""
    for name, values in sections.items():
        places = {key: _place(key, x) for key, x in values.items() if x and key in ("profile", "baseline")}
        config = override(config, name, **{**values, **places})
    return config


def _place(key: str, value: Any) -> str:
    path = getattr(value, "folder", value)
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"`{key}` has to be on disk.", "Pass its path.")
    return os.path.abspath(path)


def several(value: Any) -> tuple[Any, ...] | None:
    """An argument that takes one thing or a list of them. None where there is nothing."""
    if value is None:
        return None
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return (value,)
    return tuple(value) or None


def with_constraints(config: Config, constraints: Constraints) -> Config:
    if names := several(constraints):
        return config.model_copy(update={"constraints": named_constraints(names, config)})
    return config


def optional_path(location: Location | None) -> Path | None:
    return None if location is None else Path(location)
