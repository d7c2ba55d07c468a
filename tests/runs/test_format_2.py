"""Run folders of format 2 open whole. The fixture holds one for each thing that needs the format, and never changes.

Each folder in it has the models, the seeds and the config beside the run, whose paths were made relative.
"""

import json
import zipfile
from pathlib import Path

import pytest

import dxonnx
from dxonnx.runs.records import FORMAT
from tests.support import FIXTURES, judge

FORMAT_2 = FIXTURES / "format-2.zip"
CASES = sorted(folder.name for folder in zipfile.Path(FORMAT_2).iterdir())


@pytest.fixture(params=CASES)
def written(request, monkeypatch):
    """The stored `run.json`. The test works in its case's folder."""
    with zipfile.ZipFile(FORMAT_2) as archive:
        archive.extractall(members=[name for name in archive.namelist() if name.startswith(f"{request.param}/")])
    monkeypatch.chdir(request.param)
    return json.loads(Path("run/run.json").read_text())


def holds(now, then):
    """Whether nothing of `then` is lost or changed. A later release may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    # Intervals are computed again on reading, and their last digit depends on the library.
    return now == (pytest.approx(then, rel=1e-12) if isinstance(then, float) else then)


def test_it_opens_replays_and_merges(cli, written):
    run = dxonnx.open_run("run")
    drifts = {layer["layer"]: layer["drift"] for layer in written.pop("layer_drift")}
    assert holds({layer.layer: layer.drift for layer in run.info.layer_drift}, drifts)
    assert written["format"] == 2 and holds(run.info.model_dump(mode="json"), written)
    assert holds([finding.model_dump(mode="json") for finding in run.findings], judge.findings("run"))
    replayed = cli("replay", "run", "--expect", "reproduced", "--json").json
    assert replayed["reproduced"] == len(run.findings) > 0
    cli("report", "run")
    assert run.findings[-1].id in Path("run/report.html").read_text()
    merged = cli("merge", "run", "--out", "merged", "--json").json
    assert merged["format"] == FORMAT and holds(merged["totals"], written["totals"])
    assert [entry["covered"] for entry in merged["coverage"]] == [entry["covered"] for entry in written["coverage"]]


def test_it_serves_as_a_baseline_and_resumes(cli, written):
    models = [
        model["path"] + "".join(f"@{key}={value}" for key, value in model["settings"].items())
        for model in written["models"]
    ]
    job = ["fuzz", *models, "--seeds", written["seeds"]["source"], "--config", "config.yaml", "--json"]
    # These runs have too few seeds without a finding for a pass.
    gates = cli(*job, "--baseline", "run", code=2).json["gates"]
    assert gates and all(gate["passed"] or "to tell" in gate["detail"] for gate in gates)
    assert holds(cli(*job, "--out", "run", "--resume").json["totals"], written["totals"])
