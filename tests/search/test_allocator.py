"""A search tunes the allocator of dxonnx's own processes, and leaves a library user's alone."""

import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, builders

# By default glibc maps a block of this size apart from the heap, and marks that in the word before the block.
REPORT = """
import atexit, ctypes, sys
def report():
    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p
    print("mapped" if ctypes.c_size_t.from_address(malloc(2**30) - 8).value & 2 else "on the heap")
atexit.register(report)
"""
LIBRARY = "import dxonnx; dxonnx.fuzz(sys.argv[2:4], sys.argv[5], steps=4, jobs=1)"
COMMAND = "from dxonnx.cli.main import main; main()"


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
@pytest.mark.parametrize(("code", "expected"), [(LIBRARY, "mapped"), (COMMAND, "on the heap")], ids=["library", "cli"])
def test_only_the_command_line_tunes_its_process(code, expected):
    np.save("seeds.npy", builders.rows(8, 4))
    models = [str(Path(path).resolve()) for path in builders.twins(4, 8, 2)]
    arguments = ["fuzz", *models, "--seeds", Path("seeds.npy").resolve(), "--steps", "4", "--jobs", "1"]
    command = [sys.executable, "-c", REPORT + code, *arguments, "--out", Path("run").resolve()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == expected
