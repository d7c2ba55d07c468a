"""Inputs that the config sets, inputs that are no amounts, and seeds that the user's own function reads."""

from pathlib import Path

import numpy as np
import pytest

import dxonnx
from dxonnx.errors import ConfigError, ModelError, SeedError
from dxonnx.model_files.reader import open_files
from dxonnx.models.requirements import searched_input
from tests.support import builders
from tests.support.builders import node, port

ROWS = builders.rows(12, 4)
SCALES = {"models": {"default": {"inputs": {"scales": [1, 2, 0.5], "gain": 3}}}}
READER = """
import numpy as np

def head(path):
    data = path.read_bytes()
    if not data:
        raise ValueError("it is empty")
    return np.frombuffer(data[:4], np.uint8).astype(np.int32)
"""


def weights(*shape, jitter=0.0):
    first, second = np.random.default_rng(0).normal(size=(2, *shape))
    return np.float32(first + jitter * second)


def scaled(jitter=0.0, dtype="float32"):
    nodes = [
        node("Cast", ["x"], ["f"], to=1),
        node("MatMul", ["f", "w"], ["z"]),
        node("Mul", ["z", "scales"], ["s"]),
        node("Mul", ["s", "gain"], ["logits"]),
    ]
    inputs = [port("scales", [3]), port("gain", []), port("x", ["N", 4], dtype)]
    tensors = {"w": weights(4, 3, jitter=jitter)}
    return builders.model(nodes, inputs, [port("logits", ["N", 3])], tensors, path=f"{jitter}-{dtype}.onnx")


def on_bytes(jitter=0.0, name="data"):
    nodes = [
        node("Reshape", [name, "shape"], ["column"]),
        node("Equal", ["column", "levels"], ["hot"]),
        node("Cast", ["hot"], ["floats"], to=1),
        node("Flatten", ["floats"], ["flat"]),
        node("MatMul", ["flat", "w"], ["logits"]),
    ]
    tensors = {
        "shape": np.int64([-1, 4, 1]),
        "levels": np.arange(256, dtype=np.int32),
        "w": weights(1024, 3, jitter=jitter),
    }
    ports = [port(name, ["N", 4], "int32")], [port("logits", ["N", 3])]
    return builders.model(nodes, *ports, tensors, path=f"{name}-{jitter}.onnx")


@pytest.fixture
def files():
    Path("read.py").write_text(READER)
    Path("c.yaml").write_text("input: {preprocess: 'read.py:head'}")
    for index in range(8):
        path = Path(f"files/{index % 3}/{index}.zip")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(np.random.default_rng(index).bytes(9))
    return "files"


def test_a_setting_is_not_taken_for_the_seeds():
    (file,) = open_files([scaled(dtype="int64")])
    assert searched_input(file, None).name == "x"


def test_constants_reach_the_models_and_a_run_replays_without_its_config():
    run = dxonnx.fuzz([scaled(), scaled(0.5)], ROWS, config=SCALES, constraints="noise", steps=10, out="run")
    assert run.findings and [model.blocked_by for model in run.info.models] == [[], []]
    for finding in run.findings:
        assert finding.predictions[0] == (run.input(finding) @ weights(4, 3) * [1, 2, 0.5]).argmax()
    assert dxonnx.replay("run", expect="reproduced").passed


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"scale": 1}, "Did you mean 'scales'"),
        ({"scales": [1, 2]}, "can't set"),
        ({"scales": 1, "gain": 1, "x": 1}, "no input"),
    ],
)
def test_a_constant_that_does_not_fit_is_refused(inputs, message):
    with pytest.raises(ConfigError, match=message):
        dxonnx.diff([scaled(), scaled()], ROWS, config={"models": {"default": {"inputs": inputs}}})


def test_models_whose_other_inputs_do_not_match_are_refused():
    def taking(name, shape):
        nodes = [node("ReduceSum", [name], ["sum"], keepdims=0), node("Add", ["x", "sum"], ["y"])]
        return builders.model(
            nodes, [port("x", ["N", 4]), port(name, shape)], [port("y", ["N", 4])], {}, path=f"{name}.onnx"
        )

    with pytest.raises(ModelError, match="other inputs of the models and the seeds don't match"):
        dxonnx.diff([taking("rate", []), taking("side", [1, "batch", 5])], {"x": ROWS, "rate": np.float32(2)})


def test_any_file_is_a_seed_through_preprocess(files):
    models = [on_bytes(), on_bytes(), on_bytes(3.0)]
    right, broken = dxonnx.diff(models, files, config="c.yaml", allow_code=True).copies
    heads = np.array([list(path.read_bytes()[:4]) for path in Path(files).rglob("*.zip")]) + np.arange(4) * 256
    answers = [weights(1024, 3, jitter=jitter)[heads].sum(axis=1).argmax(axis=1) for jitter in (0, 3)]
    assert (right.grade, broken.grade) == ("equal", "different")
    assert broken.outputs[0].agreed == np.equal(*answers).sum() and broken.outputs[0].labelled


