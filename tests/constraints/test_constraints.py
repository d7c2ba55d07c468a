"""One contract for every constraint: whatever it does passes its own check, and reads back equal from a file."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

import dxonnx
from dxonnx.config import load_config
from dxonnx.config.condition_specs import CONDITION_SPECS
from dxonnx.config.kinds import SPECS
from dxonnx.constraints import CONSTRAINTS, build_constraint
from dxonnx.constraints.base import GradientStep, working_dtype
from dxonnx.errors import ConfigError
from dxonnx.events import ignore
from dxonnx.inputs import saving
from dxonnx.inputs.base import ReadOptions
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.tables.cells import table_seeds
from dxonnx.inputs.tables.columns import assign_roles
from dxonnx.inputs.tables.grid import Grid, text_column
from dxonnx.streams import Streams
from tests.support import builders, judge


def takes(kind, name):
    return name in (CONSTRAINTS[kind].input_types or [name])


IMAGE_ENTRIES = [
    *({kind: {}} for kind in CONSTRAINTS if takes(kind, "image")),
    {"noise": {"l2": 0.9}},
    {"noise": {"region": [2, 3, 5, 4]}},
    {"lighting": {"region": [0, 0, 6, 6]}},
    {"occlusion": {"size": [3, 5], "at": [1, 2]}},
    {"dirt": {"size": 2, "count": 3, "region": [4, 4, 8, 8]}},
    {"chain": ["lighting", "noise"]},
    {"chain": ["rotation", "contrast", "occlusion"]},
    {"rain": {"max": 5, "region": [0, 0, 6, 14]}},
    {"chain": ["low_resolution", "snow", "jpeg"]},
    {"chain": ["perspective", "lighting", "noise"]},
]


def build(entry, seeds):
    constraint = build_constraint(load_config({"constraints": [entry]}).constraints[0], seeds.form)
    return constraint, constraint.review(seeds, ignore)


def walk(constraint, seeds, rng_seed):
    """Every input on a random walk through all the kinds of move, each with its seed and its witness."""
    rng, count = torch.Generator().manual_seed(rng_seed), len(seeds)
    x = torch.from_numpy(seeds.take(np.arange(count))).to(working_dtype(seeds.form))
    moves, streams = constraint.start(x), Streams(torch.arange(count) + 100 * rng_seed)
    assert torch.equal(constraint.apply(x, moves).nan_to_num(), x.nan_to_num())
    for turn in range(9):
        size = torch.rand(count, generator=rng)
        gradient = torch.randn(x.shape, generator=rng).to(x)
        pull = GradientStep(
            gradient, 2 * size, torch.full((count,), turn == 0), turn % 2 == 1, size, 3.0 if turn == 2 else None
        )
        if turn in (3, 8):
            moves = constraint.between(x, constraint.start(x), moves, size, streams)
        elif turn in (4, 6):
            moves = constraint.sample(x, streams) if turn == 4 else constraint.mutate(x, moves, size, streams)
        else:
            moves = constraint.step(x, moves, pull, streams)
        inputs = constraint.apply(x, moves).numpy().astype(seeds.form.dtype)
        for row, seed in enumerate(seeds.take(np.arange(count))):
            yield row, seed, inputs[row], constraint.witness(seed, moves[row].numpy())


def assert_contract(constraint, seeds, rng_seed):
    changed = 0
    for row, seed, found, witness in walk(constraint, seeds, rng_seed):
        assert constraint.check(seed, found, witness) is None
        extras = {name: values[row] for name, values in seeds.extras.items()}
        np.testing.assert_array_equal(saving.decode(saving.encode(found, seeds.form, extras), seeds.form)[0], found)
        changed += not np.array_equal(found, seed, equal_nan=True)
    return changed


def images(kind="uint8", rng_seed=0):
    pixels = np.random.default_rng(rng_seed).integers(0, 256, (3, 12, 14, 3))
    values = {"uint8": np.uint8(pixels), "levels": np.float32(pixels / 255), "real": np.float32((pixels + 0.3) / 256)}
    return SeedReader(requirements=InputRequirements(channels=3)).read(values[kind])


@pytest.mark.parametrize("kind", ["uint8", "levels", "real"])
@pytest.mark.parametrize("entry", IMAGE_ENTRIES, ids=str)
def test_image_moves_keep_the_contract(entry, kind):
    if "l2" in entry.get("noise", {}) and kind == "uint8":
        entry = {"noise": {"l2": 60}}
    for rng_seed in range(2):
        seeds = images(kind, rng_seed)
        assert assert_contract(build(entry, seeds)[0], seeds, rng_seed) > 8


@pytest.mark.parametrize("entry", IMAGE_ENTRIES, ids=str)
def test_an_image_check_can_fail(entry):
    seeds = images("levels")
    constraint, _ = build(entry, seeds)
    for _, seed, found, witness in walk(constraint, seeds, 0):
        found[[0, -1], [0, -1]] = seed[[0, -1], [0, -1]] < 0.5
        assert constraint.check(seed, found, witness)


def test_a_mask_and_a_chain_hold_in_a_real_search(lenets, digits):
    mask = np.zeros((28, 28), np.uint8)
    mask[:, :16] = 255
    Image.fromarray(mask).save("mask.png")
    Path("c.yaml").write_text("constraints: [{chain: [{lighting: {max: 30}}, {noise: {linf: 40, mask: mask.png}}]}]")
    run = dxonnx.fuzz(lenets, digits, config="c.yaml", steps=30, out="run")
    assert len(judge.findings("run", "generated")) > 10
    for line in judge.findings("run", "generated"):
        found, shift = judge.read("run", line["file"]), line["move"]["links"][0]["shift"]
        change = found - np.clip(digits[0][line["seed_index"]].astype(int) + shift, 0, 255)
        assert abs(shift) <= 30 and np.abs(change).max() <= 40 and not change[:, 16:].any()
    assert dxonnx.replay(run).fixed == 0


RULE = st.fixed_dictionaries(
    {"match": st.sampled_from(["*", "real*", "whole*", "flag*", "real_a", "whole_b", "stamp", ["flag_a", "real_b"]])},
    optional={
        "type": st.sampled_from(["real", "integer", "binary", "categorical"]),
        "may": st.sampled_from(["stay", "increase", "decrease", "change"]),
        "min": st.sampled_from([-5, 0, 0.5, 2]),
        "max": st.sampled_from([2, 3.5, 24.0, 1e6]),
        "within": st.sampled_from([0.3, 1, 2.5, "10%", "200%"]),
    },
)
RELATIONS = [
    "whole_a <= whole_b",
    "total == whole_a + whole_b",
    "real_a * 2 < real_b + 40 and abs(real_a) <= 30",
    "flag_a == 0 or whole_a >= 1",
    "town != 'b' or whole_b / 2 >= 1",
]


def table(rng_seed):
    rng = np.random.default_rng(rng_seed)
    low, extra, colour = rng.integers(1, 6, 5), rng.integers(1, 9, 5), np.eye(3, dtype=int)[rng.integers(3, size=5)]
    columns = {
        "real_a": rng.normal(size=5) * 5,
        "real_b": rng.random(5) / 3,
        "gappy": ["", 1.5, 2, "", -1],
        "whole_a": low,
        "whole_b": low + extra,
        "total": 2 * low + extra,
        "stamp": 1_700_000_000_123 + extra,
        "flag_a": [0, 1, 0, 1, 1],
        "flag_b": rng.integers(2, size=5),
        "town": rng.permutation(["a", "b", "=c, d", "a", "é"]),
    } | {f"colour_{name}": own for name, own in zip("rgb", colour.T, strict=True)}
    grid = Grid("t", list(columns), [text_column(list(map(str, cells))) for cells in columns.values()])
    options = ReadOptions(requirements=InputRequirements(text_features={"town": ()}, takes_missing=True))
    return table_seeds(grid, assign_roles(grid, options.settings, options.requirements, options.on_event), options)


@settings(max_examples=150)
@given(
    st.lists(RULE, max_size=4),
    st.sampled_from([None, 1, 2, 5]),
    st.booleans(),
    st.lists(st.sampled_from(RELATIONS), max_size=3, unique=True),
    st.integers(0, 1000),
)
def test_feature_moves_keep_the_contract(rules, most, one_hot, relations, rng_seed):
    seeds = table(rng_seed)
    entry = {"rules": rules, "max_changed": most, "one_hot": ["colour_*"] * one_hot, "relations": relations}
    try:
        constraint, unfit = build({"features": entry}, seeds)
    except ConfigError:
        assume(False)
    assert unfit is None or not len(unfit)
    assert_contract(constraint, seeds, rng_seed)


@given(st.sampled_from(["increase", "decrease", "change"]), st.sampled_from([None, 1, 3, 12]), st.integers(0, 99))
def test_flags_keep_the_contract(may, most, rng_seed):
    seeds = SeedReader().read(np.random.default_rng(rng_seed).integers(2, size=(4, 30)))
    rules = [{"match": "*", "may": may}, {"match": "1*", "may": "stay"}]
    assert assert_contract(build({"features": {"rules": rules, "max_changed": most}}, seeds)[0], seeds, rng_seed)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"whole_b": -1}, "may not decrease"),
        ({"whole_b": 0.5}, "type"),
        ({"whole_b": 3}, "more than 2"),
        ({"real_b": 5}, "bounds"),
        ({"stamp": 1}, "may not"),
        ({"whole_b": 1}, "relation"),
        ({"colour_r": None}, "one-hot"),
        ({"real_a": 1e-3, "real_b": 1e-9, "flag_a": None, "whole_b": 1}, "4 features"),
    ],
)
def test_the_feature_check_names_what_is_broken(change, fault):
    seeds = table(0)
    rules = [{"match": "whole_b", "may": "increase", "within": 2}, {"match": "stamp", "may": "stay"}]
    entry = {"rules": rules, "max_changed": 3, "one_hot": ["colour_*"], "relations": RELATIONS[1:2]}
    seed, found = seeds.values[0], seeds.values[0].copy()
    for name, amount in change.items():
        place = seeds.form.features.names.index(name)
        found[place] = 1 - seed[place] if amount is None else seed[place] + amount
    assert fault in build({"features": entry}, seeds)[0].check(seed, found, {})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"rules": [{"match": "hwole_a", "may": "stay"}]}, "'hwole_a' matches no feature.*\n.*'whole_a'"),
        ({"rules": [{"match": "*", "may": "stay"}]}, "allow no change"),
        ({"relations": ["whole_a <= whol_b"]}, "Did you mean 'whole_b'"),
        ({"relations": ["__import__('os').system('x') == 0"]}, "no feature '__import__'"),
        ({"relations": ["(" * 500 + "total" + ")" * 500 + "> 0"]}, "limit of 50 levels"),
        ({"relations": ["total + " * 900 + "1 > 0"]}, "limit of 4,000 characters"),
    ],
)
def test_rules_that_make_no_sense_are_named(entry, message):
    with pytest.raises(ConfigError, match=message):
        build({"features": entry}, table(0))


WORDS = "whole_a real_b town `total` 'a' 2 0 .5 1e400 + - * / ( ) ( ) , < <= == != and or not abs min max ` $".split()


@pytest.mark.slow
@settings(max_examples=600)
@given(st.lists(st.sampled_from(WORDS), max_size=9).map(" ".join) | st.text(max_size=12))
def test_any_text_is_a_relation_or_gets_a_clear_error(text):
    seeds = table(0)
    try:
        constraint, _ = build({"features": {"relations": [f"{text} >= 1"]}}, seeds)
    except ConfigError as error:
        assert "relation" in error.problem
    else:
        assert all(constraint.sample(torch.from_numpy(seeds.values), Streams(torch.arange(5))).shape)


def test_a_search_keeps_to_relations_and_names_the_seeds_that_break_them():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 9, (2, 60))
    rows = np.column_stack([a, b, a + b + (np.arange(60) == 7), np.eye(3, dtype=int)[rng.integers(3, size=60)]])
    np.savetxt("t.csv", rows, "%d", ",", header="a,b,total,c_x,c_y,c_z", comments="")
    entry = {
        "features": {
            "rules": [{"match": ["a", "b", "total"], "within": 3}],
            "one_hot": ["c_*"],
            "relations": ["total == a + b"],
        }
    }
    models = [
        builders.dense(*builders.random_layers(6, 12, 3, rng_seed=3, jitter=j), path=f"{j}.onnx") for j in (0, 0.15)
    ]
    run = dxonnx.fuzz(models, "t.csv", constraints=entry, steps=100, out="run")
    assert any("total == a + b" in text and "row 9" in text for text in run.info.warnings)
    grid = [[x, y, x + y, *colour] for x in range(12) for y in range(12) for colour in np.eye(3)]
    splits = np.array([row for row in grid if judge.split([judge.scorer(model, np.asarray)(row) for model in models])])
    searched = [index for index, record in run.logs.seeds.items() if record.status == "agreed" and index != 7]
    reachable = sum((np.abs(splits - rows[index]).max(axis=1) <= 3).any() for index in searched)
    assert len(judge.findings("run", "generated")) >= 0.9 * reachable > 0
    for line in judge.findings("run", "generated"):
        row = {name: int(cell) for name, cell in judge.read_row("run", line["file"]).items()}
        assert row["total"] == row["a"] + row["b"] and sorted(list(row.values())[3:]) == [0, 0, 1]
        assert judge.split([judge.scorer(model, np.asarray)(list(row.values())) for model in models])


class Bands(dxonnx.Parametric):
    """Lights each of seven bands of a digit on its own: 201 ** 7 moves."""

    kind = "bands"
    names = tuple("abcdefg")
    Settings = dxonnx.ImageSpec

    def __init__(self, form, settings):
        super().__init__(form, settings, 100, 100)

    def describe(self):
        return "7 bands"

    def draw(self, seeds, amounts):
        return seeds + amounts.repeat_interleave(4, dim=1)[:, :, None, None]

    def redraw(self, seed, witness):
        return seed + np.repeat([witness[name] for name in self.names], 4)[:, None, None]


def test_a_huge_grid_is_searched_without_being_listed(monkeypatch, lenets, digits):
    for table_of in (CONSTRAINTS, SPECS):
        monkeypatch.setitem(table_of, "bands", None)
    dxonnx.register_constraint(Bands)
    run = dxonnx.fuzz(lenets, digits[0][:10], constraints="bands", steps=30)
    assert run.info.totals.findings > 0
    assert dxonnx.replay(run, expect="reproduced").passed


@pytest.mark.parametrize("most", [2, 256])
def test_a_small_grid_is_listed_whole(most):
    moves = build({"shift": {"max": most}}, images())[0].listing()
    assert len(moves.unique(dim=0)) == len(moves) == (2 * most + 1) ** 2


@pytest.mark.parametrize(
    "kind",
    [
        *(
            kind
            for kind in CONSTRAINTS
            if kind not in (*CONDITION_SPECS, "brightness", "snr", "gain", "time_shift", "dropouts")
        ),
        "chain",
    ],
)
def test_a_built_in_kind_cannot_be_replaced(kind):
    with pytest.raises(ConfigError, match="built-in"):
        dxonnx.register_constraint(type("Mine", (Bands,), {"kind": kind}))
