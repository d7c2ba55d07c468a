"""`repair` on the answers that have to be decoded first: tags, lines, rankings and a stream's frames."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dxonnx
from benchmarks import copies
from tests.support.builders import model, node, port, random_layers
from tests.support.text_models import LETTERS, table, tokenizer

WIDTH = 12


def layers(source, result, width):
    """Four layers. A unit of the second never fires and has huge weights, which leaves the others no steps."""
    nodes, weights = [], {}
    for index, (matrix, _) in enumerate(random_layers(WIDTH, 24, 24, 24, width)):
        if index == 1:
            matrix[:, 3] = -3000
        weights[f"w{index}"] = np.float32(2 * (matrix - (index > 1) * matrix.mean(axis=0)))
        nodes.append(node("MatMul", [source, f"w{index}"], [result if index == 3 else f"z{index}"], f"dense{index}"))
        nodes += [node("Relu", [f"z{index}"], [source := f"a{index}"])] * (index < 3)
    return nodes, weights


def texts(count):
    rng = np.random.default_rng(0)
    return [" ".join("".join(rng.choice(LETTERS[14:40], 3)) for _ in range(2)) for _ in range(count)]


def text_model(nodes, weights, output):
    tokenizer()
    inputs = [port(name, ["N", "T"], "int64") for name in ("input_ids", "token_type_ids")]
    nodes = [node("Gather", ["letters", "input_ids"], ["rows"]), *nodes]
    return model(nodes, inputs, [output], weights | {"letters": np.float32(table(WIDTH))}, path="float.onnx")


def tagger():
    Path("config.json").write_text(json.dumps({"id2label": {"0": "O", "1": "PER", "2": "LOC"}}))
    return text_model(*layers("rows", "tags", 3), port("tags", ["N", "T", 3])), texts(200), None


def reranker():
    nodes, weights = layers("rows", "each", 1)
    nodes.append(node("ReduceSum", ["each", "along"], ["logits"], keepdims=0))
    pairs = pd.DataFrame({"query": np.repeat(texts(200), 3), "passage": texts(800)[200:]})
    return text_model(nodes, weights | {"along": [1]}, port("logits", ["N", 1])), pairs, None


def reader():
    nodes, weights = layers("x", "logits", 5)
    nodes.append(node("Softmax", ["logits"], ["y"], axis=2))
    original = model(nodes, [port("x", ["N", 6, WIDTH])], [port("y", ["N", 6, 5])], weights, path="float.onnx")
    frames = np.float32(table(WIDTH))[np.random.default_rng(0).integers(0, 8, (400, 6))]
    return original, frames, {"task": "ctc"}


def stream():
    nodes, weights = layers("state_out", "z", 1)
    nodes += [node("Sigmoid", ["z"], ["speech"]), node("Mul", ["state", "kept"], ["old"])]
    nodes = [nodes.pop(), node("Add", ["old", "x"], ["state_out"]), *nodes]
    inputs = [port("x", ["N", WIDTH]), port("state", ["N", WIDTH])]
    outputs = [port("speech", ["N", 1]), port("state_out", ["N", WIDTH])]
    original = model(nodes, inputs, outputs, weights | {"kept": np.float32(0.5)}, path="float.onnx")
    return original, np.float32(np.random.default_rng(0).normal(size=(300, 5 * WIDTH))), {"input": {"frame": WIDTH}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "task"), [(tagger, "tokens"), (reader, "ctc"), (reranker, "ranking"), (stream, "activity")]
)
def test_the_ruined_layer_is_named_and_the_mended_file_passes(make, task):
    original, seeds, config = make()
    copy = copies.quantized(original, "int8.onnx", "dynamic", None, op_types_to_quantize=["MatMul"])
    result = dxonnx.repair(original, copy, seeds, "mended.onnx", config=config).check()
    assert (result.outcome, result.nodes, result.after.outputs[0].task) == ("repaired", ["dense1"], task)
    assert result.before.loss > 0.1 > result.after.loss
    assert dxonnx.diff([original, "mended.onnx"], seeds, config=config).passed
