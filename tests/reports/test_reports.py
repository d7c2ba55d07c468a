"""Users' text stays text, and reports say only what is known."""

import json
import re
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas
import pytest
from markdown_it import MarkdownIt

import dxonnx
from dxonnx.reports.markdown import escape
from dxonnx.runs.drift import read_drift
from dxonnx.runs.records import Totals
from tests.support import builders, judge

HOSTILE = "=<img src=x onerror=alert(1)>[a](b)|`c` [red]$(d)\x1b[2J&amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.replace("\u2060", ""))

    @property
    def text(self):
        return " ".join(self.texts)


def rendered(markdown):
    return Page(MarkdownIt("commonmark").enable("table").render(Path(markdown).read_text()))


def test_hostile_names_stay_text_everywhere(cli, monkeypatch):
    models = builders.twins(3, 12, 2)
    named = models[1].rename(f"{HOSTILE}.onnx")
    frame = pandas.DataFrame(builders.rows(40, 3), columns=[HOSTILE, "b", "c"]).assign(id=HOSTILE)
    frame.to_csv("seeds.csv", index=False)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    job = ["fuzz", models[0], named, "--seeds", "seeds.csv", "--steps", 20, "--out", "a run; rm", "--junit", "j.xml"]
    result = cli(*job, "--max-rate", 0, code=1)
    shown = HOSTILE.replace("\x1b", "\\x1b")
    assert "\x1b" not in result.out + result.err and shown in result.out
    page = Page(Path("a run; rm/report.html").read_text())
    assert not any("onerror" in attributes for _, attributes in page.tags) and shown in page.texts
    summary = rendered("step.md")
    tags = [tag for tag, _ in summary.tags]
    assert not {"img", "a"} & set(tags) and tags.count("code") == tags.count("pre") and f"{shown}.onnx" in summary.texts
    suite = ElementTree.parse("j.xml").getroot()
    assert suite.get("failures") == "1" and shown in suite.find("*/testcase").get("name")
    row = judge.read_row("a run; rm", judge.findings("a run; rm")[0]["file"])
    assert f"'{HOSTILE}" in row and row["id"] == f"'{HOSTILE}"
    command = next(text for text in page.texts if text.startswith("dxonnx replay"))
    assert "1 of 1 findings reproduce" in cli(*shlex.split(command)[1:]).out


@pytest.mark.parametrize("text", ["# a", "- a", "1. a", "*a* _b_ ~~c~~", "a_b", "<b>", "http://x.test", "@me", "\\"])
def test_markdown_shows_text_as_it_is(text):
    page = Page(MarkdownIt("commonmark").enable("strikethrough").render(escape(text)))
    assert [tag for tag, _ in page.tags] == ["p"]
    assert "".join(page.texts).strip() == text


def test_only_labels_make_a_model_wrong(digit_run, lenets, digits):
    def report(models):
        run = dxonnx.fuzz(models, digits[0][:8], constraints="occlusion", steps=10, out="run", overwrite=True)
        return (run.folder / "report.html").read_text().lower()

    assert "(wrong)" in (digit_run.folder / "report.html").read_text()
    three, two = report(lenets), report(lenets[:2])
    assert "wrong" not in three and "odd one out" in three
    assert "wrong" not in two and "odd one out" not in two


@pytest.mark.slow
def test_a_report_of_10000_findings_stays_small(digit_run):
    shutil.copytree(digit_run.folder, "run")
    lines, rng = judge.findings("run", "generated"), np.random.default_rng(0)
    many = [
        lines[n % len(lines)] | {"id": str(n), "predictions": rng.integers(10, size=3).tolist()} for n in range(10_000)
    ]
    Path("run/findings.jsonl").write_text("".join(json.dumps(line) + "\n" for line in many))
    info = digit_run.info.model_copy(deep=True)
    info.stopped, info.totals = "running", Totals()
    Path("run/run.json").write_text(info.model_dump_json())
    html = (dxonnx.report("run").folder / "report.html").read_text()
    assert "10,000 findings" in html and len(html) < 10_000_000
    assert not re.search(r'(src|href)="(?!data:|#)', html)


@pytest.mark.parametrize("layer", [0, 4])
def test_a_layer_is_named_where_diff_confirms_it(lenets, digits, layer):
    copy = builders.coarsened(lenets[2], layer, levels=1, path="coarse.onnx")
    run = dxonnx.fuzz([lenets[2], copy], digits, constraints="occlusion", steps=20, out="run")
    (cause,) = run.info.causes
    assert cause.nodes[0] == read_drift(run.storage).layers[layer].partition(":")[2]
    for page in (Page(Path("run/report.html").read_text()), rendered("run/summary.md")):
        assert f"Cause in coarse.onnx, taken as a copy of lenet5.onnx: {cause.summary}" in page.text
        assert "Jump" not in page.text
