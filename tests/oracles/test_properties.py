"""Properties of one model: what counts as breaking one, and that such a finding is treated as any other."""

from pathlib import Path

import numpy as np
import pandas
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import dxonnx
from dxonnx.errors import ConfigError, RunError
from dxonnx.search.strategies import STRATEGIES
from tests.support import builders, judge, text_models

SEEDS = pandas.DataFrame({"age": np.arange(20, 60, 2), "income": np.linspace(1.5, 9.5, 20), "flag": [0, 1] * 10})


def line(age=0.0, income=0.0, flag=0.0, bias=0.0, path=None):
    return builders.dense(([[age], [income], [flag]], [bias]), path=path)


def dip(path=None):
    """Rises with age, but for a dip at 41."""
    hinges = ([[1, 1, 1, 1], [0] * 4, [0] * 4], [0, -40, -41, -42])
    return builders.dense(hinges, ([[1], [-4], [8], [-4]], [0]), path=path)


def fuzz(model, *properties, seeds=SEEDS, config=None, **options):
    return dxonnx.fuzz(model, seeds, config={"properties": properties, **(config or {})}, **options)


def broken(run, place=0):
    return sorted(finding.seed_index for finding in run.findings if finding.constraint_id == place)


def test_monotonic_finds_one_bad_value_however_few_the_steps():
    run = fuzz(dip(), {"monotonic": {"age": "increasing", "income": "increasing"}}, steps=1)
    # At 41 the value is 37, which is below that at 38 and at 40.
    assert [SEEDS.age[index] for index in broken(run)] == [38, 40] and not broken(run, 1)
    for finding in run.findings:
        assert (finding.kind, finding.property) == ("property", "monotonic (age increasing)")
        assert [(change.feature, change.after) for change in finding.changes] == [("age", 41)]
        assert finding.scores == (SEEDS.age[finding.seed_index], 37)
    assert [SEEDS.age[i] for i in broken(fuzz(dip(), {"monotonic": {"age": "increasing"}, "tolerance": 1}))] == [40]


def test_monotonic_is_broken_from_above_too():
    run = fuzz(line(income=-1), {"monotonic": {"income": "increasing"}}, {"monotonic": {"income": "decreasing"}})
    assert broken(run) == list(range(20)) and not broken(run, 1)


def test_invariant_is_of_the_class_or_with_a_tolerance_of_the_probability():
    model = builders.dense(([[0, 0], [0, 1], [0, 1]], [0, -5]), ending="Softmax")
    run = fuzz(model, {"invariant": "flag"}, {"invariant": "flag", "tolerance": 0.1}, {"invariant": "age"})
    low, high = (1 / (1 + np.exp(5 - SEEDS.income - flag)) for flag in (0, 1))
    assert broken(run) == np.flatnonzero((low < 0.5) & (high > 0.5)).tolist() != []
    assert broken(run, 1) == np.flatnonzero(high - low > 0.1).tolist() != broken(run)
    assert not broken(run, 2)
    cut = fuzz(
        model,
        {"invariant": "flag"},
        {"invariant": "flag", "tolerance": 0.1},
        config={"models": {"default": {"cutoff": 0.9}}},
    )
    assert broken(cut) == np.flatnonzero((low < 0.9) & (high > 0.9)).tolist() and broken(cut, 1) == broken(run, 1)


def test_an_invariant_value_may_not_move_at_all_and_needless_columns_go_back():
    run = fuzz(line(income=1, flag=0.001), {"invariant": ["age", "flag"]})
    assert len(run.findings) == 20
    assert {change.feature for finding in run.findings for change in finding.changes} == {"flag"}


def test_columns_that_matter_only_together_and_a_narrow_interval_of_a_tree():
    rng = np.random.default_rng(0)
    frame = pandas.DataFrame({"sex": rng.choice(["f", "m"], 4000), "amount": np.float32(rng.uniform(0, 1e5, 4000))})
    rare = frame[frame.sex == "f"].amount.idxmax()
    frame.loc[[rare - 1, rare, rare + 1]] = [["f", np.float32(value)] for value in (5e4 - 1, 5e4, 5e4 + 1)]
    frame.loc[0] = ["m", np.float32(5e4)]
    steps = make_column_transformer((OneHotEncoder(), ["sex"]), (StandardScaler(), ["amount"]))
    fitted = make_pipeline(steps, DecisionTreeRegressor()).fit(frame, frame.index == rare)
    seeds = frame[1:11]
    run = fuzz(to_onnx(fitted, frame[:1]), {"invariant": ["sex", "amount"]}, {"invariant": "amount"}, seeds=seeds)
    assert broken(run) == list(range(10)) and broken(run, 1) == np.flatnonzero(seeds.sex == "f").tolist() != broken(run)


