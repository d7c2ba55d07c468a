"""Models as they come: any input type, layout and output, and models without gradients."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import dxonnx
from tests.support import builders, judge
from tests.support.builders import dense, node, port

LAYERS = builders.random_layers(6, 12, 3)
NOISE = {"noise": {"linf": 1}}


def agree(models, seeds, **options):
    """Asserts that the models are read as one function: all have gradients, and nothing splits them."""
    run = dxonnx.fuzz(models, seeds, **{"steps": 12, "constraints": NOISE, "min_margin": 0.05} | options)
    assert [model.blocked_by for model in run.info.models] == [[]] * len(models)
    assert run.info.totals.searched_seeds and run.findings == []
    return run


def test_logits_probabilities_and_fixed_batches_are_read_alike():
    models = [dense(*LAYERS), dense(*LAYERS, ending="Softmax", batch=1), dense(*LAYERS, ending="LogSoftmax", batch=4)]
    run = agree(models, builders.rows(15, 6))
    assert [model.preprocessing["output"] for model in run.info.models] == ["logits", "probs", "log_probs"]


def test_one_sigmoid_is_two_classes_and_a_cutoff_moves_the_line():
    weights = np.array([[1.0], [2.0]])
    pair = [dense((weights, [0]), ending="Sigmoid", path="one.onnx"), dense((weights * [0, 1], [0, 0]))]
    agree(pair, builders.rows(15, 2))
    run = dxonnx.fuzz(pair, builders.rows(30, 2), config={"models": {"one": {"cutoff": 0.2}}}, constraints=NOISE)
    assert len(run.findings) > 15
    assert all(np.log(0.25) < run.input(finding) @ weights < 0 for finding in run.findings)


def test_label_files_map_one_class_order_onto_another():
    order = [2, 0, 1]
    other = dense(LAYERS[0], (LAYERS[1][0][:, order], LAYERS[1][1][order]), path="other.onnx")
    Path("labels.txt").write_text("c\na\nb\n")
    config = {"models": {"first": {"labels": ["a", "b", "c"]}, "other": {"labels": "labels.txt"}}}
    assert agree(
        [dense(*LAYERS, path="first.onnx"), other], builders.rows(15, 6), config=config
    ).info.class_names == list("abc")


def wrapped(source, front, shape, dtype="float32", weights=None):
    """The model behind some nodes that lead from `raw` to its input."""
    proto = onnx.load(source)
    nodes = [*front, *proto.graph.node]
    del proto.graph.node[:], proto.graph.input[:], proto.graph.value_info[:]
    proto.graph.node.extend(nodes)
    proto.graph.input.append(port("raw", shape, dtype))
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in (weights or {}).items())
    return proto


@pytest.mark.parametrize("labelled", [True, False])
def test_layouts_types_and_scales_are_worked_out(lenets, digits, labelled):
    cast, scale = node("Cast", ["raw"], ["f"], to=1), {"top": np.float32([255])}
    divide = [cast, node("Div", ["f", "top"], ["input"])]
    models = [
        lenets[0],
        wrapped(lenets[0], [node("Transpose", ["raw"], ["input"], perm=[0, 3, 1, 2])], [1, 28, 28, 1]),
        wrapped(
            lenets[0], [node("Reshape", ["raw", "s"], ["input"])], ["N", 784], weights={"s": np.array([-1, 1, 28, 28])}
        ),
        wrapped(lenets[0], divide, ["N", 1, "H", "W"], "uint8", scale),
        wrapped(lenets[0], divide, ["N", 1, 28, 28], "float64", scale),
        wrapped(lenets[0], [node("Cast", ["raw"], ["input"], to=1)], ["N", 1, 28, 28], "float16"),
    ]
    run = agree(models, digits if labelled else digits[0], constraints="noise")
    assert [model.preprocessing["divide"] for model in run.info.models] == [255, 255, 255, 1, 1, 255]
    assert {entry.total for entry in run.coverage} == {52}


def test_models_of_different_sizes_share_one_stored_form(lenets, digits):
    large = wrapped(
        lenets[0], [node("AveragePool", ["raw"], ["input"], kernel_shape=[2, 2], strides=[2, 2])], ["N", 1, 56, 56]
    )
    run = dxonnx.fuzz([lenets[1], large], digits, constraints="occlusion", steps=12, out="run")
    assert run.form.shape == (56, 56, 1) and run.seed_rate < 0.15 and run.info.totals.findings > 10


def test_a_lone_model_without_labels_is_a_guess(lenets, digits):
    run = dxonnx.fuzz(lenets[0], digits[0], constraints="lighting", steps=2, max_rate=1)
    assert run.info.models[0].guessed and any("guessed" in text for text in run.info.warnings)


def test_other_inputs_come_with_the_seed():
    def make(jitter):
        ((weights, _),) = builders.random_layers(4, 3, jitter=jitter)
        nodes = [node("MatMul", ["x", "w"], ["z"]), node("Add", ["z", "side"], ["y"])]
        return builders.model(
            nodes,
            [port("x", ["N", 4]), port("side", ["N", 3])],
            [port("y", ["N", 3])],
            {"w": np.float32(weights)},
            path=f"{jitter}.onnx",
        )

    side = np.float32(builders.rows(20, 3))
    np.savez("s.npz", x=builders.rows(20, 4), side=side)
    run = dxonnx.fuzz([make(0), make(0.2)], "s.npz", constraints=NOISE, steps=30, out="run")
    assert run.info.totals.findings and dxonnx.replay("run").fixed == 0
    assert all(np.array_equal(np.load(f"run/{f.file}")["side"], side[f.seed_index]) for f in run.findings)


def test_two_files_of_one_name_and_external_data():
    first = dense(*LAYERS, path="old/model.onnx")
    Path("new").mkdir()
    onnx.save(onnx.load(first), "new/model.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    run = agree([first, "new/model.onnx"], builders.rows(9, 6))
    assert [model.name for model in run.info.models] == ["old/model.onnx", "new/model.onnx"]
    assert sorted(path.name for path in Path("new").iterdir()) == ["model.onnx", "w.data"]


def test_findings_on_a_dynamically_quantized_copy_hold_alone(lenets, digits):
    from onnxruntime.quantization import quantize_dynamic

    original = dense(*builders.random_layers(20, 32, 4), path="float.onnx")
    quantize_dynamic(original, "int8.onnx")
    run = dxonnx.fuzz([original, "int8.onnx"], builders.rows(40, 20), constraints=NOISE, steps=60, out="run")
    assert run.info.models[1].gradients and run.info.totals.findings > 15
    for line in judge.findings("run"):
        assert judge.split(
            [judge.scorer(path, np.asarray)(judge.read("run", line["file"])) for path in (original, "int8.onnx")]
        )


def test_a_twin_that_fails_the_load_check_is_not_trusted(monkeypatch):
    from dxonnx.converters.operators.table import OPERATORS, Operator

    monkeypatch.setitem(OPERATORS, "Relu", Operator(lambda x: x.abs()))
    run = dxonnx.fuzz(builders.twins(6, 12, 3), builders.rows(30, 6), constraints=NOISE, steps=60)
    assert run.info.strategy == "blackbox" and "differs from onnxruntime" in run.info.warnings[0]
    assert run.info.totals.findings and dxonnx.replay(run).fixed == 0


def test_models_that_give_only_an_index():
    def make(jitter):
        proto = dense(*builders.random_layers(6, 12, 5, jitter=jitter))
        proto.graph.node.append(node("ArgMax", ["z1"], ["index"], axis=1, keepdims=0))
        proto.graph.output[0].CopyFrom(port("index", ["N"], "int64"))
        return builders.saved(proto, f"{jitter}.onnx")

    models, seeds = [make(0), make(0.3)], builders.rows(3, 6)
    run = dxonnx.fuzz(models, seeds, constraints={"noise": {"linf": 3}}, steps=50, out="run")
    assert run.info.outputs == 5 and run.findings and dxonnx.replay("run").fixed == 0
    with pytest.raises(dxonnx.DxonnxError, match="only a label"):
        dxonnx.fuzz(models, seeds, min_margin=2)


def test_fractions_are_not_rounded_for_an_integer_input():
    whole = wrapped(dense(*LAYERS, path="m.onnx"), [node("Cast", ["raw"], ["x"], to=1)], ["N", 6], "int64")
    with pytest.raises(dxonnx.DxonnxError, match="takes int64"):
        dxonnx.fuzz(["m.onnx", whole], builders.rows(9, 6))
    agree(["m.onnx", whole], builders.rows(9, 6).round() * 3)


def test_two_distinct_amounts_do_not_make_a_classifier():
    run = dxonnx.fuzz(builders.twins(6, 8, 1), builders.rows(2, 6), labels=[200, 201], constraints=NOISE, steps=2)
    assert run.info.task == "regression"


@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_gets_the_scale_that_is_set_for_its_original(lenets, digit_folder, order):
    copy = builders.with_weights(lenets[2], lambda _, x: x.round(3), "copy.onnx")
    own = {"divide": 255, "mean": 0.05, "std": 0.6}
    config = {"models": {"lenet5.onnx": own, "copz.onnx": {}}}
    run = dxonnx.fuzz([lenets[2], copy][::order], digit_folder, config=config, steps=1, max_seed_rate=0.5)
    original, fed = (model.preprocessing for model in run.info.models[::order])
    assert fed == original and "copy.onnx is fed the scale that is set for lenet5.onnx" in " ".join(run.info.notes)
    assert any("Did you mean 'copy.onnx'" in text for text in run.info.warnings)


def test_a_model_with_its_own_entry_is_not_offered_for_another(lenets, digits):
    config = {"models": {"lenet1.onnx": {"divide": 255}, "lenet4.onnx": {"divide": 255}}}
    warnings = dxonnx.fuzz(lenets[0], digits[0][:4], config=config, steps=1).info.warnings
    assert "The config has settings for 'lenet4.onnx', which is not in this run." in warnings
