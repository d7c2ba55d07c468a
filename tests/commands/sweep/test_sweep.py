"""`sweep`: its figures against plain onnxruntime, every task, its gates and what it writes."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import dxonnx
from dxonnx.commands.sweep import steps as sweeping
from dxonnx.config.condition_specs import CONDITION_SPECS
from dxonnx.errors import ConfigError
from tests.support import builders, judge
from tests.support.builders import node, port
from tests.support.vision_models import detector, scene, scenes, segmenter

FED = {"models": {"default": {"divide": 255}}}
DARK = np.uint8(np.arange(10, 130, 10))[:, None, None, None] * np.ones((32, 32, 3), np.uint8)


def figures(result, field, model=0, condition=0):
    return [getattr(row, field) for row in result.curve(result.conditions[condition], result.models[model].name)]


def brightness(weights, bias, ending="Identity", outputs=("y",)):
    """Each of its scores is the image's mean level, from 0 to 1, times a weight, plus a bias."""
    nodes = [node("Flatten", ["x"], ["flat"]), node("ReduceMean", ["flat"], ["mean"], axes=[1])]
    nodes += [node("Gemm", ["mean", "w", "b"], ["z"]), node(ending, ["z"], ["y"]), node("Neg", ["mean"], ["dark"])]
    ports = [port(name, ["N", len(bias) if name == "y" else 1]) for name in outputs]
    return builders.model(
        nodes, [port("x", ["N", 3, 32, 32])], ports, {"w": np.float32([weights]), "b": np.float32(bias)}
    )


def test_the_figures_are_those_of_pillow_and_onnxruntime_alone(lenets, digits):
    def compressed(image, quality):
        file = io.BytesIO()
        Image.fromarray(image).save(file, "jpeg", quality=quality)
        return np.asarray(Image.open(file))

    faint = digits[0] // 6 + 90
    result = dxonnx.sweep(lenets, faint, labels=digits[1], conditions="jpeg", config=FED)
    pictures = [faint, *([compressed(image, quality) for image in faint] for quality in (60, 35, 20, 10, 5))]
    said = np.array([[[judge.scorer(path)(x).argmax() for x in each] for each in pictures] for path in lenets])
    assert (said != said[:, :1]).any() and (said != said[0]).any()
    for model, own in enumerate(said):
        assert figures(result, "kept", model) == pytest.approx((own == own[0]).mean(axis=1))
        assert figures(result, "agreement", model) == pytest.approx((own == said[0]).mean(axis=1))
        assert figures(result, "accuracy", model) == pytest.approx((own == digits[1]).mean(axis=1))
    (sample,) = result.samples
    assert [picture.answers for picture in sample.pictures] == said[:, :, sample.seed_index].T.tolist()


def test_a_seed_gets_the_same_pictures_in_any_batch_and_beside_any_other_condition(monkeypatch, lenets, digits):
    alone = dxonnx.sweep(lenets[:2], digits[0], conditions="glare")
    assert dxonnx.sweep(lenets[:2], digits[0], conditions="glare", rng_seed=1).results != alone.results
    monkeypatch.setattr(sweeping, "_MOST_ROWS", 7)
    assert dxonnx.sweep(lenets[:2], digits[0], conditions=["gamma", "glare"]).results[12:] == alone.results


def test_a_combination_applies_its_parts_in_turn_with_the_configs_settings():

    config = FED | {"constraints": [{"fog": {"region": [0, 0, 32, 16], "amounts": [10] * 5}}]}
    model = brightness([1], [0])
    result = dxonnx.sweep(model, DARK[:1], conditions=["fog", "fog + low_resolution"], config=config, max_severity=1)
    assert result.conditions == ["fog", "fog+low_resolution"]
    assert figures(result, "amount", condition=1) == ["untouched", "depth 10, factor 1.5"]
    for sample in result.samples:
        assert sample.pictures[1].answers == pytest.approx([(10 / 255 + 0.82) / 2], abs=0.01)


