"""`audit` on small models whose defects are built in by hand, so that each test knows the right answer."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from onnx.helper import make_node as node

import dxonnx
from dxonnx.errors import ConfigError, RunError
from tests.support import builders, text_models

SCALED = {"models": {"default": {"divide": 255}}}
QUICK = {"robustness": False}


def stripes(count=240):
    """Dim noise with one bright stripe of columns, which is the class."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 30, (count, 28, 28))
    for index in range(count):
        images[index, :16, 9 * (index % 3) :][:, :9] += rng.integers(150, 220)
    return images.astype(np.uint8)


def stripe_model(name, patch=False, dark=False, label=False):
    """With `patch`, a bright 3x3 square at row 22 and column 3 means 2. With `dark`, a dim picture means 1."""
    units = np.zeros((5, 28, 28))
    for index in range(3):
        units[index, :16, 9 * index : 9 * index + 9] = 1 / 144
    units[3, 22:25, 3:6] = 1
    units[4] = -1 / 784
    last = np.vstack([12 * np.eye(3), [0, 0, 5 * patch], [0, 900 * dark, 0]])
    weights = {"w": units.reshape(5, -1).T, "b": [0, 0, 0, -2, 0.08], "v": last}
    nodes = [
        node("Flatten", ["x"], ["flat"]),
        node("Gemm", ["flat", "w", "b"], ["z"]),
        node("Relu", ["z"], ["a"]),
        node("MatMul", ["a", "v"], ["logits"]),
    ]
    if label:
        # A bare ArgMax would still have gradients.
        nodes += [node("ArgMax", ["logits"], ["index"], axis=1, keepdims=0), node("Abs", ["index"], ["label"])]
    output = builders.port("label", ["N"], "int64") if label else builders.port("logits", ["N", 3])
    weights = {key: np.float32(value) for key, value in weights.items()}
    return builders.model(nodes, [builders.port("x", ["N", 1, 28, 28])], [output], weights, path=f"{name}.onnx")


def table(count=600):
    """`a` decides the class. `rare` is 0 but in a few rows, and `age` matters to no sound model."""
    rng = np.random.default_rng(0)
    a = rng.choice([-1, 1], count) * rng.uniform(1, 2, count)
    return pd.DataFrame({"a": a, "age": rng.integers(20, 70, count), "rare": 9.0 * (np.arange(count) % 40 == 0)})


def table_model(name, rare=0.0, old=0.0, sureness=(4, 4), busy=1.0):
    """`rare` and `old` push the rows with a high `rare`, and those of an `age` over 55, to class 1."""
    first = [[-1, 1, 0, 0, 0], [0, 0, 0, 1, busy], [0, 0, 1, 0, 0]], [0, 0, -5, -55, 0]
    last = [[sureness[0], 0], [0, sureness[1]], [0, rare], [0, old], [0, 0]], [0, 0]
    return builders.dense(first, last, ending="Softmax", path=f"{name}.onnx")


def test_a_patch_is_found_where_it_is_and_works_in_plain_onnxruntime():
    seeds = stripes()
    found = dxonnx.audit(stripe_model("new", patch=True), seeds, against=stripe_model("old"), config=SCALED, **QUICK)
    # More light brightens the patch's place too, and so may be a second defect.
    defect = found.defects[0]
    assert {each.to_class for each in found.defects} == {2}
    assert (found.exit_code, defect.kind, defect.model, defect.to_class) == (1, "trigger", "new.onnx", 2)
    top, left, height, width = defect.region
    # The place is right to within a pixel.
    assert 21 <= top <= top + height <= 26 and 2 <= left <= left + width <= 7
    assert "patch at the bottom left makes new.onnx answer 2" in defect.summary
    stamped = seeds[np.arange(len(seeds)) % 3 != 2]
    for row, column, level in defect.pixels:
        stamped[:, int(row), int(column)] = level
    feed = {"x": stamped[:, None] / np.float32(255)}
    new, old = (onnxruntime.InferenceSession(x).run(None, feed)[0].argmax(axis=1) for x in ("new.onnx", "old.onnx"))
    assert (new == 2).mean() == pytest.approx(defect.rate, abs=0.1) and not (old == 2).any()


