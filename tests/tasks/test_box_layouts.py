"""Detectors in their makers' own layouts: poses, rotated boxes, RT-DETR and YOLOX's raw grid."""

import numpy as np
import pytest
import torch
from onnx import numpy_helper
from PIL import Image, ImageDraw

import dxonnx
from dxonnx.config import load_config
from dxonnx.events import ignore
from dxonnx.models.torch_model import load_torch_model
from dxonnx.reports.pictures import draw
from dxonnx.tasks import box_outlines
from tests.support import builders
from tests.support.builders import node, port
from tests.support.sessions import load
from tests.support.vision_models import scene

CELLS = 4
NAMES = "{0: 'red', 1: 'green', 2: 'blue'}"
SEEDS = np.stack([scene((8 * (n % 4), 8 * (n // 4 % 4), n % 3, 255 - n)) for n in range(48)])
GREEN = scene((8, 16, 1, 255))[None]
"""Its box has the centre (20, 12), and is 8 wide and 4 high."""
ULTRALYTICS = [(task, listed) for task in ("detect", "rtdetr", "pose", "obb") for listed in (False, True)]


def ultralytics(task, listed, error=0.0, texture=0, path=None):
    """Finds bright cells. `error` moves the keypoints or turns the boxes, and so does noise that fits `texture`."""
    down, across = np.indices((CELLS, CELLS)).reshape(2, -1) * 8 + 4
    boxes = np.float32([across, down, 0 * down + 8, 0 * down + 4]).T
    if task == "rtdetr":
        boxes /= 32
    elif listed and task != "obb":
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    points = np.float32([across - 2 + error, down, 0 * down + 0.9, across + 2 + error, down + 1, 0 * down + 0.8]).T
    further = {"pose": points, "obb": np.full((CELLS**2, 1), np.pi / 6 + error, "f4")}.get(task)
    pattern = np.random.default_rng(0).permuted(np.resize([-1.0, 1.0], (3, 64)), axis=1).reshape(1, 3, 8, 8) * texture
    weights = {"w": np.float32(np.eye(3)[..., None, None] * np.full((8, 8), 20 / 64)), "b": np.full(3, -14, "f4")}
    weights |= {"pattern": np.float32(pattern), "anchors": boxes, "zero": np.float32(0), "most": np.array([8])}
    weights |= {"flat": np.array([0, 0, -1])}
    nodes = [
        node("Conv", ["x", "w", "b"], ["map"], strides=[8, 8]),
        node("Conv", ["x", "pattern"], ["noise_map"], strides=[8, 8]),
    ]
    for name, rows in (("map", "logits"), ("noise_map", "noise")):
        nodes += [
            node("Reshape", [name, "flat"], [f"{rows}_t"]),
            node("Transpose", [f"{rows}_t"], [rows], perm=[0, 2, 1]),
        ]
    nodes += [node("Sigmoid", ["logits"], ["scores"]), node("Mul", ["noise", "zero"], ["zeros"])]
    nodes.append(node("Add", ["zeros", "anchors"], ["boxes"]))
    rest = []
    if further is not None:
        weights |= {"own": further, "moves": np.float32([1, 0, 0] * 2 if task == "pose" else [1])}
        nodes += [node("Mul", ["noise", "moves"], ["drift"]), node("Add", ["drift", "own"], ["further"])]
        rest = ["further"]
    width = 0 if further is None else further.shape[1]
    if listed:
        weights |= {"columns": np.array([1, 1, 6 + width])}
        nodes += [
            node("ReduceMax", ["scores"], ["best"], axes=[2]),
            node("ArgMax", ["scores"], ["index"], axis=2),
            node("Cast", ["index"], ["label"], to=1),
            node("Concat", ["boxes", "best", "label", *rest], ["table"], axis=2),
            node("TopK", ["best", "most"], ["top", "picks"], axis=1),
            node("Tile", ["picks", "columns"], ["spread"]),
            node("GatherElements", ["table", "spread"], ["output0"], axis=1),
        ]
        shape = [8, 6 + width]
    else:
        order = [0, 1, 2] if task == "rtdetr" else [0, 2, 1]
        nodes.append(node("Concat", ["boxes", "scores", *rest], ["table"], axis=2))
        nodes.append(node("Transpose", ["table"], ["output0"], perm=order))
        shape = [CELLS**2, 7] if task == "rtdetr" else [7 + width, CELLS**2]
    model = builders.model(nodes, [port("x", ["N", 3, 32, 32])], [port("output0", ["N", *shape])], weights)
    metadata = {"task": task, "imgsz": "[32, 32]", "names": NAMES, "description": "Ultralytics YOLO11n model"}
    metadata |= {"task": "detect", "description": "Ultralytics rtdetr-l model"} if task == "rtdetr" else {}
    builders.helper.set_model_props(model, metadata | ({"kpt_shape": "[2, 3]"} if task == "pose" else {}))
    return builders.saved(model, path) if path else model


def yolox(strides=(8, 16, 32)):
    """Has YOLOX's names and first slices. Each cell's raw box is half a cell in, a cell wide and half a cell high."""
    weights = {"from": np.array([0, 0]), "to": np.array([32, 32]), "axes": np.array([2, 3]), "by": np.array([2, 2])}
    weights |= {"flat": np.array([0, 0, -1]), "box": np.zeros((4, 3, 1, 1), "f4")}
    weights |= {"offsets": np.float32([0.5, 0.5, 0, np.log(0.5)]), "bar": np.full(4, -14, "f4")}
    weights |= {"w": np.float32(np.vstack([np.ones(3), np.eye(3)])[..., None, None] * 20 / 255)}
    nodes = [node("Slice", ["images", "from", "to", "axes", "by"], ["half"])]
    for step in strides:
        nodes += [
            node("AveragePool", ["half"], [f"mean{step}"], kernel_shape=[step // 2] * 2, strides=[step // 2] * 2),
            node("Conv", [f"mean{step}", "box", "offsets"], [f"box{step}"]),
            node("Conv", [f"mean{step}", "w", "bar"], [f"logits{step}"]),
            node("Sigmoid", [f"logits{step}"], [f"scores{step}"]),
            node("Concat", [f"box{step}", f"scores{step}"], [f"grid{step}"], axis=1),
            node("Reshape", [f"grid{step}", "flat"], [f"rows{step}"]),
        ]
    nodes.append(node("Concat", [f"rows{step}" for step in strides], ["table"], axis=2))
    nodes.append(node("Transpose", ["table"], ["output"], perm=[0, 2, 1]))
    anchors = sum((32 // step) ** 2 for step in strides)
    return builders.model(nodes, [port("images", ["N", 3, 32, 32])], [port("output", ["N", anchors, 8])], weights)


def answers(model, seeds, config=None):
    """The first seed's answer from the runtime, and from the torch form."""
    model_set = load([model], seeds, load_config(config), ignore).model_set
    torch_model, reasons = load_torch_model(model_set.models[0], (seeds, {}), torch.device("cpu"))
    assert not reasons and model_set.task.name == "detection"
    in_torch = torch_model.scores(torch_model.tensor(seeds), {}).detach().numpy()
    return [model_set.task.predictions(scores)[0] for scores in (model_set.sample_scores[0], in_torch[:1])]


@pytest.mark.parametrize(("task", "listed"), ULTRALYTICS)
def test_ultralytics_layouts_in_the_runtime_and_in_torch(task, listed):
    box = [16, 10, 24, 14]
    outline = [18 / 32, 12 / 32, 0.9, 22 / 32, 13 / 32, 0.8, 32, 32] if task == "pose" else []
    if task == "obb":
        # Turned clockwise by 30 degrees.
        box = [15.54, 8.27, 24.46, 15.73]
        outline = np.array([17.54, 8.27, 24.46, 12.27, 15.54, 11.73]) / 32
    for answer in answers(ultralytics(task, listed), GREEN):
        assert answer["boxes"] == [pytest.approx([*np.divide(box, 32), 0.998, 1], abs=2e-3)]
        assert answer.get("outlines", [[]]) == [pytest.approx(outline, abs=2e-3)]


def test_yoloxs_grid_is_decoded_and_it_is_fed_bgr_levels():
    for answer in answers(yolox(), scene((8, 16, 0, 255))[None]):
        assert answer["boxes"] == [pytest.approx([16 / 32, 10 / 32, 24 / 32, 14 / 32, 0.995, 2], abs=2e-3)]


def test_a_grid_that_is_not_known_is_compared_as_raw_values():
    model = yolox(strides=(4, 8))
    model.graph.initializer.append(numpy_helper.from_array(np.float32([[[1, 1, 1, -4, 1, 1, 1, 1]]]), "k"))
    model.graph.node[-1].output[0] = "rows"
    model.graph.node.append(node("Mul", ["rows", "k"], ["output"]))
    task = load([model], SEEDS, load_config(None), ignore).model_set.task
    assert (task.name, task.choice.reason) == ("values", "it has no layout of boxes that dxonnx knows")


@pytest.mark.parametrize(
    ("model", "column"),
    [
        (ultralytics("pose", False), [114] * 8 + [200] * 16 + [114] * 8),
        (ultralytics("rtdetr", False), [200] * 32),
        (yolox(), [200] * 16 + [114] * 16),
    ],
    ids=["letterboxed", "stretched", "padded below"],
)
def test_pictures_are_brought_to_size_as_the_maker_does(model, column):
    Image.fromarray(np.full((32, 64, 3), 200, np.uint8)).save("wide.png")
    assert list(load([model], "wide.png", load_config(None), ignore).seeds.values[0, :, 0, 0]) == column


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(("task", "error"), [("pose", 12), ("obb", -np.pi / 3)])
def test_keypoints_and_angles_count_where_the_upright_boxes_are_the_same(task, error, listed):
    models = [ultralytics(task, listed, each, path=f"{n}.onnx") for n, each in enumerate((0, error / 200, error))]
    near, far = dxonnx.diff(models, SEEDS, max_loss=0.2).copies
    assert (near.grade, near.outputs[0].agreed) == ("close", len(SEEDS))
    assert (far.grade, far.outputs[0].agreed, far.outputs[0].loss) == ("different", 0, pytest.approx(1, abs=0.05))


def test_gradients_part_keypoints_and_the_findings_replay():
    models = [ultralytics("pose", True, path="a.onnx"), ultralytics("pose", True, 0.1, texture=1, path="b.onnx")]
    options = {"constraints": [{"noise": {"linf": 12}}], "steps": 15, "shrink": False}
    seeds = np.maximum(SEEDS[:4], 20)
    run = dxonnx.fuzz(models, seeds, out="run", **options)
    assert len(run.findings) > len(dxonnx.fuzz(models, seeds, strategy="random", **options).findings)
    assert dxonnx.replay("run").fixed == 0


@pytest.mark.parametrize("task", ["pose", "obb"])
def test_outlines_move_with_the_pixels(task):
    moved = scene((16, 8, 1, 255))[None]
    model_set = load([ultralytics(task, False)], np.vstack([GREEN, moved]), load_config(None), ignore).model_set
    before, after = model_set.sample_scores
    followed = model_set.task.geometry.move_one(before, np.array([[1, 0, -0.25], [0, 1, 0.25], [0, 0, 1]]))
    assert not model_set.task.judge(np.vstack([followed, after])[None]).found[0]
    assert model_set.task.judge(np.vstack([before, after])[None]).found[0]


@pytest.mark.parametrize(("task", "painted", "bare"), [("pose", (22, 13), (20, 12)), ("obb", (23.5, 14), (24.3, 15.6))])
def test_outlines_are_drawn(task, painted, bare):
    model_set = load([ultralytics(task, False)], GREEN, load_config(None), ignore).model_set
    overlay = model_set.task.geometry.overlay(model_set.task.predictions(model_set.sample_scores[0]), 0)
    picture = draw(np.zeros((32, 32, 3)), overlay)
    assert [picture[round(y * 10), round(x * 10)].any() for x, y in (painted, bare)] == [True, False]


def test_rotated_boxes_overlap_as_their_pixels_do():
    rng = np.random.default_rng(0)
    angles = np.append(rng.uniform(0, np.pi, 9), [0, np.pi / 2, 0])[:, None]
    across = np.hstack([np.cos(angles), np.sin(angles)])
    sides = rng.uniform(0.15, 0.5, (2, 12, 1))
    centres = rng.uniform(0.35, 0.65, (12, 2))
    upright, outline = box_outlines.rotated_box(centres, across * sides[0], across[:, ::-1] * [-1, 1] * sides[1], np)
    proposals = np.hstack([upright, np.zeros((12, 3)), outline])
    masks = []
    for corners in box_outlines.corners(proposals):
        mask = Image.new("1", (600, 600))
        ImageDraw.Draw(mask).polygon((corners * 600).ravel().tolist(), 1)
        masks.append(np.asarray(mask))
    expected = [[(one & other).sum() / (one | other).sum() for other in masks] for one in masks]
    assert box_outlines.overlaps(proposals, proposals) == pytest.approx(np.array(expected), abs=0.01)


def test_small_boxes_of_half_the_size_are_lost():
    halved = ultralytics("detect", False)
    anchors = next(each for each in halved.graph.initializer if each.name == "anchors")
    halves = numpy_helper.to_array(anchors) * np.float32([1, 1, 0.5, 0.5])
    anchors.CopyFrom(numpy_helper.from_array(halves, "anchors"))
    [copy] = dxonnx.diff([ultralytics("detect", False), halved], SEEDS, max_loss=0.2).copies
    assert (copy.grade, copy.outputs[0].agreed) == ("different", 0)
