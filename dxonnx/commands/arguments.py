"""Turns what the public functions are given into settings."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypeVar, cast

from dxonnx.config import Config, ConfigSource, load_config, named_constraints, override
from dxonnx.config.kinds import CHAIN
from dxonnx.config.messages import Origin
from dxonnx.config.settings import ModelSettings
from dxonnx.config.task_settings import CustomSettings, OracleSettings
from dxonnx.constraints import CONSTRAINTS
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.model_files.libraries import Libraries, granting
from dxonnx.model_files.originals import allowing_code
from dxonnx.outputs import Location as Location
from dxonnx.tasks.custom import CUSTOM_TASKS

Constraints = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
Tokenizers = Location | Mapping[str, Location] | Sequence[Location] | None
"""One path for all the models, paths by model, or a list of `PATH` and `MODEL=PATH`."""
DeviceName = Literal["auto", "cpu", "cuda"]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def grants_libraries(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes a function's `op_libraries` and `allow_code` hold for every model that it opens, at any depth."""

    @functools.wraps(function)
    def granted(*positional: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        with granting(cast(Libraries, named.get("op_libraries"))), allowing_code(bool(named.get("allow_code"))):
            return function(*positional, **named)

    return granted


def command_config(
    source: ConfigSource,
    on_event: Listener | None,
    *,
    tokenizer: Tokenizers = None,
    chat: bool = False,
    constraints: Constraints = None,
    task: str | None = None,
    min_margin: float | None = None,
    **sections: Mapping[str, Any],
) -> Config:
    """Loads a config, and lays a command's arguments over it. Those that are None leave it as it is."""
    config = _with_tokenizers(load_config(source, on_event), tokenizer)
    if chat and not (default := config.models.get("default", ModelSettings())).chat:
        models = config.models | {"default": default.model_copy(update={"chat": True})}
        config = config.model_copy(update={"models": models})
    if names := several(constraints):
        config = config.model_copy(update={"constraints": named_constraints(names, config)})
    return with_options(_with_task(config, task, min_margin), **sections)


def with_options(config: Config, **sections: Mapping[str, Any]) -> Config:
    """Gives the config with a function's arguments laid over its sections."""
    for name, values in sections.items():
        places = {key: _absolute_path(key, x) for key, x in values.items() if x and key in ("profile", "baseline")}
        config = override(config, name, **{**values, **places})
    return config


def _absolute_path(key: str, value: Any) -> str:
    path = getattr(value, "folder", value)
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"`{key}` has to be on disk.", "Pass its path.")
    return os.path.abspath(path)


def several(value: Any) -> tuple[Any, ...] | None:
    """Gives an argument that takes one thing or a list of them as a tuple, or None where there is nothing."""
    if value is None:
        return None
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return (value,)
    return tuple(value) or None


def as_flags(labels: Any = None, **given: Any) -> list[list[str]] | None:
    """Gives arguments as the flags of their names, or None where one is an object that no command line can hold.

    `labels` has no flag, and without it a table's column of labels would be read as a feature.
    """
    if labels is not None or names_own_constraint(given.get("constraint"), given.get("config")):
        return None
    flags = []
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        for each in several(value) or ():
            if isinstance(each, bool):
                flags += [[flag]] if each else []
            elif isinstance(each, str | os.PathLike | int | float):
                flags.append([flag, str(each)])
            else:
                return None
    return flags


def names_own_constraint(names: Constraints, config: ConfigSource = None) -> bool:
    """Tells whether the names or the config have a constraint that only this process has registered."""
    own = {kind for kind, made in CONSTRAINTS.items() if not made.__module__.startswith("dxonnx.")}

    def is_own(entry: Mapping[str, Any]) -> bool:
        return any(map(is_own, entry[CHAIN])) if CHAIN in entry else not own.isdisjoint(entry)

    if not own:
        return False
    listed = load_config(config)
    return any(map(is_own, (*(listed.constraints or ()), *named_constraints(several(names) or (), listed))))


def _with_tokenizers(config: Config, tokenizers: Tokenizers) -> Config:
    """Gives the config with each tokenizer set for its model, or for all of them."""
    named = dict(tokenizers) if isinstance(tokenizers, Mapping) else {}
    for each in () if named else several(tokenizers or None) or ():
        model, mark, path = os.fspath(each).partition("=")
        if not mark or os.path.exists(each):
            model = "default"
            path = each
        if model in named:
            raise ConfigError("Two tokenizers are named for one model.", "Write --tokenizer MODEL=PATH for each.")
        named[model] = path
    models = dict(config.models)
    for model in dict.fromkeys([*models, *named] if "default" in named else named):
        place = os.path.abspath(named[model]) if model in named else None
        models[model] = models.get(model, ModelSettings()).model_copy(update={"tokenizer": place})
    return config.model_copy(update={"models": models})


def _with_task(config: Config, task: str | None, min_margin: float | None = None) -> Config:
    """Gives the config with this task and this margin, where they are given."""
    if task in CUSTOM_TASKS:
        given = config.oracle.section(CustomSettings)
        own = CustomSettings(name=task, tolerance=given.tolerance if given.name in (None, task) else None)
        oracle = config.oracle.model_copy(update={"custom": own})
        config = config.model_copy(update={"task": "custom", "oracle": oracle})
    elif task is not None:
        config = config.model_copy(update={"task": Origin("--task").validate(Config, {"task": task}).task})
    if min_margin is None:
        return config
    name = str(config.task or (*config.oracle.named, "classification")[0])
    sections = config.oracle.model_dump(exclude_none=True)
    if "min_margin" not in type(getattr(OracleSettings.model_validate({name: {}}), name)).model_fields:
        raise ConfigError(f"--min-margin is for classifiers, and the task is {name}.", f"Set `oracle.{name}`.")
    sections[name] = sections.get(name, {}) | {"min_margin": min_margin}
    return config.model_copy(update={"oracle": Origin("the options").validate(OracleSettings, sections)})
