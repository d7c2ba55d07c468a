"""The coverage criteria: against values worked out by hand, and the properties that all must have."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import dxonnx
from dxonnx.config import load_config
from dxonnx.criteria.state import dump_states, load_states
from dxonnx.criteria.table import CRITERIA, create
from dxonnx.events import ignore
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.streams import Streams
from tests.support import builders
from tests.support.sessions import load

# h = relu(x), and y = (h1 - h2, h2 - h1 + 1).
TINY = ((np.eye(2), [0, 0]), ([[1, -1], [-1, 1]], [0, 1]))
PAIRS = [name for name, each in CRITERIA.items() if each.pairwise]
LISTED = [name for name in CRITERIA if name != "tknp"]
"""Those that have a list of cells, and so a search for targets."""


def subject_of(model, seeds, profile, **settings):
    np.save("profile.npy", profile)
    config = load_config({"coverage": {"criteria": ["lsc"], "profile": "profile.npy", **settings}})
    neurons = load_torch_set(load(model, np.asarray(seeds), config, ignore), torch.device("cpu"), ignore)
    return neurons.measured()[0]


def covered(name, twin, subject, inputs, seeds=None, size=1000):
    criterion = create(name, subject)
    for start in range(0, len(inputs), size):
        now, then = (
            twin.activations(twin.tensor(np.asarray(x)[start : start + size]), {}, True)
            for x in (inputs, seeds if seeds is not None else inputs)
        )
        criterion.update(now, then)
    return criterion


@pytest.mark.parametrize(
    ("name", "count", "total"),
    [
        # The profile gives h in [0, 4] and [0, 2], y1 in [-2, 4] and y2 in [-3, 3].
        # The inputs give h = (1, 0), (5, 0.5), (3.5, 0) and y = (1, 0), (4.5, -3.5), (3.5, -2.5).
        ("nc", 2, 4),  # h1 and y1 are always the larger.
        ("kmnc", 6, 8),  # Both halves for h1 and y2, the lower for h2, and for y1 only the upper: 2 + 1 + 1 + 2.
        ("nbc", 3, 8),  # h1 and y1 above, y2 below.
        ("snac", 2, 4),
        ("tknc", 2, 4),
        ("tknp", 1, None),
    ],
)
def test_values_by_hand(name, count, total):
    inputs = np.array([[1, -1], [5, 0.5], [3.5, -2]])
    twin, subject = subject_of(builders.dense(*TINY), inputs, [[4, 0.0], [0, 2]], sections=2, top_k=1)
    state = covered(name, twin, subject, inputs).state()
    assert (state.count, state.total) == (count, total)


@pytest.mark.parametrize(
    ("seed", "mutant", "cells", "strict"),
    [
        # Before activation, the first layer is x itself. A cell is 2 * a + b.
        ([2, -1], [2, 3], {"ssc": [2, 3]}, {"ssc": [2, 3]}),  # x2 flips; y goes from (2, -1) to (-1, 2).
        ([8, -1], [8, 5], {"svc": [2, 3]}, {"svc": [2, 3]}),  # x2 flips; y goes from (8, -7) to (3, -2).
        ([1.5, 1], [4, 1], {"vsc": [1], "vvc": [0]}, {"vsc": [1], "vvc": [0]}),  # y goes from (.5, .5) to (3, -2).
        ([2, -1], [9, 1], {"svc": [2, 3], "vvc": [0, 1]}, {"svc": [2, 3]}),  # x1 grows while x2 flips.
    ],
)
def test_pairs_by_hand(seed, mutant, cells, strict):
    for relaxed, expected in ((True, cells), (False, strict)):
        twin, subject = subject_of(builders.dense(*TINY), [[0.5, 1.5]], [[4, 0.0]], relaxed_pairs=relaxed)
        found = {
            name: covered(name, twin, subject, [np.float64(mutant)], [np.float64(seed)])
            .covered.nonzero()[:, 0]
            .tolist()
            for name in PAIRS
        }
        assert {name: own for name, own in found.items() if own} == expected


def test_surprise_by_hand():
    # Class 0 lies at h = (11..20, 0), and class 1 at (0, 11..20). The input is 3 beyond (20, 0).
    steps = np.arange(11.0, 21)
    profile = np.concatenate([np.column_stack([steps, 0 * steps]), np.column_stack([0 * steps, steps])])
    twin, subject = subject_of(builders.dense(*TINY), [[23.0, 0.5]], profile)
    activations = twin.activations(torch.tensor([[23.0, 0.0]]), {})
    assert create("dsc", subject).surprise(activations).item() == pytest.approx(3 / np.hypot(20, 11))
    assert create("dsc", subject).cells(activations).tolist() == [[6]]
    width = steps.std(ddof=1) * 10**-0.2
    density = np.mean(np.exp(-(((23 - steps) / width) ** 2) / 2)) / (width * np.sqrt(2 * np.pi))
    assert create("lsc", subject).surprise(activations).item() == pytest.approx(-np.log(density), rel=1e-6)


@pytest.fixture
def wide():
    model = builders.dense(*builders.random_layers(8, 24, 12, 2, rng_seed=4))
    return subject_of(model, builders.rows(4, 8), builders.rows(600, 8, 2), sections=10, neuron_threshold=0.9)


@pytest.mark.parametrize("name", CRITERIA)
def test_coverage_only_grows_whatever_the_order_and_batch(name, wide):
    seeds = builders.rows(40, 8) * 1.5
    inputs, order = seeds + builders.rows(40, 8, 3) / 3, np.random.default_rng(0).permutation(40)
    whole = covered(name, *wide, inputs, seeds).state()
    counts = [covered(name, *wide, inputs[:count], seeds[:count]).count() for count in (1, 5, 20, 40)]
    assert counts == sorted(counts) and counts[0] < counts[-1]
    assert np.array_equal(covered(name, *wide, inputs[order], seeds[order], size=7).state().covered, whole.covered)
    first, second = (covered(name, *wide, inputs[part], seeds[part]) for part in (slice(15), slice(15, None)))
    first.restore(*load_states(dump_states([second.state()]), "saved"))
    assert np.array_equal(first.state().covered, whole.covered)


@pytest.mark.parametrize("relaxed", [True, False])
@pytest.mark.parametrize("name", LISTED)
def test_the_shortfall_is_below_zero_where_an_input_covers_the_cell(name, relaxed, wide):
    twin, subject = wide
    subject = replace(subject, settings=subject.settings.model_copy(update={"relaxed_pairs": relaxed}))
    seeds = builders.rows(60, 8) * 1.6
    inputs = seeds + builders.rows(60, 8, 3) * np.geomspace(0.01, 0.5, 60)[:, None]
    criterion = create(name, subject)
    now, then = (criterion.readings(twin.activations(twin.tensor(x), {}, True)) for x in (inputs, seeds))
    shortfall = criterion.shortfall(now, torch.arange(len(criterion.covered)).expand(60, -1), then)
    truth = torch.stack([covered(name, twin, subject, inputs[[row]], seeds[[row]]).covered for row in range(60)])
    said = (shortfall < -1e-6) & criterion.possible()
    assert said.any() and not (said & ~truth).any()
    assert not (truth & ~criterion.possible()).any()
    # A neuron that is off has a shortfall even where its 0 covers the cell.
    assert torch.equal(said.any(dim=0), truth.any(dim=0)) or (said.sum() > 0.4 * truth.sum() and name == "kmnc")
    assert criterion.count() == 0


@pytest.mark.parametrize("name", CRITERIA)
def test_climbing_the_term_leads_to_the_chosen_cells(name, wide):
    twin, _ = wide
    seeds = torch.tensor(builders.rows(30, 8)).float()
    criterion = covered(name, *wide, seeds.numpy())
    of_seeds = criterion.readings(twin.activations(seeds, {}, True))
    streams = Streams(torch.arange(30))
    cells = criterion.choose(of_seeds, streams)
    assert cells.min() >= 0 and (name == "tknp" or not criterion.covered[cells].any())
    reached = []
    for guided in (True, False):
        x = seeds.clone()
        for step in range(25):
            readings = criterion.readings(twin.activations(x.requires_grad_(), {}, True))
            term = criterion.term(readings, cells, of_seeds)
            slope = torch.autograd.grad(term.sum(), x)[0] if guided else streams.normal(8)
            x = (x.detach() + slope.sign() * 0.4 * 0.8**step).clamp(seeds - 1, seeds + 1)
        reached.append(int((criterion.shortfall(readings, cells, of_seeds) < 0).sum()))
    assert reached[0] >= 2 * reached[1] + 5


@pytest.mark.parametrize("name", ["nc", "kmnc", "snac", "nbc", "tknc"])
def test_a_neuron_that_is_off_can_be_woken(name):
    twin, subject = subject_of(builders.dense(*TINY), [[1.5, 0.5]], [[4, 0.0], [0, 2]], sections=2, top_k=1)
    criterion = create(name, subject)
    x = torch.tensor([[1.0, -3.0]], requires_grad=True)
    readings = criterion.readings(twin.activations(x, {}, True))
    last_cell_of_h2 = torch.tensor([[len(criterion.covered) // 2 - 1]])
    assert torch.autograd.grad(criterion.shortfall(readings, last_cell_of_h2, readings).sum(), x)[0][0, 1] < 0


@pytest.mark.slow
@pytest.mark.parametrize("name", LISTED)
def test_the_search_for_targets_reaches_them_with_findings(name):
    models = builders.twins(8, 24, 12, 2)
    seeds = builders.rows(12, 8) / 2
    settings = {"sections": 20, "buckets": 40, "neuron_threshold": 0.9}
    twin, subject = subject_of(models[0], seeds, builders.rows(400, 8, 2) * 0.8, **settings)
    options = {"criteria": name, "profile": "profile.npy", "constraints": {"noise": {"linf": 1}}, "steps": 30}
    run = dxonnx.fuzz(models, seeds, config={"coverage": settings}, coverage_steps=60, **options)
    aimed = [finding for finding in run.findings if finding.target and finding.target.model == subject.name]
    hits = [covered(name, twin, subject, [run.input(f)], [run.seed(f)]).covered[f.target.cell] for f in aimed]
    assert sum(hits) >= max(0.4 * len(aimed), 2)
    assert dxonnx.replay(run, models).reproduced == len(run.findings)
    entry = next(entry for entry in run.coverage if entry.criterion == name)
    assert sum(entry.uncovered.model_dump().values()) == entry.total - entry.covered


@pytest.mark.parametrize("strategy", ["boundary", "deepxplore", "dlfuzz"])
@pytest.mark.parametrize("name", CRITERIA)
def test_every_criterion_steers_every_gradient_strategy(name, strategy):
    models = [builders.dense(*builders.random_layers(8, 24, 12, 2, rng_seed=4, jitter=jitter)) for jitter in (0, 0.1)]
    np.save("profile.npy", builders.rows(400, 8, 2))
    options = {"criteria": name, "profile": "profile.npy", "strategy": strategy, "neuron_threshold": 0.9, "steps": 16}
    options |= {"coverage_steps": 0}
    guided, plain = (
        dxonnx.fuzz(
            models, builders.rows(24, 8), constraints={"noise": {"linf": 1}}, lambda2=weight, shrink=False, **options
        )
        for weight in (2.0, 0.0)
    )
    assert [entry.criterion for entry in guided.coverage[:2]] == ["nc", name]
    assert [f.distance for f in guided.findings] != [f.distance for f in plain.findings]


def test_the_coverage_command(cli, lenets, digit_folder, digits):
    job = ["coverage", lenets[2], "--seeds", digit_folder, "--criterion", "tknc", "--json"]
    result = cli(*job, "--select").json
    nc, tknc = result["coverage"]
    assert (nc["total"], tknc["criterion"]) == (268, "tknc")
    assert sum(len(each["neurons"]) for each in result["uncovered"]) == 268 - nc["covered"]
    chosen = [digit_folder / each["seed"] for each in result["selected"]]
    assert len(chosen) < 30
    assert [entry.covered for entry in dxonnx.coverage(lenets[2], chosen, criteria="tknc").coverage] == [
        nc["covered"],
        tknc["covered"],
    ]
    cli(*job, "--min-coverage", 0.99, code=1)
    assert "Never covered" in cli(*job[:-1], "--min-coverage", 0.01, "-v").out
    assert "too small" in cli(*job, "--criterion", "lsc", "--profile", digit_folder, code=2).err
    assert "run" in cli(*job, "--criterion", "ssc", code=2).err


def test_a_saved_profile_gives_the_same_figures(cli, lenets, digit_folder):
    job = [
        "coverage",
        lenets[0],
        "--seeds",
        dxonnx.sample_models.demo_seeds(),
        "--criterion",
        "kmnc",
        "--criterion",
        "nbc",
        "--json",
    ]
    first = cli(*job, "--profile", digit_folder, "--save-profile", "p.npz").json
    assert cli(*job, "--profile", "p.npz").json["coverage"] == first["coverage"]
    assert "no profile of lenet4" in cli("coverage", lenets[1], *job[2:], "--profile", "p.npz", code=2).err


def test_pair_criteria_take_a_run(cli, lenets, digit_run):
    entries = cli("coverage", lenets[0], "--seeds", digit_run.folder, "--criterion", "ssc", "--json").json["coverage"]
    assert entries[1]["covered_by_seeds"] == 0 < entries[1]["covered"] <= entries[1]["total"] == 4 * 12 + 12 * 10


def test_dead_neurons_are_listed():
    model = builders.dense((np.eye(3), [0, -99, 0]), (np.eye(3), [0, 0, 0]))
    assert dxonnx.coverage(model, builders.rows(20, 3)).uncovered[0].dead == [1]
