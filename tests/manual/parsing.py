"""Checks a command as far as can be done without running it."""

import configparser
import importlib
import itertools
import re

import click

from dxonnx.cli.main import COMMANDS
from dxonnx.cli.main import dxonnx as group
from tests.manual.pages import Block
from tests.support import ROOT

#: What the reader or the shell fills in: `RUN`, `$CI_NODE_INDEX`, `...`.
_PLACEHOLDER = re.compile(r"^[A-Z][A-Z_/=.]*$|\$|\.\.\.")
_OWN_FILES = ("tools/", ".ci/")


def without_variables(words):
    return list(itertools.dropwhile(re.compile(r"\w+=").match, words))


def check(words, whole):
    """A `whole` command has all that is required. A sentence may mention only a part of one."""
    program, *arguments = without_variables(words) or [""]
    name = program.rpartition("/")[2]
    if name == "dxonnx":
        _check_dxonnx(arguments, whole)
    elif name == "docker" and arguments[:1] == ["run"]:
        commands = [place for place, word in enumerate(arguments) if word in COMMANDS]
        if commands:
            _check_dxonnx(arguments[commands[0] :], whole)
    elif name == "pip" or arguments[:2] == ["-m", "pip"]:
        _check_extras(arguments)
    elif name.startswith("python") and arguments[:1] == ["-m"]:
        _check_module(arguments[1], arguments[2:], whole)
    elif program.startswith(_OWN_FILES):
        assert (ROOT / program).exists(), f"there is no {program}"


def _check_dxonnx(arguments, whole):
    if not arguments or arguments[0].startswith("-") or _PLACEHOLDER.search(arguments[0]):
        return _check_arguments(group, arguments[:1], whole=False)
    assert arguments[0] in COMMANDS, f"there is no `dxonnx {arguments[0]}`"
    return _check_arguments(group.get_command(click.Context(group), arguments[0]), arguments[1:], whole)


def _check_arguments(command, arguments, whole):
    context = click.Context(command)
    try:
        values, _, _ = command.make_parser(context).parse_args(list(arguments))
    except click.BadOptionUsage:
        if whole:
            raise
        return
    for parameter in command.params:
        given = values.get(parameter.name)
        given = [each for each in (given if isinstance(given, list | tuple) else [given]) if isinstance(each, str)]
        assert given or not (whole and parameter.required), f"`{' '.join(arguments)}` lacks {parameter.name}"
        for value in given:
            if not isinstance(parameter.type, click.Path) and not _PLACEHOLDER.search(value):
                parameter.type.convert(value, parameter, context)


def _check_extras(arguments):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    for listed in re.findall(r"(?:dxonnx|\.)\[([a-z,]+)\]", " ".join(arguments)):
        assert set(listed.split(",")) <= set(setup["options.extras_require"]), f"no such extra: {listed}"


def _check_module(module, arguments, whole):
    if module == "dxonnx":
        _check_dxonnx(arguments, whole)
    elif module.startswith("dxonnx.sample_models."):
        _check_arguments(importlib.import_module(module).command, arguments, whole)
    elif module.startswith(("dxonnx.", "benchmarks.", "tools.")) and not _PLACEHOLDER.search(module.split(".")[-1]):
        # Read, not imported: the benchmarks need packages that the tests don't.
        source = (ROOT / f"{module.replace('.', '/')}.py").read_text()
        assert '__name__ == "__main__"' in source, f"{module} is no program"
        if re.search(r"\bcases\b", source):
            source += (ROOT / "benchmarks/cases.py").read_text()
        for case in filter(re.compile(r"[a-z][\w-]*").fullmatch, arguments):
            assert f'"{case}"' in source or re.search(rf"def {case.replace('-', '_')}\(", source), (
                f"{module} has no {case}"
            )


def pipeline_commands(document):
    """The words of each command under a `run` or a `script`, at any depth of a CI pipeline."""
    entries = document.items() if isinstance(document, dict) else ((None, each) for each in document)
    for key, value in entries:
        if key in ("run", "script") and not isinstance(value, dict):
            script = re.sub(r"\$\{\{.*?\}\}", "$VALUE", value if isinstance(value, str) else "\n".join(value))
            yield from (words for command in Block("", 0, "sh", script).commands for words in command.parts)
        elif isinstance(value, dict | list):
            yield from pipeline_commands(value)
