"""The shape of the project: its imports, its packages, its public names and its manual."""

import ast
import inspect
import re

import click
import pytest

import dxonnx
from dxonnx.cli.main import COMMANDS
from dxonnx.cli.main import dxonnx as group
from dxonnx.config import Config
from dxonnx.config.kinds import SPECS
from tests.support import ROOT
from tools import reference

SOURCES = {
    ".".join(("dxonnx", *path.relative_to(ROOT).with_suffix("").parts[top == "dxonnx" :])): path
    for top in ("dxonnx", "cli", "converters", "sample_models")
    for path in (ROOT / top).rglob("*.py")
}
FOR_CONSTRAINTS = """Constraint ImageConstraint Parametric Redrawable register_constraint GradientStep InputSpec Streams
Witness Section ImageSpec over_rms per_row""".split()
FOR_TASKS_AND_RUNTIMES = ["CustomTask", "register_task", "Runtime", "RuntimeSetup", "register_runtime"]
FOR_RUNS = ["open_run", "Run", "Finding", "Interrupted"]
PUBLIC = sorted([*COMMANDS, *FOR_CONSTRAINTS, *FOR_TASKS_AND_RUNTIMES, *FOR_RUNS, "DxonnxError"])


def imports(path, tree=None):
    for node in ast.walk(tree or ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_library_neither_prints_nor_parses_flags():
    for name, path in SOURCES.items():
        if name.split(".")[1] not in ("cli", "sample_models") and name != "dxonnx.runtimes.crash_probe":
            assert not {"click", "rich"} & {each.split(".")[0] for each in imports(path)}, name
            assert not re.search(r"\bprint\(", path.read_text()), name


def test_every_ranking_is_stable():
    """NumPy's default sort orders ties by the CPU's instruction set, and a search would follow that order."""
    unstable = [
        f"{name}, line {call.lineno}"
        for name, path in SOURCES.items()
        for call in ast.walk(ast.parse(path.read_text()))
        if isinstance(call, ast.Call)
        and getattr(call.func, "attr", None) in ("argsort", "argpartition")
        and not {"kind='stable'", "stable=True"} & set(map(ast.unparse, call.keywords))
    ]
    assert not unstable


def test_the_public_names_are_listed_and_documented():
    assert sorted(dxonnx.__all__) == PUBLIC
    manual = (ROOT / "docs/python.md").read_text()
    for name in PUBLIC:
        assert getattr(dxonnx, name).__doc__ and f"`{name}" in manual, name


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "demo"])
def test_every_flag_is_an_argument_of_the_library(name):
    flags = {parameter.name for parameter in group.get_command(click.Context(group), name).params} - {"as_json"}
    assert flags <= set(inspect.signature(getattr(dxonnx, name)).parameters)


def test_the_generated_pages_are_current():
    for path, text in reference.pages().items():
        assert re.findall(r"\w+", path.read_text()) == re.findall(r"\w+", text), "run: python -m tools.reference"


def test_the_config_reference_names_every_key():
    manual = (ROOT / "docs/config.md").read_text() + (ROOT / "docs/constraints.md").read_text()
    sections = [*Config.model_json_schema()["$defs"].values(), *(spec.model_json_schema() for spec in SPECS.values())]
    assert [key for section in sections for key in section["properties"] if f"`{key}`" not in manual] == []


def test_links_in_the_manual_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
