"""Describes the kind of CPU that the models run on, which decides onnxruntime's kernels."""

import platform
from typing import Any

import numpy as np

from dxonnx.runtimes.onnx_runtime import int8_saturates


def describe_cpu() -> dict[str, Any]:
    """Describes this machine's CPU, as `run.json` records it."""
    from archspec.cpu import brand_string

    found = np.show_config(mode="dicts")["SIMD Extensions"]
    return {
        "name": brand_string(),
        "architecture": platform.machine(),
        "instruction_sets": [*found.get("baseline", ()), *found.get("found", ())],
        "int8_saturates": int8_saturates(),
    }
