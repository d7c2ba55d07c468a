"""Damaged folders, two runs at once, too little memory, and a search that is broken off."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import dxonnx
from dxonnx.criteria.meter import Meter
from dxonnx.errors import ConfigError, RunError
from dxonnx.events import Progress
from dxonnx.inputs.images import files as images
from tests.support import builders, judge

CPU_ALLOCATOR = RuntimeError("[enforce fail at alloc_cpu.cpp:127] DefaultCPUAllocator: can't allocate memory")


def cut(name, keep):
    lines = Path("run", name).read_text().splitlines(keepends=True)
    Path("run", name).write_text("".join(filter(keep, lines)) if callable(keep) else "".join(lines[:keep]))


DAMAGE = {
    "findings cut": lambda: cut("findings.jsonl", 10),
    "half a last line": lambda: Path("run/findings.jsonl").write_bytes(Path("run/findings.jsonl").read_bytes()[:-9]),
    "findings gone": lambda: Path("run/findings.jsonl").unlink(),
    "seeds cut": lambda: cut("state/seeds.jsonl", -1),
    "misses cut": lambda: cut("state/misses.jsonl", 3),
    "a finding's file gone": lambda: max(Path("run/findings").iterdir()).unlink(),
    "coverage gone": lambda: Path("run/state/coverage.npz").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_all_that_read_a_damaged_run_refuse_it(cli, digit_run, lenets, digit_folder, damage):
    shutil.copytree(digit_run.folder, "run")
    DAMAGE[damage]()
    fuzz = ["fuzz", *lenets, "--seeds", digit_folder, "--steps", 40]
    for command in (
        ["merge", "run", "--out", "m", "--max-rate", 1],
        ["replay", "run", "--expect", "reproduced"],
        ["report", "run"],
        ["augment", "run"],
        ["coverage", *lenets, "--seeds", "run"],
        [*fuzz, "--out", "run", "--resume"],
    ):
        assert "run is damaged" in cli(*command, code=2).err


def test_a_run_holds_its_folder_while_it_loads():
    models, seeds, refusals = builders.twins(6, 12, 3), builders.rows(10, 6), []

    def start_another(event):
        if not refusals:
            with pytest.raises(RunError, match="Another run") as refusal:
                dxonnx.fuzz(models, seeds[:5], steps=2, out="run")
            refusals.append(refusal)

    dxonnx.fuzz(models, seeds, steps=2, out="run", on_event=start_another)
    assert refusals and dxonnx.open_run("run").info.totals.seeds == 10


def test_a_slow_command_keeps_what_a_quick_one_wrote_meanwhile():
    def write_first(event):
        Path("c.yaml").write_text("mine")

    with pytest.raises(ConfigError, match="--overwrite"):
        dxonnx.init(builders.twins(6, 12, 3), builders.rows(10, 6), out="c.yaml", on_event=write_first)
    assert Path("c.yaml").read_text() == "mine"


@pytest.mark.parametrize("error", [MemoryError(), CPU_ALLOCATOR], ids=["numpy", "torch"])
def test_coverage_is_measured_in_smaller_batches_when_memory_runs_out(cli, monkeypatch, error):
    np.save("seeds.npy", builders.rows(60, 6))
    job = [*builders.twins(6, 12, 3), "--seeds", "seeds.npy", "--json"]
    expected, add, room = cli("coverage", *job).json["coverage"], Meter.add, [3]

    def tight(self, inputs, *others):
        if len(inputs) > room[0]:
            raise error
        add(self, inputs, *others)

    monkeypatch.setattr(Meter, "add", tight)
    assert cli("coverage", *job).json["coverage"] == expected
    room[0] = 0
    assert "Memory ran out" in cli("coverage", *job, code=2).err
    assert "--resume" in cli("fuzz", *job, "--steps", 10, "--out", "run", code=2).err
    room[0] = 3
    assert cli("fuzz", *job, "--steps", 10, "--out", "run", "--resume").json["coverage"]


def test_memory_that_runs_out_while_reading_is_an_error_with_a_remedy(cli, monkeypatch, lenets, digit_folder):
    monkeypatch.setattr(images.Shaper, "__call__", lambda *_: np.empty(2**60, np.uint8))
    error = cli("fuzz", *lenets, "--seeds", digit_folder, code=2).err
    assert f"reading {digit_folder}" in error and "--limit" in error


FLAGS = (np.random.default_rng(0).random((30, 24)) < 0.5).astype(float)


@pytest.mark.parametrize(
    "constraint",
    [
        {"noise": {"linf": 40}},
        "occlusion",
        "dirt",
        {"lighting": {"max": 120}},
        {"chain": ["lighting", "dirt", "noise"]},
        "features",
        "flags",
    ],
    ids=str,
)
def test_findings_from_before_a_resume_are_shrunk(lenets, digits, constraint):
    def stop(event):
        if isinstance(event, Progress) and event.stage == "shrinking":
            raise KeyboardInterrupt

    table = constraint in ("features", "flags")
    seeds = FLAGS if constraint == "flags" else builders.rows(60, 6) if table else digits[0][:16]
    models = builders.twins(seeds.shape[1], 12, 3) if table else lenets[:2]
    # Workers report all their stages as searching.
    options = {"constraints": "features" if table else constraint, "steps": 40, "jobs": 1}
    if constraint == "flags":
        options |= {"strategy": "random", "steps": 200}
    whole = dxonnx.fuzz(models, seeds, **options)
    with pytest.raises(KeyboardInterrupt):
        dxonnx.fuzz(models, seeds, out="run", on_event=stop, **options)
    before = sum(line["distance"]["l1"] for line in judge.findings("run", "generated"))
    resumed = dxonnx.fuzz(models, seeds, out="run", resume=True, **options)
    after, least = (sum(f.distance.get("l1", 0) for f in run.findings) for run in (resumed, whole))
    assert all(f.shrunk for f in resumed.findings if f.origin == "generated")
    assert after < (before + least) / 2
    assert dxonnx.replay(resumed).fixed == 0
