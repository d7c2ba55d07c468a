"""Tree ensembles: their thresholds and leaves, against the libraries that grew them, and the search that uses them."""

import itertools

import numpy as np
import onnx
import pandas
import pytest
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import dxonnx
from dxonnx.config import Config
from dxonnx.events import ignore
from dxonnx.graphs.graph import Graph
from dxonnx.model_files.ensembles import read_ensembles
from dxonnx.models.thresholds import Span, find_thresholds
from dxonnx.models.tree_model import TreeModel
from tests.support import builders, judge
from tests.support.sessions import load


def tree_model(proto, seeds):
    return TreeModel(load(proto, seeds, Config(), ignore).model_set.models[0])


def generated(run):
    return {finding.seed_index: finding for finding in run.findings if finding.origin == "generated"}


def branches(rows, path=None):
    """A regressor of one tree, from its nodes as `(mode, column, threshold, if true, if false)` or a leaf's value."""
    nodes = [row if isinstance(row, tuple) else ("LEAF", 0, 0, 0, 0) for row in rows]
    leaves = {place: row for place, row in enumerate(rows) if not isinstance(row, tuple)}
    modes, columns, thresholds, if_true, if_false = zip(*nodes, strict=True)
    node = builders.node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0] * len(rows),
        nodes_nodeids=range(len(rows)),
        nodes_modes=[mode if mode == "LEAF" else f"BRANCH_{mode}" for mode in modes],
        nodes_featureids=columns,
        nodes_values=list(map(float, thresholds)),
        nodes_truenodeids=if_true,
        nodes_falsenodeids=if_false,
        nodes_missing_value_tracks_true=[place % 2 for place in range(len(rows))],
        target_treeids=[0] * len(leaves),
        target_nodeids=list(leaves),
        target_ids=[0] * len(leaves),
        target_weights=list(map(float, leaves.values())),
    )
    return builders.model([node], [builders.port("x", ["N", 3])], [builders.port("y", ["N", 1])], path=path)


def outputs(proto, rows):
    return judge.session(builders.saved(proto, "model.onnx")).run(None, {"x": np.float32(rows)})[0][:, 0]


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_a_row_ends_in_the_leaf_that_onnxruntime_takes(mode):
    proto = branches([(mode, 0, 1, 1, 2), (mode, 1, 2, 3, 4), 0, 1, 2])
    rows = np.array(list(itertools.product([0, 1, 2, 3, np.nan], repeat=3)))
    (ensemble,) = read_ensembles(Graph.from_model(proto))
    assert ensemble.leaves(rows)[:, 0].tolist() == outputs(proto, rows).tolist()


def test_the_newer_operator_with_sets_of_members():
    tensors = {
        "nodes_splits": np.float32([0, 1.5]),
        "nodes_modes": np.uint8([6, 1]),
        "leaf_weights": np.float32([0, 1, 2]),
        "membership_values": np.float32([2, 5, np.nan]),
    }
    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=[0],
        nodes_featureids=[0, 1],
        nodes_truenodeids=[1, 1],
        nodes_trueleafs=[0, 1],
        nodes_falsenodeids=[0, 2],
        nodes_falseleafs=[1, 1],
        leaf_targetids=[0, 0, 0],
        **{name: numpy_helper.from_array(values) for name, values in tensors.items()},
    )
    proto = builders.model([node], [builders.port("x", ["N", 2])], [builders.port("y", ["N", 1])])
    proto.opset_import[2].version = 5
    rows = np.array(list(itertools.product(range(7), [1, 1.5, 2])))
    trees = tree_model(proto, rows)
    assert trees.leaves(rows, {})[0][:, 0].tolist() == outputs(proto, rows).tolist()
    (found,) = find_thresholds(trees, [Span(0, 0, 6, whole=True)], rows[0], {})
    assert found.below.tolist() == [1, 2, 4, 5]


