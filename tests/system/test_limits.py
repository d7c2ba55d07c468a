"""Past a limit comes a refusal, under a cap on memory far below what the input would take."""

import gzip
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.system.processes import environment

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on data")]
READ = """
import sys
from dxonnx.config import load_config
from dxonnx.errors import DxonnxError
from dxonnx.inputs.reading import SeedReader
try:
    load_config(sys.argv[1]) if ".yaml" in sys.argv[1] else SeedReader().read(sys.argv[1])
except DxonnxError as error:
    print(error)
"""
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 20))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.png", lambda path: Image.new("1", (30_000, 30_000)).save(path)),
        ("a.yaml", lambda path: path.write_text(ALIASES)),
        ("a.yaml", lambda path: path.write_text("[" * 1_000_000)),
        ("a.yaml.gz", lambda path: path.write_bytes(gzip.compress(b"#" * 2**20) * 4000)),
        ("a.csv", lambda path: path.write_text("10," * 40_000_000 + "1\n")),
        ("a.svm", lambda path: path.write_text("1 999999999:1\n")),
    ],
    ids=["pixels", "aliases", "nesting", "size", "width", "index"],
)
def test_it_is_refused(name, make):
    make(Path(name))
    result = subprocess.run(
        [sys.executable, "-c", READ, name],
        env=environment(OPENBLAS_NUM_THREADS="1"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (800_000_000,) * 2),
        capture_output=True,
        text=True,
    )
    assert "limit of" in result.stdout, result.stderr
