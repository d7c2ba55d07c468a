"""`diff` passes a copy only on evidence: it is equal or loses little, where a fault would have shown."""

import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image

import dxonnx
from benchmarks import copies
from tests.commands.diff.test_diff import SCALED, SEEDS, SOFTMAX, network
from tests.support import builders
from tests.support.builders import node, port
from tests.support.results import failed_gates
from tests.support.text_models import reader, table, tokenizer

MANY = builders.rows(400, 6)
RNG = np.random.default_rng(0)
PHOTOS = RNG.integers(0, 256, (12, 16, 16, 1), np.uint8)
UNIT = {"models": {"default": {"divide": 255}}}
SENTENCES = [f"sentence number {number} of some" for number in range(12)]


def biased(*offsets):
    return network(node("Add", ["z", "k"], ["y"]), weights={"k": np.array(offsets, float)})


def logits_of(seeds):
    (first, bias), (second, _) = builders.random_layers(6, 16, 4)
    return np.tanh(seeds @ first + bias) @ (3 * second)


def graph(nodes, inputs, outputs, **weights):
    ports = [[port(name, shape) for name, shape in each.items()] for each in (inputs, outputs)]
    arrays = {name: np.float32(x) if np.asarray(x).dtype.kind == "f" else np.asarray(x) for name, x in weights.items()}
    return builders.model(nodes, *ports, arrays)


@pytest.mark.parametrize("factor", [5.0, 1.001])
def test_a_float_copy_with_the_same_answers_and_other_scores_fails(factor):
    result = dxonnx.diff([network(), network(*SCALED, weights={"k": factor})], SEEDS)
    assert result.copies[0].outputs[0].agreement == 1 and failed_gates(result) == {"equal"} and result.exit_code == 1


def test_the_rounding_of_an_unstable_original_is_measured():
    """Both centre their rows after a product that is a thousand times as large, and sum it in another order."""
    matrix = RNG.normal(size=(6, 4)) + 1000

    def centring(order, error=0.0):
        nodes = [
            node("Gather", ["x", "order"], ["g"], axis=1),
            node("MatMul", ["g", "w"], ["z"]),
            node("ReduceMean", ["z"], ["mean"], axes=[1]),
            node("Sub", ["z", "mean"], ["y"]),
        ]
        weights = matrix[order] + error * np.eye(6, 4)
        return graph(nodes, {"x": ["N", 6]}, {"y": ["N", 4]}, order=order, w=weights)

    forwards = np.arange(6)
    result = dxonnx.diff([centring(forwards), centring(forwards[::-1]), centring(forwards, 0.05)], SEEDS)
    assert [copy.grade for copy in result.copies] == ["equal", "different"]
    assert result.copies[0].gates[0].value > 1e-4


def test_the_loss_is_the_probability_that_the_changed_answers_give_up():
    offsets = np.array([0, 0.6, 0, 0])
    logits = logits_of(MANY)
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    given = (logits + offsets).argmax(axis=1)
    labels = logits.argmax(axis=1)
    result = dxonnx.diff([network(), biased(*offsets)], MANY, labels=labels, max_loss=0.02)
    (output,) = result.copies[0].outputs
    assert output.loss == pytest.approx((shares.max(axis=1) - shares[np.arange(400), given]).mean(), rel=1e-3)
    assert output.loss < 0.02 and output.agreed == (given == labels).sum() < 380
    assert output.labelled.accuracy == (1, output.agreement) and failed_gates(result) == {"accuracy"}
    assert "the accuracy of model2 is" in str(result.summary())


def test_too_few_seeds_ask_for_as_many_as_settle_it():
    models = [network(), network(bits=8)]
    few = dxonnx.diff(models, MANY[:30], max_loss=0.02)
    needed = few.copies[0].outputs[0].seeds_needed
    assert few.exit_code == 2 and f"about {needed}" in few.gates[0].detail
    assert dxonnx.diff(models, np.tile(MANY[:30], (10, 1)), max_loss=0.02).exit_code == 2
    assert dxonnx.diff(models, MANY[: needed + 5], max_loss=0.02).passed
    assert dxonnx.diff(models, "random:400", max_loss=0.02).exit_code == 2


def test_a_rare_class_that_is_lost_fails():
    answers = logits_of(MANY).argmax(axis=1)
    surest = np.argsort(-logits_of(MANY)[:, 2] + np.delete(logits_of(MANY), 2, axis=1).max(axis=1))[:3]
    seeds = np.concatenate([MANY[answers != 2], MANY[surest]])
    capped = network(node("Min", ["z", "k"], ["y"]), weights={"k": np.array([99, 99, -1.0, 99])})
    result = dxonnx.diff([network(), capped], seeds, max_loss=0.02)
    assert result.copies[0].outputs[0].loss < 0.02 and "class 2" in failed_gates(result) and result.exit_code == 1


