"""Measurements of speed, memory and yield. Each module is a command: `python -m benchmarks.search`.

They read the real data from the folder that DXONNX_DATA names, and write to `benchmarks/results/`.
"""

import os

# Some benchmarks load onnxruntime before dxonnx can say this.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
