import itertools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from dxonnx.config import load_config
from dxonnx.errors import ModelError
from dxonnx.events import Caution, ignore
from dxonnx.model_files.mutation import Mutation, Mutator
from dxonnx.model_files.reader import open_file
from dxonnx.models.mutants import catches, expected_catch, plant
from tests.support import builders
from tests.support.builders import node, port
from tests.support.sessions import load

RNG = np.random.default_rng(0)
W = np.float32(RNG.normal(size=(3, 4)))
B = np.float32(RNG.normal(size=4))
X = np.float32(RNG.normal(size=(5, 3)))
FILTERS = W.T.reshape(4, 3, 1, 1)

FORMS = {
    "Gemm": ([node("Gemm", ["x", "w", "b"], ["y"])], {"w": W, "b": B}),
    "Gemm, transposed": ([node("Gemm", ["x", "w", "b"], ["y"], transB=1)], {"w": W.T, "b": B[None]}),
    "MatMul and Add": ([node("MatMul", ["x", "w"], ["z"]), node("Add", ["b", "z"], ["y"])], {"w": W, "b": B}),
    "MatMul of a Transpose": ([node("Transpose", ["t"], ["w"]), node("MatMul", ["x", "w"], ["y"])], {"t": W.T}),
    "Constant": (
        [node("Constant", [], ["w"], value=numpy_helper.from_array(W)), node("MatMul", ["x", "w"], ["y"])],
        {},
    ),
    "Cast from float16": (
        [node("Cast", ["h"], ["w"], to=1), node("Identity", ["c"], ["b"]), node("Gemm", ["x", "w", "b"], ["y"])],
        {"h": np.float16(W), "c": B},
    ),
    "Conv": ([node("Conv", ["x", "w", "b"], ["y"])], {"w": FILTERS, "b": B}),
    "Conv and Add": (
        [node("Conv", ["x", "w"], ["z"]), node("Add", ["z", "b"], ["y"])],
        {"w": FILTERS, "b": B.reshape(4, 1, 1)},
    ),
}


def run(source, x):
    import onnxruntime

    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, {"x": x})[0]


@pytest.mark.parametrize("form", FORMS)
def test_each_mutation_does_to_one_neuron_what_its_name_says(form):
    nodes, weights = FORMS[form]
    x = X[..., None, None] if "Conv" in form else X
    file = open_file(builders.model(nodes, [port("x", x.shape)], [port("y", None)], weights))
    mutator = Mutator(file)
    y = run(file.source, x).reshape(5, 4)

    def mutated(kind, *neurons):
        return run(mutator.mutant(Mutation(kind, 0, neurons, 0)).source, x).reshape(5, 4)

    assert np.allclose(mutated("zero", 1), y * [1, 0, 1, 1], atol=1e-6)
    assert np.allclose(mutated("flip", 2), y * [1, 1, -1, 1], atol=1e-6)
    assert np.allclose(mutated("swap", 0, 3), y[:, [3, 1, 2, 0]], atol=1e-6)
    assert (abs(mutated("noise", 1) - y).max(axis=0) > 1e-3).tolist() == [False, True, False, False]


def test_weights_in_an_external_file_are_mutated_and_the_files_stay_as_they_are(tmp_path):
    onnx.save(builders.dense((W, B)), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    mutant = Mutator(open_file("m.onnx")).mutant(Mutation("flip", 0, (0,), 0))
    assert np.allclose(run(mutant.source, X), (X @ W + B) * [-1, 1, 1, 1], atol=1e-5)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_no_mutation_comes_twice_or_changes_nothing():
    mutator = Mutator(open_file(builders.dense((W * [1, 0, 1, 1], B * [1, 0, 1, 1]), (np.ones((4, 1)), [0]))))
    mutations = list(mutator.mutations(np.random.default_rng(0)))
    assert len({(each.kind, each.layer, each.neurons) for each in mutations}) == len(mutations) > 15
    idle = {(each.kind, each.layer, each.neurons) for each in mutations if mutator.mutant(each) is None}
    assert idle == {(kind, 0, (1,)) for kind in ("zero", "flip", "noise")}


@pytest.mark.parametrize(
    ("nodes", "weights", "cause"),
    [
        ([node("Relu", ["x"], ["y"])], {}, "no Conv, Gemm or MatMul"),
        ([node("MatMul", ["x", "x"], ["y"])], {}, "float weights"),
        (
            [node("DequantizeLinear", ["q", "s"], ["w"]), node("MatMul", ["x", "w"], ["y"])],
            {"q": np.int8(W), "s": np.float32(1)},
            "quantized",
        ),
    ],
)
def test_a_model_that_cannot_be_mutated_says_why(nodes, weights, cause):
    with pytest.raises(ModelError, match=f"can't be mutated: .*{cause}"):
        Mutator(open_file(builders.model(nodes, [port("x", [3, 3])], [port("y", None)], weights)))


def test_planted_mutants_are_subtle_seeded_and_caught_where_their_answer_differs():
    paths = builders.twins(6, 80, 3, ending="Softmax")
    session = load(
        paths, builders.rows(40, 6), load_config({"oracle": {"classification": {"min_margin": 1e-6}}}), ignore
    )
    mutants = plant(session.model_set, session.seeds, 9, 0, ignore)
    assert [mutant.model.name for mutant in mutants] == ["m0.onnx"] * 5 + ["m1.onnx"] * 4
    again, other = (plant(session.model_set, session.seeds, 9, rng_seed, ignore) for rng_seed in (0, 1))
    assert [m.mutation for m in again] == [m.mutation for m in mutants] != [m.mutation for m in other]

    inputs = [session.seeds.take(np.arange(40)), builders.rows(500, 6, rng_seed=2)]
    sets = [lambda x=x: [(x[:30], {}), (x[30:], {})] for x in inputs]
    on_seeds, on_others = catches(session.model_set.task, mutants, sets, ignore)
    assert on_seeds.sum(axis=0).max() <= 2
    x = np.float32(inputs[1])
    differ = [run(m.mutator.mutant(m.mutation).source, x).argmax(1) != run(m.model.name, x).argmax(1) for m in mutants]
    assert on_others.any() and np.array_equal(on_others, np.transpose(differ))


def test_an_input_on_which_the_original_is_not_finite_catches_nothing():
    session = load(builders.twins(6, 80, 3, ending="Softmax"), builders.rows(40, 6), load_config(None), ignore)
    mutants = plant(session.model_set, session.seeds, 2, 0, ignore)
    (caught,) = catches(session.model_set.task, mutants, [lambda: [(np.full((3, 6), np.inf), {})]], ignore)
    assert caught.shape == (3, 2) and not caught.any()


def test_a_model_with_no_neuron_to_spare_gives_no_mutants_and_says_so():
    events = []
    config = load_config({"oracle": {"regression": {"tolerance": 1e-4}}})
    session = load(builders.dense((W[:, :1], B[:1])), builders.rows(40, 3), config, ignore)
    assert plant(session.model_set, session.seeds, 5, 0, events.append) == []
    assert any(isinstance(event, Caution) and "only 0" in event.text for event in events)


@pytest.mark.parametrize("size", [1, 3, 7])
def test_the_expected_catch_is_the_mean_over_all_subsets(size):
    caught = np.random.default_rng(0).random((7, 12)) < 0.2
    counts = [caught[list(rows)].any(axis=0).sum() for rows in itertools.combinations(range(7), size)]
    assert expected_catch(caught, size) == pytest.approx(np.mean(counts))
