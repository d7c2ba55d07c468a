"""A published sentence embedder and a sentiment classifier, against their int8 copies."""

import pytest

import dxonnx
from benchmarks import common, text

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "task"), [("minilm", "embedding"), ("distilbert", "classification")])
def test_diff_tells_a_good_copy_from_a_broken_one_and_typos_split_the_good_one(name, task, data, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr(common, "RESULTS", tmp_path)
    try:
        models = text.built(name)
    except OSError as error:
        pytest.skip(f"needs a model from Hugging Face: {error}")
    reviews = data / "text/reviews.csv"
    result = dxonnx.diff(models, reviews, limit=24, cause_time=0)
    # So few seeds can fail a copy, and can't pass one.
    assert result.tasks[0].task == task and [copy.grade for copy in result.copies] == ["unknown", "different"]
    assert result.copies[0].outputs[0].loss < 0.1
    run = dxonnx.fuzz(models[:2], reviews, limit=8, constraints="typos", steps=16, shrink=False)
    assert all(model.gradients for model in run.info.models) and all(entry.covered for entry in run.coverage)
    assert any(finding.origin == "generated" for finding in run.findings)
    assert dxonnx.replay(run, expect="reproduced").passed