def test_preprocess_needs_leave_to_run_and_names_the_files_that_it_fails_on(files):
    Path("read.py").write_text(READER + "\nopen('ran', 'w').close()")
    with pytest.raises(ModelError, match="can run any code"):
        dxonnx.diff([on_bytes()] * 2, files, config="c.yaml")
    assert not Path("ran").exists()
    Path("files/empty").touch()
    result = dxonnx.diff([on_bytes()] * 2, files, config="c.yaml", allow_code=True)
    assert any("empty (ValueError: it is empty)" in text for text in result.warnings)
    with pytest.raises(SeedError, match="read no seed"):
        dxonnx.diff([on_bytes()] * 2, "files/empty", config="c.yaml", allow_code=True)


def test_preprocessed_files_keep_their_own_lengths(files):
    Path("read.py").write_text("import numpy as np\nhead = lambda path: np.arange(2.0 + int(path.stem))")
    nodes = [node("ReduceMean", ["x"], ["y"], axes=[1])]
    model = builders.model(nodes, [port("x", ["N", "T"])], [port("y", ["N", 1])], path="mean.onnx")
    result = dxonnx.diff([model, model], files, config="c.yaml", allow_code=True)
    assert result.passed and result.distinct_seeds == 8


def test_bytes_get_no_noise(files):
    with pytest.raises(ConfigError, match="no quantities"):
        dxonnx.fuzz([on_bytes(), on_bytes(1.0)], files, config="c.yaml", allow_code=True, out="run")


def test_findings_on_preprocessed_files_replay_without_the_code(files):
    config = SCALES | {"input": {"preprocess": "read.py:head"}}
    run = dxonnx.fuzz([scaled(), scaled(0.5)], files, config=config, allow_code=True, steps=10, out="run")
    Path("read.py").unlink()
    assert run.findings and dxonnx.replay("run", expect="reproduced").passed


def test_retrain_reads_files_through_preprocess_only_with_leave():
    Path("read.py").write_text("import numpy as np\nrow = lambda path: np.frombuffer(path.read_bytes(), np.float32)")
    for index, row in enumerate(builders.rows(90, 4)):
        path = Path(f"files/{row[:3].argmax()}/{index}.bin")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(np.float32(row).tobytes())
    (model, _) = builders.twins(4, 8, 3)
    Path("found/0").mkdir(parents=True)
    Path("found/0/new.bin").write_bytes(np.float32([9, 0, 0, 0]).tobytes())
    given = {
        "train": "files",
        "findings": "found",
        "out": "new.onnx",
        "config": {"input": {"preprocess": "read.py:row"}},
    }
    with pytest.raises(ModelError, match="can run any code"):
        dxonnx.retrain(model, **given)
    assert dxonnx.retrain(model, **given, allow_code=True).training_samples == 60


def voice(name, gain=1.0, pause=0):
    """Like a speech synthesiser, it takes ids with their count, and gives as many samples as the ids say."""
    nodes = [
        node("Cast", ["ids"], ["floats"], to=1),
        node("Cast", ["count"], ["length"], to=1),
        node("ReduceSum", ["floats"], ["total"], keepdims=0),
        node("Gather", ["floats", "zero"], ["firsts"], axis=1),
        node("ReduceSum", ["firsts"], ["first"], keepdims=0),
        node("Add", ["total", "first"], ["end"]),
        node("Range", ["start", "end", "step"], ["times"]),
        node("Mul", ["times", "length"], ["angles"]),
        node("Sin", ["angles"], ["wave"]),
        node("Mul", ["wave", "gain"], ["loud"]),
        node("Pad", ["loud", "pause"], ["samples"]),
        node("Unsqueeze", ["samples", "axis"], ["sound"]),
    ]
    tensors = {"start": np.float32(0), "step": np.float32(0.02), "gain": np.float32(gain / 10)}
    tensors |= {"zero": np.int64(0), "axis": [0], "pause": [0, pause]}
    inputs = [port("ids", [1, "T"], "int64"), port("count", [1], "int64")]
    return builders.model(nodes, inputs, [port("sound", [1, "samples"])], tensors, path=f"{name}.onnx")


def test_seeds_of_own_lengths_keep_their_other_inputs_and_an_outputs_length_hides_no_error(files):
    lengths = "length = 60 if path.stem == '3' else 2 + int(path.stem)"
    ids = "return {'ids': 1 + np.arange(length) % 7, 'count': length}"
    Path("read.py").write_text(f"import numpy as np\ndef head(path):\n    {lengths}\n    {ids}")
    models = [voice("a"), voice("same"), voice("longer", pause=1)]
    result = dxonnx.diff(models, files, config="c.yaml", allow_code=True, cause_time=0)
    assert [copy.grade for copy in result.copies] == ["equal", "different"] and result.distinct_seeds == 8
    lossy = dxonnx.diff(
        [models[0], voice("b", 2)], files, config="c.yaml", allow_code=True, max_loss=0.02, cause_time=0
    )
    assert lossy.exit_code == 1 and lossy.copies[0].outputs[0].loss > 0.2
