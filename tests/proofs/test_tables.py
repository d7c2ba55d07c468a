"""The solver for tables against brute force: it proves exactly the seeds round which no input is a finding."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper

import dxonnx
from dxonnx.proofs.tables import program, reading
from dxonnx.search.proving import job
from tests.support import builders, random_trees
from tests.support.random_trees import COUNT, FLAG, REAL, RULES, WIDE

MARGIN = 0.001


@pytest.fixture(autouse=True)
def solver_alone(monkeypatch):
    """These regions are small enough to be tried in full, which would leave the solver out."""
    monkeypatch.setattr(job.ProofJob, "_try_region", lambda *_: None)


def prove(models, seeds, rules=None, **config):
    constraints = [{"features": {"rules": RULES} | (rules or {})}]
    options = {"strategy": "random", "steps": 1, "shrink": False, "jobs": 1, "proof_time": 600}
    return dxonnx.fuzz(models, seeds, config={"constraints": constraints} | config, **options).info.proofs


def logits(path, rows):
    values = random_trees.outputs(path, rows)
    return np.log(values) if values.min() >= 0 and np.allclose(values.sum(axis=1), 1) else values


def disagree(scores):
    rows = np.arange(len(scores[0]))

    def prefers(own, other):
        return own.max(axis=1) - own[rows, other.argmax(axis=1)] >= MARGIN

    return np.any([prefers(a, b) & prefers(b, a) for a, b in itertools.combinations(scores, 2)], axis=0)


def assert_exact(proofs, seeds, has_finding):
    expected = [index for index, seed in enumerate(seeds) if has_finding(seed)]
    assert (proofs.found, proofs.open, proofs.contradicted) == (expected, [], [])
    assert proofs.proved == sorted(set(range(len(seeds))) - set(expected))
    assert proofs.proved and proofs.constraints[0].found_by_solver, "the case has to show both outcomes"


def check_disagreement(paths, rng_seed, max_changed, missing=False):
    seeds = random_trees.seeds(12, np.random.default_rng(rng_seed), missing)
    proofs = prove(paths, seeds, {"max_changed": max_changed}, oracle={"classification": {"min_margin": MARGIN}})

    def has_finding(seed):
        return disagree([logits(path, random_trees.neighbours(seed, max_changed)) for path in paths]).any()

    return proofs, seeds, has_finding


@pytest.mark.parametrize(
    ("kinds", "front", "max_changed", "missing"),
    [
        (("boosted", "forest"), "scaler", 2, True),
        pytest.param(("boosted",) * 3, "encoder", 1, True, marks=pytest.mark.slow),
        pytest.param(("boosted",) * 2, None, None, False, marks=pytest.mark.slow),
        (("classes", "classes"), "encoder", 2, False),
    ],
)
def test_disagreement_of_ensembles(kinds, front, max_changed, missing):
    paths = [random_trees.ensemble(kind, 1, f"m{n}.onnx", front, jitter=n) for n, kind in enumerate(kinds)]
    assert_exact(*check_disagreement(paths, 0, max_changed, missing))


@pytest.mark.slow
@pytest.mark.parametrize("rng_seed", range(12))
def test_disagreement_of_many_random_ensembles(rng_seed):
    rng = np.random.default_rng(rng_seed)
    kinds = ["classes"] * 2 if rng_seed % 4 == 0 else rng.choice(["boosted", "forest"], 2)
    front = [None, "scaler", "encoder"][rng_seed % 3]
    paths = [random_trees.ensemble(kind, rng_seed, f"m{n}.onnx", front, jitter=n) for n, kind in enumerate(kinds)]
    proofs, seeds, has_finding = check_disagreement(paths, rng_seed, [None, 1, 2, 3][rng.integers(4)], missing=True)
    assert proofs.proved == [index for index, seed in enumerate(seeds) if not has_finding(seed)]
    assert not proofs.open


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [0, 4])
def test_a_linear_model_or_a_small_network_beside_trees(hidden):
    paths = [random_trees.ensemble("boosted", 2, "trees.onnx"), random_trees.network(3, "net.onnx", hidden)]

    def has_finding(seed):
        return disagree([logits(path, random_trees.neighbours(seed, 1)) for path in paths]).any()

    # Two unrelated models seldom agree all round a seed, so most of those that they don't are left out.
    drawn = random_trees.seeds(200, np.random.default_rng(1))
    drawn = drawn[~disagree([logits(path, drawn) for path in paths])]
    broken = np.array(list(map(has_finding, drawn)))
    seeds = np.vstack([drawn[broken][:5], drawn[~broken][:5]])
    assert_exact(prove(paths, seeds, {"max_changed": 1}), seeds, has_finding)


@pytest.mark.slow
def test_trees_and_a_network_are_each_held_to_their_own_answer():
    # The network gives class 1 unless the count is over 6.
    network = builders.dense((np.eye(5)[:, :1], [0]), ([[1, 0]], [0, 6.5]), path="net.onnx")
    paths = [random_trees.ensemble("boosted", 1, "trees.onnx"), network]
    seeds = random_trees.seeds(40, np.random.default_rng(0))
    proofs = prove(paths, seeds, {"max_changed": 1}, task="classification")

    def has_finding(seed):
        rows = random_trees.neighbours(seed, 1)
        return disagree([logits(paths[0], rows), np.column_stack([rows[:, COUNT], np.full(len(rows), 6.5)])]).any()

    assert_exact(proofs, seeds, has_finding)
    assert "each model held to its own answer" in proofs.constraints[0].methods


@pytest.mark.slow
def test_a_lone_model_is_held_to_its_own_class():
    path = random_trees.ensemble("classes", 4, "m.onnx", "scaler")
    seeds = random_trees.seeds(16, np.random.default_rng(2))

    def has_finding(seed):
        scores = logits(path, random_trees.neighbours(seed, 1))
        return (scores.max(axis=1) - scores[:, logits(path, seed[None]).argmax()] >= MARGIN).any()

    assert_exact(prove([path], seeds, {"max_changed": 1}), seeds, has_finding)


@pytest.mark.parametrize(("count", "tolerance"), [(1, 4.0), (2, 1.0)])
def test_regression(count, tolerance):
    paths = [random_trees.ensemble("values", 5, f"m{n}.onnx", "encoder", jitter=n) for n in range(count)]
    seeds = random_trees.seeds(12, np.random.default_rng(3), missing=True)

    def has_finding(seed):
        first, *others = (random_trees.outputs(path, random_trees.neighbours(seed, 2)) for path in paths)
        return (np.abs(first - (others[0] if others else random_trees.outputs(paths[0], seed[None]))) > tolerance).any()

    proofs = prove(paths, seeds, {"max_changed": 2}, oracle={"regression": {"tolerance": tolerance}})
    assert_exact(proofs, seeds, has_finding)


@pytest.mark.parametrize("kind", ["boosted", "forest", "values"])
def test_bounds_on_a_score(kind):
    path = random_trees.ensemble(kind, 6, "m.onnx")
    seeds = random_trees.seeds(12, np.random.default_rng(4))
    highest = np.array([random_trees.outputs(path, random_trees.neighbours(seed))[:, -1].max() for seed in seeds])
    limit = float(np.unique(highest)[2:4].mean())
    proofs = prove([path], seeds, properties=[{"bounds": {"max": limit}}])
    assert proofs.proved == np.flatnonzero(highest < limit).tolist()
    assert proofs.found == np.flatnonzero(highest > limit).tolist()


@pytest.mark.parametrize("kind", ["boosted", "values"])
def test_monotonic_and_invariant_are_proved_though_equal_scores_lie_within_the_slack(kind):
    path = random_trees.ensemble(kind, 8, "m.onnx", trees=2)
    seeds = random_trees.seeds(12, np.random.default_rng(5))
    properties = [{"monotonic": {"1": "increasing"}}, {"invariant": ["4"], "tolerance": 0}]
    run = dxonnx.fuzz(
        [path], seeds, config={"constraints": [{"features": {"rules": RULES}}], "properties": properties}, prove=True
    )
    for index, seed in enumerate(seeds):
        along, across = np.tile(seed, (201, 1)), np.tile(seed, (2, 1))
        along[:, WIDE] = np.arange(-100, 101)
        across[:, FLAG] = 0, 1
        before = random_trees.outputs(path, seed[None])[0, -1]
        rises = (random_trees.outputs(path, along)[:, -1] - before) * np.sign(along[:, WIDE] - seed[WIDE])
        holds = [rises.min() >= 0, (random_trees.outputs(path, across)[:, -1] == before).all()]
        proved = [(index, n) in run.logs.proofs and run.logs.proofs[index, n].status == "proved" for n in (0, 1)]
        assert proved == holds
    assert all(each.proved and each.found for each in run.info.proofs.constraints)


@pytest.mark.slow
def test_linear_relations_narrow_the_region():
    paths = [random_trees.ensemble("boosted", 1, f"m{n}.onnx", jitter=n) for n in range(2)]
    seeds = random_trees.seeds(60, np.random.default_rng(6))
    seeds = seeds[(seeds[:, COUNT] + 2 * seeds[:, FLAG] <= 6) & (seeds[:, REAL] >= -seeds[:, FLAG])]

    def has_finding(seed, related=True):
        rows = random_trees.neighbours(seed)
        keeps = (rows[:, COUNT] + 2 * rows[:, FLAG] <= 6) & (rows[:, REAL] >= -rows[:, FLAG])
        return disagree([logits(path, rows[keeps | (not related)]) for path in paths]).any()

    proofs = prove(paths, seeds, {"relations": ["`0` + 2 * `4` <= 6 and `2` >= -`4`"]})
    assert proofs.found == [index for index, seed in enumerate(seeds) if has_finding(seed)]
    assert any(has_finding(seeds[index], related=False) for index in proofs.proved)


def test_a_one_hot_group_keeps_exactly_one_member():
    # Only a row with both flags, or with neither, would change the class.
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["y"])]
    weights = {"w": np.array([[0, 4], [0, 4], [0, 0.1]], np.float32), "b": np.array([5, 0], np.float32)}
    path = builders.model(nodes, [builders.port("x", ["N", 3])], [builders.port("y", ["N", 2])], weights, path="m.onnx")
    seeds = np.array([[1, 0, 0.5], [0, 1, 1.5]])
    rules = {"rules": [{"match": "*", "within": 1}]}
    assert prove([path], seeds, rules | {"one_hot": [["0", "1"]]}, task="classification").proved == [0, 1]
    assert prove([path], seeds, rules, task="classification").found == [0, 1]


def test_a_misread_model_proves_nothing(monkeypatch):
    read_votes = reading.read_votes

    def without_base(*arguments):
        votes = read_votes(*arguments)
        votes.base[:] = 0
        return votes

    monkeypatch.setattr(reading, "read_votes", without_base)
    path = random_trees.ensemble("boosted", 1, "m.onnx")
    proofs = prove([path], random_trees.seeds(6, np.random.default_rng(0)), {"max_changed": 1})
    assert not proofs.proved
    assert list(proofs.constraints[0].reasons) == ["the solver's reading of m.onnx differs from its runtime"]


def test_trees_behind_a_projection_stay_open_with_the_reason():
    model = random_trees.ensemble("boosted", 1, None)
    model.graph.node[0].CopyFrom(helper.make_node("MatMul", ["x", "mix"], ["columns"]))
    model.graph.initializer.append(helper.make_tensor("mix", 1, [5, 5], (np.eye(5) + 0.01).ravel()))
    proofs = prove(
        [builders.saved(model, "m.onnx")], random_trees.seeds(6, np.random.default_rng(0)), {"max_changed": 1}
    )
    assert proofs.open and not proofs.proved
    assert list(proofs.constraints[0].reasons) == ["in m.onnx, the trees test columns that mix several features"]


def one_rare_leaf(tests, vote):
    """A tree on `columns` that gives `vote` where all the (column, mode, threshold) hold, and else 0."""
    count = len(tests)
    columns, modes, thresholds = zip(*tests, strict=True)
    leaves = [0] * (count + 1)
    return helper.make_node(
        "TreeEnsembleRegressor",
        ["columns"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0] * count + leaves,
        nodes_nodeids=range(2 * count + 1),
        nodes_featureids=[*columns, *leaves],
        nodes_modes=[*(f"BRANCH_{mode}" for mode in modes), *["LEAF"] * len(leaves)],
        nodes_values=[float(each) for each in (*thresholds, *leaves)],
        nodes_truenodeids=[*range(1, count + 1), *leaves],
        nodes_falsenodeids=[*range(count + 1, 2 * count + 1), *leaves],
        target_treeids=leaves,
        target_nodeids=range(count, 2 * count + 1),
        target_ids=leaves,
        target_weights=[vote] + [0.0] * count,
    )


def prove_regressor(nodes, seed, within, tolerance, weights=None):
    ports = [builders.port("x", ["N", len(seed)], seed.dtype.name)], [builders.port("y", ["N", 1])]
    kind = "real" if seed.dtype.kind == "f" else "integer"
    rules = {"rules": [{"match": "*", "type": kind, "within": within, "min": -1000, "max": 1000}]}
    path = builders.model(nodes, *ports, weights, path="m.onnx")
    return prove([path], seed[None], rules, task="regression", oracle={"regression": {"tolerance": tolerance}})


@pytest.mark.parametrize(("within", "proved"), [(3, []), (0.5, [0])])
def test_an_imputer_does_not_hide_where_a_logarithm_ends(within, proved):
    missing = {"imputed_value_floats": [0.0], "replaced_value_float": np.nan}
    nodes = [
        helper.make_node("Log", ["x"], ["logs"]),
        helper.make_node("Imputer", ["logs"], ["columns"], domain="ai.onnx.ml", **missing),
        one_rare_leaf([(0, "LT", -6)], 10.0),
    ]
    assert prove_regressor(nodes, np.float32([1, 1]), within, 0.5).proved == proved


@pytest.mark.parametrize(("tolerance", "proved"), [(190, []), (210, [0])])
def test_a_division_of_whole_numbers_is_not_linear(tolerance, proved):
    nodes = [
        helper.make_node("Div", ["x", "hundred"], ["hundreds"]),
        helper.make_node("Concat", ["x", "hundreds"], ["both"], axis=1),
        helper.make_node("Cast", ["both"], ["floats"], to=1),
        helper.make_node("MatMul", ["floats", "remainders"], ["y"]),
    ]
    weights = {"hundred": np.int64(100), "remainders": np.float32([[1]] * 4 + [[-100]] * 4)}
    assert prove_regressor(nodes, np.int64([250] * 4), 100, tolerance, weights).proved == proved


@pytest.mark.parametrize("vote", [1e16, np.inf, np.nan])
def test_a_vote_that_the_solver_refuses_proves_nothing(vote):
    tests = [(column, *test) for column in range(5) for test in (("GT", 1.5), ("LT", 1.501))]
    nodes = [helper.make_node("Identity", ["x"], ["columns"]), one_rare_leaf(tests, vote)]
    assert prove_regressor(nodes, np.ones(5, np.float32), 1, 0.5).proved == []


def test_a_busy_machine_proves_as_much(monkeypatch):
    run_highs = program._run_highs
    limits = []

    def starved_once(problem, options):
        limits.append(options["time_limit"])
        if len(limits) > 1:
            return run_highs(problem, options)
        time.sleep(0.1)
        return SimpleNamespace(status=1, x=None)

    monkeypatch.setattr(program, "_run_highs", starved_once)
    paths = [random_trees.ensemble("boosted", 1, f"m{n}.onnx", jitter=n) for n in range(2)]
    assert not prove(paths, random_trees.seeds(6, np.random.default_rng(0)), {"max_changed": 1}).open
    assert limits[1] > 2 * limits[0]