def test_the_rules_say_what_is_valid_but_not_what_may_change():
    rules = [{"match": "*", "may": "stay"}, {"match": "age", "max": 40, "within": 1}]
    config = {"constraints": [{"features": {"rules": rules}}]}
    young = SEEDS[SEEDS.age <= 40]
    assert not fuzz(dip(), {"monotonic": {"age": "increasing"}}, seeds=young, config=config).findings
    rules[1]["max"] = 41
    assert len(fuzz(dip(), {"monotonic": {"age": "increasing"}}, seeds=young, config=config).findings) == 2


def test_a_one_hot_group_changes_as_one():
    seeds = pandas.DataFrame({"sex_f": [0, 1, 1], "sex_m": [1, 0, 0], "age": [30, 40, 50]})
    config = {"constraints": [{"features": {"one_hot": ["sex_*"]}}]}
    assert not fuzz(line(1, 1, 1), {"invariant": "sex_*"}, seeds=seeds, config=config).findings
    assert len(fuzz(line(1, 2, 1), {"invariant": "sex_*"}, seeds=seeds, config=config).findings) == 3
    with pytest.raises(ConfigError, match="'sex_f' can't change"):
        fuzz(line(1, 2, 1), {"invariant": "sex_f"}, seeds=seeds, config=config)


@pytest.mark.parametrize("strategy", sorted(set(STRATEGIES) - {"random"}))
def test_bounds_are_searched_under_the_constraints(strategy):
    model, seeds = builders.dense((np.ones((30, 1)), [0])), builders.rows(12, 30) / 30
    options = {"seeds": seeds, "constraints": {"noise": {"linf": 0.1}}, "strategy": strategy, "steps": 40}
    limits = [{"bounds": {"max": 2}}, {"bounds": {"min": -2, "max": 9}}, {"bounds": {"min": -9, "max": 9}}]
    run = fuzz(model, *limits, **options)
    assert [len(broken(run, place)) for place in range(3)] == [12, 12, 0]
    for finding in run.findings:
        assert run.input(finding).sum() * (-1) ** finding.constraint_id > 2
    assert dxonnx.replay(run, [model]).reproduced == 24


def test_bounds_on_a_class_of_images_and_of_texts(lenets, digits):
    run = fuzz(
        lenets[0], {"bounds": {"max": 0.5}, "of": 3}, seeds=digits[0][:10], constraints="noise", steps=40, out="run"
    )
    assert [f.seed_index for f in run.findings if f.origin == "seed"] == [3]
    for line in judge.findings("run"):
        assert judge.scorer(lenets[0])(judge.read("run", line["file"]))[3] == pytest.approx(line["scores"][1], abs=1e-5)
    text_models.tokenizer("bert/tokenizer.json")
    text_models.reader("bert/model.onnx", text_models.table(2, 0), "logits")
    Path("texts.txt").write_text("\n".join(text_models.TEXTS), "utf-8")
    run = fuzz("bert/model.onnx", {"bounds": {"max": 0.5}}, seeds="texts.txt", constraints="typos", steps=20)
    assert {f.origin for f in run.findings} == {"seed", "generated"} and all(f.scores[1] > 0.5 for f in run.findings)


def test_a_seed_outside_the_bounds_fails_the_gate_and_is_still_tested_on_the_rest():
    config = {"constraints": [{"features": {"rules": [{"match": "age", "may": "stay"}]}}]}
    model = line(age=1, flag=0.1, path="model.onnx")
    run = fuzz(model, {"bounds": {"max": 55}}, {"invariant": "flag"}, config=config, out="run")
    assert [(f.seed_index, f.origin) for f in run.findings if f.constraint_id == 0] == [(18, "seed"), (19, "seed")]
    assert len(broken(run, 1)) == 20 and dxonnx.replay("run").reproduced == 22
    gated = fuzz(model, {"bounds": {"max": 55}}, config=config, max_rate=0)
    assert (gated.outcome, gated.finding_rate) == ("failed", 0.1)


def test_each_output_has_to_be_invariant():
    nodes = [builders.node("MatMul", ["x", weights], [name]) for weights, name in (("a", "price"), ("b", "amount"))]
    weights = {"a": np.float32([[1], [1], [0]]), "b": np.float32([[1], [0], [1]])}
    outputs = [builders.port(name, ["N", 1]) for name in ("price", "amount")]
    model = builders.model(nodes, [builders.port("x", ["N", 3])], outputs, weights)
    run = fuzz(model, {"invariant": "flag"}, {"monotonic": {"income": "decreasing"}, "output": "price"})
    assert {(f.property, f.output) for f in run.findings} == {
        ("invariant (flag, output amount)", "amount"),
        ("monotonic (income decreasing, output price)", "price"),
    }
    assert dxonnx.replay(run, [model]).reproduced == 40
    with pytest.raises(ConfigError, match="Name one as `output`"):
        fuzz(model, {"bounds": {"min": 0}})


