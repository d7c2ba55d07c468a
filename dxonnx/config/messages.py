"""The messages for a faulty config, with the line, the key and the nearest valid spelling."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from dxonnx.config.yaml_text import Document, KeyPath
from dxonnx.errors import ConfigError
from dxonnx.text import suggest

Settings = TypeVar("Settings", bound=BaseModel)


@dataclass(frozen=True)
class Origin:
    """Where settings came from."""

    name: str
    document: Document | None = None

    def error(self, key_path: KeyPath, problem: str, remedy: str) -> ConfigError:
        """Gives the error for a problem at a key, with the file and the line where they are known."""
        line = self.document.line_of(key_path) if self.document else None
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key_path).lstrip(".")
        where = self.name + (f", line {line}" if line else "") + (f", at {key}" if key else "")
        return ConfigError(f"{where}: {problem}.", remedy.strip())

    def validate(self, model: type[Settings], data: Any, key_path: KeyPath = ()) -> Settings:
        """Checks `data` against a section's class, and raises `ConfigError` for its first fault."""
        try:
            return model.model_validate({} if data is None else data)
        except ValidationError as error:
            faults = error.errors()
            fault = next((f for f in faults if f["type"] == "extra_forbidden"), faults[0])
            inner = _in_data(fault["loc"], data, keep_last=fault["type"] == "missing")
            raise self.error((*key_path, *inner), *_explain(dict(fault), model, inner)) from None


def _in_data(location: KeyPath, data: Any, keep_last: bool) -> KeyPath:
    """Gives a fault's key path without the labels that pydantic adds for the members of a union."""
    key_path: list[str | int] = []
    for part in location:
        if (isinstance(data, dict) and part in data) or (
            isinstance(data, list | tuple) and isinstance(part, int) and part < len(data)
        ):
            key_path.append(part)
            data = data[part]  # type: ignore[index]
    return (*key_path, location[-1]) if keep_last else tuple(key_path)


def _explain(fault: dict[str, Any], model: type[BaseModel], key_path: KeyPath) -> tuple[str, str]:
    """Puts one of pydantic's faults into words: the problem, and the remedy."""
    given = fault["input"]
    if fault["type"] == "extra_forbidden":
        keys = _keys_at(model, key_path[:-1])
        return f"unknown key {key_path[-1]!r}", f"{suggest(key_path[-1], keys)} The keys here: {', '.join(keys)}."
    if fault["type"] == "missing":
        return "a value is missing", "Add it."
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"]), "Correct the value."
    if fault["type"] in ("model_type", "dict_type"):
        return f"expected keys and values, but got {given!r:.60}", "Write it as {key: value}."
    expected = fault["msg"].replace("Input should be", "expected").split(", unable to parse")[0]
    choices = re.findall(r"'([^']+)'", expected) if fault["type"] == "literal_error" else []
    expected = expected.replace("a valid tuple", "a list").replace("a valid ", "a ").replace("a int", "an int")
    return f"{expected}, but got {given!r:.60}", suggest(given, choices) or "Correct the value."


def _keys_at(model: type[BaseModel], key_path: KeyPath) -> list[str]:
    """Lists the keys that the section at `key_path` takes."""
    for part in key_path:
        if isinstance(part, str) and part in model.model_fields:
            model = next(_sections(model.model_fields[part].annotation), model)
    return list(model.model_fields)


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yields the section classes within a type annotation."""
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for part in get_args(annotation):
        yield from _sections(part)
