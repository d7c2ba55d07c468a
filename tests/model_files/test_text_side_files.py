"""The files beside a text model mean what transformers and sentence-transformers take them to mean."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, normalizers

from dxonnx.config import Config, load_config
from dxonnx.errors import ModelError
from dxonnx.events import ignore
from dxonnx.model_files.tokenizers import stated_limit
from dxonnx.models.torch_model import load_torch_model
from tests.support.builders import model, node, port
from tests.support.sessions import load
from tests.support.text_models import LETTERS, TEXTS, reader, rows_of, table, tokenizer

POOLED = {
    "cls_token": lambda rows: rows[0],
    "max_tokens": lambda rows: rows.max(axis=0),
    "mean_tokens": lambda rows: rows.mean(axis=0),
    "mean_sqrt_len_tokens": lambda rows: rows.sum(axis=0) / np.sqrt(len(rows)),
    "weightedmean_tokens": lambda rows: np.average(rows, axis=0, weights=range(1, len(rows) + 1)),
    "lasttoken": lambda rows: rows[-1],
}


@pytest.mark.parametrize("modes", [*([mode] for mode in POOLED), ["max_tokens", "lasttoken"]])
def test_vectors_are_pooled_as_the_pooling_config_says(modes):
    tokenizer()
    Path("1_Pooling").mkdir()
    Path("1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": mode in modes for mode in POOLED}))
    session = load([reader("m.onnx", table(8), "last_hidden_state")], TEXTS, Config(), ignore)
    expected = [np.concatenate([POOLED[mode](rows_of(text, table(8))) for mode in modes]) for text in TEXTS]
    assert session.model_set.sample_scores[:, 0] == pytest.approx(np.array(expected), abs=1e-4)
    sample = session.seeds.batch(np.arange(4))
    assert load_torch_model(session.model_set.models[0], sample, torch.device("cpu"))[1] == []


def fed(seeds, more=(), config=None):
    """What a model that takes all four inputs, and any `more`, is fed of each seed."""
    names = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
    nodes = [node("Cast", ["input_ids"], ["ids"], to=1), node("ReduceMean", ["ids"], ["y"], axes=[1])]
    inputs = [*(port(name, ["N", "T"], "int64") for name in names), *more]
    session = load([model(nodes, inputs, [port("y", ["N", 1])], path="m.onnx")], seeds, load_config(config), ignore)
    adapter = session.model_set.models[0].adapter
    return [adapter.tensors_of(session.seeds.values[[row]], {}) for row in range(len(seeds))]


@pytest.mark.parametrize(("kind", "positions"), [("xlm-roberta", range(2, 12)), ("bert", range(12))])
def test_robertas_positions_start_at_two_and_so_hold_two_tokens_fewer(kind, positions):
    tokenizer()
    Path("config.json").write_text(json.dumps({"model_type": kind, "max_position_embeddings": 12, "pad_token_id": 1}))
    assert fed(TEXTS[:1])[0]["position_ids"].tolist() == [list(positions)]


@pytest.mark.parametrize(
    ("name", "stated", "own", "read"),
    [
        ("tokenizer_config.json", True, False, "ab"),
        ("tokenizer_config.json", False, True, "Ab"),
        ("tokenizer_config.json", "yes", False, "Ab"),
        ("sentence_bert_config.json", True, None, "ab"),
        ("sentence_bert_config.json", False, True, "ab"),
    ],
)
def test_do_lower_case_beats_the_tokenizers_own_setting(name, stated, own, read):
    made = Tokenizer.from_file(tokenizer())
    made.normalizer = None if own is None else normalizers.BertNormalizer(lowercase=own)
    made.save("tokenizer.json")
    Path(name).write_text(json.dumps({"do_lower_case": stated}))
    assert "".join(LETTERS[each] for each in fed(["Ab"])[0]["input_ids"][0, 1:-1]) == read


def test_the_config_sets_a_text_models_other_inputs():
    tokenizer()
    more = [port("task_id", [], "int64"), port("language", ["N", "T"], "int64")]
    with pytest.raises(ModelError, match="inputs: "):
        fed(["ab"], more)
    (feed,) = fed(["ab"], more, {"models": {"default": {"inputs": {"task_id": 3, "language": 7, "token_type_ids": 1}}}})
    assert [feed[name].tolist() for name in ("task_id", "language", "token_type_ids")] == [[3], [[7] * 4], [[1] * 4]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cross-encoder/ms-marco-MiniLM-L6-v2", "FacebookAI/roberta-base"])
def test_a_model_is_fed_what_transformers_own_tokenizer_gives(name):
    transformers = pytest.importorskip("transformers")
    try:
        theirs = transformers.AutoTokenizer.from_pretrained(name)
        config = transformers.AutoConfig.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"needs a tokenizer from Hugging Face: {error}")
    theirs.save_pretrained(".")
    config.save_pretrained(".")
    long = " ".join(TEXTS * 12)
    for seeds in ([(text,) for text in (*TEXTS, long)], [TEXTS[:2], (TEXTS[3], long), (long, long[:1500].strip())]):
        for texts, ours in zip(seeds, fed(seeds), strict=True):
            expected = theirs(*texts, truncation=True, return_token_type_ids=True)
            assert {key: ours[key][0].tolist() for key in expected} == dict(expected)
            first = config.pad_token_id + 1 if config.model_type == "roberta" else 0
            assert ours["position_ids"][0].tolist() == list(range(first, first + len(expected["input_ids"])))


def test_a_config_that_is_nested_too_deeply_states_nothing(tmp_path):
    (tmp_path / "config.json").write_text("[" * 200_000)
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": 77}')
    assert stated_limit(tmp_path / "tokenizer.json") == 77
