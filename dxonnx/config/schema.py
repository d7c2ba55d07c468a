"""The config's JSON Schema, for editors. `python -m dxonnx.config.schema` prints it."""

import ast
import inspect
import itertools
import json
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import models_json_schema

from dxonnx.config.kinds import CHAIN, JOIN, SPECS
from dxonnx.config.loading import builtin_names
from dxonnx.config.section import Section
from dxonnx.config.settings import Config


def json_schema() -> dict[str, Any]:
    """Builds the schema of the config, with every kind of constraint."""
    models: list[Any] = [Config, *SPECS.values()]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]
    for section in _with_subclasses(Section):
        if section.__module__.startswith("dxonnx.") and section.__name__ in definitions:
            _describe(definitions[section.__name__]["properties"], section)
    several = {"type": "array", "items": {"$ref": "#/$defs/Constraint"}}
    kinds = {kind: {"anyOf": [references[spec, "validation"], {"type": "null"}]} for kind, spec in SPECS.items()}
    one_kind = {
        "type": "object",
        "properties": kinds | {CHAIN: several},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
    definitions["Constraint"] = {
        "anyOf": [{"enum": builtin_names()}, {"type": "string", "pattern": re.escape(JOIN)}, one_kind]
    }
    root = definitions.pop("Config") | {"title": "dxonnx config"}
    root["properties"]["constraints"] |= several
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


def _with_subclasses(section: type[Section]) -> Iterator[type[Section]]:
    yield section
    for subclass in section.__subclasses__():
        yield from _with_subclasses(subclass)


def _describe(properties: dict[str, Any], section: type[Section]) -> None:
    """Gives each key the text under its field. pydantic would parse the source for that at every start of dxonnx."""
    for base in reversed(section.__mro__[: section.__mro__.index(Section)]):
        try:
            statements = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0].body  # type: ignore[attr-defined]
        except OSError:
            # It was made by `create_model`.
            continue
        for pair in itertools.pairwise(statements):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))) if name in section.model_fields:
                    key = section.model_fields[name].alias or name
                    properties[key] = dict(sorted({**properties[key], "description": inspect.cleandoc(text)}.items()))


if __name__ == "__main__":
    sys.stdout.write(json.dumps(json_schema(), indent=1) + "\n")
