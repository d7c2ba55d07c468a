"""Texts as seeds: reading them, feeding them to models, changing them and showing them."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dxonnx
from benchmarks import copies
from dxonnx.config import load_config
from dxonnx.config.settings import InputSettings
from dxonnx.errors import ConfigError, ModelError, RunError, SeedError
from dxonnx.events import ignore
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.texts.codes import to_codes, to_text, to_texts
from dxonnx.inputs.types import input_type
from dxonnx.models import text_preprocessor as tokenizing
from dxonnx.search.setup.torch_set import load_torch_set
from tests.constraints.test_constraints import assert_contract, build
from tests.support.builders import model, node, port
from tests.support.results import generated
from tests.support.sessions import load
from tests.support.text_models import LETTERS, SUBSTITUTES, TEXTS, classifiers, reader, rows_of, table, tokenizer

ENTRIES = {kind: {kind: {}} for kind in ("typos", "case", "punctuation", "whitespace")}
ENTRIES["substitute"] = {"substitute": SUBSTITUTES}


def read(source, **given):
    return SeedReader(InputSettings(**given), InputRequirements(takes_tokens=True)).read(source)


def scores(models, texts=TEXTS, **config):
    return load(models, texts, load_config(config), ignore).model_set.sample_scores


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_a_column_a_folder_and_strings_give_the_same_texts(encoding):
    Path("t.txt").write_bytes("\r\n\r\n".join(TEXTS).encode(encoding))
    frame = pd.DataFrame({"Label": list("ab" * 4), "body": TEXTS, "title": "some words"})
    frame.to_csv("t.csv", sep=";", encoding=encoding)
    for place, text in enumerate(TEXTS):
        Path("folder/a").mkdir(parents=True, exist_ok=True)
        Path(f"folder/a/{place}.txt").write_text(f"{text}\n", encoding)
    sources = [read("t.txt"), read("t.csv", text="body"), read(frame, text="body"), read("folder"), read(frame["body"])]
    assert [to_texts(seeds.values) for seeds in sources] == [TEXTS] * 5
    assert sources[0].names[:2] == ["line 1", "line 3"]
    assert sources[1].labels == list("ab" * 4) and sources[3].labels == ["a"] * 8


@pytest.mark.parametrize(
    ("content", "given", "message"),
    [
        ("title,body\nso good,it is\n", {}, "any of title, body could hold the texts"),
        ("a first text\na second text\n", {}, "could be a column's name or the first text"),
        ("text,label\nso good,a\n", {"text": "txt"}, "no column 'txt'.*Did you mean 'text'"),
        ("text,label\n,a\n", {"header": True, "text": "text"}, "holds no text to use"),
    ],
)
def test_a_table_that_leaves_the_texts_in_doubt_is_refused(content, given, message):
    Path("t.csv").write_text(content)
    with pytest.raises(SeedError, match=message):
        read("t.csv", **given)


def test_unusable_texts_are_skipped_and_token_ids_stay_numbers():
    assert [line.split(" (")[0] for line in read(["fine", " ", "a\0b", None, "x" * 10**5]).skipped] == [
        f"texts[{place}]" for place in range(1, 5)
    ]
    np.savetxt("ids.csv", np.arange(12).reshape(3, 4), "%d", ",")
    assert read("ids.csv").form.kind == read(np.arange(12).reshape(3, 4)).form.kind == "table"


@pytest.mark.parametrize("options", [{}, {"dtype": "int32"}, {"length": 64}], ids=str)
def test_a_model_is_fed_its_tokens_as_it_asks(options):
    tokenizer()
    letters = table(8)
    models = [reader("m.onnx", letters, "last_hidden_state", **options)]
    np.testing.assert_allclose(scores(models)[:, 0], [rows_of(x, letters).mean(axis=0) for x in TEXTS], atol=1e-5)
    run = dxonnx.fuzz(models, TEXTS, steps=8)
    assert run.info.models[0].gradients and run.info.tasks[0].task == "embedding" and run.info.coverage[0].covered


def test_each_model_has_its_own_tokenizer_and_a_run_keeps_them(cli):
    letters = table(2)
    order = [*range(4), *range(len(LETTERS) - 1, 3, -1)]
    tokenizer("a/tokenizer.json")
    tokenizer("elsewhere/b.json", [LETTERS[place] for place in order])
    models = [reader("a/onnx/m.onnx", letters), reader("b/onnx/n.onnx", table(2, 0.15)[order])]
    Path("t.txt").write_text("\n".join(TEXTS), "utf-8")
    assert "n.onnx has no tokenizer" in cli("fuzz", *models, "--seeds", "t.txt", code=2).err
    search = ["fuzz", *models, "--seeds", "t.txt", "--tokenizer", "n.onnx=elsewhere/b.json", "--out", "run"]
    cli(*search, "--steps", 30)
    run = dxonnx.open_run("run")
    assert len(generated(run)) > 3
    for finding in run.findings:
        text = Path("run", finding.file).read_bytes().decode().removesuffix("\n")
        answers = [rows_of(text, own).sum(axis=0).argmax() for own in (letters, table(2, 0.15))]
        assert finding.predictions == answers and answers[0] != answers[1]
    tokenizer("elsewhere/b.json")
    assert "the tokenizer of n.onnx has changed" in cli(*search, "--steps", 30, "--resume", code=2).err
    shutil.rmtree("elsewhere")
    Path("a/tokenizer.json").unlink()
    assert dxonnx.replay("run", expect="reproduced").passed
    Path("run", generated(run)[0].file).write_text("Quite another text.\n")
    assert dxonnx.replay("run").invalid == 1
    Path("run/state/tokenizer-0.json").unlink()
    with pytest.raises(RunError, match="whole copy"):
        dxonnx.replay("run")


def test_a_torch_original_reads_texts_and_is_pooled_like_its_export():
    tokenizer()
    letters = table(8)

    class Embedder(torch.nn.Module):
        def forward(self, input_ids, attention_mask, token_type_ids):
            return torch.tensor(letters, dtype=torch.float32)[input_ids] + 99 * token_type_ids[..., None]

    copies = [reader(f"{jitter}.onnx", table(8, jitter), "last_hidden_state") for jitter in (0, 0.2)]
    result = dxonnx.diff([Embedder(), *copies], TEXTS, tokenizer="tokenizer.json")
    assert result.tasks[0].task == "embedding" and [copy.grade for copy in result.copies] == ["equal", "different"]
    run = dxonnx.fuzz([Embedder(), copies[1]], TEXTS, tokenizer="tokenizer.json", steps=12)
    assert [each.gradients for each in run.info.models] == [False, True] and run.findings


def test_what_stands_in_the_way_of_tokens_is_named(monkeypatch):
    models = classifiers()
    Path("bad.json").write_text("{}")
    with pytest.raises(ModelError, match=r"bad\.json, the tokenizer of m0\.onnx, can't be read"):
        dxonnx.diff(models, TEXTS, tokenizer="bad.json")
    ports = [port("input_ids", ["N", "T"], "int64"), port("past", ["N", 4])]
    with pytest.raises(ModelError, match="a text's tokens can't fill"):
        scores([model([node("Relu", ["past"], ["y"])], ports, [port("y", ["N", 4])], path="past.onnx")])
    tokenizing._parse.cache_clear()
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ConfigError, match=r"dxonnx\[text\]"):
        scores(models)


def test_truncation_keeps_the_closing_token_and_is_said():
    tokenizer()
    letters = table(8)
    models = [reader(f"{name}.onnx", letters, "last_hidden_state", length=32) for name in "ab"]
    assert any("reads only 32 tokens of a text, so 4 of the 8" in line for line in dxonnx.diff(models, TEXTS).warnings)
    np.testing.assert_allclose(scores(models)[0, 0], rows_of(TEXTS[0][:30], letters).mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("length", ["T", 64])
def test_diff_fails_a_copy_whose_answers_depend_on_padding(length):
    tokenizer()
    letters = table(2)
    # With no row for padding, a model that ignores its mask is right until other tokens lie under that.
    letters[0] *= length == "T"
    models = [reader(f"{name}.onnx", letters, length=length, masks=name != "leaky") for name in ("a", "b", "leaky")]
    result = dxonnx.diff(models, TEXTS)
    assert [gate.name for gate in result.gates if not gate.passed] == ["leaky.onnx: padding", "leaky.onnx: inputs"]
    assert [each.padding.error > 0 for each in result.models] == [False, False, True]
    both = dxonnx.diff([models[2], shutil.copy(models[2], "too.onnx")], TEXTS)
    assert both.passed and any("leaky.onnx depend on padding" in line for line in both.warnings)


def test_a_copy_in_half_precision_is_searched_on_texts_of_unlike_lengths():
    original, _ = classifiers()
    run = dxonnx.fuzz([original, copies.halved(original, "half.onnx")], TEXTS[:3], constraints="typos", steps=8)
    assert run.info.totals.searched_seeds == 3 and all(each.gradients for each in run.info.models)


def test_scores_for_each_token_are_compared_token_by_token():
    tokenizer()
    letters = table(3)
    wrong = letters.copy()
    wrong[LETTERS.index("?")] *= -5
    models = [reader(f"{name}.onnx", own, "tags") for name, own in (("a", letters), ("b", wrong))]
    run = dxonnx.fuzz(models, TEXTS, constraints="punctuation", steps=60)
    assert run.info.tasks[0].task == "tokens" and all(each.gradients for each in run.info.models)
    assert len(run.findings) > 4 and all("?" in to_text(run.input(finding)) for finding in run.findings)


@pytest.mark.parametrize("kind", ENTRIES)
@settings(max_examples=6)
@given(st.lists(st.text("abGOod the.,!'3 \t\nßİǆé́中😀", min_size=1).map(lambda x: f"good {x}"), min_size=3, max_size=3))
def test_edits_keep_the_contract_on_any_text(kind, texts):
    seeds = read(texts)
    assert assert_contract(build(ENTRIES[kind], seeds)[0], seeds, 0)


@pytest.mark.parametrize(
    ("kind", "allowed", "refused"),
    [
        (
            "typos",
            "Teh goood cat is 3.5, ok",
            ["The good cat si 3.5, ok", "Teh god czt is 3.5, ok", "The gxod cat is 3.5, ok"],
        ),
        (
            "typos",
            "Rhe god cat is 3.5, ok",
            ["rhe good cat is 3.5, ok", "The gd cat is 3.5, ok", "The good cat is 3.6, ok"],
        ),
        (
            "case",
            "the GOOD cat is 3.5, ok",
            ["The gOod cat is 3.5, ok", "THE GOOD CAT is 3.5, ok", "The good cut is 3.5, ok"],
        ),
        (
            "punctuation",
            "The good cat is 3.5 ok!!!",
            ["The good cat is 35, ok", "The good?! cat is 3.5, ok", "The, good, cat, is 3.5, ok"],
        ),
        (
            "whitespace",
            "Thegood\tcat is 3.5, ok",
            ["The     good cat is 3.5, ok", "Thegoodcatis 3.5, ok", "The good cat is 3.5 ok"],
        ),
        (
            "substitute",
            "A not bad cat is 3.5, ok",
            ["The bad cat is 3.5, ok", "The fine dog is 3.5, ok", "The finecat is 3.5, ok"],
        ),
    ],
)
def test_a_check_can_fail(kind, allowed, refused):
    seeds = read(["The good cat is 3.5, ok"])
    constraint = build(ENTRIES[kind], seeds)[0]
    faults = [constraint.check(seeds.values[0], x, {}) for x in to_codes([allowed, *refused], seeds.form.shape[0])]
    assert faults[0] is None and all(faults[1:])


def test_substitutes_come_from_a_file_that_replay_does_without():
    Path("conf").mkdir()
    Path("conf/words.txt").write_text("# synonyms\ngood, fine; great\nthe\ta\tthis\n")
    Path("conf/c.yaml").write_text("constraints: [{substitute: {words: words.txt}}]")
    run = dxonnx.fuzz(classifiers()[:1], TEXTS, config="conf/c.yaml", out="run")
    shutil.rmtree("conf")
    assert generated(run) and dxonnx.replay("run", expect="reproduced").passed
    with pytest.raises(ConfigError, match="substitute has no words"):
        dxonnx.fuzz(classifiers(), TEXTS, constraints="substitute")


def needles():
    """Long texts, and two models that part only where both `z`s, each in a word of its own, are gone."""
    tokenizer()
    letters = np.zeros((len(LETTERS), 2))
    letters[LETTERS.index("z"), 0] = 1
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.permutation(["zzz", "zzz", *["pill", "loop", "milk"] * 5])) for _ in range(8)]
    return letters, texts


def test_the_search_beats_random_typos_at_equal_calls_and_shrinks_to_what_is_needed():
    letters, texts = needles()
    models = [reader(f"{cut}.onnx", letters, bias=[-cut, 0]) for cut in (4.5, 0.5)]

    def findings(strategy):
        runs = (
            dxonnx.fuzz(models, texts, constraints="typos", steps=40, strategy=strategy, rng_seed=x) for x in (0, 1)
        )
        return [finding for run in runs for finding in generated(run)]

    aimed = findings("boundary")
    assert len(aimed) >= max(10, 2 * len(findings("random")))
    assert max(finding.steps for finding in aimed) <= 40
    loose = dxonnx.fuzz(models, texts[:3], constraints={"typos": {"max": 5}}, steps=100)
    assert np.median([finding.size for finding in generated(loose)]) == 2


def test_the_gradient_points_at_the_words_that_a_model_heeds():
    tokenizer()
    letters = table(2)
    path = reader("m.onnx", letters)
    proto = onnx.load(path)
    # Squared, a letter matters as much as its row is long.
    proto.graph.node[2].CopyFrom(node("Mul", ["rows", "rows"], ["embedded"]))
    onnx.save(proto, path)
    session = load([path], TEXTS, load_config(None), ignore)
    (torch_model,) = load_torch_set(session, torch.device("cpu"), ignore).models
    x = torch_model.tensor(session.seeds.values[:1]).requires_grad_()
    torch_model.scores(x, {})[0, 0].backward()
    expected = 2 * np.abs(rows_of(TEXTS[0], letters)[1:-1, 0])
    np.testing.assert_allclose(x.grad[0, : len(TEXTS[0])], expected, rtol=1e-4)


def test_coverage_of_a_text_depends_on_neither_padding_nor_other_texts():
    tokenizer()
    letters = table(40)
    for length in ("T", 64):
        path = reader("m.onnx", letters, length=length)
        rows = [rows_of(text, letters) for text in TEXTS]
        covered = np.any([(x.mean(axis=0) - x.min()) / np.ptp(x) > 0.55 for x in rows], axis=0)
        (entry,) = dxonnx.coverage([path], TEXTS, neuron_threshold=0.55).coverage
        assert 0 < entry.covered == covered.sum() < entry.total


@pytest.mark.parametrize("strategy", ["deepxplore", "dlfuzz", "blackbox"])
def test_every_strategy_searches_texts_under_coverage(strategy):
    Path("train.txt").write_text("\n".join([*TEXTS, "a longer text " * 20]), "utf-8")
    coverage = {"criteria": "kmnc", "profile": "train.txt", "coverage_steps": 1}
    letters, _ = needles()
    texts = [f"zzz {word} zzz" for word in ("ink", "oil", "mop")]
    models = [reader(f"{cut}.onnx", letters, bias=[-cut, 0]) for cut in (5.5, 0.5)]
    run = dxonnx.fuzz(models, texts, constraints="typos", strategy=strategy, steps=6, **coverage)
    assert generated(run) and dxonnx.replay(run, expect="reproduced").passed


def test_the_report_marks_the_changed_characters_and_keeps_text_as_text():
    letters, _ = needles()
    models = [reader(f"{cut}.onnx", letters, bias=[-cut, 0]) for cut in (0.5, -5)]
    texts = ["=1 <script>\u202e pizo"]
    run = dxonnx.fuzz(models, texts, labels=[0], constraints={"typos": {"max": 1}}, steps=200, out="run")
    page = Path("run/report.html").read_text()
    assert r"=1 &lt;script&gt;\u202e pi<mark>z</mark>o" in page and "\u202e" not in page
    dxonnx.augment(run, out="more.csv")
    assert Path("more.csv").read_text().splitlines()[1].startswith("'=1 <script>")
    assert to_texts(read("more.csv").values) == [to_text(run.input(run.findings[0]))]


@pytest.mark.parametrize(
    ("found", "marked"),
    [("by amazno", ("on", "no")), ("by maazon", ("am", "ma")), ("by amzon", ("a", "")), ("by smazon", ("a", "s"))],
)
def test_a_typo_is_one_marked_passage_in_each_text(found, marked):
    seeds = read(["by amazon", found])
    for (value, other), expected in zip((seeds.values, seeds.values[::-1]), marked, strict=True):
        passages = input_type(seeds.form).spell(value, other)
        assert "".join(each.text for each in passages) == to_text(value)
        assert [each.text for each in passages if each.changed] == [expected]


def test_inspect_init_and_shards_take_text_models():
    models = classifiers()
    assert dxonnx.inspect(models[0])[0].gradients
    Path("c.yaml").write_text(dxonnx.init(models, TEXTS))
    for shard in (1, 2):
        dxonnx.fuzz(models, TEXTS, config="c.yaml", steps=12, shard=(shard, 2), out=f"part{shard}")
    Path("tokenizer.json").unlink()
    assert dxonnx.replay(dxonnx.merge(["part1", "part2"], out="all"), expect="reproduced").passed


def test_a_text_classifier_is_retrained_on_its_findings():
    letters, _ = needles()
    texts = [f"{'z' * count} {word} zzz" for word in ("ink", "oil", "mop", "pin") for count in (3, 4)]
    models = [reader(f"{cut}.onnx", letters, bias=[-cut, 0]) for cut in (5.5, 0.5)]
    run = dxonnx.fuzz(models, texts, labels=[0] * 8, constraints="typos", steps=12)
    train = pd.DataFrame({"text": ["zzz zzzz", "milk", "zzzz pill zzz", "a loop"] * 4, "label": [0, 1] * 8})
    test = pd.DataFrame([(f"{text} {count}", label) for text, label in train.values[:4] for count in range(80)])
    test.columns = train.columns
    result = dxonnx.retrain(
        models[0], train=train, test=test, findings=run, out="new.onnx", epochs=3, learning_rate=0.05
    )
    assert result.findings.before == 0 and result.findings.after == result.held_out.after == 1
