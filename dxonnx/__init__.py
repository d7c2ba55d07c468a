"""Find inputs on which ONNX models go wrong, with no labels and no source code.

Each function does what the command of its name does. Names load on first use, because torch is slow to import.
"""

import importlib
import os
from typing import Any

__version__ = "0.1.0"

# torch reads this when it is imported. Its idle threads otherwise spin for milliseconds on the cores that
# onnxruntime needs next, and on a busy machine a search takes many times as long.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

_HOMES = {
    "augment": "dxonnx.api.augment",
    "compare": "dxonnx.api.compare",
    "convert": "dxonnx.converters.frameworks",
    "coverage": "dxonnx.api.coverage",
    "demo": "dxonnx.api.demo",
    "fuzz": "dxonnx.api.fuzz",
    "init": "dxonnx.api.init",
    "inspect": "dxonnx.api.inspect",
    "merge": "dxonnx.api.merge",
    "replay": "dxonnx.api.replay",
    "report": "dxonnx.api.report",
    "retrain": "dxonnx.api.retrain",
    "trace": "dxonnx.api.trace",
    "open_run": "dxonnx.runs",
    "Run": "dxonnx.runs",
    "Finding": "dxonnx.runs.records",
    "Constraint": "dxonnx.constraints.base",
    "register_constraint": "dxonnx.constraints",
    "DxonnxError": "dxonnx.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dxonnx' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
