"""The index of a graph, and the edits of its protobuf."""

import onnx
import pytest

from dxonnx.errors import ModelError
from dxonnx.graphs.edits import set_nodes
from dxonnx.graphs.graph import Graph, needed_for
from dxonnx.model_files.reader import open_file

UNSORTED = """<ir_version: 8, opset_import: ["": 17]>
g (float[N, 2] x, bool flag) => (float[N, 2] y, int64[2] size) <float[2] w = {1, 2}> {
    y = If (flag) <
        then_branch = t () => (float[N, 2] a) <float[1] inner = {3}> { a = Mul (sum, inner) },
        else_branch = e () => (float[N, 2] b) { b = Mul (x, half) }
    >
    sum = Add (x, alias)
    alias = Identity (w)
    half = Constant <value = float {0.5}> ()
    size = Shape (sum)
}"""


@pytest.fixture
def graph():
    return Graph.from_model(onnx.parser.parse_model(UNSORTED))


def results(nodes):
    return [node.outputs[0] for node in nodes]


def test_a_node_runs_after_all_that_its_subgraphs_capture(graph):
    assert results(graph.nodes) == ["alias", "sum", "half", "y", "size"]
    assert graph.producers["y"].reads == ("flag", "sum", "x", "half")
    assert results(graph.users["sum"]) == ["y", "size"]
    assert results(needed_for(graph.nodes, ["size"])) == ["alias", "sum", "size"]


def test_a_shape_is_not_data(graph):
    assert graph.data == {"x", "flag", "sum", "y"}
    assert results(graph.data_users("sum")) == ["y"]
    assert graph.downstream(["w"], through_shapes=True) == {"w", "alias", "sum", "y", "size"}


def test_constants_are_found_however_they_are_stored(graph):
    assert graph.constant("alias").tolist() == [1, 2] and graph.constant("half") == 0.5
    assert graph.constant("sum") is None and graph.constant("alias", through=()) is None
    graph.initializers["w"].external_data.add(key="location", value="weights.bin")
    assert graph.constant("w") is None and graph.stored("alias").dims == [2]


def test_writing_the_sorted_nodes_back_makes_a_valid_model(graph):
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(graph.model)
    set_nodes(graph.model, (node.proto for node in graph.nodes))
    onnx.checker.check_model(graph.model)


def test_a_file_whose_nodes_form_a_cycle_is_refused(tmp_path):
    onnx.save(onnx.parser.parse_model(UNSORTED.replace("Identity (w)", "Identity (sum)")), tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=r"m\.onnx can't be read: its nodes form a cycle"):
        open_file(tmp_path / "m.onnx")
