"""action.yml: its step as a runner would run it, on the examples of docs/ci.md, and all of it under actionlint."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml

from dxonnx.sample_models import demo_models, demo_seeds
from tests.support import ROOT, builders, judge
from tests.system.processes import environment
from tests.system.workflows import ACTION, ACTION_NAME, documented_steps, inputs_of, workflows

pytestmark = pytest.mark.slow
DIFF, AUDIT, FUZZ = documented_steps()


@dataclass
class Step:
    code: int
    log: str
    outputs: dict
    summary: str


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


def git(*arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *author, *map(str, arguments)], check=True)


@pytest.fixture
def run_step(tmp_path):
    """With the dxonnx of these tests, where a job would install its own."""
    files = {name: tmp_path / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = ACTION["runs"]["steps"][0]
    assert script["env"] == {"DXONNX_INPUTS": "${{ toJSON(inputs) }}"}

    def run(given):
        for file in files.values():
            file.write_text("")
        inputs = json.dumps(inputs_of({"install": "false"} | given))
        variables = environment(DXONNX_INPUTS=inputs, GITHUB_ACTION_PATH=ROOT, PATH=path, **files)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([script["shell"], "-e", "-c", script["run"]], env=variables, **pipes)
        written = re.findall(r"^([\w-]+)<<(\w+)\n(.*?)\n\2$", files["GITHUB_OUTPUT"].read_text(), re.M | re.S)
        outputs = {name: value for name, _, value in written}
        return Step(done.returncode, done.stdout, outputs, files["GITHUB_STEP_SUMMARY"].read_text())

    return run


@pytest.fixture
def checkout(lenets, digit_folder, monkeypatch):
    """As actions/checkout leaves it: the models and the seeds are pointers."""
    needs("git-lfs")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    origin = Path("origin").resolve()
    shutil.copytree(digit_folder, origin / "seeds")
    (origin / "models").mkdir()
    for name in ("float", "int8"):
        shutil.copy(lenets[2], origin / f"models/{name}.onnx")
    for words in ("init -q", "lfs install --local", "lfs track *.onnx *.png", "add .", "commit -qm models"):
        git("-C", origin, *words.split())
    git("clone", "-q", origin.as_uri(), "Vision Team/My-Models")
    monkeypatch.chdir("Vision Team/My-Models")


def test_the_documented_job_passes_on_files_in_git_lfs(checkout, run_step):
    unfetched = run_step(DIFF | {"lfs": ""})
    assert (unfetched.code, unfetched.outputs) == (2, {"exit-code": "2", "verdict": "could not tell"})
    assert "float.onnx is a Git LFS pointer" in unfetched.summary
    for given, name in ((DIFF, "dxonnx-diff"), (FUZZ | {"args": f"{FUZZ['args']} --steps 2"}, "dxonnx-fuzz")):
        step = run_step(given)
        assert step.code == 0, step.log
        folder = Path(name).resolve()
        assert step.outputs == {"verdict": "passed", "exit-code": "0", "folder": str(folder)}
        assert "int8" in step.summary and (folder / "report.html").exists()


def test_the_documented_audit_fails_on_a_backdoor(run_step):
    for source, target in (("backdoor.onnx", AUDIT["models"]), ("lenet1.onnx", AUDIT["against"])):
        Path(target).parent.mkdir(exist_ok=True)
        shutil.copy(demo_models()[0].with_name(source), target)
    step = run_step(AUDIT | {"seeds": str(demo_seeds()), "args": "--kind trigger --no-robustness"})
    assert (step.code, step.outputs["verdict"]) == (1, "failed"), step.log
    assert "at the top right makes new.onnx answer 7" in step.summary and "old.onnx" in step.summary


def test_a_failed_gate_fails_the_step_and_keeps_the_report(run_step):
    odd_name = "-$(touch ran) a.onnx"
    first, second = builders.twins(6, 12, 3)
    shutil.move(first, Path(odd_name).resolve())
    np.save("rows.npy", builders.rows(30, 6))
    given = {"command": "fuzz", "seeds": "rows.npy", "args": "--steps 20 --max-rate 0", "out": "results/My run"}
    step = run_step(given | {"models": f"{odd_name}\n{second}\n", "upload": "true"})
    assert (step.code, step.outputs["verdict"], step.outputs["artifact"]) == (1, "failed", "results-My-run"), step.log
    assert judge.findings(step.outputs["folder"]) and "\n::error" in step.log
    assert not Path("ran").exists()
    ungated = run_step(given | {"models": f"{odd_name}\n{second}\n", "args": "--steps 20", "out": "ungated"})
    assert (ungated.code, ungated.outputs["verdict"]) == (0, "no gate") and "\n::warning" in ungated.log
    assert "artifact" not in ungated.outputs, "the seeds are uploaded unasked"


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"command": "demo"}, "`command` is 'demo'"),
        ({"against": "old.onnx"}, "`against` is for audit"),
        ({"seeds": ""}, "`seeds` is empty"),
        ({"args": "--task 'values"}, "`args` can't be split"),
        ({"args": "--max-rat 0"}, "--max-rat"),
        ({"args": "--help"}, "no result"),
        ({"upload": "no"}, "true or false"),
        ({"install": "true", "extras": "text] other[x"}, "`extras` is"),
    ],
)
def test_a_step_that_judged_nothing_does_not_pass(run_step, given, complaint):
    step = run_step(DIFF | given)
    assert (step.code, step.outputs) == (2, {"exit-code": "2", "verdict": "could not tell"})
    assert complaint in step.log.partition("::error title=dxonnx::")[2] and "could not tell" in step.summary


def test_the_manual_lists_every_input_and_output():
    page = (ROOT / "docs/ci.md").read_text()
    assert set(re.findall(r"^\| `([a-z][a-z-]*)` \|", page, re.M)) == set(ACTION["inputs"])
    assert all(f"`{name}`" in page for name in ACTION["outputs"])


@pytest.fixture
def actionlint():
    """Gives its complaints about a workflow. It knows the inputs only of an action in the same repository."""
    needs("actionlint")
    git("init", "-q")
    shutil.copy(ROOT / "action.yml", ".")
    Path(".github/workflows").mkdir(parents=True)

    def complaints(text):
        Path(".github/workflows/models.yml").write_text(text.replace(ACTION_NAME, "./"))
        done = subprocess.run(["actionlint"], capture_output=True, text=True)
        assert done.returncode == bool(done.stdout), done.stderr
        return done.stdout

    return complaints


def test_actionlint_accepts_the_documented_workflows(actionlint):
    assert workflows()
    for text in workflows():
        assert actionlint(text) == ""
    assert '"sedes" is not defined' in actionlint(workflows()[0].replace("seeds:", "sedes:"))


def test_actionlint_accepts_the_actions_own_steps(actionlint):
    """It reads steps only in a workflow, so they are moved into one with the same inputs and outputs."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    text = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})
    assert actionlint(text) == ""
    assert '"folder" is not defined' in actionlint(text.replace("inputs.working-directory", "inputs.folder"))
