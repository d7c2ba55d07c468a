"""YAML as people write it, and the errors that it gets."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from dxonnx.config import load_config
from dxonnx.config.schema import json_schema
from dxonnx.errors import ConfigError
from tests.support import ROOT

CLEAN = "version: 1\nconstraints:\n  - noise:\n      linf: 0.001\n"


def load(content):
    Path("c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config("c.yaml")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "1/1000"),
    ],
)
def test_every_spelling_gives_the_same_config(content):
    assert load(content).constraints == ({"noise": {"linf": 0.001}},)


def test_names_that_yaml_would_take_for_other_things_stay_names():
    config = load("input: {label: no}\nconstraints: [{features: {rules: [{match: [on, 1, 1.10, 010], max: 24.0}]}}]")
    assert config.input.label == "no"
    assert config.constraints[0]["features"]["rules"][0]["match"] == ["on", "1", "1.10", "010"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("linf", "lnif"), r"line 4, at constraints\[0\].noise.lnif.*\nDid you mean 'linf'"),
        (CLEAN.replace("noise", "nois"), "line 3.*\nDid you mean 'noise'"),
        (CLEAN.replace("constraints", "contraints"), "line 2.*\nDid you mean 'constraints'"),
        (CLEAN.replace("0.001", "-1"), "line 4.*greater than 0"),
        (CLEAN.replace("      linf", "\tlinf"), "line 4: YAML allows no tab"),
        (CLEAN + "      linf: 2\n", "line 5: the key 'linf' is also on line 4"),
        (CLEAN.replace("1\n", "2\n", 1), "version 2"),
        ("constraints: [{features: {rules: [{match: a, may: incraese}]}}]", "Did you mean 'increase'"),
        ("constraints: [{features: {rules: [{match: *}]}}]", "in quotes"),
        ("input: !!python/object/apply:os.system [x]", "means nothing here"),
        ("a: " + "[" * 5000 + "]" * 5000, "32 levels"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)), "aliases"),
        ("#" * 5_000_000, "4 MiB"),
    ],
    ids=range(13),
)
def test_a_fault_is_named_with_its_line_and_remedy(content, message):
    with pytest.raises(ConfigError, match=message):
        load(content)


def test_the_published_schema_is_current_and_takes_our_own_configs():
    schema = json.loads((ROOT / "docs/config.schema.json").read_text())
    assert schema["properties"].keys() == json_schema()["properties"].keys()
    assert {k: list(v.get("properties", ())) for k, v in schema["$defs"].items()} == {
        k: list(v.get("properties", ())) for k, v in json_schema()["$defs"].items()
    }, "run: python -m dxonnx.config.schema > docs/config.schema.json"
    for path in [*ROOT.glob("dxonnx/config/builtin/*.yaml"), *ROOT.glob("sample_models/configs/*.yaml")]:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
        assert load_config(path).constraints
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"constraints": [{"noise": {"lnif": 1}}]}, schema)
