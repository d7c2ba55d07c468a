"""A large model's weights stay in their files. Here a model of a megabyte counts as large."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node

import dxonnx
from dxonnx import external_data
from dxonnx.commands.diff.equality import Rounding
from dxonnx.config import Config
from dxonnx.errors import ModelError
from dxonnx.events import ignore
from dxonnx.model_files.reader import open_file
from dxonnx.runtimes import onnx_runtime, open_runtimes
from tests.support import builders, sessions
from tests.support.builders import port

WIDTHS = (160, 256, 256, 256, 128)
SEEDS = builders.rows(40, WIDTHS[0]).astype(np.float32)


def apart(proto, path):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location=f"{Path(path).name}.data", size_threshold=0)
    return Path(path)


def network(faulty_layer=None):
    layers = builders.random_layers(*WIDTHS)
    if faulty_layer is not None:
        layers[faulty_layer] = (layers[faulty_layer][0].T, layers[faulty_layer][1])
    return builders.dense(*layers)


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(external_data, "LARGE_BYTES", 2**19)


@pytest.fixture
def reads(monkeypatch):
    """The names of the weight matrices that are read into memory."""
    names, read = [], external_data._Place.read

    def spy(place, tensor):
        names.extend([tensor.name] * (len(tensor.dims) > 1))
        return read(place, tensor)

    monkeypatch.setattr(external_data._Place, "read", spy)
    return names


@pytest.fixture
def held(monkeypatch):
    """The bytes of all the large models' sessions, each time that one is opened."""
    totals, open_session = [], onnx_runtime.OnnxRuntime._open_session
    monkeypatch.setattr(onnx_runtime, "_large_runtimes", type(onnx_runtime._large_runtimes)())

    def spy(runtime):
        sizes = onnx_runtime._large_runtimes.items()
        totals.append(sum(size for each, size in sizes if each is runtime or each._session is not None))
        return open_session(runtime)

    monkeypatch.setattr(onnx_runtime.OnnxRuntime, "_open_session", spy)
    return totals


def test_a_cause_is_found_across_two_folders_in_the_memory_of_two_models(reads, held):
    original, copy = apart(network(), "a/model.onnx"), apart(network(faulty_layer=2), "b/model.onnx")
    (found,) = dxonnx.diff([original, copy], SEEDS, out="out").copies
    assert [cause.nodes for cause in found.causes] == [["dense2"]]
    assert "transposed" in found.causes[0].summary
    assert reads == ["w2", "w2"], "only the reproducer holds weights"
    assert len(held) > 5 and max(held) <= 2.2 * open_file(original).size
    for folder in ("a", "b"):
        Path(folder, "model.onnx.data").unlink()
    script = subprocess.run([sys.executable, "reproduce.py"], cwd="out/reproducer", capture_output=True, text=True)
    assert script.returncode == 1 and not script.stderr
    assert str(Path.cwd()) not in Path("out/reproducer/reproduce.py").read_text()


def test_a_model_that_is_opened_anew_takes_the_place_of_its_earlier_session(held):
    file = open_file(apart(network(), "model.onnx"))
    (first,), (second,) = (open_runtimes([file], False, ignore) for _ in range(2))
    np.testing.assert_array_equal(*(each.run(["z3"], {"x": SEEDS}) for each in (first, second)))
    assert held == [file.size] * 4


def test_an_overflow_of_half_precision_is_found_with_the_weights_in_place(reads):
    weights = np.random.default_rng(0).normal(size=(160, 2048)) * 4000
    ports = [port("x", ["N", 160])], [port("y", ["N", 2048])]
    nodes = [node("MatMul", ["x", "w"], ["wide"]), node("Mul", ["wide", "factor"], ["y"])]
    original = builders.model(nodes, *ports, {"w": np.float32(weights), "factor": np.float32(1e-3)})
    nodes = [node("Cast", ["x"], ["h"], to=10), node("MatMul", ["h", "w"], ["wide"])]
    nodes += [node("Mul", ["wide", "factor"], ["z"]), node("Cast", ["z"], ["y"], to=1)]
    copy = builders.model(nodes, *ports, {"w": np.float16(weights), "factor": np.float16(1e-3)})
    result = dxonnx.diff([apart(original, "full.onnx"), apart(copy, "half.onnx")], SEEDS, cause_time=0)
    assert any(gate.name.endswith("overflow") and gate.settled and not gate.passed for gate in result.gates)
    assert not reads


def test_rounding_is_measured_on_the_layers_results_about_as_on_their_weights(reads, monkeypatch):
    path = apart(network(), "model.onnx")

    def moved():
        (model,) = sessions.load([path], SEEDS, Config(), ignore).model_set.models
        nudged = Rounding._nudge(model, 0)
        feed, outputs = {"x": SEEDS}, [model.file.outputs[0].name]
        return np.std(nudged.runtime.run(outputs, feed)[0] - model.runtime.run(outputs, feed)[0])

    in_place = moved()
    assert not reads
    monkeypatch.setattr(external_data, "LARGE_BYTES", 2**30)
    assert 0.5 < in_place / moved() < 1.5 and reads


def test_inspect_maps_the_weights_and_says_the_same(reads, monkeypatch):
    path = apart(network(), "model.onnx")
    before = Path("model.onnx.data").read_bytes()
    (mapped,) = dxonnx.inspect(path)
    assert mapped.gradients and not reads
    open_file(path).graph().constant("w1")[:] = 0
    assert Path("model.onnx.data").read_bytes() == before
    monkeypatch.setattr(external_data, "LARGE_BYTES", 2**30)
    assert dxonnx.inspect(path) == [mapped] and reads


def test_an_edit_gets_its_weights_for_another_runtime_unless_they_cannot_fit(reads, monkeypatch):
    Path("cache").mkdir()
    for name in (apart(network(), "blobs/model.onnx").name, "model.onnx.data"):
        Path("cache", name).symlink_to(Path("blobs", name).resolve())
    file = open_file("cache/model.onnx")
    edit = file.edited(file.graph().model)
    assert len(edit.source) < 10_000 < edit.size and not reads
    (own,), (other,) = (
        open_runtimes([each], False, ignore) for each in (file, open_file("blobs/model.onnx@reference"))
    )
    answers = [each.run(["z3"], {"x": SEEDS})[0] for each in (own, own.open_edit(edit), other.open_edit(edit))]
    np.testing.assert_allclose(answers[1:], answers[:1] * 2, atol=1e-5)
    reads.clear()
    monkeypatch.setattr(external_data, "LARGEST_PROTOBUF", 2**19)
    with pytest.raises(ModelError, match="over the 2 GB"):
        other.open_edit(edit)
    assert not reads


@pytest.mark.parametrize("sparse", [False, True])
def test_no_model_may_name_its_weights_by_an_absolute_path(sparse):
    proto = onnx.load(apart(network(), "model.onnx"), load_external_data=False)
    tensor = proto.graph.initializer[0]
    if sparse:
        proto.graph.sparse_initializer.add().values.CopyFrom(tensor)
        tensor = proto.graph.sparse_initializer[0].values
    tensor.external_data.add(key="location", value=str(Path("model.onnx.data").resolve()))
    Path("model.onnx").write_bytes(proto.SerializeToString())
    for source in (proto, "model.onnx"):
        with pytest.raises(ModelError, match="external data"):
            open_file(source)
