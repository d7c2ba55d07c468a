"""Taggers, line readers and rerankers: their answers are decoded, shown as words, judged and searched."""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import dxonnx
from dxonnx.errors import ConfigError
from dxonnx.inputs.texts.codes import to_codes, to_text
from dxonnx.tasks.ctc import Ctc, _log_likelihood
from dxonnx.tasks.frames import FrameHead
from dxonnx.tasks.ranking import RIVALS, Ranking
from tests.constraints.test_constraints import build
from tests.inputs.test_texts import read
from tests.support.builders import model, node, port
from tests.support.text_models import LETTERS, TEXTS, reader, table, tokenizer

SENTENCES = [f"{first} {second}" for first in TEXTS[:5] for second in ("at 7", "no", "to 12", "so 5")]


def tagger(path, digits=4.0):
    """Tags digits as NUM. It would tag its closing token too."""
    letters = np.tile([2.0, 0, 0], (len(LETTERS), 1))
    letters[[LETTERS.index(each) for each in "0123456789"], 1] = digits
    letters[LETTERS.index("[SEP]"), 2] = 2 * digits - 1
    tokenizer()
    Path("config.json").write_text(json.dumps({"id2label": {"0": "O", "1": "NUM", "2": "END"}}))
    return reader(path, letters, "tags")


def test_a_tagger_agrees_by_its_tagged_tokens_which_are_shown_as_words():
    models = [tagger("a.onnx"), tagger("faint.onnx", 3.9), tagger("blind.onnx", 1.0)]
    result = dxonnx.diff(models, SENTENCES, max_loss=0.2)
    faint, blind = (copy.outputs[0] for copy in result.copies)
    assert [copy.grade for copy in result.copies] == ["close", "different"] and faint.task == "tokens"
    assert (faint.agreed, faint.by_pieces.agreement, faint.loss) == (20, 1, 0)
    without_digits = sum(not any(map(str.isdigit, text)) for text in SENTENCES)
    assert (blind.agreed, blind.by_pieces.agreement) == (without_digits, 0)
    assert blind.loss > 0.5
    shown = {tuple(seed.shown) for seed in blind.worst_seeds}
    assert ("12: NUM", "nothing tagged") in shown


def test_a_lone_tagger_is_not_blamed_for_the_tokens_that_an_edit_moves():
    run = dxonnx.fuzz(tagger("a.onnx"), SENTENCES[:2], constraints="typos", steps=10)
    assert run.info.totals.searched_seeds == 2 and not run.findings


def with_a_class_for_the_text(path):
    """Adds a second output, on which all models agree."""
    proto = onnx.load(path)
    proto.graph.node.extend(
        [
            node("ReduceMax", [proto.graph.output[0].name], ["highest"], axes=[1], keepdims=0),
            node("Mul", ["highest", "keeps_first"], ["intent_logits"]),
        ]
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 0]), "keeps_first"))
    proto.graph.output.append(port("intent_logits", ["N", 2]))
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_taggers_first_try_is_at_a_tagged_word(outputs):
    letters = np.tile([2.0, 0], (len(LETTERS), 1))
    letters[LETTERS.index("Q"), 1] = 4
    other = letters.copy()
    # The keys beside Q.
    other[[LETTERS.index("W"), LETTERS.index("A")], 1] = 4
    tokenizer()
    models = [reader(f"m{index}.onnx", own, "tags") for index, own in enumerate((letters, other))]
    models = models if outputs == 1 else list(map(with_a_class_for_the_text, models))
    texts = ["old mill " * before + "QQQ" + " old mill" * (9 - before) for before in range(10)]
    run = dxonnx.fuzz(models, texts, constraints={"typos": {"max": 1}}, steps=3, shrink=False)
    # Of the edits to QQQ, 6 in 8 are findings. Three random tries reach that word in one text of seven.
    assert len(run.info.tasks) == outputs and len(run.findings) >= 7


def line_reader(path, order=range(9), alphabet="abcdefg", gain=1.0):
    """Its input is the frames' logits, and it gives frame `order[n]` as its nth."""
    nodes = [
        node("Reshape", ["x", "shape"], ["frames"]),
        node("Gather", ["frames", "order"], ["moved"], axis=1),
        node("Mul", ["moved", "gain"], ["logits"]),
        node("Softmax", ["logits"], ["y"], axis=2),
    ]
    weights = {"shape": [-1, 9, 9], "order": list(order), "gain": np.float32(gain)}
    proto = model(nodes, [port("x", ["N", 81])], [port("y", ["N", 9, 9])], weights)
    if alphabet:
        onnx.helper.set_model_props(proto, {"character": "\n".join(alphabet)})
    onnx.save(proto, path)
    return path


