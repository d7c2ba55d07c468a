"""Detectors of every layout: what is read from them, when they disagree, and the search."""

import base64
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dxonnx
from dxonnx.config import load_config
from dxonnx.config.task_settings import DetectionSettings, OracleSettings
from dxonnx.constraints import build_constraint
from dxonnx.errors import ConfigError
from dxonnx.events import ignore
from dxonnx.inputs.form import InputSpec
from dxonnx.models.torch_model import load_torch_model
from dxonnx.tasks import boxes
from dxonnx.tasks.box_heads import PROPOSALS, AnchorHead
from dxonnx.tasks.box_outlines import COLUMNS
from dxonnx.tasks.detection import Detection
from tests.support import ROOT, builders
from tests.support.results import failed_gates
from tests.support.sessions import load
from tests.support.vision_models import LAYOUTS, detector, scene, scenes

TWO_SQUARES = np.stack([scene((2, 20, 1, 255), (18, 4, 2, 230)), scene()])
FED = {"models": {"default": {"divide": 255}}}
WIDE = {"input": {"resize": [16, 32]}, "models": {"default": {"divide": 255, "letterbox": True}}}
SUPPRESSED = {"oracle": {"detection": {"nms_iou": 0.45}}}


def fitted(models, seeds, config=None):
    return load(models, seeds, load_config(FED | (config or {})), ignore).model_set


def found_boxes(model_set, row=0, model=0):
    return np.array(model_set.task.predictions(model_set.sample_scores[row])[model]["boxes"])


def proposals(*rows):
    """One model's scores, from rows of corners, a score, a class and perhaps a rival's score."""
    table = np.zeros((PROPOSALS, COLUMNS))
    for place, row in enumerate(rows):
        table[place, : len(row)] = row
    return table.ravel()


