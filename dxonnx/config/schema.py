"""The config's JSON Schema, for editors. `python -m dxonnx.config.schema` prints it."""

import json
import re
import sys
from typing import Any

from pydantic.json_schema import models_json_schema

from dxonnx.config.kinds import CHAIN, JOIN, SPECS
from dxonnx.config.loading import builtin_names
from dxonnx.config.settings import Config


def json_schema() -> dict[str, Any]:
    """Builds the schema of the config, with every kind of constraint."""
    models: list[Any] = [Config, *SPECS.values()]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]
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


if __name__ == "__main__":
    sys.stdout.write(json.dumps(json_schema(), indent=1) + "\n")
