"""Where commands write: several at once, a full disk, places that can't be written, and users' own files."""

import json
import os
import re
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import dxonnx
from dxonnx.errors import DxonnxError
from dxonnx.events import Caution
from dxonnx.runs.storage import STATE_FILES
from tests.support import builders

WITH_A_VERDICT = ["fuzz", "merge", "diff", "audit", "sweep", "replay", "coverage"]
WITH_A_FOLDER = [*WITH_A_VERDICT, "compare", "trace"]


@pytest.fixture
def jobs(lenets, digits, digit_folder, digit_run):
    """A short command line that passes, for each command."""
    np.save("seeds.npy", builders.rows(60, 6))
    np.save("many.npy", builders.rows(100, 6))
    models = builders.twins(6, 12, 3)
    tiny = [*models, "--seeds", "seeds.npy"]
    one_finding = ["--finding", digit_run.findings[0].id]
    fog = ["--condition", "fog", "--max-severity", 1, "--min-kept", 0]
    return {
        "fuzz": ["fuzz", *tiny, "--steps", 10, "--jobs", 1, "--max-seed-rate", 1],
        "merge": ["merge", digit_run.folder, "--max-seed-rate", 1],
        "diff": ["diff", models[0], models[0], "--seeds", "seeds.npy"],
        "audit": [
            "audit",
            models[0],
            "--against",
            models[1],
            "--seeds",
            "many.npy",
            "--kind",
            "dead",
            "--no-robustness",
        ],
        "sweep": ["sweep", lenets[0], "--seeds", digit_folder, *fog],
        "replay": ["replay", digit_run.folder, *one_finding, "--expect", "reproduced"],
        "coverage": ["coverage", *tiny, "--min-coverage", 0.01],
        "compare": ["compare", *tiny, "--strategy", "boundary", "--rng-seed", 0, "--steps", 2, "--mutants", 0],
        "trace": ["trace", *lenets[:2], "--train", digit_folder, "--steps", 1],
    }


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@contextmanager
def room_for(size):
    """The system refuses to write more than `size` bytes to any file, even for root."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("command", WITH_A_FOLDER)
def test_a_command_says_where_its_report_is_and_replaces_only_its_own_files(cli, jobs, command):
    junit = ["--junit", "j.xml"] if command in WITH_A_VERDICT else []
    page = re.search(r"out/\w+\.html", cli(*jobs[command], "--out", "out", *junit).out).group()
    assert f"<title>dxonnx {'fuzz' if command == 'merge' else command}" in Path(page).read_text()
    if junit:
        suite = ElementTree.parse("j.xml")
        assert suite.find(".//testcase[@classname='dxonnx.gates']") is not None
        assert suite.getroot().get("failures") == suite.getroot().get("errors") == "0"
    written = files_in("out")
    assert "--overwrite" in cli(*jobs[command], "--out", "out", code=2).err
    Path("out/notes.txt").write_text("mine")
    again = cli(*jobs[command], "--out", "out", "--overwrite", "--json")
    assert again.json and page in again.err
    assert files_in("out") == sorted([*written, "notes.txt"])


@pytest.mark.parametrize("command", WITH_A_FOLDER)
def test_a_place_that_cannot_be_written_is_refused_before_any_work(cli, jobs, command, monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession", None)
    monkeypatch.setattr("dxonnx.commands.merge.open_run", None)
    assert "seeds.npy/out can't be written" in cli(*jobs[command], "--out", "seeds.npy/out", code=2).err
    if command in WITH_A_VERDICT:
        error = cli(*jobs[command], "--out", "new/out", "--junit", "seeds.npy/j.xml", code=2).err
        assert "j.xml can't be written" in error and not Path("new").exists()


@pytest.mark.parametrize(
    "job",
    [
        ["init", "none.onnx", "--seeds", "none", "-o"],
        ["convert", "none.pkl", "-o"],
        ["repair", "none.onnx", "none.onnx", "--seeds", "none", "-o"],
        ["repair", "none.onnx", "none.onnx", "--seeds", "none", "-o", "fixed.onnx", "--report"],
        ["coverage", "none.onnx", "--seeds", "none", "--profile", "none", "--save-profile"],
    ],
    ids=lambda job: job[0] + job[-1],
)
def test_an_output_file_is_tried_before_the_inputs_are_read(cli, job):
    with room_for(0):
        assert "can't be written: File too large" in cli(*job, "new/out.onnx", code=2).err
    assert not os.listdir()


@pytest.mark.parametrize("room", [0, 3000], ids=["full from the start", "fills up"])
@pytest.mark.parametrize("command", WITH_A_VERDICT)
def test_a_full_disk_leaves_no_earlier_pass(cli, jobs, command, room):
    job = [*jobs[command], "--out", "out", "--junit", "j.xml", "--overwrite"]
    cli(*job)
    with room_for(room):
        assert "File too large" in cli(*job, code=2).err
    assert not {"report.html", "summary.md", f"{command}.json"} & set(files_in("out"))
    assert not Path("out/run.json").exists() or json.loads(Path("out/run.json").read_text())["gates"] == []
    assert ElementTree.parse("j.xml").getroot().get("errors") == "1" if room else not Path("j.xml").exists()
    cli(*job)


def test_bad_input_keeps_the_earlier_result(cli, jobs):
    cli(*jobs["diff"], "--out", "out")
    cli("diff", "none.onnx", *jobs["diff"][2:], "--out", "out", "--overwrite", code=2)
    assert files_in("out") == ["diff.json", "report.html", "summary.md"]


@pytest.mark.parametrize("name", ["report.html", "summary.md", "diff.json"])
def test_overwrite_keeps_a_users_file_that_has_the_name_of_ours(cli, jobs, name):
    Path(name).write_text('{"mine": 1}')
    assert f"{name!r} of its own" in cli(*jobs["diff"], "--out", ".", "--overwrite", code=2).err
    assert Path(name).read_text() == '{"mine": 1}'


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
def test_a_run_keeps_a_users_files_among_its_own(cli, jobs, flag):
    cli(*jobs["fuzz"], "--out", "run")
    finding = min(Path("run/findings").iterdir())
    mine = [finding.with_stem(f"{finding.stem}-marked"), Path("run/seeds/000999.npy"), Path("run/state/notes.json")]
    for path in mine:
        path.write_text("mine")
    cli(*jobs["fuzz"], "--out", "run", flag, *(["--limit", 5] if flag == "--overwrite" else []))
    assert [path.read_text() for path in mine] == ["mine"] * 3
    logged = {Path("run", each.file) for each in dxonnx.open_run("run").findings}
    assert set(Path("run/findings").iterdir()) == logged | {mine[0]}


def test_overwrite_removes_the_files_that_a_crash_left_unlogged(cli, jobs):
    with room_for(20_000):
        cli(*jobs["fuzz"], "--out", "run", code=2)
    assert len(os.listdir("run/findings")) > len(Path("run/findings.jsonl").read_text().splitlines())
    cli(*jobs["fuzz"], "--out", "run", "--overwrite", "--limit", 2)
    assert len(os.listdir("run/findings")) == len(dxonnx.open_run("run").findings)


def test_overwrite_knows_every_file_that_the_source_puts_in_the_state():
    source = "".join(path.read_text("utf-8") for path in Path(dxonnx.__file__).parent.rglob("*.py"))
    names = {re.sub(r"{.*}", "*", name) for name in re.findall(r'"(state/[^"]+)"', source)}
    assert names == set(STATE_FILES)


def test_augment_replaces_its_own_files_and_no_others(cli, digit_run):
    cli("augment", digit_run.folder, "--out", "set")
    mine = ["3/000001-mine.png", "more/a.png"]
    Path("set/more").mkdir()
    for name in mine:
        Path("set", name).write_text("mine")
    smaller = dxonnx.fuzz([model.path for model in digit_run.info.models], digit_run.info.seeds.source, limit=3)
    written = dxonnx.augment(smaller, out="set", overwrite=True).written
    assert set(mine) < set(files_in("set")) and len(list(Path("set").glob("*/*"))) == written + len(mine)


@pytest.mark.parametrize(
    "text", ['<?xml version="1.0"?>\n<project/>', '<?xml version="1.0"?><testsuites name="pytest tests"/>', "<a/>"]
)
@pytest.mark.parametrize("mistake", [[], ["--no-such-flag"]])
def test_junit_replaces_no_file_but_a_report_of_ours(cli, text, mistake):
    Path("pom.xml").write_text(text)
    error = cli("diff", "a.onnx", "b.onnx", "--seeds", "seeds", "--junit", "pom.xml", *mistake, code=2).err
    assert Path("pom.xml").read_text() == text and ("no JUnit report" in error or mistake)


def test_two_outputs_cannot_share_a_file(cli, jobs):
    assert "Two of the outputs" in cli(*jobs["diff"], "--out", "out", "--junit", "out/diff.json", code=2).err


def test_check_and_the_exit_code_agree(cli, jobs, digit_run):
    failing = {
        "coverage": lambda: dxonnx.coverage("m0.onnx", builders.rows(1, 6), min_coverage=1),
        "replay": lambda: dxonnx.replay(digit_run, findings=digit_run.findings[0].id, expect="fixed"),
    }
    for call in failing.values():
        result = call()
        assert (result.outcome, result.passed, result.exit_code) == ("failed", False, 1)
        with pytest.raises(AssertionError, match=r"\(failed\)"):
            result.check()
    with pytest.raises(DxonnxError, match="no gate"):
        dxonnx.coverage("m0.onnx", "seeds.npy").check()
    cli(*jobs["replay"][:-1], "fixed", "--junit", "j.xml", code=1)
    assert "1 of 1 findings reproduce" in ElementTree.parse("j.xml").find(".//failure").text


def test_every_command_passes_on_a_warning_about_the_config(lenets, digits, digit_run):
    Path("c.yaml").write_bytes("# Für die größeren Bilder, die später geprüft werden\nversion: 1\n".encode("cp1252"))

    def warnings(function, *arguments, **options):
        events = []
        function(*arguments, config="c.yaml", on_event=events.append, **options)
        return [event.text for event in events if isinstance(event, Caution) and "c.yaml" in event.text]

    expected = warnings(dxonnx.init, lenets[0], digits[0])
    assert expected
    assert warnings(dxonnx.sweep, lenets[0], digits[0][:3], conditions="fog", max_severity=1) == expected
    assert warnings(dxonnx.replay, digit_run, findings=digit_run.findings[0].id) == expected


HELD_BACK = """
import sys
from dxonnx.cli.main import run
from dxonnx.commands.diff.steps import DiffPipeline

