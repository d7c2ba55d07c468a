"""`repair` on a trained ResNet, and its graph surgery on what real tools write."""

from functools import partial

import numpy as np
import onnx
import pytest

from benchmarks import copies, repair
from dxonnx.causes.pairing import Pairing
from dxonnx.causes.splice import Plan, splice
from dxonnx.commands.diff.limits import GivenLimits
from dxonnx.commands.diff.steps import DiffPipeline
from dxonnx.commands.diff.trials import Trials
from dxonnx.config import load_config
from dxonnx.session import Sources

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("style", "plant", "nodes", "ranges"),
    [("QDQ", repair.two_layers, ["Conv_8", "Conv_16"], []), ("QOperator", repair.two_ranges, [], ["37", "43"])],
)
def test_two_faults_in_the_middle_of_a_resnet(data, tmp_path, style, plant, nodes, ranges):
    row = repair.measure(repair.cifar(style, plant, data, tmp_path), tmp_path / "fixed.onnx")
    assert (row["nodes"], sorted(row["ranges"])) == (nodes, ranges)
    assert (row["diff, broken"], row["diff, repaired"]) == ("different", "close")


@pytest.mark.parametrize(
    ("original", "copy", "count"),
    [
        ("exporters/legacy_cnn", "exporters/ort_cnn_qdq", 6),
        ("exporters/legacy_cnn", "exporters/ort_cnn_qop", 6),
        ("exporters/legacy_cnn", "exporters/ort_cnn_dynq", 8),
        ("exporters/legacy_cnn", "exporters/ort_cnn_fp16", 8),
        ("exporters/legacy_vit_op17", "exporters/ort_vit_qop", 86),
        ("third_party/mnist/mnist-12", "third_party/mnist/mnist-12-int8", 7),
    ],
)
def test_any_block_can_go_back_to_float_without_harm(data, original, copy, count):
    """Even with no names to go by. A tensor that was matched wrongly would lose a bias or a Relu."""
    models = [data / f"{original}.onnx", copies.without_names(data / f"{copy}.onnx", "copy.onnx")]
    # The zoo's copy was calibrated on grey levels.
    seeds = np.load(data / "mnist/mnist.npz")["x_test"][:32] if "mnist" in copy else "random:32"
    config = load_config({"models": {"default": {"divide": 1}}} if "mnist" in copy else None)
    diff = DiffPipeline.open(Sources(models=models, seeds=seeds), config, GivenLimits(tolerance=1), None)
    pairing = Pairing(*diff.model_set.models, diff.seeds, [], lambda: None)
    trials = partial(Trials(diff, diff.model_set.models[1], diff.rows, true_halves=False).of_plan, pairing)
    blocks = frozenset(pairing.blocks)
    assert len(blocks) == count and trials(Plan(blocks=blocks)).error < 1e-3
    most = 2 * trials(Plan()).error
    assert most < np.inf
    for block in pairing.blocks[:: count // 10 + 1]:
        for plan in (Plan(blocks=frozenset([block])), Plan(blocks=blocks - {block})):
            onnx.checker.check_model(splice(pairing, plan))
            assert trials(plan).error < most, block.results
