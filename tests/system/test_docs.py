"""The manual's quick commands, which are its blocks marked `sh quick` and `python quick`, run as they stand."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from dxonnx.sample_models import demo_seeds
from tests import builders, text_models
from tests.system.processes import ROOT

pytestmark = pytest.mark.slow
BLOCK = re.compile(r"^```(sh|python|yaml) quick\n(.*?)^```", re.M | re.S)
PAGES = [path for path in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")]) if BLOCK.search(path.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_quick_commands(page, cli, lenets):
    for name, source in zip(("a", "b", "c", "vendor", "float", "new"), [*lenets, *lenets[2:] * 3], strict=True):
        shutil.copy(source, f"{name}.onnx")
    builders.coarsened(lenets[2], 2, levels=127, path="int8.onnx")
    for name in ("seeds", "samples", "train"):
        shutil.copytree(demo_seeds(), name, ignore=shutil.ignore_patterns("[2-9].png"))
    Path("sentences.txt").write_text("\n".join(text_models.TEXTS), "utf-8")
    for folder, output, width in (("bert", "logits", 2), ("embedder", "last_hidden_state", 16)):
        text_models.tokenizer(f"{folder}/tokenizer.json")
        for name, jitter in (("float", 0), ("int8", 0.001)):
            text_models.reader(f"{folder}/{name}.onnx", text_models.table(width, jitter), output)
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, {})
        elif language == "yaml":
            Path("config.yaml").write_text(text)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                cli(*shlex.split(line, comments=True)[1:])
