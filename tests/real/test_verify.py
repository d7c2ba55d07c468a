"""The bounds on real networks: VNN-COMP's, and what each exporter writes."""

import numpy as np
import pytest

import dxonnx
from dxonnx.config import Config
from dxonnx.events import ignore
from dxonnx.model_files.reader import open_file
from dxonnx.models.random_seeds import random_seeds
from dxonnx.proofs.base import Open, Problem, Proved
from dxonnx.proofs.claims import LinearCondition, SeedClaim
from dxonnx.proofs.networks.solver import NetworkSolver
from dxonnx.proofs.regions import SeedRegion
from tests.support import sessions

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("network", "number", "expected"),
    [("1_1", 1, "unsat"), ("3_3", 2, "unsat"), ("5_3", 2, "sat"), ("1_1", 6, "unsat"), ("1_9", 7, "sat")],
)
def test_acas_xu(data, network, number, expected):
    assert dxonnx.verify(data / f"acasxu/{network}.onnx", data / f"acasxu/prop_{number}.vnnlib").result == expected


NETWORKS = """
    exporters/dynamo_resnet exporters/dynamo_twoinput exporters/dynamo_uint8 exporters/jax_cnn exporters/keras_cnn
    exporters/keras_uint8 exporters/legacy_cnn_op13 exporters/ort_cnn_optext
    exporters/skl_mlp_zipmap exporters/skl_mlpregressor exporters/tf2onnx_cnn_op18_fixed1 third_party/mnist/mnist-8
    third_party/mnist/mnist-net_256x2 third_party/other/KJ_TinyTaxiNet
"""


@pytest.mark.parametrize("name", NETWORKS.split())
def test_any_exporter_s_network_is_read_and_bounded(data, name):
    path = data / f"{name}.onnx"
    file = open_file(path)
    drawn = random_seeds(file, 4)
    values = {min(file.inputs, key=lambda port: port.name in drawn.extras).name: drawn.values, **drawn.extras}
    session = sessions.load([path], values, Config(), ignore)
    (model,) = session.model_set.models
    inputs, extras = sample = session.seeds.take(np.arange(4)), session.seeds.extras
    solver = NetworkSolver([model], session.seeds.form, sample)
    scores = model.scores(*sample)[0]
    weights = ((0, 0, 1.0), (0, 1, -1.0))[: len(scores)]
    reached = sum(weight * scores[index] for _, index, weight in weights)
    seed = np.float64(inputs[0]).ravel()
    region = SeedRegion(seed, seed - 1e-5, seed + 1e-5, np.zeros(len(seed)))
    own = {key: each[:1] for key, each in extras.items()}
    for more, outcome in ((0.1, Proved), (-1e-4, Open)):
        claim = SeedClaim.of([[LinearCondition(weights, reached + more)]], 1, len(scores))
        assert isinstance(solver.solve(Problem(region, claim, lambda _: None, extras=own, quick=True)), outcome)