@pytest.mark.parametrize(
    ("task", "weights", "bias", "oracle"),
    [
        ("classification", [9, 0], [0, 5], {}),
        ("multilabel", [9, 0], [-5, 3], {}),
        ("regression", [1], [0], {"tolerance": 0.25}),
        ("embedding", [2, 0], [0, 1], {"min_cosine": 0.93}),
        ("values", [1, 0], [0, 1], {"tolerance": 0.25}),
    ],
)
def test_every_task_keeps_its_answer_in_light_fog_and_loses_it_in_thick(task, weights, bias, oracle):
    models = [brightness(weights, bias), brightness(np.zeros(len(bias)), np.add(bias, 0.2 * np.array(weights)))]
    result = dxonnx.sweep(models, DARK[2:7], conditions="fog", task=task, config=FED | {"oracle": {task: oracle}})
    assert figures(result, "kept")[:2] == [1, 1] and figures(result, "kept")[5] == 0
    assert figures(result, "kept", 1) == figures(result, "agreement", 0) == [1] * 6
    assert figures(result, "agreement", 1)[0] == 1 and figures(result, "agreement", 1)[5] == 0


def test_a_change_in_any_output_counts_and_amounts_get_their_error():
    model = brightness([0], [3], outputs=("y", "dark"))
    config = FED | {"oracle": {"regression": {"tolerance": 0.25}}}
    result = dxonnx.sweep(model, DARK[:4], labels=[2.5, 3.5, 2.5, 3.5], conditions="fog", config=config, out="out")
    assert len(result.tasks) == 2 and figures(result, "kept")[5] == 0
    assert figures(result, "mean_squared_error") == [0.25] * 6 and figures(result, "accuracy") == [None] * 6


@pytest.mark.parametrize("model", [detector("v8"), segmenter()], ids=["boxes", "masks"])
def test_boxes_and_masks_follow_a_perspective_and_are_lost_in_a_shadow(model):
    seeds = np.stack([scene((top, left, 0, 250)) for top in (6, 17) for left in (6, 17)])
    result = dxonnx.sweep(model, seeds, conditions=["perspective+gamma", "shadow"], config=FED, out="out")
    assert figures(result, "kept")[:4] == [1] * 4
    assert figures(result, "kept", condition=1)[5] < 1 and figures(result, "pieces_kept", condition=1)[5] < 1
    assert f"Share of {result.pieces} kept" in Path("out/report.html").read_text()
    with pytest.raises(ConfigError, match="tears the image"):
        dxonnx.sweep(model, seeds, config={"constraints": [{"perspective": {"region": [0, 0, 9, 9]}}]})


def test_a_mask_that_ignores_a_perspective_is_not_kept():
    stuck = segmenter()
    fixed = np.zeros((4, 32, 32), "f4")
    fixed[1, 4:28, 8:12] = 100
    stuck.graph.initializer.append(builders.numpy_helper.from_array(fixed, "place"))
    stuck.graph.node[-1].CopyFrom(node("Add", ["z", "place"], ["mask"]))
    result = dxonnx.sweep(stuck, DARK[:4], conditions="perspective", config=FED, task="segmentation")
    assert figures(result, "kept")[5] == 0


def test_figures_that_prove_nothing_pass_no_gate():
    blind = dxonnx.sweep(detector("v8"), scenes(3, level=9), conditions="jpeg", config=FED, min_kept=0.5)
    assert blind.outcome == "could not tell" and "no boxes to keep" in blind.gates[0].detail
    dead = dxonnx.sweep(brightness([0, 0], [1, 2]), DARK, conditions="fog", config=FED, min_kept=0.5)
    assert dead.outcome == "could not tell" and "the same output" in dead.gates[0].detail
    unchanged = dxonnx.sweep(detector("v8"), scenes(3, 255), conditions=["gamma", "jpeg"], config=FED, min_kept=0)
    assert [gate.settled for gate in unchanged.gates] == [False, True]
    with pytest.raises(AssertionError, match="gamma changes no pixel"):
        unchanged.check()
    with pytest.raises(ConfigError, match="no gate"):
        dxonnx.sweep(detector("v8"), scenes(1), conditions="jpeg", config=FED).check()


