"""Small random tree ensembles on five features, with every input that their rules allow round a seed."""

import numpy as np
from onnx import helper

from tests.support import builders, judge

COUNT, WIDE, REAL, CATEGORY, FLAG = range(5)
_CATEGORIES = [0, 3, 7]
RULES = [
    {"match": "0", "type": "integer", "may": "increase", "within": 2, "min": 0, "max": 9},
    {"match": "1", "type": "integer", "may": "change", "within": 20, "min": -100, "max": 100},
    {"match": "2", "type": "real", "may": "change", "within": 0.5, "min": -4, "max": 4},
    {"match": "3", "values": _CATEGORIES, "may": "change"},
    {"match": "4", "type": "binary", "may": "change"},
]
_OFFSET = np.array([2, -8, 0.5, 0, 0], np.float32)
_SCALE = np.array([0.5, -0.25, 2, 1, 1], np.float32)
"""Powers of two, so that a value can lie right on a threshold."""
_ORDERS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]


def seeds(count, rng, missing=False):
    columns = [
        rng.integers(0, 10, count),
        rng.integers(-100, 101, count),
        rng.integers(-16, 17, count) / 4,
        rng.choice(_CATEGORIES, count),
        rng.integers(0, 2, count),
    ]
    rows = np.column_stack(columns).astype(np.float64)
    rows[:, :3][(rng.random((count, 3)) < 0.15) & missing] = np.nan
    return rows


def neighbours(seed, max_changed=None):
    """The real feature's thresholds are multiples of 1/4, so steps of 1/8 reach every side of each."""
    values = [
        np.arange(3) + seed[COUNT],
        np.arange(-20, 21) + seed[WIDE],
        np.arange(-4, 5) / 8 + seed[REAL],
        np.array(_CATEGORIES),
        np.arange(2),
    ]
    limits = [9, 100, 4, 7, 1]
    values = [np.unique(own[~(np.abs(own) > limit)]) for own, limit in zip(values, limits, strict=True)]
    rows = np.stack(np.meshgrid(*values), axis=-1).reshape(-1, len(seed))
    return rows[(np.nan_to_num(rows - seed) != 0).sum(axis=1) <= (max_changed or len(seed))]


def _branches(rng, trees, depth, examples):
    """Full trees, whose thresholds are values that their columns take."""
    size = 2 ** (depth + 1) - 1
    node = np.tile(np.arange(size), trees)
    is_leaf = node >= size // 2
    column = rng.integers(examples.shape[1], size=len(node))
    modes = np.where(
        rng.random(len(node)) < 0.15, rng.choice(["BRANCH_EQ", "BRANCH_NEQ"]), rng.choice(_ORDERS, len(node))
    )
    return is_leaf, {
        "nodes_treeids": np.repeat(np.arange(trees), size).tolist(),
        "nodes_nodeids": node.tolist(),
        "nodes_featureids": column.tolist(),
        "nodes_modes": np.where(is_leaf, "LEAF", modes).tolist(),
        "nodes_values": examples[rng.integers(len(examples), size=len(node)), column].astype(float).tolist(),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1).tolist(),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(2, size=len(node)).tolist(),
    }


def _front(kind, rows):
    """Gives the nodes from `x` to `columns`, their constants, and the columns of some rows."""
    if kind is None:
        return [helper.make_node("Identity", ["x"], ["columns"])], {}, rows
    scaled = (rows - _OFFSET) * _SCALE
    given = {"offset": _OFFSET.tolist(), "scale": _SCALE.tolist(), "domain": "ai.onnx.ml"}
    if kind == "scaler":
        return [helper.make_node("Scaler", ["x"], ["columns"], **given)], {}, scaled
    nodes = [
        helper.make_node("Scaler", ["x"], ["scaled"], **given),
        helper.make_node("ArrayFeatureExtractor", ["x", "category"], ["picked"], domain="ai.onnx.ml"),
        helper.make_node("OneHotEncoder", ["picked"], ["hot"], cats_int64s=_CATEGORIES, domain="ai.onnx.ml"),
        helper.make_node("Flatten", ["hot"], ["flat"]),
        helper.make_node("Gather", ["scaled", "numbers"], ["kept"], axis=1),
        helper.make_node("Concat", ["flat", "kept"], ["columns"], axis=1),
    ]
    numbers = [COUNT, WIDE, REAL, FLAG]
    constants = {"category": np.array([CATEGORY]), "numbers": np.array(numbers)}
    return nodes, constants, np.hstack([rows[:, [CATEGORY]] == _CATEGORIES, scaled[:, numbers]])


