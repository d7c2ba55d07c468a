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

from tests.support import ROOT, judge
from tests.system.processes import environment

pytestmark = pytest.mark.slow


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"], check=True, env=environment(PYTHONPATH="")
    )


def source_files():
    """Every file that belongs in the package, by its name there."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    folders = ["dxonnx", "cli", "converters", "sample_models"]
    names = subprocess.check_output([*listing, *folders], cwd=ROOT, text=True).split("\0")
    return {f"dxonnx/{name.removeprefix('dxonnx/')}" for name in names if (ROOT / name).is_file()}


def built_wheel():
    ignored = shutil.ignore_patterns(".*", "results", "build", "dxonnx-*", "*.egg-info")
    shutil.copytree(ROOT, "source", symlinks=True, ignore=ignored)
    pip("wheel", "./source")
    (wheel,) = Path().glob("*.whl")
    assert wheel.stat().st_size < 3_000_000
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == source_files()
    return str(wheel)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_commands_run_once_installed(source, tmp_path, lenets, digit_folder):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    pip("install", "--target", "site", built_wheel() if source == "wheel" else f"git+{ROOT.as_uri()}")

    def dxonnx(*arguments, code=0):
        command = ["site/bin/dxonnx", *map(str, arguments)]
        done = subprocess.run(command, env=environment(PYTHONPATH=tmp_path / "site"), capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    assert str(tmp_path / "site") in dxonnx("demo", "--steps", 10, "--json")
    models = [shutil.copy(path, ".") for path in lenets]
    dxonnx("diff", models[0], shutil.copy(models[0], "copy.onnx"), "--seeds", digit_folder)
    dxonnx("fuzz", *models, "--seeds", digit_folder, "--steps", 10)
    demo = Path("site/dxonnx/sample_models/demo")
    versions = demo / "backdoor.onnx", "--against", demo / "lenet1.onnx"
    audited = dxonnx("audit", *versions, "--seeds", demo / "digits", "--kind", "trigger", "--no-robustness", code=1)
    assert "patch at the top right" in audited
    assert judge.findings("dxonnx-demo") and judge.check_images("dxonnx-run", [judge.scorer(path) for path in models])
    assert all(Path(f"dxonnx-{name}/report.html").exists() for name in ("demo", "diff", "audit", "run"))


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
