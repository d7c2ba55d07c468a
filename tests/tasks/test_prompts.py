"""The search for prompts after which two generators are each sure of another token."""

import html
import re
from pathlib import Path

import numpy as np
import pytest

import dxonnx
from dxonnx.inputs.texts.codes import to_text
from tests.support.decoders import LETTERS, decoder, log_chances, tokenizer, weights
from tests.support.text_models import TEXTS

PROMPTS = [text.rstrip(".!?") for text in TEXTS if text.isascii()]


def generators(layout="optimum", jitter=0.25, **options):
    tokenizer()
    return [decoder(f"{layout}{own}.onnx", layout, own_weights=weights(jitter=own, **options)) for own in (0, jitter)]


def test_findings_are_sure_by_a_separate_computation_show_as_words_and_replay(cli):
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    shown = cli("fuzz", *generators(), "--seeds", "prompts.txt", "--steps", 20, "--min-margin", 0.5, "--out", "run")
    assert re.search(r"For example, .* (turns the next token of \S+ from '.+' to|goes on with) '.+'\.", shown.out)
    run = dxonnx.open_run("run")
    assert run.info.tasks[0].task == "generation" and any(finding.origin == "generated" for finding in run.findings)
    plain = generators("plain")
    for finding in run.findings:
        first, second = (log_chances(path, to_text(run.input(finding)))[-1] for path in plain)
        ours, theirs = first.argmax(), second.argmax()
        assert [answer["text"] for answer in finding.predictions] == [LETTERS[ours], LETTERS[theirs]]
        margin = min(first[ours] - first[theirs], second[theirs] - second[ours])
        assert finding.margin == pytest.approx(margin, abs=1e-4) and margin >= 0.5
        assert finding.confidences == pytest.approx(np.exp([first.max(), second.max()]), abs=1e-4)
    shown = repr(run.findings[0].predictions[1]["text"])
    replayed = cli("replay", "run", "--finding", run.findings[0].id).out
    assert replayed.count(shown) >= 2 and f"<{run.findings[0].predictions[1]['token']}>" not in replayed
    assert shown in html.unescape(Path("run/report.html").read_text())
    assert dxonnx.replay("run", expect="reproduced").reproduced == len(run.findings)


@pytest.mark.parametrize(
    ("layout", "gradients"), [(x, x != "single") for x in ("plain", "genai", "merged", "last", "single")]
)
def test_every_layout_is_searched_with_gradients_if_it_reads_a_prompt_in_one_pass(layout, gradients):
    run = dxonnx.fuzz(generators(layout, extra_tokens=3), PROMPTS[:2], constraints="typos", steps=4, shrink=False)
    assert [each.gradients for each in run.info.models] == [gradients] * 2, run.info.warnings
    assert bool(run.info.coverage) == gradients


def test_the_search_starts_at_the_end_of_a_prompt():
    """The copy reads the keys beside `p` wrongly, which shows most where one is the last token."""
    tokenizer()
    wrong = weights()
    wrong["letters"][[LETTERS.index(letter) for letter in "ol"]] *= -4
    models = [decoder("a.onnx"), decoder("b.onnx", own_weights=wrong)]
    prompts = [" ".join(["the fan has dust and ants"] * 2 + ["yes"] * count + ["ppp"]) for count in range(8)]

    def found(strategy):
        options = {"constraints": "typos", "steps": 5, "shrink": False, "min_margin": 0.3}
        return len(dxonnx.fuzz(models, prompts, strategy=strategy, **options).findings)

    assert found("boundary") >= max(6, 2 * found("random"))


def test_the_search_that_diff_offers_keeps_the_chat_template(cli):
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    Path("chat_template.jinja").write_text("[{{ messages[0].content }}]")
    original = generators()[0]
    printed = cli("diff", original, f"{original}@opt=none", "--seeds", "prompts.txt", "--chat").out
    (offered,) = (line.split() for line in printed.splitlines() if line.strip().startswith("dxonnx fuzz"))
    cli(*offered[1:], "--steps", 1, "--out", "run")
    assert [model.preprocessing["chat"] for model in dxonnx.open_run("run").info.models] == ["[{text}]"] * 2
