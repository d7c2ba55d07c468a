"""Turns pydantic's findings into a message with the line, the key and the nearest valid spelling."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from dxonnx.config.yaml_text import Document, Place
from dxonnx.errors import ConfigError
from dxonnx.text import suggest

Settings = TypeVar("Settings", bound=BaseModel)


@dataclass(frozen=True)
class Origin:
    """Where settings came from."""

    name: str
    document: Document | None = None

    def error(self, place: Place, problem: str, remedy: str) -> ConfigError:
        line = self.document.line_of(place) if self.document else None
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
        where = self.name + (f", line {line}" if line else "") + (f", at {key}" if key else "")
        return ConfigError(f"{where}: {problem}.", remedy.strip())

    def validate(self, model: type[Settings], data: Any, place: Place = ()) -> Settings:
        try:
            return model.model_validate({} if data is None else data)
        except ValidationError as error:
            faults = error.errors()
            fault = next((f for f in faults if f["type"] == "extra_forbidden"), faults[0])
            inner = _in_data(fault["loc"], data, keep_last=fault["type"] == "missing")
            raise self.error((*place, *inner), *_explain(dict(fault), model, inner)) from None


def _in_data(location: Place, data: Any, keep_last: bool) -> Place:
    """The location without the labels that pydantic adds for the members of a union."""
    place: list[str | int] = []
    for part in location:
        if (isinstance(data, dict) and part in data) or (
            isinstance(data, list | tuple) and isinstance(part, int) and part < len(data)
        ):
            place.append(part)
            data = data[part]  # type: ignore[index]
    return (*place, location[-1]) if keep_last else tuple(place)


def _explain(fault: dict[str, Any], model: type[BaseModel], place: Place) -> tuple[str, str]:
    given = fault["input"]
    if fault["type"] == "extra_forbidden":
        keys = _keys_at(model, place[:-1])
        return f"unknown key {place[-1]!r}", f"{suggest(place[-1], keys)} The keys here: {', '.join(keys)}."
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


def _keys_at(model: type[BaseModel], place: Place) -> list[str]:
    for part in place:
        if isinstance(part, str) and part in model.model_fields:
            model = next(_sections(model.model_fields[part].annotation), model)
    return list(model.model_fields)


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for part in get_args(annotation):
        yield from _sections(part)