def test_an_answer_that_is_not_finite_is_neither_kept_nor_agreed():
    """The root is of a number that turns negative as the image brightens."""
    models = [brightness([-1], [0.4], "Sqrt"), brightness([-1], [0.41], "Sqrt")]
    config = FED | {"oracle": {"regression": {"tolerance": 9}}}
    result = dxonnx.sweep(models, DARK, labels=np.arange(12) / 7, conditions="fog", config=config, out="out")
    assert figures(result, "non_finite")[::5] == [2, 12] and "not finite on 12 seeds" in result.warnings[-1]
    assert figures(result, "kept")[::5] == figures(result, "agreement", 1)[::5] == [10 / 12, 0]


def test_the_command_writes_its_table_and_report_and_keeps_names_as_text(cli, lenets, digit_folder):
    shutil.copy(lenets[0], name := "=<b>1,é.onnx")
    document = cli("sweep", name, lenets[1], "--seeds", digit_folder, "--limit", 9, "--json").json
    assert document == json.loads(Path("dxonnx-sweep/sweep.json").read_text())
    assert document["conditions"] == list(CONDITION_SPECS) and len(document["results"]) == 11 * 6 * 2
    with Path("dxonnx-sweep/sweep.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["kept"]) for row in rows] == [row["kept"] for row in document["results"]]
    assert rows[0]["model"] == f"'{name}"
    page = Path("dxonnx-sweep/report.html").read_text()
    assert page.count("<img") == 11 * 6 and page.count('role="img"') == 11 * 3 and "<b>1,é" not in page
    assert "already exists" in cli("sweep", name, "--seeds", digit_folder, "--out", "dxonnx-sweep", code=2).err


@pytest.mark.parametrize("figure", ["kept", "agreement", "accuracy"])
def test_a_gate_holds_the_worst_model_at_the_worst_severity_to_its_limit(figure, cli, lenets, digit_folder):
    command = ["sweep", *lenets[:2], "--seeds", digit_folder, "--condition", "glare"]
    worst = min(row[figure] for row in cli(*command, "--json").json["results"])
    cli(*command, f"--min-{figure}", worst)
    cli(*command, f"--min-{figure}", worst + 0.01, "--max-severity", 1)
    assert "glare: min_" in cli(*command, f"--min-{figure}", worst + 0.01, "--junit", "j.xml", code=1).out
    assert len(ElementTree.parse("j.xml").findall(".//failure")) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"conditions": "fgo+jpeg"}, "Did you mean 'fog'"),
        ({"conditions": "noise"}, "noise has no severities"),
        ({"min_agreement": 0.9}, "two models"),
        ({"min_accuracy": 0.9}, "seeds with labels"),
        ({"min_kept": float("nan")}, "from 0 to 1"),
        ({"max_severity": 2.5}, "whole number"),
    ],
)
def test_a_request_that_makes_no_sense_is_named(arguments, message, lenets, digits):
    with pytest.raises(ConfigError, match=message):
        dxonnx.sweep(lenets[0], digits[0], **arguments)


def test_seeds_that_are_no_images_are_refused():
    with pytest.raises(ConfigError, match="puts images under"):
        dxonnx.sweep(builders.twins(6, 8, 3), builders.rows(4, 6))


def test_a_constraint_of_a_few_parameters_is_swept_up_to_its_bound():
    config = FED | {"constraints": [{"lighting": {"max": 50}}]}
    result = dxonnx.sweep(brightness([255], [0]), DARK[9:10], conditions="lighting", config=config)
    changes = [abs(picture.answers[0] - 100) for picture in result.samples[0].pictures]
    assert changes == pytest.approx([0, 10, 20, 30, 40, 50], abs=0.01)


@pytest.mark.slow
def test_sweep_does_not_load_torch(lenets, digit_folder):
    call = f"dxonnx.sweep({str(lenets[0])!r}, {str(digit_folder)!r}, limit=2, out='out')"
    subprocess.run([sys.executable, "-c", f"import sys, dxonnx; {call}; assert 'torch' not in sys.modules"], check=True)
