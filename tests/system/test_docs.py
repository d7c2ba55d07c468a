"""The manual's quick commands, which are its blocks marked `sh quick` and `python quick`, run as they stand."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from dxonnx.sample_models import demo_seeds
from tests import builders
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
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, {})
        elif language == "yaml":
            Path("config.yaml").write_text(text)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                cli(*shlex.split(line, comments=True)[1:])
