"""Seeds of unlike sizes, for models whose axes are free."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from onnxruntime import quantization
from PIL import Image

import dxonnx
from dxonnx.config import load_config
from dxonnx.errors import DxonnxError, ModelError, SeedError
from dxonnx.events import ignore
from dxonnx.inputs.sizes import stretched
from dxonnx.models.torch_model import load_torch_model
from tests.support import judge
from tests.support.free_sizes import BAKED, HALVED, MAP, MEAN, SIZES, detector, folder, model, pictures
from tests.support.sessions import load
from tests.support.vision_models import scene

SCALED = {"models": {"default": {"divide": 255}}}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def output(path, picture):
    return judge.session(path).run(None, {"x": np.float32(picture.transpose(2, 0, 1)[None] / 255)})[0][0]


def twins(ending, noise=0.15):
    return [model("a.onnx", ending), model("b.onnx", ending, noise)]


def test_stretching_keeps_every_value_and_their_order():
    assert stretched(np.array([[1, 2, 3]]), {-1: 7}).tolist() == [[1, 1, 2, 2, 2, 3, 3]]


@pytest.mark.parametrize("constraint", ["noise", "occlusion"])
def test_findings_have_their_seeds_size_and_replay(constraint):
    run = dxonnx.fuzz(twins(MEAN), folder(), constraints=[constraint], config=SCALED, out="run", steps=40)
    found = judge.findings("run", "generated")
    assert len({SIZES[each["seed_index"]] for each in found}) > 1
    bounds = run.info.config["constraints"][0][constraint]
    for each in found:
        picture, seed = judge.read("run", each["file"]), pictures()[each["seed_index"]]
        change = np.abs(picture.astype(int) - seed)
        assert change.max() <= bounds.get("linf", 255)
        assert judge.split([output(path, picture) for path in ("a.onnx", "b.onnx")])
    assert dxonnx.replay("run").reproduced == len(run.findings)


def test_a_finding_of_another_size_is_invalid():
    run = dxonnx.fuzz(twins(MEAN), folder(), constraints=["noise"], config=SCALED, out="run", steps=10)
    finding = next(each for each in run.findings if each.origin == "generated")
    Image.open(Path("run", finding.file)).resize((17, 17)).save(Path("run", finding.file))
    assert dxonnx.replay("run").invalid == 1


def test_a_map_is_compared_at_each_seeds_size():
    models = twins(MAP, noise=0.05)
    run = dxonnx.fuzz(models, folder(), constraints=["noise"], config=SCALED, out="run", steps=10)
    assert run.info.task == "segmentation"
    assert all(each.gradients for each in run.info.models)
    assert run.findings
    for finding in run.findings:
        first, second = (output(path, run.input(finding)) > 0.5 for path in models)
        assert first.shape[1:] == SIZES[finding.seed_index]
        assert (first != second).mean() >= finding.margin - 1e-6
    assert dxonnx.replay("run").reproduced == len(run.findings)


def test_every_count_of_pixels_is_that_of_the_seeds_own_size():
    models = twins(MAP, noise=0.1)
    masks = [[output(path, picture) > 0.5 for path in models] for picture in pictures()]
    changed = [(first != second).mean() for first, second in masks]
    exact = SCALED | {"oracle": {"segmentation": {"max_changed_pixels": 1e-9, "min_margin": 1e-9}}}
    run = dxonnx.fuzz(models, folder(), constraints=["noise"], config=exact, steps=1)
    margins = {each.seed_index: each.margin for each in run.findings if each.origin != "generated"}
    assert margins == pytest.approx({index: share for index, share in enumerate(changed) if share}, abs=1e-6)
    assert len({SIZES[index] for index in margins}) > 2
    kept = []
    for first, second in masks:
        background = first.mean() > 0.5
        if foreground := ((first != background) | (second != background)).sum():
            kept.append(1 - (first != second).sum() / foreground)
    result = dxonnx.diff(models, "seeds", config=exact).copies[0].outputs[0]
    assert result.by_pieces.agreement == pytest.approx(np.mean(kept), abs=1e-4)


def test_a_small_seeds_coarse_mask_is_no_finding_when_it_turns():
    Path("seeds").mkdir()
    for side in (16, 17, 18, 96):
        disc = np.hypot(*(np.indices((side, side)) - side / 2)) < side / 3
        Image.fromarray(np.uint8(np.where(disc[..., None], (200, 120, 40), (40, 120, 200)))).save(f"seeds/{side}.png")
    run = dxonnx.fuzz([model("a.onnx", MAP)], "seeds", constraints=["rotation"], config=SCALED, steps=20)
    assert (run.info.totals.searched_seeds, run.findings) == (4, [])


SCENES = [(20, 44), (40, 24), (32, 32)]


def scenes(level):
    Path("seeds").mkdir()
    for index, size in enumerate(SCENES):
        Image.fromarray(scene((9, 12, index, level), shape=size)).save(f"seeds/{index}.png")
    return "seeds"


@pytest.mark.parametrize("layout", ["anchors", "queries", "list"])
def test_boxes_are_read_at_each_seeds_size(layout):
    session = load([detector("a.onnx", layout)], scenes(250), load_config(SCALED), ignore)
    task, (model,) = session.model_set.task, session.model_set.models
    in_torch, blockers = load_torch_model(model, session.seeds.batch(np.array([2])), torch.device("cpu"))
    assert (task.name, blockers) == ("detection", [])
    for index, (height, width) in enumerate(SCENES):
        expected = pytest.approx([12 / width, 9 / height, 20 / width, 17 / height], abs=1e-3)
        assert task.predictions(session.model_set.sample_scores[index])[0]["boxes"][0][:4] == expected
        assert in_torch.scores(in_torch.tensor(session.seeds.take(np.array([index]))), {})[0, :4].tolist() == expected
        proposals = session.model_set.sample_scores[index, 0].reshape(1000, -1)
        real = proposals[proposals[:, 4] > 0]
        assert len(np.unique(real, axis=0)) == len(real)


def test_a_detectors_findings_have_their_seeds_size():
    models = [detector("a.onnx", "anchors"), detector("b.onnx", "anchors", bar=0.76)]
    run = dxonnx.fuzz(models, scenes(181), constraints=["noise"], config=SCALED, out="run", steps=20)
    assert {run.input(each).shape[:2] for each in run.findings if each.origin == "generated"} == set(SCENES)
    assert dxonnx.replay("run").reproduced == len(run.findings)


def test_sides_are_rounded_to_what_the_models_need():
    result = dxonnx.diff(twins(HALVED, noise=0), folder(), config=SCALED)
    assert result.passed
    assert any("1 images were resized to the nearest sides that are multiples of 4" in x for x in result.notes)


def test_so_are_those_of_seeds_of_one_size():
    assert dxonnx.diff(twins(HALVED, noise=0), folder([(18, 30)] * 4), config=SCALED).passed


def test_a_copy_that_differs_only_at_some_seeds_size_fails():
    result = dxonnx.diff([model("a.onnx", MEAN), model("b.onnx", BAKED)], folder([(16, 16)] * 5 + [(20, 24)]))
    assert [seed.seed for seed in result.copies[0].outputs[0].worst_seeds][:1] == ["5.png"]
    assert any(gate.name.endswith("equal") and not gate.passed for gate in result.gates)


def test_a_copy_that_throws_at_a_seeds_size_fails():
    result = dxonnx.diff([model("a.onnx", MEAN), model("b.onnx", BAKED)], folder([(40, 16)] * 5 + [(16, 16)]))
    assert result.exit_code == 1
    assert any("at a size of 40x16" in gate.detail for gate in result.gates)


@pytest.mark.parametrize(
    "config",
    [
        {"input": {"resize": [16, 24]}},
        {"constraints": [{"noise": {"region": [0, 0, 9, 9]}}]},
        {"constraints": [{"chain": ["lighting", {"chain": ["blur", {"noise": {"region": [0, 0, 9, 9]}}]}]}]},
    ],
)
def test_a_resize_or_a_region_brings_the_seeds_to_one_size(config):
    run = dxonnx.fuzz(twins(MEAN), folder(), config=SCALED | config, steps=1)
    assert (run.form.shape, run.form.ragged) == ((16, 24, 3), False)


@pytest.mark.parametrize(
    ("sizing", "smallest", "largest"),
    [
        ({"within": [12, 100]}, (12, 8), (12, 20)),
        ({"multiple": 14}, (14, 14), (28, 42)),
        ({"resize": 10, "multiple": 4, "multiple_rounding": "down"}, (8, 8), (12, 16)),
        ({"resize": [8, 8], "keep_ratio": True}, (8, 8), (12, 13)),
    ],
)
def test_these_resizes_keep_each_seeds_proportions(sizing, smallest, largest):
    form = load(twins(MEAN), folder(), load_config(SCALED | {"input": sizing}), ignore).seeds.form
    assert (form.smallest, form.shape) == ((*smallest, 3), (*largest, 3))


def test_a_run_that_resized_its_seeds_resumes_at_that_size(monkeypatch):
    options = {"constraints": ["noise"], "config": SCALED, "out": "run", "steps": 10}
    with monkeypatch.context() as patch:
        patch.setattr("dxonnx.session._Opening._allows_own_sizes", lambda _: False)
        first = dxonnx.fuzz(twins(MEAN), folder(), **options)
    resumed = dxonnx.fuzz(twins(MEAN), "seeds", resume=True, **options)
    assert (resumed.form.shape, resumed.form.ragged) == ((16, 24, 3), False)
    assert dxonnx.replay("run").reproduced == len(first.findings) > 0


def test_a_run_of_several_sizes_resumes_and_aims_at_neurons():
    options = {"constraints": ["noise"], "config": SCALED, "out": "run", "steps": 10, "criteria": "nc"}
    first = dxonnx.fuzz(twins(MEAN), folder(), neuron_threshold=0.7, **options)
    assert first.logs.attempts
    resumed = dxonnx.fuzz(twins(MEAN), "seeds", neuron_threshold=0.7, resume=True, **options)
    assert json.loads(Path("run/state/form.json").read_text())["smallest"] == [16, 16, 3]
    assert dxonnx.replay("run").reproduced == len(resumed.findings) > 0


def test_a_property_holds_at_each_size():
    config = SCALED | {"properties": [{"bounds": {"max": 0.6}}]}
    run = dxonnx.fuzz([model("a.onnx", MEAN)], folder(), constraints=["noise"], config=config, out="run", steps=10)
    assert dxonnx.replay("run").reproduced == len(run.findings) > 0


def test_sweep_draws_each_seed_at_its_size():
    models = twins(MAP)
    result = dxonnx.sweep(models, folder(), conditions=["fog", "perspective"], config=SCALED, out="sweep")
    assert all(row.kept == 1 for row in result.results if not row.severity)
    assert min(row.kept for row in result.results) < 1


@pytest.mark.parametrize("as_files", [False, True])
def test_arrays_keep_their_lengths(as_files):
    rng = np.random.default_rng(0)
    clips = [np.float32(rng.normal(size=(2, length))) for length in (30, 50, 30, 41)]
    Path("clips").mkdir()
    for index, clip in enumerate(clips):
        np.save(f"clips/{index}.npy", clip)
    models = [model(name, MEAN, noise, axes="2, T") for name, noise in (("a.onnx", 0), ("b.onnx", 0.3))]
    run = dxonnx.fuzz(models, "clips" if as_files else clips, out="run", steps=20)
    assert len({judge.read("run", each.file).shape for each in run.findings}) > 1
    assert all(judge.read("run", each.file).shape == clips[each.seed_index].shape for each in run.findings)
    assert dxonnx.replay("run").reproduced == len(run.findings)


@pytest.mark.parametrize("lengths", [(16, 20, 40, 16), (16, 40, 16, 50)])
def test_a_copy_that_throws_at_an_arrays_length_fails(lengths):
    clips = list(map(np.float32, (np.random.default_rng(at).normal(size=(2, n)) for at, n in enumerate(lengths))))
    models = [model("a.onnx", MEAN, axes="2, T"), model("b.onnx", BAKED.replace("16, 16", "16"), axes="2, T")]
    result = dxonnx.diff(models, clips)
    assert result.exit_code == 1
    assert any("at a size of 2x40" in gate.detail and not gate.passed for gate in result.gates)
    with pytest.raises(ModelError):
        dxonnx.diff(models[::-1], clips)


def test_arrays_of_unlike_axes_are_refused():
    clips = [np.zeros((2, 9), np.float32), np.zeros((3, 2, 8), np.float32)]
    with pytest.raises(SeedError, match=r"x\[1\] is not one seed"):
        dxonnx.diff([model(name, MEAN, axes="2, T") for name in ("a.onnx", "b.onnx")], clips)


@pytest.mark.slow
def test_repair_mends_a_copy_on_seeds_of_several_sizes():
    sizes = SIZES * 30
    original = model("a.onnx", MEAN)
    dim = iter([{"x": np.float32(x.transpose(2, 0, 1)[None] / 255 / 3)} for x in pictures()])
    quantization.quantize_static(original, "b.onnx", SimpleNamespace(get_next=lambda: next(dim, None)))
    seeds = folder(sizes)
    assert dxonnx.diff([original, "b.onnx"], seeds, config=SCALED).exit_code == 1
    dxonnx.repair(original, "b.onnx", seeds, "mended.onnx", config=SCALED, report="repair.html")
    assert dxonnx.diff([original, "mended.onnx"], seeds, config=SCALED).passed


@pytest.mark.slow
def test_workers_find_what_one_process_does():
    models, seeds = twins(MEAN), folder(SIZES * 8)
    runs = [dxonnx.fuzz(models, seeds, config=SCALED, steps=8, jobs=jobs) for jobs in (1, 2)]
    assert runs[1].info.jobs == 2
    assert {each.id for each in runs[0].findings} == {each.id for each in runs[1].findings} != set()


def test_shards_of_several_sizes_merge_into_the_whole_run():
    options = {"constraints": ["noise"], "config": SCALED, "steps": 10}
    models, seeds = twins(MEAN), folder()
    shards = [dxonnx.fuzz(models, seeds, shard=f"{index}/2", out=f"part{index}", **options) for index in (1, 2)]
    merged = dxonnx.merge(shards, out="merged")
    assert len({merged.input(each).shape for each in merged.findings}) > 1
    assert {each.id for each in merged.findings} == {each.id for each in dxonnx.fuzz(models, seeds, **options).findings}
    assert dxonnx.replay("merged").reproduced == len(merged.findings)


def test_augment_keeps_each_findings_size():
    models = [*twins(MEAN), model("c.onnx", MEAN, 0.01)]
    run = dxonnx.fuzz(models, folder(), constraints=["noise"], config=SCALED, out="run", steps=10)
    written = dxonnx.augment(run, out="more").written
    sizes = [Image.open(path).size[::-1] for path in Path("more").glob("*/*.png")]
    assert len(sizes) == written and len(set(sizes)) > 1 and set(sizes) <= set(SIZES)
    with pytest.raises(DxonnxError, match="size"):
        dxonnx.augment(run, out="more.npz")
    assert not Path("more.npz").exists()
