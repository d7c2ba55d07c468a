"""`repair` on a text generator whose layers onnxruntime's quantizer has packed into four bits."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import dxonnx
from benchmarks import copies
from tests.support import builders, decoders

SEEDS = decoders.texts(60, 40)


def original(layout="genai", huge=100):
    """Four bits hold the head's few levels exactly, and not the values' weights beside a huge row that meets zeros."""
    weights = decoders.weights()
    weights["head"] = np.random.default_rng(0).choice([-1, 0, 1], weights["head"].shape) / 2
    weights["letters"][:, 0] = weights["places"][:, 0] = 0
    weights["q"] /= 8
    weights["v"] *= 3
    weights["v"][0] = huge
    decoders.tokenizer()
    path = decoders.decoder("float.onnx", layout, own_weights=weights)
    (ruined,) = (node.name for node in onnx.load(path).graph.node if "v" in node.input)
    return path, ruined


def packed(source, path, producer="", **options):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, **options)
    quantizer.process()
    quantizer.model.model.producer_name = producer
    return builders.saved(quantizer.model.model, path)


def divergence(first, second):
    """On unseen text, by onnxruntime alone."""
    pairs = [[decoders.log_chances(path, text) for path in (first, second)] for text in decoders.texts(8, rng_seed=1)]
    return np.mean([(np.exp(ours) * (ours - theirs)).sum(axis=1) for ours, theirs in pairs])


def test_the_ruined_layer_is_named_as_the_quantizer_takes_it():
    source, ruined = original("plain")
    result = dxonnx.repair(source, packed(source, "int4.onnx"), SEEDS, "mended.onnx").check()
    assert (result.outcome, result.nodes_to_exclude, result.builder_option) == ("repaired", [ruined], None)
    assert [cause.original_nodes for cause in result.causes] == [[ruined]]
    again = packed(source, "again.onnx", nodes_to_exclude=result.nodes_to_exclude)
    assert divergence(source, "mended.onnx") == pytest.approx(divergence(source, again), rel=0.01)
    assert divergence(source, again) < 0.02 < 0.1 < divergence(source, "int4.onnx")


def test_the_builder_gets_its_option_even_where_the_time_is_short():
    source, ruined = original()
    result = dxonnx.repair(source, packed(source, "int4.onnx", "onnxruntime-genai"), SEEDS, max_time=1e-9).check()
    assert ruined in result.builder_option.removeprefix("nodes_to_exclude=").split(",")
    assert any("in groups" in note for note in result.notes)


@pytest.mark.slow
def test_too_few_layers_are_no_repair():
    source, _ = original()
    result = dxonnx.repair(source, packed(source, "int4.onnx"), SEEDS, "mended.onnx", max_nodes=0)
    assert (result.outcome, result.path, result.causes) == ("not found", None, [])


@pytest.mark.slow
def test_a_generator_of_eight_bits_is_mended_too_unless_the_time_runs_out():
    source, ruined = original("optimum", huge=1000)
    copy = copies.quantized(source, "int8.onnx", "dynamic", None, op_types_to_quantize=["MatMul"])
    assert dxonnx.repair(source, copy, SEEDS).check().nodes == [ruined]
    hurried = dxonnx.repair(source, copy, SEEDS, max_time=1e-9)
    assert hurried.outcome == "not found" and any("ran out" in note for note in hurried.notes)