@pytest.mark.parametrize("step", [StandardScaler(), MinMaxScaler(), KBinsDiscretizer(6, encode="onehot-dense")])
def test_thresholds_are_found_behind_a_step_of_a_pipeline(step):
    x = np.float32(builders.rows(300, 2) * [1000, 0.01] + [5000, 0])
    fitted = make_pipeline(step, DecisionTreeRegressor(max_leaf_nodes=24)).fit(x, np.sin(x[:, 0] / 500) + 99 * x[:, 1])
    trees = tree_model(to_onnx(fitted, x[:1]), x)
    span = Span(0, 1000, 9000, whole=True)
    (found,) = find_thresholds(trees, [span], np.float64(x[0]), {})
    lines = np.stack([np.stack([np.arange(1000, 9001), np.full(8001, other)], axis=1) for other in x[:40, 1]])
    answers = fitted.predict(np.float32(lines.reshape(-1, 2))).reshape(len(lines), -1)
    assert found.complete
    assert found.below.tolist() == (1000 + np.flatnonzero(np.diff(answers).any(axis=0))).tolist() != []


def test_behind_a_projection_the_search_goes_by_even_values():
    x = np.float32(builders.rows(200, 3))
    fitted = make_pipeline(PCA(2), RandomForestClassifier(5, random_state=0)).fit(x, x.sum(axis=1) > 0)
    proto = to_onnx(fitted, x[:1])
    (found,) = find_thresholds(tree_model(proto, x), [Span(0, -3, 3, False), Span(1, -3, 3, False)], x[0], {})[:1]
    assert not found.complete
    run = dxonnx.fuzz(proto, x[:20], constraints={"features": {"max_changed": 2}})
    assert len(generated(run)) == 20


def test_it_finds_a_narrow_interval_that_random_search_misses():
    narrow = branches([("LEQ", 0, 70.1230, 1, 2), 0, ("LT", 0, 70.1234, 3, 4), 1, 0], "narrow.onnx")
    flat = branches([("LEQ", 1, 50, 1, 2), 0, 0], "flat.onnx")
    seeds = np.random.default_rng(0).uniform(0, 100, (20, 3))
    config = {"oracle": {"regression": {"tolerance": 0.5}}, "constraints": [{"features": {"max_changed": 2}}]}
    run = dxonnx.fuzz([narrow, flat], seeds, config=config)
    assert (run.info.strategy, len(generated(run))) == ("trees", 20)
    assert all(70.123 < run.input(finding)[0] < 70.1234 and finding.size == 1 for finding in run.findings)
    assert not dxonnx.fuzz([narrow, flat], seeds, config=config, strategy="random").findings


@pytest.fixture(scope="module")
def loans():
    """Two pipelines with an encoder and a scaler, their exports, and some rows."""
    rng = np.random.default_rng(0)
    frame = pandas.DataFrame(
        {
            "months": np.float32(rng.integers(1, 13, 400)),
            "children": np.float32(rng.integers(0, 4, 400)),
            "home": rng.choice(["own", "rent", "free"], 400),
        }
    )
    bad = rng.random(400) < frame.months / 20 + 0.3 * (frame.home == "rent")
    fitted = []
    for last in (RandomForestClassifier(9, max_depth=4, random_state=0), GradientBoostingClassifier(n_estimators=20)):
        steps = make_column_transformer((StandardScaler(), ["months", "children"]), (OneHotEncoder(), ["home"]))
        fitted.append(make_pipeline(steps, last).fit(frame, bad.astype(int)))
    return fitted, [to_onnx(each, frame[:1]) for each in fitted], frame[:60]


@pytest.mark.parametrize("originals", [0, 1, 2])
def test_behind_an_encoder_it_finds_all_that_brute_force_does(loans, originals):
    fitted, exports, seeds = loans
    rules = [{"match": ["months", "children"], "within": 1, "max": 12}]
    models = [*fitted[:originals], *exports[originals:]]
    run = dxonnx.fuzz(models, seeds, constraints={"features": {"max_changed": 1, "rules": rules}}, steps=40)
    changed = [
        seeds.assign(**{name: (seeds[name] + step).clip(0, 12)}) for name in seeds.columns[:2] for step in (-1, 1)
    ]
    changed += [seeds.assign(home=home) for home in ("own", "rent", "free")]
    untouched, *others = (fitted[0].predict(rows) != fitted[1].predict(rows) for rows in (seeds, *changed))
    expected = np.flatnonzero(np.any(others, axis=0) & ~untouched).tolist()
    assert run.info.strategy == "trees" and 5 < len(expected) < 50
    assert sorted(generated(run)) == expected


