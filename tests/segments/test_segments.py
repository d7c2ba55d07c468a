"""Where in a table the models disagree, and which features the findings change."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dxonnx
from dxonnx.errors import RunError
from dxonnx.inputs.tables.features import observe
from dxonnx.reports.segments import in_words
from dxonnx.segments.breakdown import SeedTable
from dxonnx.segments.tree import Rows, confirmed_leaves
from tests.support import builders

TOWNS = ("", "Bonn", "Gera", "Jena", "Ulm")


def table_of(values, names, categories=None):
    features = observe(values, names, categories)
    return SeedTable(features, np.arange(len(names)), np.arange(len(values)), values)


def worded(table, hits):
    segments = table.break_down(table.indexes, hits).segments
    return [" and ".join(map(in_words, each.conditions)) for each in segments]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def loans(rng):
    count = 1200
    columns = [rng.integers(5, size=count), rng.integers(18, 70, count), rng.random(count), rng.integers(2, size=count)]
    values = np.stack(columns, axis=1)
    values[rng.random(count) < 0.2, 2] = np.nan
    return table_of(values, ["town", "age", "rate", "owner"], {0: TOWNS})


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda town, age, rate, owner: (town == 2) & (age > 40), "town is Gera and age > 40"),
        (lambda town, age, rate, owner: town < 2, "town is one of (missing, Bonn)"),
        (lambda town, age, rate, owner: town != 4, "town is not Ulm"),
        (lambda town, age, rate, owner: (age > 30) & (age <= 45), "30 < age <= 45"),
        (lambda town, age, rate, owner: np.isnan(rate), "rate is missing"),
        (lambda town, age, rate, owner: ~np.isnan(rate), "rate is not missing"),
        (lambda town, age, rate, owner: ~(rate > 0.5), "(rate <= 0.5 or missing)"),
        (lambda town, age, rate, owner: owner == 1, "owner is 1"),
    ],
)
def test_a_planted_group_is_named_first(loans, rule, words):
    assert worded(loans, rule(*loans.values.T))[0] == words


def test_a_split_on_noise_is_left_out_below_a_real_one(loans, rng):
    hits = rng.random(1200) < np.where(loans.values[:, 3], 0.5, 0.1)
    assert worded(loans, hits) == ["owner is 1", "owner is 0"]


@pytest.mark.parametrize("repeats", [1, 10])
def test_noise_gives_no_segments(rng, repeats):
    """A row that is repeated must not confirm itself. About 1 in 100 may be reported."""
    table = table_of(np.repeat(rng.random((200, 8)), repeats, axis=0), list("abcdefgh"))
    draws = (np.repeat(rng.random(200) < 0.3, repeats) for _ in range(100))
    assert sum(bool(worded(table, hits)) for hits in draws) <= 3


def test_only_the_held_out_rows_confirm_and_count():
    values = np.arange(100.0)[:, None]
    growing = Rows(values, values[:, 0] >= 50)
    leaves = confirmed_leaves(growing, Rows(values[10:], values[10:, 0] >= 70), ())
    assert [(leaf.hits, leaf.rows) for leaf in leaves] == [(0, 40), (30, 50)]
    for contrary in (values[:, 0] % 2 == 0, values[:, 0] < 50):
        assert len(confirmed_leaves(growing, Rows(values, contrary), ())) == 1


@pytest.fixture
def pair(rng):
    """The first model says 1 above a rate of 0.5, and the second above 0.8. A column's name is markup."""
    seeds = pd.DataFrame(rng.integers(100, size=(240, 3)) / [100, 1, 1], columns=["<b>rate|", "age", "term"])
    seeds.to_csv("t.csv", index=False)
    weights = [[0, 20], [0, 0], [0, 0]]
    return [builders.dense((weights, [0, -20 * cut]), path=f"{cut}.onnx") for cut in (0.495, 0.795)]


def test_diff_shows_where_a_copy_disagrees(pair):
    result = dxonnx.diff(pair, "t.csv", out="out")
    breakdown = result.copies[0].segments
    first, *others = breakdown.segments
    assert (first.conditions[0].above, first.conditions[0].at_most) == pytest.approx((0.495, 0.795), abs=0.02)
    assert first.rate > 0.9 and sum(each.count for each in others) <= 2
    assert sum(each.rows for each in breakdown.segments) == breakdown.counted_on == 120
    assert f"{first.count} of {first.rows}" in Path("out/summary.md").read_text()
    page = Path("out/report.html").read_text()
    assert "&lt;b&gt;rate| &lt;=" in page and "<b>rate" not in page
    assert dxonnx.diff([pair[0], pair[0]], "t.csv").copies[0].segments is None


def test_fuzz_and_merge_show_the_same_segments_and_the_changed_features(pair):
    rules = {"rules": [{"match": "*", "may": "stay"}, {"match": "*rate*", "may": "increase", "within": 0.2}]}
    options = {"constraints": {"features": rules}, "steps": 10}
    run = dxonnx.fuzz(pair, "t.csv", out="run", **options)
    near = run.info.finding_segments.segments[0]
    assert (near.conditions[0].above, near.conditions[0].at_most) == pytest.approx((0.295, 0.6), abs=0.15)
    (changed,) = run.info.totals.changed_features
    assert (changed.feature, changed.down) == ("<b>rate|", 0)
    assert changed.findings == changed.alone == changed.up == run.info.totals.findings
    for name in ("summary.md", "report.html"):
        text = Path("run", name).read_text()
        assert all(part in text for part in ("disagree untouched", "gives a finding", "Feature changed"))
    shards = [dxonnx.fuzz(pair, "t.csv", out=f"shard{i}", shard=(i, 2), **options) for i in (1, 2)]
    merged = dxonnx.merge(shards).info
    assert (merged.seed_segments, merged.finding_segments) == (run.info.seed_segments, run.info.finding_segments)
    Path("shard2/state/rows.npz").write_bytes(Path("shard1/state/rows.npz").read_bytes())
    with pytest.raises(RunError, match=r"rows\.npz is damaged"):
        dxonnx.merge(shards)
