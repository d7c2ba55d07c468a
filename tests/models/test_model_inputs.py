"""Models with several inputs, states, ids and unusual files."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import dxonnx
from dxonnx.config import Config
from dxonnx.converters import to_torch
from dxonnx.errors import ModelError, SeedError
from dxonnx.events import EventLog
from dxonnx.model_files.reader import open_file
from dxonnx.models.random_seeds import random_seeds
from tests.support import builders
from tests.support.builders import node, port
from tests.support.sessions import load

QUICK = {"steps": 3, "shrink": False}


def weights(*shape, jitter=0.0):
    return np.float32(
        np.random.default_rng(0).normal(size=shape) + jitter * np.random.default_rng(1).normal(size=shape)
    )


def loaded(model, seeds):
    events = EventLog(None)
    return load(model, seeds, Config(), events), events


def answers(session):
    seeds = session.seeds
    return session.model_set.models[0].raw(seeds.values, seeds.extras)[0]


def directly(model, **feed):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feed)[0]


def lstm(batch="B", time_major=False, jitter=0.0, state="h0"):
    nodes = [
        node("Identity", ["x"], ["steps"]) if time_major else node("Transpose", ["x"], ["steps"], perm=[1, 0, 2]),
        node(
            "LSTM", ["steps", "w", "r", "", "", state, "c0"], ["", "hn", "cn"], hidden_size=5, direction="bidirectional"
        ),
        node("ReduceMean", ["hn"], ["last"], axes=[0], keepdims=0),
        node("MatMul", ["last", "v"], ["logits"]),
    ]
    states = [port(name, [2, batch, 5]) for name in (state, "c0", "hn", "cn")]
    inputs = [states[0], port("x", [4, batch, 3] if time_major else [batch, 4, 3]), states[1]]
    tensors = {"w": weights(2, 20, 3), "r": weights(2, 20, 5), "v": weights(5, 3, jitter=jitter)}
    outputs = [port("logits", [batch, 3]), *states[2:]]
    return builders.model(nodes, inputs, outputs, tensors, path=f"lstm-{batch}-{jitter}-{state}.onnx")


@pytest.mark.parametrize("batch", ["B", 1, 3])
@pytest.mark.parametrize("time_major", [False, True])
def test_an_lstms_states_start_at_zero_or_come_with_the_seeds(batch, time_major):
    x = weights(7, 4, 3)
    h0 = weights(2, 7, 5, jitter=1)
    model = lstm(batch, time_major)
    session, events = loaded(model, x)
    assert np.allclose(answers(session), directly(lstm(), x=x, h0=0 * h0, c0=0 * h0), atol=1e-5)
    assert any("'h0', 'c0', which starts at zero" in note for note in events.notes) and not events.warnings
    for saved in (h0, h0.transpose(1, 0, 2), h0.transpose(1, 0, 2)[:, :, None]):
        given, _ = loaded(model, {"x": x, "h0": saved})
        assert np.allclose(answers(given), directly(lstm(), x=x, h0=h0, c0=0 * h0), atol=1e-5)


@pytest.mark.parametrize("batch", ["B", 1])
def test_an_lstm_has_gradients_and_its_findings_replay(batch):
    run = dxonnx.fuzz([lstm(batch), lstm(batch, jitter=1)], weights(8, 4, 3), out="run", **QUICK)
    assert [model.blocked_by for model in run.info.models] == [[], []]
    assert run.findings and dxonnx.replay("run").fixed == 0


def test_a_copy_may_name_its_state_otherwise():
    seeds = {"x": weights(7, 4, 3), "h0": weights(7, 2, 5, jitter=1)}
    assert dxonnx.diff([lstm(), lstm(state="h_in")], seeds | {"c0": seeds["h0"]}).passed
    assert dxonnx.diff([lstm(), lstm(state="h_in")], seeds).passed
    assert dxonnx.diff([lstm(), lstm(1)], "random:9", allow_narrower=True).passed


@pytest.mark.parametrize("shape", [[], [3]])
def test_an_input_without_a_batch_axis(shape):
    nodes = [node("MatMul", ["x", "w"], ["z"]), node("Mul", ["z", "gain"], ["y"])]
    model = builders.model(
        nodes, [port("x", ["N", 4]), port("gain", shape)], [port("y", ["N", 3])], {"w": weights(4, 3)}
    )
    x = weights(6, 4)
    for gain in (weights(6, *shape, jitter=1), weights(1, *shape, jitter=1)[0]):
        session, _ = loaded(model, {"x": x, "gain": gain})
        assert np.allclose(answers(session), x @ weights(4, 3) * gain.reshape(-1, *shape or [1]), atol=1e-5)
    assert dxonnx.inspect(model)[0].gradients
    with pytest.raises(SeedError, match="also take the input 'gain'"):
        loaded(model, {"x": x})


def two_inputs(jitter=0.0):
    nodes = [node("Concat", ["customer", "order"], ["both"], axis=1), node("MatMul", ["both", "w"], ["logits"])]
    inputs = [port("customer", ["N", 3]), port("order", ["N", 2])]
    tensors = {"w": weights(5, 4, jitter=jitter)}
    return builders.model(nodes, inputs, [port("logits", ["N", 4])], tensors, path=f"two-{jitter}.onnx")


def test_a_tables_columns_are_shared_among_the_inputs(cli):
    rows = np.float32(builders.rows(12, 5))
    np.savetxt("all.csv", rows, delimiter=",", header="a,b,c,d,e", comments="")
    np.savetxt("few.csv", rows[:, :3], delimiter=",", header="a,b,c", comments="")
    for seeds in ("all.csv", rows):
        assert np.allclose(answers(loaded(two_inputs(), seeds)[0]), rows @ weights(5, 4), atol=1e-5)
    config = Config.model_validate({"models": {"default": {"columns": list("edcba")}}})
    assert np.allclose(
        answers(load(two_inputs(), "all.csv", config, EventLog(None))), rows[:, ::-1] @ weights(5, 4), atol=1e-5
    )
    assert (
        "takes 5 features, but few.csv has 3"
        in cli("diff", two_inputs(), two_inputs(1), "--seeds", "few.csv", code=2).err
    )
    run = dxonnx.fuzz([two_inputs(), two_inputs(1)], "all.csv", out="run", **QUICK)
    assert run.info.strategy == "boundary" and run.findings and dxonnx.replay("run").fixed == 0


def embedder(dtype="int64", jitter=0.0):
    nodes = [
        node("Cast", ["ids"], ["whole"], to=onnx.TensorProto.INT64),
        node("Gather", ["table", "whole"], ["vectors"]),
        node("ReduceMean", ["vectors"], ["logits"], axes=[1], keepdims=0),
    ]
    tensors = {"table": weights(50, 3, jitter=jitter)}
    inputs = [port("ids", ["N", 6], dtype)]
    return builders.model(nodes, inputs, [port("logits", ["N", 3])], tensors, path=f"ids-{jitter}.onnx")


@pytest.mark.parametrize("dtype", ["int64", "int32", "float32"])
def test_random_ids_are_valid_and_span_the_table(dtype):
    assert set(random_seeds(open_file(embedder(dtype)), 200).values.flat) == set(range(50))
    assert dxonnx.diff([embedder(dtype), embedder(dtype)], "random:20").passed
    assert not dxonnx.diff([embedder(dtype), embedder(dtype, 1)], "random:20").passed


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
def test_a_vector_of_weights_is_one_neuron(ending):
    def make(jitter):
        nodes = [node("MatMul", ["x", "w"], ["z"]), node("Add", ["z", "b"], ["sum"]), node(ending, ["sum"], ["y"])]
        return builders.model(
            nodes, [port("x", ["N", 4])], [port("y", ["N"])], {"w": weights(4, jitter=jitter), "b": weights(1)}
        )

    assert [layer.neurons for layer in dxonnx.inspect(make(0))[0].layers] == [1]
    run = dxonnx.fuzz([make(0), make(1)], builders.rows(9, 4), **QUICK)
    assert run.info.strategy == "boundary" and run.findings


def test_a_sequence_of_outputs_has_gradients():
    def make(jitter):
        nodes = [node("MatMul", ["x", "v"], ["a"]), node("MatMul", ["x", "w"], ["b"])]
        nodes.append(node("SequenceConstruct", ["a", "b"], ["logits"]))
        output = helper.make_tensor_sequence_value_info("logits", onnx.TensorProto.FLOAT, ["N", 3])
        return builders.model(
            nodes, [port("x", ["N", 4])], [output], {"v": weights(4, 3), "w": weights(4, 3, jitter=jitter)}
        )

    run = dxonnx.fuzz([make(0), make(1)], builders.rows(9, 4), **QUICK)
    assert run.info.strategy == "boundary" and {finding.output for finding in run.findings} == {"logits[1]"}


def linked(folder="blobs"):
    """As a download cache keeps it: the model and its weights are both links."""
    proto = builders.dense(*builders.random_layers(4, 5, 3))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name, target in (("m.onnx", Path("blobs/1")), ("m.data", Path(folder, "2"))):
        target.parent.mkdir(exist_ok=True)
        Path("snapshot").mkdir(exist_ok=True)
        Path("snapshot", name).symlink_to(".." / Path(name).replace(target))
    return "snapshot/m.onnx"


def test_linked_weights_give_gradients_and_can_be_edited():
    path = linked()
    assert dxonnx.inspect(path)[0].gradients
    assert dxonnx.diff([path, open_file(path).editable()], builders.rows(8, 4)).copies[0].grade == "equal"


def test_a_link_to_somewhere_else_is_not_followed():
    with pytest.raises(ModelError, match="no file in the model's folder"):
        to_torch(linked("elsewhere"))


def as_ort(source, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = "written.ort"
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return Path("written.ort").replace(path)


@pytest.mark.parametrize("name", ["m.ort", "m.bin"])
def test_ort_files(name):
    first, second = builders.twins(4, 8, 3, ending="Softmax")
    rows = builders.rows(20, 4)
    assert dxonnx.diff([first, as_ort(first, name)], rows).copies[0].grade == "equal"
    run = dxonnx.fuzz([name, builders.coarsened(second, 0, 1, "coarse.onnx")], rows, out="run", **QUICK)
    assert run.findings and dxonnx.replay("run").fixed == 0
    Path(name).write_bytes(Path(name).read_bytes()[:300])
    with pytest.raises(ModelError, match=r"is an \.ort file that onnxruntime"):
        open_file(name)


@pytest.mark.slow
def test_only_the_caller_grants_a_library_of_operators(cli):
    library = pytest.importorskip("onnxruntime_extensions").get_library_path()
    for name, jitter in (("a.onnx", 0), ("b.onnx", 1)):
        nodes = [node("NegPos", ["x"], ["low", "high"], domain="ai.onnx.contrib"), node("MatMul", ["high", "w"], ["y"])]
        proto = builders.model(nodes, [port("x", ["N", 4])], [port("y", ["N", 3])], {"w": weights(4, 3, jitter=jitter)})
        proto.opset_import.append(helper.make_opsetid("ai.onnx.contrib", 1))
        onnx.save(proto, name)
    np.save("s.npy", builders.rows(12, 4))
    granted = ("--op-library", library)
    assert "--op-library" in cli("inspect", "a.onnx", code=2).err
    cli("inspect", "a.onnx", *granted)
    cli("diff", "a.onnx", "b.onnx", "--seeds", "s.npy", *granted, code=1)
    cli("fuzz", "a.onnx", "b.onnx", "--seeds", "s.npy", "--steps", 2, "--no-shrink", "--out", "run", *granted)
    assert "--op-library" in cli("replay", "run", code=2).err
    cli("replay", "run", "--expect", "reproduced", *granted)
    assert Path(library).name not in Path("run/run.json").read_text()


def test_a_library_that_is_none(cli):
    (model,) = builders.twins(4, 3, count=1)
    Path("text.so").write_text("no library")
    assert "is not a file" in cli("inspect", model, "--op-library", "gone.so", code=2).err
    assert "text.so" in cli("inspect", model, "--op-library", "text.so", code=2).err


def save_tensor(path, values, name=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(numpy_helper.from_array(values, name).SerializeToString())


def test_the_model_zoos_test_data():
    rows = weights(11, 5)
    for place, row in enumerate(rows):
        save_tensor(f"zoo/test_data_set_{place}/input_0.pb", row[None, :3])
        save_tensor(f"zoo/test_data_set_{place}/input_1.pb", row[None, 3:], "some other name")
        save_tensor(f"zoo/test_data_set_{place}/output_0.pb", row)
    assert np.allclose(answers(loaded(two_inputs(), "zoo")[0]), rows @ weights(5, 4), atol=1e-5)
    assert loaded(two_inputs(), "zoo/test_data_set_2")[0].seeds.names == ["test_data_set_2"]
    Path("zoo/test_data_set_3/input_1.pb").unlink()
    with pytest.raises(SeedError, match="'order', but test_data_set_3 has no"):
        loaded(two_inputs(), "zoo")


def test_a_test_tensor_is_fed_as_it_is(lenets):
    pixels = np.float32(np.random.default_rng(0).integers(0, 256, (2, 1, 28, 28)))
    save_tensor("input.pb", pixels)
    assert np.array_equal(answers(loaded(lenets[0], "input.pb")[0]), directly(lenets[0], input=pixels))


@pytest.mark.parametrize("keep", [0, 5, 40])
def test_a_damaged_tensor_is_refused(keep):
    save_tensor("t.pb", weights(4, 5))
    Path("t.pb").write_bytes(Path("t.pb").read_bytes()[:keep])
    with pytest.raises(SeedError, match=r"t\.pb can't be read as an ONNX tensor"):
        loaded(two_inputs(), "t.pb")


@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize("flags", [(), ("--constraint", "noise")])
def test_fuzz_adds_no_noise_to_ids(cli, dtype, flags):
    np.save("ids.npy", np.random.default_rng(0).integers(0, 50, (9, 6)))
    refusal = cli("fuzz", embedder(dtype), embedder(dtype, 1), "--seeds", "ids.npy", *flags, code=2)
    assert "no quantities" in refusal.err and "text seeds" in refusal.err