def when_told(self, work=DiffPipeline.run):
    print("working", flush=True)
    input()
    return work(self)

DiffPipeline.run = when_told
sys.exit(run(sys.argv[1:]))
"""


@contextmanager
def diff_in_mid_work(*arguments):
    """Another process that has begun a `diff`, and goes on when the block ends."""
    command = [sys.executable, "-c", HELD_BACK, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "working\n"
        yield process
        process.said = process.communicate("\n")[0]


def test_a_command_in_another_process_keeps_its_folder_and_its_junit_file(cli, jobs):
    failing = ["diff", "m0.onnx", "m1.onnx", "--seeds", "seeds.npy", "--junit", "j.xml"]
    with diff_in_mid_work(*failing) as other:
        assert "dxonnx-diff-2/report.html" in cli(*jobs["diff"]).out
        for command in ("diff", "sweep", "fuzz"):
            assert "Another run" in cli(*jobs[command], "--out", "dxonnx-diff", "--overwrite", code=2).err
        assert "Another run" in cli(*jobs["diff"], "--junit", "j.xml", code=2).err
    assert other.returncode == 1 and "dxonnx-diff/report.html" in other.said
    assert json.loads(Path("dxonnx-diff/diff.json").read_text())["outcome"] == "failed"
    assert json.loads(Path("dxonnx-diff-2/diff.json").read_text())["outcome"] == "passed"
    assert ElementTree.parse("j.xml").find(".//failure") is not None


def test_a_killed_command_holds_nothing(cli, jobs):
    job = [*jobs["diff"], "--out", "out", "--junit", "out/j.xml"]
    with diff_in_mid_work(*job) as other:
        other.kill()
    cli(*job)
    assert files_in("out") == ["diff.json", "j.xml", "report.html", "summary.md"]
