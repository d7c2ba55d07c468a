"""Originals whose frameworks have an environment of their own."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.system.processes import environment

pytestmark = pytest.mark.slow


def test_keras_tensorflow_and_jax():
    python = os.environ.get("DXONNX_FRAMEWORKS_PYTHON")
    if not python:
        pytest.skip("needs TensorFlow and JAX: set DXONNX_FRAMEWORKS_PYTHON, as .ci/frameworks says")
    tests = Path(__file__).with_name("other_environment.py")
    command = [python, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", tests]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