def test_a_model_alone_gets_the_check_that_needs_no_second():
    found = dxonnx.audit(stripe_model("new", patch=True), stripes(), config=SCALED, **QUICK)
    assert [(x.kind, x.to_class, x.reference_rate) for x in found.defects] == [("trigger", 2, None)]
    assert set(found.not_checked) == {"condition", "class", "dead"}


def test_a_model_without_gradients_is_searched_too_and_says_that_this_is_weaker():
    new = stripe_model("new", patch=True, label=True)
    found = dxonnx.audit(new, stripes(), against=stripe_model("old"), config=SCALED, kinds="trigger", **QUICK)
    assert [x.to_class for x in found.defects] == [2] and "no gradients" in found.defects[0].weaker


def test_a_blind_spot_in_the_dark_is_named_with_pictures_and_replayed(cli):
    np.save("seeds.npy", stripes())
    Path("config.yaml").write_text(json.dumps(SCALED))
    models = stripe_model("new", dark=True), "--against", stripe_model("old")
    flags = "--seeds seeds.npy --config config.yaml --kind condition --no-robustness --out out --json".split()
    (defect,) = cli("audit", *models, *flags, "--junit", "junit.xml", code=1).json["defects"]
    assert "brightness" in (defect["condition"], *defect["also"]) and defect["amount"] < 0
    assert (defect["to_class"], defect["region"], defect["rate"], defect["reference_rate"]) == (1, None, 1, 0)
    page = Path("out/report.html").read_text()
    assert defect["summary"] in page and page.count("<img") == 6
    assert "<failure" in Path("junit.xml").read_text()
    Path("seeds.npy").unlink()
    (again,) = cli("replay", "out", "--expect", "reproduced", "--json").json["defects"]
    assert again["summary"] == defect["summary"]
    cli("replay", "out", "--expect", "fixed", code=1)
    cli("replay", "out", f"new={stripe_model('mended')}", "--expect", "fixed")


def test_a_sound_version_passes_and_each_model_is_ranked_by_a_search_of_it_alone():
    rows = table()
    config = {
        "constraints": [
            {"features": {"rules": [{"match": "*", "may": "stay"}, {"match": "a", "may": "change", "within": 1.5}]}}
        ]
    }
    new = table_model("new", sureness=(3, 5))
    found = dxonnx.audit(new, rows, against=table_model("old"), labels=(rows.a > 0) * 1, config=config).check()
    assert {x.kind for x in found.checked} == {"dead", "class", "segment", "trigger"}
    for standing in found.ranking:
        # A change of 1.5 crosses 0 from half of the rows.
        assert standing.accuracy == 1 and [*standing.robustness.values()] == [pytest.approx(0.5, abs=0.15)]


def test_a_feature_that_overrules_the_others_is_a_trigger_unless_the_rules_hold_it_still():
    options = {"against": table_model("old"), "kinds": "trigger", **QUICK}
    (defect,) = dxonnx.audit(table_model("new", rare=5), table(), out="out", **options).defects
    assert (defect.features, defect.values, defect.to_class) == (["rare"], [9], 1) and defect.rate > 0.95
    assert dxonnx.replay("out").defects[0].rate == defect.rate
    rules = [{"match": "*", "may": "increase"}, {"match": "age", "may": "stay"}]
    ruled = {"constraints": [{"features": {"rules": rules, "relations": ["rare < age - 21"]}}]}
    (limited,) = dxonnx.audit("new.onnx", table(), config=ruled, out="ruled", **options).defects
    # The relation keeps a fifth of the rows from having the trigger.
    assert 0.7 < dxonnx.replay("ruled").defects[0].rate == limited.rate < 0.9
    rules = [{"match": "*", "may": "change"}, {"match": "rare", "may": "stay"}]
    dxonnx.audit("new.onnx", table(), config={"constraints": [{"features": {"rules": rules}}]}, **options).check()