def lines(count):
    """Three characters, each followed by two blanks."""
    rng = np.random.default_rng(0)
    classes = np.zeros((count, 9), int)
    classes[:, ::3] = rng.integers(1, 8, (count, 3))
    return (6 * np.eye(9)[classes] + rng.normal(0, 0.1, (count, 9, 9))).reshape(count, 81).astype(np.float32), classes


@pytest.mark.parametrize("alphabet", ["abcdefg", None])
def test_a_reader_agrees_by_its_decoded_lines(alphabet):
    seeds, classes = lines(60)
    orders = {"a": range(9), "longer": [0, 0, 2, 3, 4, 5, 6, 7, 8], "dropped": [0, 1, 2, 4, 4, 5, 6, 7, 8]}
    result = dxonnx.diff([line_reader(f"{n}.onnx", x, alphabet) for n, x in orders.items()], seeds, max_loss=0.03)
    longer, dropped = (copy.outputs[0] for copy in result.copies)
    assert longer.task == "ctc" and (longer.agreed, longer.loss) == (60, 0)
    assert dropped.agreed == 0 and dropped.loss > 0.9 and result.copies[1].grade == "different"
    worst = dropped.worst_seeds[0]
    written = [alphabet[each - 1] if alphabet else str(each) for each in classes[worst.seed_index, ::3]]
    assert worst.shown == ['"' + ("" if alphabet else " ").join(line) + '"' for line in (written, written[::2])]


def test_an_alphabet_that_does_not_fit_is_refused():
    models = [line_reader("a.onnx"), line_reader("b.onnx")]
    with pytest.raises(ConfigError, match="9 classes, but its `labels` lists 2"):
        dxonnx.diff(models, lines(4)[0], config={"models": {"default": {"labels": ["a", "b"]}}})


def test_gradients_lead_to_another_line_and_the_findings_replay():
    models = [line_reader("a.onnx"), line_reader("b.onnx", gain=np.linspace(1, 1.02, 9))]
    run = dxonnx.fuzz(models, lines(4)[0], constraints={"noise": {"linf": 3.1}}, steps=40, shrink=False, out="run")
    assert len(run.findings) == 4 and all(each.gradients for each in run.info.models)
    assert dxonnx.replay("run").reproduced == 4


def test_the_decisive_frames_and_the_odds_of_a_line_are_those_of_trying_every_path():
    task = Ctc(threshold=0.001, width=30, classes=3, names=None, blank=0)
    logits = np.random.default_rng(0).normal(size=(40, 5, 3))
    frames = task.frames(FrameHead("logits", 3, 5, 5, None).scores(logits.reshape(40, -1), "m"))

    def spelled(path):
        return [each for each, _ in itertools.groupby(path) if each]

    for row, decisive in enumerate(task.decisive(frames)):
        best, second = frames.classes[row].T[:2].tolist()
        assert list(decisive) == [
            spelled([*best[:at], second[at], *best[at + 1 :]]) != spelled(best) for at in range(5)
        ]
        shares = np.exp(logits[row]) / np.exp(logits[row]).sum(axis=1, keepdims=True)
        paths = [path for path in itertools.product(range(3), repeat=5) if spelled(path) == spelled(best)]
        own = frames.take(row)
        found = _log_likelihood(own, np.exp(own.log_probabilities), spelled(best), 0)
        assert np.exp(found) == pytest.approx(sum(shares[range(5), path].prod() for path in paths))


PAIRS = pd.DataFrame(
    [(query, text) for query in ("good phone", "bad lens") for text in TEXTS], columns=["query", "passage"]
)


def rerankers(*jitters):
    tokenizer()
    return [reader(f"m{index}.onnx", table(1, jitter), segment=0.0) for index, jitter in enumerate(jitters)]


def test_a_reranker_agrees_by_the_order_within_each_first_text():
    result = dxonnx.diff(rerankers(0, 0.5), PAIRS, max_loss=0.02)
    ranks = []
    for letters in (table(1), table(1, 0.5)):
        scores = PAIRS.passage.map(
            lambda text, rows=letters: sum(rows[LETTERS.index(x) if x in LETTERS else 1, 0] for x in text)
        )
        ranks.append(scores.groupby(PAIRS["query"]).rank(ascending=False))
    output = result.copies[0].outputs[0]
    assert output.task == "ranking" and 0 < output.agreed == (ranks[0] == ranks[1]).sum() < len(PAIRS)
    worst = output.worst_seeds[0]
    assert [text.split(",")[0] for text in worst.shown] == [f"rank {own[worst.seed_index]:.0f} of 8" for own in ranks]