def test_a_gross_error_fails_a_lossy_copy_whose_answers_hold():
    twice = network(node("Softmax", ["z"], ["p"]), node("Softmax", ["p"], ["y"]))
    result = dxonnx.diff([network(*SOFTMAX), twice], SEEDS, max_loss=0.02)
    assert result.copies[0].outputs[0].loss == 0 and failed_gates(result) == {"error"}


def test_agreement_counts_a_change_within_the_margin():
    tiny = {"k": 1e-4}
    copy = network(node("Neg", ["z"], ["n"]), node("Mul", ["n", "k"], ["y"]), weights=tiny)
    result = dxonnx.diff([network(*SCALED, weights=tiny), copy], SEEDS, max_loss=0.02)
    assert result.copies[0].outputs[0].agreed == 0 and "loss" in failed_gates(result)


def pooling(*pool, rows=-1, side=None, batch="N"):
    nodes = [
        node("Conv", ["x", "kernel"], ["c"]),
        node("Tanh", ["c"], ["t"]),
        *pool,
        node("GlobalAveragePool", ["part" if pool else "t"], ["p"]),
        node("Reshape", ["p", "shape"], ["logits"]),
    ]
    kernel = np.random.default_rng(1).normal(size=(4, 1, 3, 3))
    ports = {"x": [batch, 1, side or "H", side or "W"]}, {"logits": [batch, 4]}
    return graph(nodes, *ports, kernel=kernel, shape=[rows, 4], starts=[0], ends=[14], width=[3])


def test_the_batch_and_each_free_axis_are_tried():
    corner = pooling(node("Slice", ["t", "starts", "ends", "width"], ["part"]))
    right, baked_batch, baked_width = dxonnx.diff([pooling(), pooling(), pooling(rows=1), corner], PHOTOS).copies
    assert right.grade == "equal" and {"a batch of 3", "a height of 32", "a width of 13"} <= set(right.exercised)
    assert failed_gates(baked_batch) == {"batch"} and "a batch of 2" in baked_batch.gates[-1].detail
    assert failed_gates(baked_width) == {"size"} and "a width of 32" in baked_width.gates[-1].detail


@pytest.mark.parametrize("fixed", [{"side": 16}, {"batch": 1}])
def test_a_copy_that_takes_less_than_its_original_passes_only_on_request(fixed):
    models = [pooling(), pooling(**fixed)]
    result = dxonnx.diff(models, PHOTOS)
    assert result.exit_code == 2 and failed_gates(result) == {"signature"}
    assert dxonnx.diff(models, PHOTOS, allow_narrower=True).passed and dxonnx.diff(models[::-1], PHOTOS).passed


def test_each_model_carries_its_own_state():
    def summing(kept):
        nodes = [
            node("Mul", ["state", "kept"], ["old"]),
            node("Add", ["x", "old"], ["sum"]),
            node("Tanh", ["sum"], ["state_out"]),
            node("MatMul", ["state_out", "w"], ["logits"]),
        ]
        ports = {"x": ["N", 6], "state": ["N", 6]}, {"logits": ["N", 3], "state_out": ["N", 6]}
        return graph(nodes, *ports, kept=kept, w=np.eye(6, 3))

    right, forgetful = dxonnx.diff([summing(0.5), summing(0.5), summing(0.0)], SEEDS).copies
    assert right.grade == "equal" and failed_gates(forgetful) == {"state"}


def test_an_overflow_that_the_cpu_hides_fails():
    def normalising(scale):
        tail = [node("Mul", ["z", "k"], ["m"]), node("Mul", ["m", "m"], ["squares"]), node("Sqrt", ["squares"], ["s"])]
        path = network(*tail, node("Div", ["s", "k"], ["y"]), weights={"k": scale}, path=f"{scale}.onnx")
        return dxonnx.diff([path, copies.halved(path, f"{scale}-half.onnx")], MANY)

    overflowing = normalising(1000.0)
    assert overflowing.exit_code == 1 and failed_gates(overflowing) & {"overflow", "finite"} and normalising(2.0).passed


def test_seeds_that_show_nothing_give_no_pass():
    constant = network(*SCALED, weights={"k": 0.0})
    assert "same on every seed" in dxonnx.diff([constant, constant], SEEDS).gates[-1].detail
    assert dxonnx.diff([network(), network()], np.tile(SEEDS[:2], (50, 1))).exit_code == 2
    Path("seeds").mkdir()
    for index, photo in enumerate(PHOTOS):
        Image.fromarray(photo[..., 0]).save(f"seeds/{index}.png")
    assert dxonnx.diff([pooling(), pooling()], "seeds").passed
    for index in range(30):
        Path(f"seeds/cut{index}.png").write_bytes(b"\x89PNG")
    assert "could not be read" in dxonnx.diff([pooling(), pooling()], "seeds").gates[-1].detail


