"""The package as pip builds it, installed and run outside the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests import judge
from tests.system.processes import ROOT, environment, finish, start

pytestmark = pytest.mark.slow


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"], check=True, env=environment(PYTHONPATH="")
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_once_installed(source, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    if source == "wheel":
        shutil.copytree(
            ROOT, "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "results", "build", "dxonnx-*")
        )
        pip("wheel", "./source")
        (wheel,) = Path().glob("*.whl")
        assert wheel.stat().st_size < 3_000_000
        names = zipfile.ZipFile(wheel).namelist()
        assert "dxonnx/py.typed" in names and all(name.startswith("dxonnx") for name in names)
    pip("install", "--target", "site", str(wheel) if source == "wheel" else f"git+{ROOT.as_uri()}")
    assert Path("site/bin/dxonnx").exists()
    out, _ = finish(start("demo", "--steps", "10", "--json", env=environment(PYTHONPATH=str(tmp_path / "site"))))
    assert str(tmp_path / "site") in out
    assert judge.findings("dxonnx-demo") and Path("dxonnx-demo/report.html").exists()