def test_a_finding_is_saved_reported_gated_and_replayed(cli):
    SEEDS.to_csv("seeds.csv", index=False)
    Path("config.yaml").write_text("properties:\n  - monotonic: {age: increasing}\n  - invariant: [flag]\n")
    dip("old.onnx"), line(age=1, path="new.onnx")
    arguments = ("--seeds", "seeds.csv", "--config", "config.yaml", "--max-rate", 0)
    result = cli("fuzz", "old.onnx", *arguments, "--out", "run", "--junit", "junit.xml", code=1)
    assert "broke a property on 2 of 20 seeds" in result.out and "age increasing" in Path("run/summary.md").read_text()
    assert "score 40 becomes 37" in Path("run/report.html").read_text() and "monotonic" in Path("junit.xml").read_text()
    cli("replay", "run", "--expect", "reproduced")
    cli("replay", "run", "new.onnx", "--expect", "fixed")
    assert "The properties held" in cli("fuzz", "new.onnx", *arguments, "--baseline", "run").out
    with pytest.raises(RunError, match="other properties"):
        fuzz("new.onnx", {"invariant": "flag"}, seeds="seeds.csv", baseline="run")
    file = Path("run", judge.findings("run")[0]["file"])
    pandas.read_csv(file).assign(income=3).to_csv(file, index=False)
    assert dxonnx.replay("run").invalid == 1


def test_shards_workers_and_a_resumed_run_give_what_a_whole_run_does():
    arguments = (dip("model.onnx"), {"monotonic": {"age": "increasing"}}, {"bounds": {"max": 55}})
    whole = fuzz(*arguments, steps=20)
    merged = dxonnx.merge([fuzz(*arguments, steps=20, shard=(n, 2), out=f"part{n}") for n in (1, 2)], out="all")
    cut = fuzz(*arguments, steps=20, max_time=1e-9, out="cut")
    resumed = fuzz(*arguments, steps=20, out="cut", resume=True)
    again = dxonnx.fuzz("model.onnx", SEEDS, config=whole.info.config)
    assert cut.info.cut_short and len(whole.findings) > 4
    assert fuzz(*arguments, steps=20, jobs=2).info.totals == whole.info.totals
    assert merged.info.totals == resumed.info.totals == again.info.totals == whole.info.totals


def test_seeds_with_a_missing_value_are_named_and_not_counted():
    x = np.float32(SEEDS)
    model = to_onnx(DecisionTreeRegressor().fit(x, x[:, 0]), x[:1])
    run = fuzz(model, {"monotonic": {"age": "increasing"}}, seeds=SEEDS.assign(age=SEEDS.age.where(SEEDS.age > 24)))
    assert run.info.totals.searched_seeds == 17 and "for a missing value: 3 seeds" in str(run.info.warnings)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"invariant": "agee"}, {}, "takes no column 'agee'.\nDid you mean 'age'"),
        ({"monotonic": {"age": "up"}}, {}, "expected 'increasing' or 'decreasing'"),
        ({"monotonic": {"*": "increasing"}}, {}, "matches 3 columns"),
        ({"invariant": "age", "bounds": {"min": 0}}, {}, "has both invariant and bounds"),
        ({"tolerance": 1}, {}, "and this has none"),
        ({"bounds": {"min": 2, "max": 1}}, {}, "min 2 is above max 1"),
        ({"bounds": {"min": 0}, "of": "cat"}, {}, "no class or value 'cat'"),
        ({"bounds": {"min": 0}, "output": "y"}, {}, "has no output 'y'"),
        ({"invariant": ["age", "income"]}, {"seeds": SEEDS.assign(age=30)}, "'age' can't change"),
        ({"invariant": "age"}, {"until_coverage": 0.9}, "--until-coverage doesn't go with"),
    ],
)
def test_what_cannot_be_tested_is_refused(given, options, message):
    with pytest.raises(ConfigError, match=message):
        fuzz(line(1, 1, 1), given, **options)


def test_several_models_several_classes_and_images_are_refused(lenets, digits):
    with pytest.raises(ConfigError, match="are of one model"):
        fuzz([dip(), line()], {"invariant": "age"})
    with pytest.raises(ConfigError, match="Name one as `of`: 0, 1, 2"):
        fuzz(builders.dense((np.eye(3), [0] * 3), ending="Softmax"), {"monotonic": {"age": "increasing"}})
    with pytest.raises(ConfigError, match="a table's columns, and the seeds are images"):
        fuzz(lenets[0], {"invariant": "age"}, seeds=digits[0])
