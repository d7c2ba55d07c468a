"""Exit codes, streams, and the errors that bad usage gets."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import onnx
import pytest

from dxonnx.cli.main import COMMANDS, dxonnx, run
from dxonnx.search.recorder import FindingRecorder
from tests.support import ROOT, builders, judge


@pytest.fixture
def fuzz():
    np.save("seeds.npy", builders.rows(30, 6))
    return ["fuzz", *builders.twins(6, 12, 3), "--seeds", "seeds.npy", "--steps", 10]


def test_help_imports_nothing_heavy():
    code = "import sys; from dxonnx.cli.main import run; run(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "fuzz" in loaded.stdout.split()
    assert not {"torch", "numpy", "onnx", "onnxruntime", "pydantic"} & set(loaded.stdout.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_refuses_unknown_flags(cli, command):
    assert f"dxonnx {command}" in cli(command, "--help").out
    assert "--nonsense" in cli(command, "--nonsense", code=2).err


def test_help_lists_every_command_once_under_its_job(cli):
    jobs = dict(re.findall(r"^(\w.*):\n((?:  .*\n)+)", cli("--help").out, re.M))
    listed = {job: re.findall(r"^  ([a-z]+)  ", rows, re.M) for job, rows in jobs.items()}
    modules = [path.stem for path in (ROOT / "cli").glob("*.py") if "\ndef command(" in path.read_text()]
    assert sorted(name for names in listed.values() for name in names) == sorted(modules)
    assert "diff" in listed["Check a converted or quantized copy"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_ends_with_examples_that_parse(cli, command):
    text, _, examples = cli(command, "--help").out.rpartition("\nExamples:\n")
    lines = [words for line in examples.splitlines() if (words := shlex.split(line, comments=True))]
    assert text and ["dxonnx", command] in [words[:2] for words in lines]
    for program, name, *arguments in lines:
        assert program == "dxonnx"
        dxonnx.get_command(click.Context(dxonnx), name).make_context(name, arguments)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_explains_every_flag(cli, command):
    text = cli(command, "--help").out
    for option in dxonnx.get_command(click.Context(dxonnx), command).params:
        if isinstance(option, click.Option):
            assert option.opts[-1] in text and option.help.partition("[default")[0].strip(), option.name


@pytest.mark.parametrize("command", COMMANDS)
def test_help_starts_with_a_few_flags_and_groups_the_rest(cli, command):
    groups = re.findall(r"^(\w.*):\n((?:  .*\n)+)", cli(command, "--help").out, re.M)
    flags = {heading: re.findall(r"^  (?:-\w, )?(--[\w-]+)", rows, re.M) for heading, rows in groups}
    first = flags.get("Options", [])
    required = [each for each in dxonnx.get_command(click.Context(dxonnx), command).params if each.required]
    assert len(first) <= 8 and {each.opts[-1] for each in required if isinstance(each, click.Option)} <= set(first)
    assert "--verbose" in flags["Output"] and (not first or next(iter(flags)) == "Options")


def test_the_terminal_keeps_to_the_verdict_unless_it_is_asked_for_more(cli, fuzz):
    short = cli(*fuzz, "--device", "auto", "--max-rate", 0, code=1)
    whole = cli(*fuzz, "--verbose", "--max-rate", 0, code=1)
    lines = short.out.splitlines()
    assert lines[0].startswith("Failed") and lines[1].startswith("The gate 'max_rate' failed: the finding rate is")
    assert "dxonnx replay dxonnx-run --finding" in short.out and lines[-1].endswith("dxonnx-run/report.html")
    for detail in ("Coverage of", "Margin of at least", "The task of the output"):
        assert detail not in short.out and detail in whole.out and detail in Path("dxonnx-run/summary.md").read_text()
    assert "Running on" not in short.err and "note: Running on" in whole.err
    assert "Coverage of" in cli(*fuzz, "--criterion", "nc").out


def test_the_demo_opens_with_the_backdoor_that_it_finds(cli, monkeypatch, digit_run):
    monkeypatch.setattr("dxonnx.commands.demo.fuzz", lambda *files, **flags: digit_run)
    first = "\n".join(cli("demo").out.splitlines()[:4])
    assert "Failed: 1 defect in backdoor.onnx" in first and "at the top right makes backdoor.onnx answer 7" in first
    assert cli("demo", "--json").json["totals"]["findings"]


def test_json_is_run_json_and_all_of_stdout(cli, fuzz):
    result = cli(*fuzz, "--json")
    assert result.json == json.loads(Path("dxonnx-run/run.json").read_text())
    assert result.json["format"] == 3
    assert "note:" in result.err


def test_flags_beat_the_config(cli, fuzz):
    Path("c.yaml").write_text("search: {steps: 99, rng_seed: 4}")
    search = cli(*fuzz, "--config", "c.yaml", "--json").json["config"]["search"]
    assert (search["steps"], search["rng_seed"]) == (10, 4)


def test_a_run_is_never_overwritten_unasked(cli, fuzz):
    cli(*fuzz)
    before = Path("dxonnx-run/run.json").read_bytes()
    assert "dxonnx-run-2" in cli(*fuzz).out
    assert "--overwrite" in cli(*fuzz, "--out", "dxonnx-run", code=2).err
    cli("fuzz", "missing.onnx", *fuzz[2:], "--out", "dxonnx-run", "--overwrite", code=2)
    assert Path("dxonnx-run/run.json").read_bytes() == before
    Path("dxonnx-run/notes.txt").write_text("mine")
    assert cli(*fuzz, "--out", "dxonnx-run", "--overwrite", "--limit", 5, "--json").json["totals"]["seeds"] == 5
    assert Path("dxonnx-run/notes.txt").read_text() == "mine"


def test_a_folder_of_the_users_own_is_left_alone(cli, fuzz):
    Path("project/seeds").mkdir(parents=True)
    Path("project/seeds/mine.png").write_text("mine")
    assert "'seeds' of its own" in cli(*fuzz, "--out", "project", "--overwrite", code=2).err
    assert Path("project/seeds/mine.png").exists()


def test_ctrl_c_keeps_what_was_found(cli, fuzz, monkeypatch):
    record = FindingRecorder.record

    def interrupted(self, *arguments):
        kept = record(self, *arguments)
        if self.count:
            raise KeyboardInterrupt
        return kept

    monkeypatch.setattr(FindingRecorder, "record", interrupted)
    assert "Interrupted" in cli(*fuzz, "--out", "run", code=130).out
    assert judge.findings("run", "generated")
    cli("replay", "run", "--expect", "reproduced")


def test_a_bug_of_ours_exits_with_3(fuzz, monkeypatch, capsys):
    monkeypatch.setattr(FindingRecorder, "record", None)
    assert run(list(map(str, fuzz))) == 3
    assert "bug in dxonnx" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--constraint", "nosie"], "Did you mean 'noise'?"),
        (["--constraint", "lighting"], "needs images"),
        (["--criterion", "kmnc"], "--profile"),
        (["--criterion", "kmncc"], "Did you mean 'kmnc'?"),
        (["--target-model", "m7"], "m0.onnx"),
        (["--to-class", "9"], "from 0 to 2"),
        (["--shard", "3/2"], "I/N"),
        (["--max-rate", "5"], "--max-rate"),
        (["--max-rate", "nan"], "max_rate"),
        (["--max-accuracy-drop", "0.1"], "labels"),
        (["--baseline", "nowhere"], "not a run folder"),
        (["--config", "nowhere.yaml"], "nowhere.yaml"),
        (["--seeds", "nowhere"], "nowhere"),
        (["--junit", "m0.onnx"], "no JUnit report"),
        (["--criterion", "tknp", "--min-coverage", "0.5"], "tknp is a count"),
        (["--resume", "--overwrite"], "contradict"),
    ],
)
def test_bad_flags_are_refused_before_any_search(cli, fuzz, flags, message):
    assert message in cli(*fuzz, *flags, code=2).err
    assert not Path("dxonnx-run").exists()


def _too_new(path):
    proto = builders.dense(*builders.random_layers(6, 3))
    proto.opset_import[0].version = 99
    onnx.save(proto, path)


def _without_its_data(path):
    onnx.save(
        builders.dense(*builders.random_layers(6, 3)),
        path,
        save_as_external_data=True,
        location="w.data",
        size_threshold=0,
    )
    Path("w.data").unlink()


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("b.onnx", lambda path: None, "can't be read"),
        ("b.onnx", lambda path: path.write_bytes(b""), "is empty"),
        ("b.onnx", lambda path: path.write_bytes(Path("m0.onnx").read_bytes()[:300]), "cut off"),
        ("b.pt", lambda path: path.write_bytes(b"PK\x03\x04 weights"), "can't be loaded"),
        ("b.bin", lambda path: path.write_bytes(b"\x89HDF\r\n"), "dxonnx convert"),
        ("b.onnx", _too_new, "older opset"),
        ("b.onnx", _without_its_data, "w.data"),
        ("b.onnx", lambda path: builders.dense(*builders.random_layers(6, 5), path=path), "has 5"),
        ("b.onnx", lambda path: builders.dense(*builders.random_layers(7, 3), path=path), "shape (6,)"),
    ],
)
def test_a_bad_model_is_named_with_its_cause(cli, fuzz, name, make, message):
    make(Path(name))
    error = cli(*fuzz[:2], name, *fuzz[3:], code=2).err
    assert name in error and message in error


def test_inspect_lists_layers_and_blockers(cli, lenets):
    nodes = [
        builders.node("MeanVarianceNormalization", ["x"], ["a"], axes=[1]),
        builders.node("RandomNormalLike", ["a"], ["y"]),
    ]
    odd = builders.model(nodes, [builders.port("x", ["N", 4])], [builders.port("y", ["N", 4])], path="odd.onnx")
    lenet, blocked = cli("inspect", lenets[0], odd, "--json").json["models"]
    assert [layer["neurons"] for layer in lenet["layers"]] == [4, 4, 12, 12, 10, 10]
    assert (blocked["gradients"], blocked["blocked_by"]) == (False, ["RandomNormalLike: no torch form"])
    assert "52 in 6 layers" in cli("inspect", lenets[0]).out and "Neurons" in cli("inspect", lenets[0], "-v").out


@pytest.mark.parametrize("table", [False, True])
def test_init_writes_a_config_that_leaves_nothing_to_guess(cli, fuzz, lenets, digit_folder, table):
    job = fuzz[1:5] if table else [*lenets, "--seeds", digit_folder, "--limit", 12]
    cli("init", *job)
    assert "already exists" in cli("init", *job, code=2).err
    result = cli("fuzz", *job, "--config", "dxonnx.yaml", "--steps", 4, "--json")
    assert result.json["notes"] == ["Running on the CPU."] or result.json["device"] == "cuda"
    assert table or "divide: 255" in Path("dxonnx.yaml").read_text()


@pytest.mark.parametrize("argument", ["", "0", "'done'"])
def test_a_users_code_that_exits_gives_no_verdict(cli, fuzz, argument):
    Path("script.py").write_text(f"import sys\n\nsys.exit({argument})\n")
    error = cli("diff", "script.py:build", *fuzz[2:5], "--allow-code", code=2).err
    assert "script.py:build" in error and "sys.exit(" in error

    Path("read.py").write_text(f"import sys\n\ndef features(path):\n    sys.exit({argument})\n")
    Path("read.yaml").write_text("input: {preprocess: 'read.py:features'}")
    assert "sys.exit(" in cli("diff", *fuzz[1:5], "--config", "read.yaml", "--allow-code", code=2).err