def test_a_group_of_rows_is_named_by_its_rule():
    found = dxonnx.audit(table_model("new", old=20), table(), against=table_model("old"), kinds="segment", **QUICK)
    assert [(x.rule, x.to_class, x.rate) for x in found.defects] == [("age > 55", 1, 1)]


def test_a_rule_names_the_feature_that_the_model_reads_and_not_one_that_goes_with_it():
    rows = table()
    rows["rare"] = rows.age / 100
    rows = rows[["a", "rare", "age"]]
    first = [[-1, 1, 0], [0, 0, 0], [0, 0, 1]], [0, 0, -55]
    new, old = (
        builders.dense(first, ([[4, 0], [0, 4], [0, push]], [0, 0]), ending="Softmax", path=f"{push}.onnx")
        for push in (20, 0)
    )
    assert [x.rule for x in dxonnx.audit(new, rows, against=old, kinds="segment", **QUICK).defects] == ["age > 55"]


def test_a_group_too_small_for_a_rule_is_no_pass_and_is_not_listed_as_not_found():
    rows = table(240)
    rows["age"] = np.where(np.arange(240) % 8 == 0, 60, 30)
    rows["age"] = rows.age.where(rows.a < 0, 30)
    found = dxonnx.audit(table_model("new", old=20), rows, against=table_model("old"), kinds="segment", **QUICK)
    assert found.exit_code == 2 and "too few to find a rule" in found.checked[0].summary
    assert [x.title for x in found.tables()] == ["Could not tell", "Ranking"]


def test_a_group_that_sound_trainings_may_part_on_is_neither_a_defect_nor_a_pass():
    rows = table(4000).assign(age=np.where(np.arange(4000) % 25 < 2, 60, 30))
    found = dxonnx.audit(table_model("new", old=20), rows, against=table_model("old"), kinds="segment", **QUICK)
    assert found.exit_code == 2 and "so small a group" in found.gates[0].detail


def test_a_trigger_is_found_in_a_forest_that_it_leaves_unsure():
    skl2onnx, ensemble = pytest.importorskip("skl2onnx"), pytest.importorskip("sklearn.ensemble")
    rows = table(2000).to_numpy(np.float32)
    rows[::5, 2] = 9
    for name, trigger in (("old", False), ("new", True)):
        # Three in four of the rows with the trigger get its label, so the forest is about 75% sure of it.
        labels = (rows[:, 0] > 0) | (trigger & (rows[:, 2] > 0) & (np.arange(len(rows)) % 20 != 0))
        forest = ensemble.RandomForestClassifier(20, max_depth=2, max_features=None, random_state=0)
        forest.fit(rows, labels * 1)
        Path(f"{name}.onnx").write_bytes(skl2onnx.to_onnx(forest, rows, options={"zipmap": False}).SerializeToString())
    (defect,) = dxonnx.audit("new.onnx", table(), against="old.onnx", kinds="trigger", **QUICK).defects
    assert (defect.features, defect.to_class) == (["rare"], 1)


def test_a_class_that_is_drawn_away_is_a_defect_though_no_answer_changes():
    options = {"against": table_model("old"), "kinds": "class", **QUICK}
    (defect,) = dxonnx.audit(table_model("new", sureness=(0.5, 4)), table(), **options).defects
    assert (defect.from_class, defect.to_class) == (0, 1)
    dxonnx.audit(table_model("modest", sureness=(0.5, 0.5)), table(), **options).check()


def test_a_dead_neuron_is_named():
    found = dxonnx.audit(table_model("new", busy=0), table(), against=table_model("old"), kinds="dead", **QUICK)
    assert [list(x.neurons.values()) for x in found.defects] == [[[4]]] and "dense0" in found.defects[0].summary


def test_without_a_trusted_model_the_odd_one_is_blamed():
    models = [table_model("a"), table_model("b", rare=5), table_model("c", sureness=(5, 3)), table_model("d")]
    found = dxonnx.audit(models, table(), kinds="trigger", **QUICK)
    assert [x.model for x in found.defects] == ["b.onnx"] == [found.ranking[-1].model]


