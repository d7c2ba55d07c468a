"""A user's own constraint, task and runtime: the manual's example, checked without dxonnx, and their mistakes."""

import contextlib
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

import dxonnx
from dxonnx.config.kinds import SPECS
from dxonnx.constraints import CONSTRAINTS
from dxonnx.errors import ConfigError
from dxonnx.runtimes import RUNTIMES
from dxonnx.sample_models import demo_seeds
from dxonnx.tasks.custom import CUSTOM_TASKS
from tests.support import ROOT, builders
from tests.support.results import generated

PAGE = ROOT / "docs/extending.md"
ROWS = builders.rows(20, 6)


@contextlib.contextmanager
def forgetting_what_is_registered():
    tables = [(table, dict(table)) for table in (CONSTRAINTS, SPECS, CUSTOM_TASKS, RUNTIMES)]
    try:
        yield
    finally:
        for table, before in tables:
            table.clear()
            table.update(before)


@pytest.fixture(autouse=True)
def forgetful():
    with forgetting_what_is_registered():
        yield


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The names that the page's script leaves. Its classes are no longer registered."""
    folder = shutil.copytree(demo_seeds().parent, tmp_path_factory.mktemp("page") / "extending")
    names = {"__name__": "example"}
    with contextlib.chdir(folder), forgetting_what_is_registered():
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.M | re.S)), names)
    return SimpleNamespace(folder=folder, **names)


def probabilities(example, image):
    paths = [example.folder / name for name in example.MODELS]
    sessions = [onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]) for path in paths]
    return [each.run(None, {"input": np.float32(image).reshape(1, 1, 28, 28) / 255})[0][0] for each in sessions]


@pytest.mark.slow
class TestTheManualsExample:
    def test_the_constraint_bends_tones_until_the_models_disagree(self, example):
        run = example.toned
        assert len(generated(run)) >= 3
        for finding in generated(run):
            stops = finding.move["stops"]
            assert 0 < abs(stops) <= 3
            np.testing.assert_allclose(run.input(finding), 255 * (run.seed(finding) / 255) ** 2.0**stops, atol=0.501)
            first, second = probabilities(example, run.input(finding))
            assert first.argmax() != second.argmax()

    def test_the_task_finds_gaps_in_confidence_also_where_the_class_stays(self, example):
        run = dxonnx.open_run(example.folder / "unsure")
        same_class = 0
        for finding in run.findings:
            first, second = probabilities(example, run.input(finding))
            assert finding.margin == pytest.approx(abs(first.max() - second.max()), abs=1e-4) and finding.margin > 0.5
            assert finding.predictions[0]["shown"].startswith(f"{first.argmax()} at ")
            same_class += first.argmax() == second.argmax()
        assert len(generated(run)) >= 10 and same_class

    def test_its_run_makes_a_report_without_the_class_but_is_not_replayed(self, example, cli):
        folder = shutil.copytree(example.folder / "unsure", Path("unsure"))
        (folder / "report.html").unlink()
        cli("report", folder)
        assert re.search(r"\d at \d+%", (folder / "report.html").read_text())
        assert "'confidence' is not registered" in cli("replay", folder, code=2).err

    def test_the_runtime_gives_the_verdicts_in_the_precision_asked_for(self, example):
        assert [copy.grade for copy in example.compared.copies] == ["equal", "close"]
        half = example.whole.info.models[1]
        assert (half.runtime, half.precision) == ("torch", "bf16")
        assert generated(example.whole) and all(0.005 < finding.margin < 0.2 for finding in example.whole.findings)


def task(distance, name="mine", tolerance=0.5):
    members = {"name": name, "tolerance": tolerance, "distance": staticmethod(distance)}
    return dxonnx.register_task(type("Mine", (dxonnx.CustomTask,), members))


def largest_gap(first, second):
    return np.abs(first - second).max(axis=1)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_task_needs_only_a_distance_and_the_config_may_replace_its_tolerance(jobs):
    task(largest_gap, tolerance=1e9)
    models = builders.twins(6, 3)
    assert not dxonnx.fuzz(models, ROWS, task="mine", steps=5, jobs=jobs).findings
    run = dxonnx.fuzz(models, ROWS, task="mine", config={"oracle": {"custom": {"tolerance": 0.2}}}, steps=20, jobs=jobs)
    assert generated(run) and min(finding.margin for finding in run.findings) > 0.2


def test_diff_fails_a_copy_by_the_users_task_alone():
    task(largest_gap, tolerance=1e-6)
    models = builders.twins(6, 3)
    assert dxonnx.diff(models, ROWS, task="mine", tolerance=1e9).outcome == "failed"
    task(largest_gap, tolerance=1e9)
    assert dxonnx.diff(models, ROWS, task="mine", tolerance=1e9).outcome == "passed"


@pytest.mark.parametrize(
    ("distance", "complaint"),
    [
        (lambda first, second: first - second, "one number for each row"),
        (lambda first, second: np.where(largest_gap(first, second) > 0, np.nan, 0), "NaN"),
        (lambda first, second: largest_gap(first, second) + 1, "disagrees with itself"),
    ],
)
def test_a_faulty_distance_is_an_error_and_no_pass(distance, complaint):
    task(distance)
    with pytest.raises(ConfigError, match=complaint):
        dxonnx.diff(builders.twins(6, 3), ROWS, task="mine")


@pytest.mark.parametrize(("section", "complaint"), [({}, "oracle.custom.name"), ({"name": "mien"}, "mean 'mine'")])
def test_a_config_has_to_name_a_registered_task(section, complaint):
    task(largest_gap)
    with pytest.raises(ConfigError, match=complaint):
        dxonnx.diff(builders.twins(6, 3), ROWS, config={"oracle": {"custom": section}})


@pytest.mark.parametrize("members", [{"name": "regression"}, {"name": None}, {"tolerance": 0}])
def test_a_task_needs_a_free_name_and_a_tolerance(members):
    with pytest.raises(ConfigError):
        task(largest_gap, **members)


@pytest.mark.parametrize("name", ["onnxruntime", "cuda", None])
def test_a_runtime_needs_a_free_name(name):
    with pytest.raises(ConfigError):
        dxonnx.register_runtime(type("Mine", (dxonnx.Runtime,), {"name": name}))