def test_an_export_differs_from_its_original_a_hair_from_a_threshold():
    x = builders.rows(100, 2)
    fitted = make_pipeline(StandardScaler(), DecisionTreeRegressor(max_depth=4)).fit(x, 10 * x[:, 0] + x[:, 1])
    models = [fitted, builders.saved(to_onnx(fitted, np.float32(x[:1])), "tree.onnx")]
    config = {"oracle": {"regression": {"tolerance": 0.5}}}
    run = dxonnx.fuzz(models, x[:30], config=config, steps=200)
    assert len(generated(run)) >= 20 and not dxonnx.fuzz(models, x[:30], config=config, strategy="random").findings
    for finding in run.findings:
        row = run.input(finding)
        assert abs(fitted.predict(row[None])[0] - judge.scorer("tree.onnx", np.asarray)(row)[0]) > 0.5


def forests(x, y):
    return [to_onnx(RandomForestRegressor(8, random_state=n).fit(x, y), np.float32(x[:1])) for n in (0, 1)]


@pytest.mark.parametrize("flags", [False, True])
def test_it_keeps_to_its_steps_and_searches_a_seed_whatever_the_others(flags):
    x = builders.rows(200, 12)
    x = np.float64(x > 0) if flags else x
    arguments = {"steps": 70, "shrink": False, "constraints": {"features": {"max_changed": 2}}}
    arguments["config"] = {"oracle": {"regression": {"tolerance": 1.2 if flags else 2.5}}}
    models = forests(x, x.sum(axis=1))
    whole = dxonnx.fuzz(models, x[:40], **arguments)
    part = dxonnx.fuzz(models, x[:40], **arguments, shard="2/2", batch_size=3)
    spent = [each.steps for each in (*generated(whole).values(), *whole.logs.misses.values())]
    assert max(spent) == 70 and whole.info.queries == sum(spent) + len(generated(whole))
    assert (
        {i: f.changes for i, f in generated(whole).items() if i % 2}
        == {i: f.changes for i, f in generated(part).items()}
        != {}
    )
    assert dxonnx.replay(whole, models).reproduced == len(whole.findings)


def test_one_hot_groups_and_relations_hold():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 30, (2, 300))
    frame = pandas.get_dummies(pandas.DataFrame({"a": a, "b": b, "total": a + b, "k": rng.choice(list("xyz"), 300)}))
    x = frame.to_numpy(float)
    models = forests(x, rng.normal(size=300))
    features = {"one_hot": ["k_*"], "relations": ["total == a + b"], "max_changed": 4}
    config = {"oracle": {"regression": {"tolerance": 1.2}}, "constraints": [{"features": features}]}
    run = dxonnx.fuzz(models, frame[:30].astype(float), config=config, steps=600)
    rows = np.array([run.input(finding) for finding in generated(run).values()])
    assert len(rows) > 20 and "rule check" not in str(run.info.warnings)
    assert (rows[:, 2] == rows[:, 0] + rows[:, 1]).all() and (np.sort(rows[:, 3:]) == [0, 0, 1]).all()
    assert any(change.feature.startswith("k_") for f in generated(run).values() for change in f.changes)


def test_leaf_coverage_is_what_scikit_learn_counts(loans, cli):
    (fitted, _), (export, _), seeds = loans
    reached = fitted[-1].apply(fitted[0].transform(seeds[:10]))
    covered = sum(len(set(leaves)) for leaves in reached.T)
    total = sum(tree.get_n_leaves() for tree in fitted[-1].estimators_)
    result = dxonnx.coverage(export, seeds[:10], select=True, min_coverage=0.99)
    (entry,) = result.coverage
    assert (entry.criterion, entry.covered, entry.total, result.passed) == ("leaves", covered, total, False)
    chosen = [each.seed_index for each in result.selected]
    assert sum(len(set(leaves)) for leaves in reached[chosen].T) == covered
    onnx.save(export, "forest.onnx")
    assert f"9, with {total} leaves" in cli("inspect", "forest.onnx").out


def test_a_run_reports_leaves_and_its_shards_add_up(loans):
    _, exports, seeds = loans
    whole = dxonnx.fuzz(exports, seeds[:12], criteria="leaves", min_coverage=0.3, jobs=2)
    shards = [dxonnx.fuzz(exports, seeds[:12], shard=(number, 2), out=f"part{number}") for number in (1, 2)]
    counts = [(entry.covered_by_seeds, entry.covered) for entry in whole.coverage]
    assert whole.passed and len(counts) == 2 and all(before < after for before, after in counts)
    assert [(entry.covered_by_seeds, entry.covered) for entry in dxonnx.merge(shards, out="all").coverage] == counts