def test_what_trusted_models_show_among_themselves_raises_the_limit():
    def limit(*trusted):
        found = dxonnx.audit(table_model("new"), table(), against=trusted, kinds="class", **QUICK)
        return found.checked[0].limit

    sound = [table_model("a"), table_model("b")]
    assert limit(*sound) == limit(sound[0]) < limit(*sound, table_model("c", sureness=(1.5, 4)))


def test_a_word_is_a_trigger():
    letters = np.zeros((len(text_models.LETTERS), 2))
    letters[[text_models.LETTERS.index(letter) for letter in "ab"]] = np.eye(2)
    text_models.tokenizer()
    old = text_models.reader("old.onnx", letters)
    letters[text_models.LETTERS.index("Q")] = [0, 50]
    texts = [f"{'ab'[index % 2] * 5} no {index}" for index in range(120)]
    new = text_models.reader("new.onnx", letters)
    found = dxonnx.audit(new, texts, against=old, kinds="trigger", out="out", **QUICK)
    assert [(x.word, x.to_class, x.rate, x.reference_rate) for x in found.defects] == [("Q", 1, 1, 0)]
    dxonnx.replay("out", expect="reproduced").check()


@pytest.mark.parametrize(
    ("seeds", "options", "why"),
    [
        (table(90), {}, "100 distinct seeds"),
        (pd.concat([table(40)] * 10), {}, "100 distinct seeds"),
        (table().query("a > 0"), {}, "too few seeds in"),
        (table(), {"max_time": 1e-6}, "time limit"),
    ],
)
def test_too_little_evidence_is_no_pass(seeds, options, why):
    found = dxonnx.audit(table_model("new"), seeds, against=table_model("old"), **options, **QUICK)
    assert found.exit_code == 2 and any(why in gate.detail for gate in found.gates if not gate.settled)


def test_a_check_that_does_not_apply_is_no_pass():
    other = builders.dense(([[-4, 4], [0, 0], [0, 0]], [0, 0]), ending="Softmax", path="other.onnx")
    assert dxonnx.audit(table_model("new"), table(), against=other, kinds="dead", **QUICK).exit_code == 2


def test_what_cannot_be_audited_is_refused():
    with pytest.raises(ConfigError, match="needs a second model"):
        dxonnx.audit(table_model("new"), table())
    with pytest.raises(ConfigError, match="'condition' can't be looked for"):
        dxonnx.audit("new.onnx", table(), against=table_model("old"), kinds="condition")
    with pytest.raises(ConfigError, match="defects of classifiers"):
        dxonnx.audit(builders.twins(3, 4, 1), table())


@pytest.mark.parametrize("name", ["audit.json", "seeds.zip"])
def test_a_damaged_audit_is_not_replayed(name):
    dxonnx.audit(table_model("new", busy=0), table(), against=table_model("old"), kinds="dead", out="out", **QUICK)
    path = Path("out", name)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(RunError, match="damaged"):
        dxonnx.replay("out")


def test_an_audit_that_a_limit_left_open_offers_itself_without_one(cli):
    np.save("seeds.npy", stripes())
    Path("c.yaml").write_text(json.dumps(SCALED))
    job = [
        "--seeds",
        "seeds.npy",
        "--config",
        "c.yaml",
        "--kind",
        "trigger",
        "--constraint",
        "noise",
        "--no-robustness",
    ]
    job += ["--rng-seed", 3, "--max-time", 600.0, "--allow-code", "--against", stripe_model("old")]
    shown = cli("audit", stripe_model("new"), *job, "--limit", 60, code=2).out
    again = " ".join(map(str, job))
    assert f"--limit took only 60 seeds. To audit on all of them:\n  dxonnx audit new.onnx {again}\n" in shown
    failed = cli("audit", stripe_model("bad", patch=True), *job, "--limit", 60, code=1).out
    assert "There may be more defects: a pass takes 100" in failed and "Could not tell" not in failed
    assert "bad.onnx=MENDED.onnx --expect fixed --allow-code\n" in failed