def test_scores_that_move_together_keep_a_ranking():
    tokenizer()
    models = [reader(f"m{bias}.onnx", table(1), bias=bias, segment=0.0) for bias in (0, 0.5)]
    result = dxonnx.diff(models, PAIRS, max_loss=0.02)
    output = result.copies[0].outputs[0]
    # Two queries are two trials, however many rows they have.
    assert (output.agreed, output.loss, result.outcome) == (16, 0, "could not tell") and output.seeds_needed > 500


def test_a_search_leaves_a_query_as_it_is_and_its_findings_replay():
    run = dxonnx.fuzz(rerankers(0, 0.05), list(PAIRS.itertuples(index=False)), constraints="typos", steps=20, out="run")
    assert edited_texts(run) == {1}
    assert dxonnx.replay("run").reproduced == len(run.findings)


def edited_texts(run):
    """Which texts of their pairs the findings change."""
    made = (finding for finding in run.findings if finding.origin == "generated")
    pairs = ((to_text(run.input(finding)).split("\t"), PAIRS.iloc[finding.seed_index]) for finding in made)
    return {index for found, seed in pairs for index in (0, 1) if found[index] != seed.iloc[index]}


@pytest.mark.parametrize(("of_pair", "edited"), [(None, {0, 1}), ("first", {0}), ("second", {1})])
def test_both_texts_of_a_classified_pair_are_edited_unless_one_is_named(of_pair, edited):
    tokenizer()
    models = [reader(f"m{bias}.onnx", table(2), bias=[bias, 0], segment=0.0) for bias in (0, 3)]
    run = dxonnx.fuzz(models, PAIRS, constraints={"typos": {"of_pair": of_pair}}, steps=8, shrink=False, out="run")
    assert edited_texts(run) == edited and dxonnx.replay("run", expect="reproduced").passed


def test_the_texts_of_a_pair_share_their_edits_and_stay_apart():
    seeds = read([("good phone", "bad lens")])
    rules = [build({"typos": {"of_pair": of_pair}}, seeds)[0] for of_pair in ("both", "second")]
    found = to_codes(["god phone\tbad lns", "god phne\tbad lns"], seeds.form.shape[0])
    assert [rules[0].check(seeds.values[0], each, {}) for each in found] == [
        None,
        "it changes 3 words, past the 2 allowed",
    ]
    assert rules[1].check(seeds.values[0], found[0], {}) == "it changes the first text of the pair"
    menu = build({"whitespace": {}}, seeds)[0].menu(to_text(seeds.values[0]))
    assert {menu.edited(np.array([edit])).index("\t") > 8 for edit in range(len(menu.replacements))} == {True}
    with pytest.raises(ConfigError, match="no pairs"):
        build({"typos": {"of_pair": "first"}}, read(TEXTS))
    with pytest.raises(ConfigError, match="would edit the query"):
        dxonnx.fuzz(rerankers(0, 0.05), PAIRS, constraints={"typos": {"of_pair": "both"}})


def test_a_rerankers_conditions_tell_the_two_sides_of_each_rivals_band_apart():
    task = Ranking(threshold=0.001, width=RIVALS + 200)

    def scores(own):
        """The seed's own scores are 0 and 0.3, and its rivals' lie below and above those."""
        rows = [[score, 0, 3, *rivals] for score, rivals in zip(own, ([-1, 0, 2], [-0.8, 0.3, 2.1]), strict=True)]
        return np.pad(rows, ((0, 0), (0, 197)))[None]

    seed = scores([0, 0.3])
    tried = {(1.9, 2.0): False, (2.05, 2.05): True, (1.9, 2.2): True, (3, 3): False, (-0.9, -0.9): True}
    for own, found in tried.items():
        conditions = task.objective.conditions(scores(own), seed)[0]
        assert (conditions > 0).all(axis=1).any() == task.judge(scores(own), seed).found[0] == found
    short, past = (task.objective.conditions(scores(own), seed)[0, 1] for own in ((1.9, 2.0), (3, 3)))
    assert np.sign([short, past]).tolist() == [[-1, 1], [1, -1]]


def test_a_margin_on_the_command_line_keeps_the_task():
    (task,) = dxonnx.fuzz(rerankers(0, 0.05), PAIRS, steps=1, min_margin=0.25).info.tasks
    assert (task.task, task.threshold) == ("ranking", 0.25)


def test_the_second_text_gets_the_second_segment():
    tokenizer()
    models = [reader(f"m{segment}.onnx", table(2), segment=segment) for segment in (1.0, 0.0)]
    config = {"input": {"text": ["passage", "query"]}, "task": "values"}
    worst = dxonnx.diff(models, PAIRS, config=config).copies[0].outputs[0].worst_seeds[0]
    first, second = (answer["value"] for answer in worst.answers)
    assert first - second == pytest.approx(len(PAIRS["query"][worst.seed_index]) + 1, abs=1e-3)
