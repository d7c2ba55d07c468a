"""Segmenters of every layout and size: when their masks disagree, and the search."""

import numpy as np
import pytest

import dxonnx
from tests.support import builders
from tests.support.vision_models import scene, scenes, segmenter
from tests.tasks.test_detection import FED, WIDE, failed_gates, fitted, red_pixels, torch_scores


@pytest.mark.parametrize(
    ("layout", "stride"), [("probs", 1), ("last", 1), ("labels", 1), ("logits", 2), ("labels", 2), ("larger", 2)]
)
def test_every_layout_and_size_gives_the_same_mask(layout, stride):
    seeds = np.stack([scene((4, 16, 0, 255), (20, 2, 2, 255)), scene((8, 8, 1, 255))])
    model_set = fitted([segmenter(), segmenter(layout, stride=stride)], seeds)
    assert model_set.task.name == "segmentation" and model_set.task.size == (32, 32)
    assert not model_set.task.judge(model_set.sample_scores).margin.any()
    mask = model_set.task.reference(model_set.sample_scores)[0, 1].reshape(32, 32)
    assert [mask[8, 20], mask[24, 6], mask[28, 28]] == [1, 3, 0]


@pytest.mark.parametrize("layout", ["probs", "last", "labels"])
def test_classes_are_paired_by_name_in_the_runtime_and_in_torch(layout, tmp_path):
    models = [segmenter(path=tmp_path / "a.onnx"), segmenter(layout, order=(2, 0, 1), path=tmp_path / "b.onnx")]
    named = {"a": {"labels": ["none", "red", "green", "blue"]}, "b": {"labels": ["none", "blue", "red", "green"]}}
    model_set = fitted(models, scenes(3), {"models": FED["models"] | named})
    masks = model_set.task.reference(model_set.sample_scores)
    assert list(masks[:, 1].max(axis=1)) == [1, 2, 3]
    in_torch = torch_scores(model_set.models[1], scenes(3))
    assert np.array_equal(model_set.task.reference(in_torch[:, None])[:, 0], masks[:, 0])


def test_a_copy_that_only_upsamples_its_logits_is_close_but_not_equal():
    models = [segmenter(stride=2), segmenter("larger", stride=2)]
    assert failed_gates(dxonnx.diff(models, scenes(4))) == {"equal"}
    assert dxonnx.diff(models, scenes(4), config=FED, tolerance=1e-4).passed


def test_the_margin_is_the_share_of_the_pixels_that_change():
    model_set = fitted([segmenter(), segmenter("labels", bar=0.9)], scenes(2, level=200))
    assert list(model_set.task.judge(model_set.sample_scores).margin) == [64 / 1024] * 2


def test_a_copy_whose_scores_all_tie_is_a_finding_and_gets_a_warning(tmp_path):
    """As int8 gives when its range is far too wide."""
    whole = segmenter(path=tmp_path / "whole.onnx")
    dead = builders.with_weights(whole, lambda _, array: 0 * array, tmp_path / "dead.onnx")
    run = dxonnx.fuzz([whole, dead], scenes(3), config=FED, strategy="random", steps=1)
    assert run.seed_rate == 1
    assert [text.split()[0] for text in run.info.warnings if "one class to every pixel" in text] == ["dead.onnx"]


def test_a_letterboxs_bars_are_no_part_of_the_mask():
    model_set = fitted([segmenter()], scene((4, 20, 0, 255), shape=(16, 32))[None], WIDE)
    mask = model_set.task.reference(model_set.sample_scores)[0, 0].reshape(16, 32)
    assert mask[4:12, 20:28].all() and mask.sum() == 64


@pytest.mark.parametrize("layout", ["logits", "labels"])
def test_gradients_find_what_random_search_does_not_and_it_replays(layout, tmp_path):
    """A map of labels has its gradients from before its ArgMax."""
    models = [segmenter(layout, bar, path=tmp_path / f"{bar}.onnx") for bar in (0.5, 0.52)]
    grey = np.full((3, 32, 32, 3), 118, np.uint8)
    config = {"oracle": {"segmentation": {"max_changed_pixels": 0.95}}}
    arguments = {"constraints": {"noise": {"linf": 12}}, "steps": 10, "shrink": False, "config": config}
    run = dxonnx.fuzz(models, grey, out=tmp_path / "run", **arguments)
    assert dxonnx.replay(run).reproduced == len(run.findings) == 3
    assert not dxonnx.fuzz(models, grey, strategy="random", **arguments).findings
    assert red_pixels((tmp_path / "run/report.html").read_text(), "0.5.onnx") > 0.9 * 320**2


@pytest.mark.parametrize("constraint", [{"shift": {"max": 7}}, {"rotation": {"max": 20}}])
@pytest.mark.parametrize("stride", [1, 2])
def test_masks_that_move_with_the_pixels_are_no_fault(constraint, stride):
    seeds = np.concatenate([scenes(3), [scene((0, 12, 0, 250))]])
    run = dxonnx.fuzz([segmenter(stride=stride)], seeds, constraints=constraint, steps=12, shrink=False)
    assert run.info.queries == 4 * 12 and not run.findings


def test_a_mask_that_stays_behind_is_a_finding_until_the_model_is_mended(tmp_path):
    stuck = segmenter()
    fixed_place = np.zeros((4, 32, 32), "f4")
    fixed_place[1, 10:22, 10:22] = 100
    stuck.graph.initializer.append(builders.numpy_helper.from_array(fixed_place, "place"))
    stuck.graph.node[-1].CopyFrom(builders.node("Add", ["z", "place"], ["mask"]))
    run = dxonnx.fuzz([stuck], scene((12, 12, 0, 250))[None], constraints={"shift": {"max": 7}}, out=tmp_path / "run")
    assert len(run.findings) == 1
    assert dxonnx.replay(run, models=[stuck]).reproduced == dxonnx.replay(run, models=[segmenter()]).fixed == 1


def test_diff_fails_a_copy_that_loses_small_objects():
    """No seed changes by the 20% that would count as another answer."""
    config = FED | {"oracle": {"segmentation": {"max_changed_pixels": 0.2}}}
    blank = segmenter("labels", bar=2)
    result = dxonnx.diff([segmenter("labels"), blank], scenes(8), config=config, min_agreement=0.9)
    assert result.copies[0].outputs[0].agreement == 1 and failed_gates(result) == {"agreement"}


def test_what_is_kept_of_a_seed_does_not_grow_with_the_classes(tmp_path):
    weights = {"w": np.random.default_rng(0).normal(size=(150, 3, 1, 1)).astype("f4")}
    ports = [builders.port(name, ["N", channels, 128, 128]) for name, channels in (("x", 3), ("logits", 150))]
    model = builders.model([builders.node("Conv", ["x", "w"], ["logits"])], ports[:1], ports[1:], weights)
    model_set = fitted([model], scene((30, 30, 0, 250), shape=(128, 128))[None])
    assert model_set.task.width == 3 * 128**2 and model_set.task.reference(model_set.sample_scores).nbytes == 2 * 128**2
    assert len(str(model_set.task.predictions(model_set.sample_scores[0]))) < 1000
