"""`diff` on text generators: the figures, the files that exporters write, and the faults that users meet."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import dxonnx
from dxonnx.errors import ConfigError, ModelError
from tests.support import builders
from tests.support.decoders import LETTERS, decoder, log_chances, texts, tokenizer, weights

TEXTS = texts()
LOSSY = {"max_loss": 0.04}


@pytest.fixture(autouse=True)
def original():
    tokenizer()
    return decoder("original.onnx")


def diff(copy, seeds=TEXTS, original="original.onnx", **options):
    return dxonnx.diff([original, copy], seeds, **{"cause_time": 0} | options)


def unpassed(result):
    return {gate.name.rpartition(": ")[2]: gate.detail for gate in result.gates if not gate.passed}


def outcomes(result):
    return {check.kind: check.outcome for check in result.copies[0].decoding}


def wrong_from(position, value=0.0):
    changed = weights()
    changed["places"][position:] = value
    return decoder("copy.onnx", own_weights=changed)


def test_the_figures_are_those_of_a_separate_computation():
    plain = decoder("plain.onnx", "plain")
    copy = decoder("copy.onnx", "plain", own_weights=weights(jitter=0.03))
    result = diff(copy, **LOSSY)
    first, second = (np.concatenate([log_chances(path, text) for text in TEXTS]) for path in (plain, copy))
    kl = (np.exp(first) * (first - second)).sum(axis=1)
    following = np.array([LETTERS.index(letter) for letter in "".join(TEXTS)[1:]])
    inside = np.arange(1, len(kl)) % len(TEXTS[0]) > 0
    gaps = (first - second)[np.arange(len(following)), following][inside]

    output = json.loads(result.model_dump_json())["copies"][0]["outputs"][0]
    figures = output["generation"]
    assert (result.outcome, output["task"], output["compared"]) == ("passed", "generation", len(kl))
    assert output["kl"] == pytest.approx(kl.mean(), 1e-4)
    assert output["agreement"] == pytest.approx((first.argmax(axis=1) == second.argmax(axis=1)).mean())
    assert figures["kl_interval"][0] < output["kl"] < figures["kl_interval"][1] < 2 * output["kl"]
    assert figures["kl_percentiles"]["90"] == pytest.approx(np.percentile(kl, 90), 1e-3)
    assert figures["perplexity_ratio"] == pytest.approx(np.exp(gaps.mean()), 1e-5)
    seed, index = divmod(kl.argmax(), len(TEXTS[0]))
    worst = figures["worst_places"][0]
    assert (worst["seed"], worst["position"]) == (f"texts[{seed}]", index + 1)
    assert TEXTS[seed][: index + 1].endswith(worst["before"].lstrip("…"))

    written = result.copies[0].continuations[0]
    for path, rest in zip((plain, copy), written.rest, strict=True):
        text = written.prompt + written.shared + rest
        assert "".join(LETTERS[x] for x in log_chances(path, text).argmax(axis=1)[len(TEXTS[0]) - 1 : -1]) == text[40:]


@pytest.mark.parametrize("layout", ["plain", "genai", "merged", "last", "single"])
def test_each_layout_is_equal_to_the_others(layout):
    result = diff(decoder("export/copy.onnx", layout), TEXTS[:2])
    assert result.copies[0].grade == "equal", unpassed(result)
    assert ("cache" in outcomes(result)) == (layout != "plain")
    # One that is told no positions is held to an original that isn't either.
    assert outcomes(result)["left padding"] == ("as the original" if layout in ("plain", "genai") else "passed")


def test_a_folder_of_onnxruntime_genai_is_a_model_and_has_to_give_the_size_of_its_cache():
    copy = decoder("export/copy.onnx", "genai")
    assert diff("export", TEXTS[:2]).passed
    Path("export/genai_config.json").write_text("{")
    with pytest.raises(ModelError, match="how large its cache is"):
        diff(copy)
    assert diff(copy, TEXTS[:2], config={"models": {"copy": {"head_size": 16}}}).passed


def test_a_folder_of_optimum_is_a_model():
    decoder("export/model.onnx").with_name("config.json").write_text('{"n_positions": 30}')
    assert diff("export", TEXTS[:2]).copies[0].outputs[0].generation.longest == 30


@pytest.mark.parametrize("options", [{}, LOSSY])
@pytest.mark.parametrize(
    ("fault", "seeds", "gate"),
    [("position", TEXTS, "cache"), ("far", texts(8, 100), "cache"), ("mask", TEXTS, "left padding")],
)
def test_a_copy_that_is_right_in_one_pass_fails_where_it_is_fed_as_a_server_does(fault, seeds, gate, options):
    result = diff(decoder("copy.onnx", fault=fault), seeds, **options)
    assert result.copies[0].outputs[0].kl < 1e-9
    assert (result.outcome, list(unpassed(result))) == ("failed", [gate])


def test_a_copy_is_not_to_blame_for_what_its_original_does_too():
    result = diff(decoder("copy.onnx", fault="mask"), original=decoder("first.onnx", fault="mask"))
    assert result.passed and outcomes(result)["left padding"] == "as the original"
    assert "Left padding changes or breaks the answers of copy.onnx" in str(result.blocks())


def test_nothing_else_about_the_original_excuses_a_copy_that_ignores_its_mask():
    copy = decoder("copy.onnx", fault="mask")
    assert list(unpassed(diff(copy, TEXTS[:2], decoder("plain.onnx", "plain")))) == ["left padding"]
    tokenizer(letters=[*LETTERS, "<pad>"])
    assert list(unpassed(diff(copy, TEXTS[:2]))) == ["left padding"]


def test_a_seed_that_is_too_long_to_read_leaves_a_doubt():
    assert "Split them" in unpassed(diff(wrong_from(256), [*TEXTS[:2], "a" * 60_000]))["seeds"]


def test_the_cause_of_a_fault_in_the_cache_is_named():
    (cause,) = diff(decoder("copy.onnx", fault="position"), TEXTS[:4], cause_time=60).copies[0].causes
    assert any(name.startswith("Mul") for name in cause.nodes)


def test_a_float32_copy_has_to_be_equal_and_a_cache_in_half_precision_need_not():
    assert list(unpassed(diff(decoder("copy.onnx", own_weights=weights(jitter=1e-3)), TEXTS[:2]))) == ["equal"]
    assert diff(decoder("copy.onnx", own_weights=weights(jitter=2e-7)), TEXTS[:2]).copies[0].grade == "equal"
    assert diff(decoder("half.onnx", cache_type="float16")).copies[0].grade == "close"


def test_a_lossy_verdict_takes_enough_varied_text():
    good, bad = (decoder(f"{size}.onnx", own_weights=weights(jitter=size)) for size in (0.03, 0.3))
    assert diff(bad, **LOSSY).outcome == "failed"
    few = diff(good, TEXTS[:3], **LOSSY)
    assert few.outcome == "could not tell" and few.copies[0].outputs[0].generation.tokens_needed > 120
    assert diff(good, ["abc " * 100 + letter for letter in "abcd"], **LOSSY).outcome == "could not tell"
    assert diff(decoder("copy.onnx"), ["a", "b", "c", "d", "e"]).outcome == "could not tell"


def test_a_copy_that_never_writes_one_token_fails_however_small_its_loss():
    first, second = weights(), weights()
    first["letters"][:, 0] = first["places"][:, 0] = first["v"][:, 0] = first["head"][:, 0] = first["head"][0] = 0
    first["letters"][LETTERS.index("."), 0] = 5
    first["head"][0, 0] = 5
    second = first | {"bias": second["bias"] - 30 * (np.arange(len(LETTERS)) == 0)}
    models = [decoder(f"{index}.onnx", own_weights=own) for index, own in enumerate((first, second))]
    result = dxonnx.diff(models, texts(24, 200), max_loss=0.1, cause_time=0)
    assert "lost the token '<|endoftext|>'" in unpassed(result)["token 0"]


@pytest.mark.parametrize("options", [{}, {"max_loss": 0.2}])
def test_a_copy_that_is_wrong_only_far_into_a_text_fails_on_long_seeds(options):
    copy = wrong_from(256)
    result = diff(copy, texts(8, 270), **options)
    assert result.outcome == "failed" and "257" in str(unpassed(result))
    short = diff(copy, **options)
    assert short.passed and "Texts were tested up to 96 tokens" in str(short.brief())


@pytest.mark.parametrize("options", [{}, LOSSY])
def test_many_short_seeds_are_joined_into_a_long_one(options):
    assert list(unpassed(diff(wrong_from(48), **options))) == ["length"]


def test_a_long_document_is_read_in_parts_even_where_nothing_states_the_context():
    models = [decoder(name, own_weights=weights(context=50)) for name in ("a.onnx", "b.onnx")]
    Path("book.txt").write_text(texts(1, 420)[0])
    result = dxonnx.diff(models, "book.txt")
    output = result.copies[0].outputs[0]
    assert result.passed and (output.compared, output.generation.longest, output.generation.cut_seeds) == (420, 50, 1)
    assert "throws on a text of 420 tokens" in unpassed(diff(models[0], "book.txt"))["length"]


def test_logits_that_are_not_finite_fail_and_masked_tokens_do_not():
    result = diff(wrong_from(39, np.nan), TEXTS[:4], out="out", **LOSSY)
    assert result.outcome == "failed" and "NaN" in unpassed(result)["finite"]
    padded = decoder("padded.onnx", own_weights=weights(extra_tokens=26))
    assert diff(padded, TEXTS[:2]).passed and diff("original.onnx", TEXTS[:2], padded).passed


def test_a_copy_fails_for_tokens_of_its_own_or_too_few():
    extra = weights(extra_tokens=2)
    extra["bias"][-2:] = 6
    assert diff(decoder("copy.onnx", own_weights=extra), **LOSSY).outcome == "failed"
    assert diff("copy.onnx", TEXTS[:2]).outcome == "failed"
    fewer = {name: x[..., :-3] if name in ("head", "bias") else x for name, x in weights().items()}
    assert "vocabulary" in unpassed(diff(decoder("copy.onnx", own_weights=fewer), TEXTS[:2]))


def test_a_copy_is_lent_a_tokenizer_and_fails_with_a_wrong_one():
    copy = decoder("far/away/copy.onnx")
    assert diff(copy, TEXTS[:2]).passed
    tokenizer("far/away/tokenizer.json", LETTERS[::-1])
    assert list(unpassed(diff(copy, TEXTS[:2]))) == ["tokenizer"]


def test_a_model_that_looks_ahead_is_no_generator_and_a_broken_copy_of_one():
    ahead = decoder("ahead.onnx", "plain", "ahead")
    assert diff(ahead, TEXTS[:4], ahead).tasks[0].task == "tokens"
    result = diff(ahead, TEXTS[:4])
    assert (result.tasks[0].task, result.outcome) == ("generation", "failed")


def test_texts_are_put_in_the_chat_template_on_request():
    copy = decoder("far/away/copy.onnx")
    with pytest.raises(ConfigError, match="no chat template"):
        diff(copy, chat=True)
    template = (
        "{{ bos_token }}{% for x in messages %}[{{ x.content | trim }}]{% endfor %}{{ '>' * add_generation_prompt }}"
    )
    Path("tokenizer_config.json").write_text(json.dumps({"chat_template": template, "bos_token": {"content": "^"}}))
    (checked,) = diff(copy, TEXTS[:2], chat=True).copies
    assert checked.grade == "equal" and checked.continuations[0].prompt == f"^[{TEXTS[0]}]>"
    assert checked.outputs[0].compared == 2 * len(TEXTS[0] + "]>")
    Path("chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    with pytest.raises(ModelError, match="chat template of original"):
        diff(copy, chat=True)


def test_encoder_decoders_and_other_tasks_are_refused(original):
    proto = onnx.load(original)
    proto.graph.input.append(builders.port("encoder_hidden_states", ["batch", "frames", 4]))
    with pytest.raises(ModelError, match="encoder-decoder"):
        diff(builders.saved(proto, "decoder.onnx"))
    Path("whisper").mkdir()
    Path("whisper/config.json").write_text('{"is_encoder_decoder": true}')
    with pytest.raises(ModelError, match="encoder-decoder"):
        diff("whisper")
    with pytest.raises(ConfigError, match="only its last token"):
        diff(decoder("copy.onnx"), task="values")


def test_what_the_files_beside_a_copy_state_is_held_to_the_original():
    def export(folder, context=512, end=(0,), template="[{{ messages[0].content }}]"):
        path = decoder(f"{folder}/model.onnx", "genai", own_weights=weights(context))
        config = json.loads(path.with_name("genai_config.json").read_text())
        config["model"]["eos_token_id"] = end
        path.with_name("genai_config.json").write_text(json.dumps(config))
        path.with_name("chat_template.jinja").write_text(template)
        return folder

    def faults(copy, **options):
        return list(unpassed(diff(copy, TEXTS[:2], export("first"), **options)))

    assert faults(export("short", context=32)) == ["signature"]
    assert faults(export("endless", end=7)) == ["end token"]
    assert faults(export("other", template="> {{ messages[0].content }}"), chat=True) == ["chat template"]
    assert not faults("short", allow_narrower=True) and not faults(export("more", end=(7, 0)), chat=True)


def test_another_output_is_not_passed_over_in_silence(original):
    proto = onnx.load(original)
    proto.graph.node.append(builders.node("Neg", ["logits"], ["value"]))
    proto.graph.output.append(builders.port("value", None))
    valued = builders.saved(proto, "valued.onnx")
    assert list(unpassed(diff(original, TEXTS[:2], valued))) == ["outputs"]
    assert diff(original, TEXTS[:2], valued, config={"models": {"default": {"output_name": "logits"}}}).passed


def test_a_decoder_of_a_fixed_size_is_filled_up():
    proto = onnx.load(decoder("fixed.onnx", "plain"))
    for value in proto.graph.input:
        for axis, size in zip(value.type.tensor_type.shape.dim, (2, 32), strict=True):
            axis.dim_value = size
    fixed = builders.saved(proto, "fixed.onnx")
    assert list(unpassed(diff(fixed, TEXTS[:2]))) == ["signature"]
    assert diff(fixed, TEXTS[:2], allow_narrower=True).copies[0].outputs[0].compared == 80


def test_the_report_shows_texts_as_text():
    diff(decoder("copy.onnx", own_weights=weights(jitter=0.3)), ["<script>alert(1)</script>", *TEXTS[:7]], out="out")
    page = Path("out/report.html").read_text()
    assert "The worst places for copy.onnx" in page and "&lt;script&gt;alert" in page and "<script>alert" not in page
    assert "Worst places" in Path("out/summary.md").read_text()


@pytest.mark.slow
def test_a_hugging_face_folder_is_an_original():
    transformers = pytest.importorskip("transformers")
    torch = pytest.importorskip("torch")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(LETTERS), **sizes))
    for folder in ("first", "same", "other"):
        module.lm_head.weight.data *= 100 if folder == "other" else 1
        module.save_pretrained(folder)
    tokenizer("first/tokenizer.json")
    same, other = dxonnx.diff(["first", "same", "other"], TEXTS[:4]).copies
    assert (same.grade, other.grade) == ("equal", "different")
    assert {check.kind: check.outcome for check in same.decoding} == dict.fromkeys(
        ("cache", "right padding", "left padding"), "passed"
    )
    assert 0 <= same.decoding[0].original_kl < 1e-9