def ensemble(kind, rng_seed, path, front=None, jitter=0, trees=6, depth=3):
    """`kind` is boosted, forest, classes or values. With `jitter`, the leaves are near those without."""
    rng = np.random.default_rng(rng_seed)
    nodes, constants, examples = _front(front, seeds(200, rng))
    is_leaf, given = _branches(rng, trees, depth, examples)
    width = 3 if kind == "classes" else 1
    votes = rng.normal(size=(is_leaf.sum(), width)) + np.random.default_rng(jitter).normal(
        size=(is_leaf.sum(), width)
    ) * 0.4 * bool(jitter)
    votes = 1 / (1 + np.exp(-2 * votes)) / trees if kind == "forest" else votes
    prefix = "target" if kind == "values" else "class"
    given |= {
        f"{prefix}_{key}": np.repeat(np.array(given[f"nodes_{key}"])[is_leaf], width).tolist()
        for key in ("treeids", "nodeids")
    }
    given |= {f"{prefix}_ids": list(range(width)) * len(votes), f"{prefix}_weights": votes.ravel().tolist()}
    if kind == "values":
        given |= {"n_targets": 1, "base_values": [0.5]}
        nodes.append(helper.make_node("TreeEnsembleRegressor", ["columns"], ["y"], domain="ai.onnx.ml", **given))
    else:
        given |= {"classlabels_int64s": list(range(max(width, 2)))}
        given |= {"post_transform": {"boosted": "LOGISTIC", "forest": "NONE", "classes": "SOFTMAX"}[kind]}
        given |= {"base_values": [0.3] * width} if kind != "forest" else {}
        nodes.append(
            helper.make_node("TreeEnsembleClassifier", ["columns"], ["label", "y"], domain="ai.onnx.ml", **given)
        )
    output = builders.port("y", ["N", 1 if kind == "values" else max(width, 2)])
    return builders.model(nodes, [builders.port("x", ["N", 5])], [output], constants, path=path)


def network(rng_seed, path, hidden=0):
    """Two classes' logits behind the encoder: linear, or with a layer of ReLUs. The real feature plays no part."""
    rng = np.random.default_rng(rng_seed)
    nodes, constants, examples = _front("encoder", seeds(200, rng))
    first = rng.normal(size=(examples.shape[1], hidden or 2)) / examples.std(axis=0)[:, None]
    first[5] = 0
    first[[0, 1, 2, 6]] /= 10
    constants |= {"w": first.astype(np.float32), "b": (-examples.mean(axis=0) @ first).astype(np.float32)}
    nodes.append(helper.make_node("Gemm", ["columns", "w", "b"], ["sums" if hidden else "y"]))
    if hidden:
        constants["last"] = rng.normal(size=(hidden, 2)).astype(np.float32)
        nodes += [helper.make_node("Relu", ["sums"], ["on"]), helper.make_node("MatMul", ["on", "last"], ["y"])]
    return builders.model(nodes, [builders.port("x", ["N", 5])], [builders.port("y", ["N", 2])], constants, path=path)


def outputs(path, rows):
    return judge.session(path).run(["y"], {"x": rows.astype(np.float32)})[0].astype(np.float64)
