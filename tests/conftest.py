import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real data and third-party models."""
    folder = os.environ.get("DXONNX_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the real data: set DXONNX_DATA to its folder")
    return Path(folder).resolve()
