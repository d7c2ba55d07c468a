"""Replay, gates, resuming, shards, and run folders that can't be trusted."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dxonnx
from dxonnx.errors import DxonnxError, RunError
from dxonnx.outputs import Claim
from dxonnx.runs.layout import RunLayout
from dxonnx.runs.records import FORMAT
from dxonnx.runs.storage import FolderStorage
from tests.support import FIXTURES, builders, judge

FORMAT_1 = FIXTURES / "format-1"
NOISE = {"noise": {"linf": 0.3}}


@pytest.fixture
def fuzz():
    np.save("seeds.npy", builders.rows(60, 6))
    Path("c.yaml").write_text("constraints: [{noise: {linf: 0.3}}, {noise: {l2: 0.5}}]")
    return ["fuzz", *builders.twins(6, 12, 3, count=3), "--seeds", "seeds.npy", "--steps", 30, "--config", "c.yaml"]


def edit_findings(folder, **fields):
    lines = [json.dumps(line | fields) + "\n" for line in judge.findings(folder)]
    Path(folder, "findings.jsonl").write_text("".join(lines))


def test_replay_reproduces_and_sees_a_spoiled_file(cli, digit_run):
    shutil.copytree(digit_run.folder, "run")
    assert cli("replay", "run", "--expect", "reproduced", "--json").json["reproduced"] == len(digit_run.findings)
    line = judge.findings("run", "generated")[0]
    shutil.copy(Path("run", line["seed_file"]), Path("run", line["file"]))
    assert line["id"] in cli("replay", "run", "--expect", "reproduced", code=1).out
    cli("replay", "run")


def test_replay_on_new_models_is_a_regression_suite(cli, digit_run, lenets):
    for name in "abc":
        shutil.copy(lenets[2], f"{name}.onnx")
    result = cli("replay", digit_run.folder, "lenet1=a.onnx", "lenet4=b.onnx", "--expect", "fixed", "--json").json
    assert [(m["old"], m["new"]) for m in result["models"]][:2] == [
        ("lenet1.onnx", "a.onnx"),
        ("lenet4.onnx", "b.onnx"),
    ]
    shutil.copy(
        builders.with_weights(lenets[2], lambda _, x: x * 1.0001 if x.dtype.kind == "f" else x, "x.onnx"),
        "lenet1-v2.onnx",
    )
    partly = cli("replay", digit_run.folder, "lenet1-v2.onnx", "--expect", "fixed", "--json", code=1).json
    assert 0 < partly["reproduced"] < partly["total"]
    cli(
        "replay",
        digit_run.folder,
        "lenet1-v2.onnx",
        "--expect",
        "fixed",
        "--allow",
        partly["reproduced"] / partly["total"],
    )
    assert "OLD=NEW" in cli("replay", digit_run.folder, "x.onnx", code=2).err


def test_replay_finds_the_scale_of_a_new_model(digit_run, lenets):
    raw = builders.with_weights(lenets[0], lambda _, x: x / 255 if x.shape == (4, 1, 5, 5) else x, "raw.onnx")
    assert dxonnx.replay(digit_run, {"lenet1": raw}).fixed == 0


def test_each_gate_passes_at_its_figure_and_fails_past_it(digit_run):
    totals = digit_run.info.totals
    least = min(entry.covered / entry.total for entry in digit_run.coverage)
    digit_run.check(max_rate=totals.finding_rate, max_seed_rate=totals.seed_rate, min_coverage=least)
    for gate in ({"max_rate": totals.finding_rate - 0.01}, {"min_coverage": least + 0.01}):
        with pytest.raises(AssertionError):
            digit_run.check(**gate)


def test_gates_on_seeds_set_the_exit_code(cli, lenets, digit_folder):
    worse = builders.coarsened(lenets[0], 2, levels=0.7, path="worse.onnx")
    job = ["fuzz", lenets[0], worse, "--seeds", digit_folder, "--steps", 1, "--constraint", "lighting", "--json"]
    failed = cli(*job, "--max-accuracy-drop", 0.05, "--max-seed-rate", 0.05, code=1).json
    assert [gate["passed"] for gate in failed["gates"]] == [False, False]
    assert failed["gates"][1]["value"] == pytest.approx(-np.diff(failed["totals"]["accuracy"])[0])
    # It puts every digit in one class, so no limit is loose enough for a pass.
    cli(*job, "--max-accuracy-drop", 1, "--max-seed-rate", 1, code=2)
    cli(*job[:2], lenets[1], *job[3:], "--max-accuracy-drop", 0.05, "--max-seed-rate", 0.05)


def test_a_baseline_fails_a_worse_model_and_passes_another_rng_seed():
    seeds, first = builders.rows(300, 6), builders.twins(6, 12, 3)
    worse = builders.dense(*builders.random_layers(6, 12, 3, jitter=0.5), path="worse.onnx")
    dxonnx.fuzz(first, seeds, constraints=NOISE, steps=30, out="old")
    assert dxonnx.fuzz(first, seeds, constraints=NOISE, steps=30, rng_seed=1, baseline="old").passed
    assert not dxonnx.fuzz([first[0], worse], seeds, constraints=NOISE, steps=30, baseline="old").passed
    with pytest.raises(RunError, match="other seeds"):
        dxonnx.fuzz(first, seeds[1:], constraints=NOISE, baseline="old")
    with pytest.raises(RunError, match="other constraints"):
        dxonnx.fuzz(first, seeds, constraints={"noise": {"linf": 0.4}}, baseline="old")


def test_shards_merge_into_the_whole_run(cli, fuzz):
    whole = cli(*fuzz, "--criterion", "tknp", "--out", "whole", "--json").json
    for index in (1, 2, 3):
        cli(*fuzz, "--criterion", "tknp", "--shard", f"{index}/3", "--out", f"s{index}")
    merged = cli("merge", "s3", "s1", "s2", "--out", "merged", "--json").json
    assert sorted(dxonnx.open_run("merged").logs.seeds) == list(range(60))
    assert {line["id"] for line in judge.findings("merged")} == {line["id"] for line in judge.findings("whole")}
    assert [(e["covered"], e["layers"]) for e in merged["coverage"]] == [
        (e["covered"], e["layers"]) for e in whole["coverage"]
    ]
    cli("replay", "merged", "--expect", "reproduced")
    assert "missing: 2/3" in cli("merge", "s1", "s3", "--out", "x", code=2).err
    assert "twice" in cli("merge", "s1", "s1", "s2", "--out", "x", code=2).err
    cli("merge", "s1", "s2", "s3", "--out", "x", "--max-rate", 0, code=1)


@pytest.mark.parametrize("writes", [7, 12, 40, 90])
def test_a_full_disk_loses_nothing_that_was_logged(cli, fuzz, monkeypatch, writes):
    cli(*fuzz, "--out", "whole")
    put, budget = FolderStorage._put, iter(range(writes))

    def until_full(path, data, *arguments, **options):
        room = next(budget, None) is not None
        put(path, data if room else data[: len(data) // 2], *arguments, **options)
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(FolderStorage, "_put", staticmethod(until_full))
        assert "No space left" in cli(*fuzz, "--out", "run", code=2).err
    assert dxonnx.replay("run").fixed == 0
    cli(*fuzz, "--out", "run", "--resume")
    assert sorted(line["id"] for line in judge.findings("run")) == sorted(
        line["id"] for line in judge.findings("whole")
    )
    assert len(list(Path("run/findings").iterdir())) == len(judge.findings("run"))


def test_resume_refuses_a_changed_job(cli, fuzz):
    cli(*fuzz, "--out", "run")
    resume = [*fuzz, "--out", "run", "--resume"]
    assert "`search.rng_seed`" in cli(*resume, "--rng-seed", 1, code=2).err
    assert "the seeds have changed" in cli(*resume, "--limit", 59, code=2).err
    builders.dense(*builders.random_layers(6, 12, 3, rng_seed=9), path="m1.onnx")
    assert "the models have changed" in cli(*resume, code=2).err


def test_two_runs_cannot_write_one_folder(cli, fuzz):
    with Claim("run", RunLayout()):
        assert "Another run" in cli(*fuzz, "--out", "run", "--overwrite", code=2).err


@pytest.mark.parametrize(
    "name", ["../secret.png", "findings/../../secret.png", "ABSOLUTE", "findings/link.png", "up/secret.png"]
)
@pytest.mark.parametrize(
    "command", [["replay", "run"], ["report", "run"], ["merge", "run", "--out", "m"], ["augment", "run"]]
)
def test_a_run_folder_cannot_read_outside_itself(cli, digit_run, tmp_path, name, command):
    shutil.copytree(digit_run.folder, "run")
    shutil.copy(Path("run", digit_run.findings[0].file), "secret.png")
    Path("run/findings/link.png").symlink_to(tmp_path / "secret.png")
    Path("run/up").symlink_to(tmp_path)
    edit_findings("run", file=name.replace("ABSOLUTE", str(tmp_path / "secret.png")))
    assert "not a plain file within it" in cli(*command, code=2).err


def test_a_run_folder_cannot_write_outside_itself(cli, digit_run, tmp_path):
    shutil.copytree(digit_run.folder, "run")
    Path("mine.txt").write_text("mine")
    for name in ("report.html", "summary.md.draft"):
        Path("run", name).unlink(missing_ok=True)
        Path("run", name).symlink_to(tmp_path / "mine.txt")
    cli("report", "run")
    assert Path("mine.txt").read_text() == "mine"
    edit_findings("run", id="../../escaped")
    assert "damaged" in cli("merge", "run", "--out", "merged", code=2).err


def test_a_run_folder_of_format_1_opens_whole(cli):
    shutil.copytree(FORMAT_1, "old")
    run, written = dxonnx.open_run("old/run"), json.loads(Path("old/run/run.json").read_text())
    assert run.info.totals.findings == written["totals"]["findings"] > 0
    assert run.finding_rate == written["totals"]["finding_rate"]
    assert run.findings[0].changes or run.findings[0].origin == "seed"
    cli("replay", "old/run", "old/m0.onnx", "old/m1.onnx", "--expect", "reproduced")
    cli("report", "old/run")
    merged = cli("merge", "old/run", "--out", "merged", "--json").json
    assert [entry["covered"] for entry in merged["coverage"]] == [entry["covered"] for entry in written["coverage"]]
    job = ["old/m0.onnx", "old/m1.onnx", "--seeds", "old/seeds.csv", "--config", "old/config.yaml"]
    gates = cli("fuzz", *job, "--baseline", "old/run", "--json", code=2).json["gates"]
    assert all(gate["passed"] or "too full to tell" in gate["detail"] for gate in gates)
    assert (
        cli("fuzz", *job, "--out", "old/run", "--resume", "--json").json["totals"].items() >= written["totals"].items()
    )
    cli("coverage", *job, "--criterion", "kmnc", "--profile", "old/profile.npz")


def test_a_run_of_format_1_that_was_cut_short_keeps_no_pass_and_is_shrunk_on_resume(cli):
    shutil.copytree(FORMAT_1, "old")
    gate = {"name": "max_rate", "passed": True, "value": 0.5, "limit": 1, "detail": "within the limit"}
    path = Path("old/run/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"stopped": "max_time", "gates": [gate]}))
    run = dxonnx.open_run("old/run")
    assert run.outcome == "could not tell"
    assert {finding.shrunk for finding in run.findings if finding.origin == "generated"} == {False, True}
    job = ["old/m0.onnx", "old/m1.onnx", "--seeds", "old/seeds.csv", "--config", "old/config.yaml"]
    assert cli("fuzz", *job, "--out", "old/run", "--resume", "--json").json["format"] == FORMAT
    assert all(line["shrunk"] for line in judge.findings("old/run", "generated"))


def test_a_newer_format_is_refused(cli):
    shutil.copytree(FORMAT_1 / "run", "run")
    Path("run/run.json").write_text(json.dumps({"format": FORMAT + 1}))
    assert "Upgrade" in cli("report", "run", code=2).err


def _spoil(value, draw):
    if isinstance(value, dict | list) and value and draw(st.integers(0, 5)):
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value[key] = _spoil(value[key], draw)
        return value
    return draw(st.sampled_from([None, -1, 0, 7, 10**30, 1e308, -0.5, "", "../x", [], {}, [[]], True, [1, 2, 3]]))


@pytest.mark.slow
@settings(max_examples=250, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["run.json", "findings.jsonl", "state/form.json", "state/seeds.jsonl", "state/drift.json"]),
    st.data(),
)
def test_a_damaged_run_folder_works_or_gets_a_clear_error(name, data):
    shutil.copytree(FORMAT_1 / "run", "run", dirs_exist_ok=True)
    text = Path("run", name).read_text()
    first, *rest = text.splitlines() if name.endswith("l") else [text]
    Path("run", name).write_text("\n".join([json.dumps(_spoil(json.loads(first), data.draw)), *rest]) + "\n")
    models = [FORMAT_1 / "m0.onnx", FORMAT_1 / "m1.onnx"]
    for command in (dxonnx.report, lambda run: dxonnx.merge([run]), lambda run: dxonnx.replay(run, models)):
        try:
            command("run")
        except DxonnxError as error:
            assert error.problem


def test_ctrl_c_raises_with_the_run():
    def interrupt(event):
        if getattr(event, "stage", None) == "judging the seeds":
            raise KeyboardInterrupt

    with pytest.raises(dxonnx.Interrupted) as caught:
        dxonnx.fuzz(builders.twins(6, 12, 4), builders.rows(4, 6), on_event=interrupt)
    assert caught.value.run.outcome == "could not tell"