def task(**settings):
    return Detection.stored(OracleSettings(detection=DetectionSettings(**settings)), 0.05, PROPOSALS * COLUMNS, None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_boxes_in_the_runtime_and_in_torch(layout):
    model_set = fitted([detector(layout), detector("v8")], TWO_SQUARES, SUPPRESSED)
    expected = [[20 / 32, 2 / 32, 28 / 32, 10 / 32, 0.998, 1], [4 / 32, 18 / 32, 12 / 32, 26 / 32, 0.983, 2]]
    assert model_set.task.name == "detection"
    assert found_boxes(model_set) == pytest.approx(np.array(expected), abs=2e-3)
    assert not found_boxes(model_set, row=1).size
    assert not model_set.task.judge(model_set.sample_scores).found.any()
    torch_model, reasons = load_torch_model(model_set.models[0], (TWO_SQUARES, {}), torch.device("cpu"))
    assert not reasons
    x = torch_model.tensor(TWO_SQUARES).requires_grad_()
    scores = torch_model.scores(x, {})
    answer = model_set.task.predictions(scores[:1].detach().numpy())[0]
    assert answer["boxes"] == pytest.approx(np.array(expected), abs=2e-3)
    # The empty image has no box, so only an anchor from before the suppression can give it a gradient.
    assert torch.autograd.grad(scores[1, 4], x)[0][1].any()


def torch_scores(model, seeds):
    torch_model, reasons = load_torch_model(model, (seeds, {}), torch.device("cpu"))
    assert not reasons
    return torch_model.scores(torch_model.tensor(seeds), {}).detach().numpy()


@pytest.mark.parametrize("layout", ["v5", "detr", "lists", "padded"])
def test_classes_are_paired_by_name_in_the_runtime_and_in_torch(layout, tmp_path):
    models = [detector("v8", path=tmp_path / "a.onnx"), detector(layout, order=(2, 0, 1), path=tmp_path / "b.onnx")]
    named = {"a": {"labels": ["red", "green", "blue"]}, "b": {"labels": ["blue", "red", "green"]}}
    model_set = fitted(models, TWO_SQUARES, SUPPRESSED | {"models": FED["models"] | named})
    assert list(found_boxes(model_set, model=1)[:, 5]) == [1, 2]
    answer = model_set.task.predictions(torch_scores(model_set.models[1], TWO_SQUARES)[:1])[0]
    assert answer["boxes"] == pytest.approx(found_boxes(model_set), abs=2e-3)


def test_labels_that_count_from_one_do_so_in_torch_too():
    model = detector("lists")
    model.graph.node.append(builders.node("Add", ["labels", "i1"], ["labels_from_one"]))
    model.graph.output[0].name = "labels_from_one"
    model_set = fitted([model], TWO_SQUARES)
    answer = model_set.task.predictions(torch_scores(model_set.models[0], TWO_SQUARES)[:1])[0]
    assert [box[5] for box in answer["boxes"]] == list(found_boxes(model_set)[:, 5]) == [2, 3]


BOX = [0.1, 0.1, 0.5, 0.5]


@pytest.mark.parametrize(
    ("second", "margin"),
    [
        ([[*BOX, 0.4, 1]], -0.15),
        ([], 0.25),
        ([[*BOX, 0.22, 1]], 0.03),
        ([[0.1, 0.1, 0.5, 0.25, 0.9, 1]], 0.25),
        ([[*BOX, 0.7, 2, 0.6], [*BOX, 0.6, 1, 0.7]], 0.1),
        ([[*BOX, 0.9, 1], [0.6, 0.6, 0.9, 0.9, 0.33, 1]], 0.08),
        ([[*BOX, 0.9, 1], [0.1, 0.1, 0.5, 0.45, 0.8, 1]], 0.25),
    ],
    ids=["held", "missed", "nearly held", "elsewhere", "relabelled", "extra", "twice"],
)
def test_the_margin_of_each_kind_of_fault(second, margin):
    first = [[*BOX, 0.9, 1], [*BOX, 0.6, 2, 0.9]] if margin == 0.1 else [[*BOX, 0.9, 1]]
    scores = np.stack([proposals(*first), proposals(*second)])[None]
    assert task(nms_iou=1).judge(scores).margin[0] == pytest.approx(margin, abs=1e-6)


def test_a_tie_in_the_suppression_is_no_finding():
    other = [0.1, 0.1, 0.5, 0.29]
    scores = np.stack([proposals([*BOX, 0.9, 1], [*other, 0.89, 1]), proposals([*other, 0.9, 1], [*BOX, 0.89, 1])])
    assert not task(nms_iou=0.45).judge(scores[None]).found[0]


def test_a_box_that_a_full_list_has_no_room_for_is_not_missed():
    crowd = [[at, 2, at + 1, 3, 0.5, 0] for at in range(PROPOSALS)]
    scores = np.stack([proposals([*BOX, 0.51, 1], *crowd[1:]), proposals(*crowd)])
    assert not task().judge(scores[None]).found[0]


def test_of_anchors_that_tie_for_the_last_proposals_the_first_are_kept():
    places = np.arange(3 * PROPOSALS)
    scores = np.where(places % 10 == 9, 0.75, 0.25)
    raw = np.column_stack([places, places, places + 1, places + 1, scores]).reshape(1, -1)
    head = AnchorHead(boxes="xyxy", frame=None, anchors=len(places), columns=5)
    kept = head.scores(raw, "m.onnx").reshape(PROPOSALS, COLUMNS)[:, 0]
    assert list(kept) == [*places[scores == 0.75], *places[scores == 0.25]][:PROPOSALS]


@pytest.mark.parametrize("span", [6, 40])
def test_overlaps_and_suppression_are_torchvisions_even_on_ties(span):
    import torch
    from torchvision import ops

    rng = np.random.default_rng(0)
    near = rng.integers(0, span, (600, 2))
    drawn = np.hstack([near, near + rng.integers(1, 9, (600, 2))]) / 8
    scores, classes = rng.integers(0, 4, 600) / 4, rng.integers(0, 3, 600)
    # Of equal scores, the earlier box wins.
    expected = ops.batched_nms(*map(torch.tensor, (drawn, scores - np.arange(600) / 1e4, classes)), 0.5)
    assert 10 < len(expected) < 600 and boxes.suppress(drawn, scores, classes, 0.5).tolist() == expected.tolist()
    assert np.array_equal(boxes.overlaps(drawn, drawn), ops.box_iou(torch.tensor(drawn), torch.tensor(drawn)))


def test_a_box_without_area_overlaps_itself_wholly():
    flat = np.array([[0.5, 0.5, 0.5, 0.5], [3, 2, 3, 7]])
    assert boxes.overlaps(flat, flat).tolist() == [[1, 0], [0, 1]]


def test_a_models_own_threshold_is_the_one_that_counts():
    """The square scores 0.51 in one model, and 0.49 in the other, which drops it."""
    models = [detector("lists", bar=0.8 + shift, own_threshold=0.5) for shift in (-0.002, 0.002)]
    model_set = fitted(models, scenes(2, level=204))
    assert [len(found_boxes(model_set, model=model)) for model in (0, 1)] == [1, 0]
    assert not model_set.task.judge(model_set.sample_scores).found.any()


def test_a_detector_that_finds_nothing_gets_a_warning():
    run = dxonnx.fuzz([detector("v8"), detector("v8", bar=2)], scenes(2), config=FED, strategy="random", steps=1)
    assert [text.split()[0] for text in run.info.warnings if "finds no box" in text] == ["model2"]


def test_a_margin_that_no_score_could_reach_is_refused():
    with pytest.raises(ConfigError, match="clear of the threshold"):
        fitted([detector("v8")], TWO_SQUARES, {"oracle": {"detection": {"score_threshold": 0.01}}})


def test_the_config_can_keep_the_outputs_apart():
    model_set = fitted([detector("detr")], TWO_SQUARES, {"task": "values"})
    assert [part.choice.output for part in model_set.task.parts] == ["logits", "pred_boxes"]


@pytest.mark.parametrize("sides", [[64, 64], ["height", "width"]])
def test_a_pixel_mask_that_the_seeds_lack_hides_nothing(sides, tmp_path):
    model = detector("detr")
    model.graph.input.append(builders.port("pixel_mask", ["N", *sides], "int64"))
    model.graph.node[0].input[0] = "masked"
    model.graph.node.insert(0, builders.node("Mul", ["x", "shown"], ["masked"]))
    model.graph.node.insert(0, builders.node("ReduceMean", ["mask"], ["shown"], keepdims=0))
    model.graph.node.insert(0, builders.node("Cast", ["pixel_mask"], ["mask"], to=1))
    Image.fromarray(TWO_SQUARES[0]).save(tmp_path / "seed.png")
    model_set = fitted([model, detector("detr")], tmp_path, SUPPRESSED)
    assert len(found_boxes(model_set)) == 2 and not model_set.task.judge(model_set.sample_scores).found.any()
    assert torch_scores(model_set.models[0], TWO_SQUARES)[0, 4] > 0.99
    run = dxonnx.fuzz([model, detector("v8", bar=2)], TWO_SQUARES, config=FED, out="run", strategy="random", steps=1)
    assert dxonnx.replay(run, [model, detector("v8", bar=2)]).reproduced == len(run.findings) == 1


def test_boxes_of_a_letterboxed_image_are_in_the_images_own_frame():
    wide = scene((4, 20, 0, 255), shape=(16, 32))[None]
    model_set = fitted([detector("v8")], wide, WIDE)
    fed = model_set.models[0].preprocessor(wide, {})["x"][0]
    assert fed[:, :8] == pytest.approx(114 / 255) and np.array_equal(fed[0, 8:24], wide[0, ..., 0] / 255)
    assert found_boxes(model_set)[0, :4] == pytest.approx([20 / 32, 4 / 16, 28 / 32, 12 / 16], abs=1e-3)


def test_files_are_letterboxed_for_a_model_with_ultralytics_metadata(tmp_path):
    Image.fromarray(np.full((32, 64, 3), 200, np.uint8)).save(tmp_path / "wide.png")
    model = detector("padded")
    builders.helper.set_model_props(model, {"task": "detect", "imgsz": "[32, 32]", "end2end": "True"})
    column = load([model], tmp_path, load_config(None), ignore).seeds.take(np.array([0]))[0, :, 0, 0]
    assert list(column) == [114] * 8 + [200] * 16 + [114] * 8


@pytest.mark.parametrize("layouts", [("v8", "v5"), ("lists", "padded"), ("detr", "detr")])
def test_gradients_find_what_random_search_does_not_and_it_replays(layouts, tmp_path):
    models = [detector(layout, 0.5, 1 + n, path=tmp_path / f"{n}.onnx") for n, layout in enumerate(layouts)]
    grey = np.full((4, 32, 32, 3), 60, np.uint8) + np.arange(4, dtype=np.uint8)[:, None, None, None]
    arguments = {"constraints": {"noise": {"linf": 12}}, "steps": 10, "shrink": False}
    run = dxonnx.fuzz(models, grey, out=tmp_path / "run", **arguments)
    assert [finding.origin for finding in run.findings] == ["generated"] * 4
    assert dxonnx.replay(run).reproduced == 4
    (example,) = (block for block in run.brief() if str(block).startswith("For example, after a change of "))
    assert " says no box" in example and ".onnx says [" in example
    assert len(dxonnx.fuzz(models, grey, strategy="random", **arguments).findings) < 4


@pytest.mark.parametrize("constraint", [{"shift": {"max": 7}}, {"rotation": {"max": 20}}])
def test_boxes_that_move_with_the_pixels_are_no_fault(constraint):
    """Among the squares are some that leave the frame, and one that is smeared over what comes in."""
    seeds = np.concatenate([scenes(3), [scene((0, 12, 0, 250))]])
    run = dxonnx.fuzz([detector("v8")], seeds, constraints=constraint, steps=12, shrink=False)
    assert run.info.queries == 4 * 12 and not run.findings


def test_a_box_that_is_lost_by_a_shift_is_a_finding_until_the_model_is_mended(tmp_path):
    def blind_on_the_right(name, array):
        return np.where(array[:, :1] > 20, 0, array) if name == "anchors" else array

    whole = detector("v8", path=tmp_path / "whole.onnx")
    blind = builders.with_weights(whole, blind_on_the_right, tmp_path / "blind.onnx")
    chain = {"chain": [{"shift": {"max": 7}}, {"lighting": {"max": 1}}]}
    arguments = {"constraints": [{"shift": {"max": 7}}, chain], "strategy": "random", "steps": 40}
    run = dxonnx.fuzz([blind], scene((12, 14, 0, 250))[None], out=tmp_path / "run", **arguments)
    assert all(each.move.get("links", [each.move])[0]["right"] > 0 for each in run.findings)
    assert dxonnx.replay(run).reproduced == len(run.findings) == 2
    assert dxonnx.replay(run, models=[whole]).fixed == 2


@pytest.mark.parametrize("entry", [{"rotation": {"max": 30}}, {"chain": [{"shift": {"max": 5}}, {"rotation": {}}]}])
def test_a_constraints_motion_is_where_its_pixels_go(entry):
    constraint = build_constraint(entry, InputSpec("image", (40, 60, 3), "uint8", 0, 255, 1))
    seed = torch.tensor(scene((8, 36, 0, 255), shape=(40, 60)))[None].float()
    move = torch.tensor([[40.0]] if "rotation" in entry else [[-3.0, 5.0, 40.0]])
    image = constraint.apply(seed, move)[0, ..., 0].numpy()
    y, x = ((np.indices(image.shape) + 0.5) * image).sum(axis=(1, 2)) / image.sum()
    motion = constraint.motion(constraint.witness(seed[0].numpy(), move[0].numpy()))
    assert motion @ [40 / 60, 12 / 40, 1] == pytest.approx([x / 60, y / 40, 1], abs=2e-3)


def test_a_shift_within_a_region_is_refused_for_a_lone_detector():
    torn = {"shift": {"region": {"at": [0, 0], "size": [16, 16]}}}
    with pytest.raises(ConfigError, match="tears the image"):
        dxonnx.fuzz([detector("v8")], scenes(2), constraints=torn)


def test_diff_fails_a_copy_whose_scores_share_a_scale_with_its_boxes():
    def quantized(step):
        proto = detector("v8")
        proto.graph.node[-1].output[0] = "exact"
        proto.graph.initializer.append(builders.numpy_helper.from_array(np.float32(step), "step"))
        proto.graph.node.append(builders.node("QuantizeLinear", ["exact", "step"], ["levels"]))
        proto.graph.node.append(builders.node("DequantizeLinear", ["levels", "step"], ["y"]))
        return proto

    seeds = np.concatenate([scenes(10, level) for level in (230, 240, 250)])
    assert "scores" in failed_gates(dxonnx.diff([detector("v8"), quantized(0.25)], seeds))
    assert failed_gates(dxonnx.diff([detector("v8"), quantized(2.5)], seeds)) == {"scores", "error", "loss"}


def test_diff_compares_layouts_with_each_other_and_cannot_tell_without_boxes():
    def diff(*models, **limits):
        return dxonnx.diff(list(models), scenes(6), config=FED, **limits)

    assert failed_gates(diff(detector("v8"), detector("v5"))) == {"equal"}
    assert diff(detector("v8"), detector("v5"), detector("pair"), tolerance=0.01).passed
    assert diff(detector("lists"), detector("padded"), detector("tensorflow"), tolerance=0.01).passed
    assert "answers" in failed_gates(diff(detector("lists"), detector("padded", order=(1, 0, 2)), tolerance=9))
    empty = dxonnx.diff([detector("lists"), detector("varying")], scenes(6, level=9), config=FED)
    assert empty.outcome == "could not tell"


def red_pixels(page, caption):
    data = re.search(f'alt="{caption}" src="[^,]*,([^"]*)"', page)[1]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")).astype(int)
    return int((pixels[..., 0] - pixels[..., 1:].max(axis=2) > 150).sum())


def test_a_lone_detectors_lost_box_is_red_and_the_box_that_stays_is_not():
    seeds = scene((2, 2, 2, 200), (20, 20, 1, 255))[None]
    run = dxonnx.fuzz([detector("v8")], seeds, constraints={"lighting": {"max": 60}}, steps=12, out="run")
    (finding,) = run.findings
    assert (finding.seed_predictions[0]["count"], finding.predictions[0]["count"]) == (2, 1)
    page = Path("run/report.html").read_text()
    assert red_pixels(page, "on the seed") > 500 and not red_pixels(page, "on the finding")


@pytest.mark.parametrize("moved", [False, True])
def test_a_box_that_moves_with_the_pixels_is_not_marked(moved):
    task = dxonnx.fuzz([detector("v8")], scenes(1), constraints="lighting", steps=1).task
    before, after = ({"count": 1, "unmatched": 0, "boxes": [[x, 0, x + 0.2, 0.2, 0.9, 1]]} for x in (0, 0.5))
    assert [each.boxes[0].disputed for each in task.geometry.overlays_of_change(before, after, moved)] == [
        not moved
    ] * 2


def test_reports_mark_the_unmatched_box_and_need_no_torch(tmp_path):
    models = [detector("v8", path=tmp_path / "a.onnx"), detector("lists", bar=1.2, path=tmp_path / "b.onnx")]
    np.save(tmp_path / "seeds.npy", scene((12, 12, 2, 250))[None])
    dxonnx.fuzz(models, tmp_path / "seeds.npy", out=tmp_path / "run", constraints="lighting", steps=1)
    page = (tmp_path / "run/report.html").read_text()
    assert red_pixels(page, "a.onnx") > 500 > red_pixels(page, "b.onnx") + 499
    assert json.loads((tmp_path / "run/findings.jsonl").read_text())["predictions"][0]["unmatched"] == 1
    code = f"""import sys, dxonnx
dxonnx.diff({list(map(str, models))}, {str(tmp_path / "seeds.npy")!r}, out={str(tmp_path / "diff")!r})
sys.exit(dxonnx.replay({str(tmp_path / "run")!r}).reproduced != 1 or "torch" in sys.modules)"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
    page = (tmp_path / "diff/report.html").read_text()
    assert red_pixels(page, "original") > 500 and not red_pixels(page, "copy")
