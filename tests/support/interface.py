"""The public interface as lists of plain texts.

`python -m tests.support.interface CHECKOUT` prints the part of the installed one that the manual in CHECKOUT shows.
"""

import dataclasses
import inspect
import json
import re
import sys
import typing
from pathlib import Path

import click
from pydantic import BaseModel

import dxonnx
from dxonnx.cli.main import COMMANDS
from dxonnx.cli.main import dxonnx as group
from dxonnx.config import Config
from dxonnx.config.kinds import SPECS


def arguments(function):
    """As Python writes them, with the position of each that has one."""
    found = []
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        default = each.default.__name__ if inspect.isfunction(each.default) else each.default
        text = str(each.replace(annotation=each.empty, default=default))
        found.append(text if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"{index}: {text}")
    return found


def classes_in(annotation):
    """dxonnx's own classes among a type's parts."""
    parts = typing.get_args(annotation)
    if not parts and inspect.isclass(annotation) and annotation.__module__.startswith("dxonnx"):
        yield annotation
    for part in parts:
        yield from classes_in(part)


def attributes(kind, shown=None, prefix=""):
    """A class's public attributes, and those of the records in its fields.

    With `shown`, it keeps only those names and the fields of records, which are what `--json` prints.
    """
    fields = {}
    if issubclass(kind, BaseModel):
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
    elif dataclasses.is_dataclass(kind):
        fields = {field.name: field.type for field in dataclasses.fields(kind)}
    inherited = {*dir(BaseModel)} if issubclass(kind, BaseModel) else {*dir(Exception)}
    public = {name for name in {*fields, *dir(kind)} - inherited if not name.startswith("_")}
    if shown is not None:
        public &= {*shown, *getattr(kind, "model_fields", ())}
    names = [prefix + name for name in public]
    for name, annotation in fields.items():
        for inner in classes_in(annotation):
            if issubclass(inner, BaseModel):
                names += attributes(inner, shown, f"{prefix}{name}.")
    return sorted(set(names))


def flags(name):
    found = []
    for each in group.get_command(click.Context(group), name).params:
        takes = "" if getattr(each, "is_flag", False) else " VALUE"
        for spelling in (*each.opts, *each.secondary_opts):
            found.append(spelling + takes + "..." * (each.multiple or each.nargs == -1))
            found += [f"{spelling} {choice}" for choice in getattr(each.type, "choices", ())]
    return sorted(found)


def interface(of_results=None, of_base_classes=None):
    """The arguments are the attributes to keep of what functions return, and of the classes that users extend."""
    found = {"to_torch()": arguments(dxonnx.converters.to_torch), "DxonnxError()": arguments(dxonnx.DxonnxError)}
    for name in dxonnx.__all__:
        public = getattr(dxonnx, name)
        if inspect.isfunction(public):
            found[f"{name}()"] = arguments(public)
            for result in classes_in(typing.get_type_hints(public).get("return")):
                found[f"result of {name}"] = ["a Run"] if result is dxonnx.Run else attributes(result, of_results)
        elif inspect.isclass(public):
            found[name] = attributes(public, of_results if name in ("Run", "Finding") else of_base_classes)
    for name, method in inspect.getmembers(dxonnx.Run, inspect.isfunction):
        if name in found["Run"]:
            found[f"Run.{name}()"] = arguments(method)
    found |= {f"dxonnx {name}": flags(name) for name in COMMANDS}
    found["config"] = attributes(Config, ())
    return found | {f"constraint {kind}": attributes(spec, ()) for kind, spec in SPECS.items()}


def words_in_code(*pages):
    """The names that those pages write as code, outside its comments and strings."""
    spans = (span for page in pages for span in re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.S))
    return {word for span in spans for word in re.findall(r"\w+", re.sub(r'#.*|".*?"', "", span))}


if __name__ == "__main__":
    docs = Path(sys.argv[1], "docs")
    shown = interface(words_in_code(docs / "python.md"), words_in_code(docs / "extending.md"))
    lines = (f" {json.dumps(name)}: {json.dumps(parts)}" for name, parts in shown.items())
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
