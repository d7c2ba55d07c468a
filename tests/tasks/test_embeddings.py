"""Embedders: pooling, and their nearest neighbours."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

import dxonnx
from dxonnx.config import load_config
from dxonnx.errors import RunError, SeedError
from dxonnx.events import ignore
from tests.support import builders
from tests.support.builders import node, port
from tests.support.sessions import load

SEEDS = builders.rows(60, 16)


def embedder(path, weights, bias=0.0):
    weights = {"w": np.float32(weights), "b": np.full(weights.shape[1], bias, np.float32)}
    ports = [port("x", ["N", 16])], [port("embedding", ["N", len(weights["b"])])]
    return builders.model([node("Gemm", ["x", "w", "b"], ["embedding"])], *ports, weights, path=path)


def wider(jitter):
    """The same space turned into 24 dimensions, and then bent."""
    return np.linalg.qr(builders.rows(24, 16, 2))[0].T + jitter * builders.rows(16, 24, 3)


def nearest(vectors):
    return NearestNeighbors(n_neighbors=10, metric="cosine").fit(vectors).kneighbors()[1]


def test_diff_gives_the_share_of_neighbours_that_stay():
    bent = np.eye(16) + 0.02 * builders.rows(16, 16)
    result = dxonnx.diff([embedder("a.onnx", np.eye(16)), embedder("b.onnx", bent)], SEEDS, max_loss=0.05)
    vectors = result.copies[0].outputs[0].vectors
    shared = [len(set(a) & set(b)) for a, b in zip(nearest(SEEDS), nearest(SEEDS @ bent), strict=True)]
    assert result.passed and vectors.overlap == pytest.approx(np.mean(shared) / 10) and vectors.overlap < 1
    assert 0.98 < vectors.least_cosine < vectors.mean_cosine < 1


def test_neighbours_fail_a_copy_that_a_common_offset_hides_from_the_cosine():
    models = [embedder("a.onnx", np.eye(16), 30), embedder("b.onnx", np.diag(np.arange(16) < 2), 30)]
    result = dxonnx.diff(models, SEEDS, tolerance=10)
    assert result.copies[0].outputs[0].agreement == 1
    assert [gate.name for gate in result.gates if not gate.passed] == ["b.onnx: embedding: neighbours"]


def test_embedders_of_different_widths_are_judged_by_their_neighbours():
    models = [embedder("a.onnx", np.eye(16)), embedder("b.onnx", wider(0.1))]
    unasked = dxonnx.diff(models, SEEDS)
    assert unasked.outcome == "failed" and "--task neighbours" in unasked.gates[0].detail
    narrow = embedder("c.onnx", builders.rows(16, 8) * (np.arange(16) < 2)[:, None])
    result = dxonnx.diff([*models, narrow], SEEDS, task="neighbours")
    assert [copy.grade for copy in result.copies] == ["close", "different"]
    assert result.copies[0].outputs[0].error is None and not result.warnings
    with pytest.raises(SeedError, match="among 5 seeds"):
        dxonnx.diff(models, SEEDS[:5])


def test_findings_by_neighbours_are_real_and_replay_from_the_run_folder_alone():
    models = [embedder("a.onnx", np.eye(16)), embedder("b.onnx", wider(0.2))]
    np.save("seeds.npy", SEEDS)
    run = dxonnx.fuzz(models, "seeds.npy", constraints={"noise": {"linf": 1}}, steps=30, out="run")
    assert sum(finding.origin == "generated" for finding in run.findings) > 10
    for finding in run.findings:
        first, second = (
            NearestNeighbors(metric="cosine").fit(SEEDS @ w).kneighbors([run.input(finding) @ w], 11)[1][0]
            for w in (np.eye(16), wider(0.2))
        )
        ranks = slice(1, 11) if first[0] == second[0] else slice(10)
        assert len(set(first[ranks]) & set(second[ranks])) < 3
    Path("seeds.npy").unlink()
    shutil.move("run", "moved")
    assert dxonnx.replay("moved", expect="reproduced").passed
    assert dxonnx.replay("moved", [models[0], embedder("mended.onnx", wider(0))], expect="fixed").passed
    Path("moved/state/neighbours.zip").write_bytes(b"junk")
    with pytest.raises(RunError, match="damaged"):
        dxonnx.replay("moved")


@pytest.mark.parametrize(("pooling", "pooled"), [(None, lambda x: x.mean(axis=1)), ("cls", lambda x: x[:, 0])])
def test_an_image_embedders_patches_are_pooled(pooling, pooled):
    nodes = [node("Reshape", ["x", "shape"], ["patches"]), node("MatMul", ["patches", "w"], ["last_hidden_state"])]
    ports = [port("x", ["N", 1, 8, 8])], [port("last_hidden_state", ["N", 4, 16])]
    path = builders.model(nodes, *ports, {"shape": [-1, 4, 16], "w": np.eye(16, dtype=np.float32)}, path="m.onnx")
    images = np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8)
    config = {"models": {"default": {"divide": 1, "pooling": pooling}}}
    model_set = load([path], images, load_config(config), ignore).model_set
    np.testing.assert_allclose(model_set.sample_scores[:, 0], pooled(images.reshape(12, 4, 16)))
    run = dxonnx.fuzz([path], images, config=config, constraints={"noise": {"linf": 60}}, steps=10)
    assert run.info.models[0].gradients and dxonnx.replay(run, expect="reproduced").passed


def test_comparing_values_pools_nothing():
    ports = [port("x", ["N", 4, 4])], [port("last_hidden_state", ["N", 4, 4])]
    path = builders.model([node("Relu", ["x"], ["last_hidden_state"])], *ports, path="m.onnx")
    assert load([path], SEEDS.reshape(-1, 4, 4), load_config({"task": "values"}), ignore).model_set.task.width == 16
