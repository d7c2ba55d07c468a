"""The package as pip builds it, installed and run outside the checkout."""

import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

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


SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")
PLATFORMS = [("Linux", "x86_64"), ("Windows", "AMD64"), ("Linux", "aarch64"), ("Darwin", "arm64"), ("Darwin", "x86_64")]


@pytest.fixture(scope="module")
def requirements():
    """What each package requires, by its own metadata here or in the frameworks' environment."""
    folders = list(sys.path)
    if python := os.environ.get("DXONNX_FRAMEWORKS_PYTHON"):
        folders += map(str, Path(python).parents[1].glob("lib/*/site-packages"))
    found = {}
    for package in metadata.distributions(path=folders):
        found.setdefault(canonicalize_name(package.name), package.requires or [])
    return {"tensorflow": found.get("tensorflow-cpu")} | found


def pulled_in(lines, requirements, platform):
    waiting = [(line, "") for line in lines]
    seen = set()
    while waiting:
        line, asked = waiting.pop()
        needed = Requirement(line)
        if needed.marker is None or needed.marker.evaluate(platform | {"extra": asked}):
            name = canonicalize_name(needed.name)
            for extra in {"", *needed.extras}:
                if (name, extra) not in seen:
                    seen.add((name, extra))
                    waiting += [(each, extra) for each in requirements.get(name) or []]
    return {name for name, _ in seen}


@pytest.mark.parametrize("extra", SETUP["options.extras_require"])
def test_each_platform_gets_one_onnxruntime(extra, requirements):
    own = SETUP["options.extras_require"][extra].strip().splitlines()
    base = SETUP["options"]["install_requires"].strip().splitlines()
    for system, machine in PLATFORMS:
        names = pulled_in(base + own, requirements, {"platform_system": system, "platform_machine": machine})
        assert len(names & {"onnxruntime", "onnxruntime-gpu"}) == 1, (system, machine)
    if unknown := [line for line in own if requirements.get(canonicalize_name(Requirement(line).name)) is None]:
        pytest.skip(f"needs {', '.join(unknown)} installed, to read what they require")