def test_categories_and_words_have_to_be_known():
    nodes = [
        node("OneHotEncoder", ["town"], ["hot"], domain="ai.onnx.ml", cats_strings=["Aston", "Brook"]),
        node("Flatten", ["hot"], ["flat"]),
        node("Add", ["flat", "age"], ["logits"]),
    ]
    ports = [onnx.helper.make_tensor_value_info("town", onnx.TensorProto.STRING, ["N", 1]), port("age", ["N", 1])]
    model = builders.model(nodes, ports, [port("logits", ["N", 2])])
    rows = pd.DataFrame({"town": ["Aston", "Brook"] * 10, "age": np.arange(20) / 7})
    assert dxonnx.diff([model, model], rows).passed
    assert "categories" in dxonnx.diff([model, model], rows.assign(town=rows.town.str.upper())).gates[-1].detail
    tokenizer()
    models = [reader(name, table(2)) for name in ("a.onnx", "b.onnx")]
    assert dxonnx.diff(models, SENTENCES).passed
    assert "unknown" in dxonnx.diff(models, ["привет" * (count + 1) for count in range(12)]).gates[-1].detail
    pairs = pd.DataFrame({"query": SENTENCES, "passage": SENTENCES[::-1], "title": SENTENCES})
    assert "no model is fed the text" in dxonnx.diff(models, pairs).gates[-1].detail


def test_texts_are_cut_and_pooled_as_the_models_library_does():
    tokenizer()
    Path("tokenizer_config.json").write_text(json.dumps({"model_max_length": 512}))
    Path("sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 40}))
    Path("1_Pooling").mkdir()
    Path("1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    result = dxonnx.diff([reader(name, table(8), "last_hidden_state") for name in ("a.onnx", "b.onnx")], SENTENCES)
    assert "a length of 40" in result.copies[0].exercised and any("pooled by cls" in note for note in result.notes)


def test_a_guessed_scale_decides_no_verdict():
    """The copy clips its input at 0, which does no harm from 0 to 1, and harm from -1 to 1."""

    def summing(clips):
        nodes = [
            node("Relu" if clips else "Identity", ["x"], ["seen"]),
            node("Flatten", ["seen"], ["flat"]),
            node("MatMul", ["flat", "w"], ["values"]),
        ]
        return graph(
            nodes, {"x": ["N", 1, 16, 16]}, {"values": ["N", 1]}, w=np.random.default_rng(2).normal(size=(256, 1))
        )

    seeds = RNG.integers(0, 256, (100, 16, 16, 1), np.uint8)
    models = [summing(clips=False), summing(clips=True)]
    guessed = dxonnx.diff(models, seeds, max_loss=0.02)
    assert guessed.exit_code == 2 and failed_gates(guessed) == {"scale"}
    assert dxonnx.diff(models, seeds, max_loss=0.02, config=UNIT).passed
    centred = {"models": {"default": {"divide": 255, "mean": 0.5, "std": 0.5}}}
    assert dxonnx.diff(models, seeds, max_loss=0.02, config=centred).exit_code == 1


@pytest.mark.parametrize("column", range(7))
def test_no_column_of_a_list_of_boxes_goes_uncompared(column):
    """The columns are those of rotated boxes, whose layout no decoder here need know."""

    def listing(shift):
        nodes = [
            node("Flatten", ["x"], ["flat"]),
            node("MatMul", ["flat", "w"], ["z"]),
            node("Reshape", ["z", "shape"], ["rows"]),
            node("Sigmoid", ["rows"], ["shares"]),
            node("Gather", ["shares", "four"], ["scores"], axis=2),
            node("TopK", ["scores", "count"], ["best", "order"]),
            node("Squeeze", ["order"], ["picks"]),
            node("Gather", ["shares", "picks"], ["sorted"], axis=1),
            node("Mul", ["sorted", "units"], ["scaled"]),
            node("Add", ["scaled", "shift"], ["output0"]),
        ]
        weights = {"w": np.random.default_rng(3).normal(size=(256, 70)) / 8, "units": [16, 16, 8, 8, 1, 0, 1.5]}
        ports = {"x": [1, 1, 16, 16]}, {"output0": [1, 10, 7]}
        return graph(nodes, *ports, shape=[1, 10, 7], four=4, count=[10], shift=shift, **weights)

    result = dxonnx.diff([listing(np.zeros(7)), listing(np.zeros(7)), listing(np.eye(7)[column])], PHOTOS)
    assert [copy.grade for copy in result.copies] == ["equal", "different"]


def test_constant_outputs_are_compared():
    def anchored(anchors):
        nodes = [node("MatMul", ["x", "w"], ["logits"]), node("Identity", ["table"], ["anchors"])]
        return graph(nodes, {"x": ["N", 6]}, {"logits": ["N", 3], "anchors": [2]}, w=np.eye(6, 3), table=anchors)

    result = dxonnx.diff([anchored([1.0, 2.0]), anchored([1.0, 2.0]), anchored([1.0, 3.0])], SEEDS)
    assert [failed_gates(copy) for copy in result.copies] == [set(), {"anchors"}]
