"""A trained detector and segmenter against copies from onnxruntime's quantizer."""

import pytest

import dxonnx
from benchmarks import common, vision_models
from dxonnx.sample_models import scenes

pytestmark = pytest.mark.slow


def test_int8_copies_of_a_trained_detector_and_segmenter(data, tmp_path, monkeypatch):
    """One test for both, since they are trained together."""
    pytest.importorskip("onnxscript")
    monkeypatch.setattr(common, "RESULTS", tmp_path)
    recipe = [data / "mnist", "--scenes", 2000, "--epochs", 2, "--out", tmp_path / "models/scenes"]
    scenes.command.main(list(map(str, recipe)), standalone_mode=False)
    for subject in (vision_models.yolo(), vision_models.segmenter()):
        models = [subject.original, subject.good, subject.broken]
        result = dxonnx.diff(models, subject.seeds, config=subject.config, cause_time=0)
        assert [copy.grade for copy in result.copies] == ["close", "different"]
        # Models this briefly trained differ from their copies by little more than rounding, so search one alone.
        arguments = {"config": subject.config, "limit": 12, "steps": 10, "shrink": False}
        run = dxonnx.fuzz([subject.good], subject.seeds, out=subject.original.stem, **arguments)
        blind = dxonnx.fuzz([subject.good], subject.seeds, strategy="random", **arguments)
        assert dxonnx.replay(run).reproduced == len(run.findings) >= len(blind.findings) + 6
