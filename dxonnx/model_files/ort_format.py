"""onnxruntime's own `.ort` files, which only it can read."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnxruntime

from dxonnx.errors import ModelError
from dxonnx.text import reason

LOAD_ENTRIES = {"session.load_model_format": "ORT"}
"""Without them, onnxruntime goes by the file's suffix."""


def is_ort(data: bytes) -> bool:
    """Tells from a file's first bytes whether it is in onnxruntime's own format."""
    return data[4:8] == b"ORTM"


def graph_of(path: Path, libraries: Sequence[str]) -> onnx.ModelProto:
    """Gives the graph that a session holds once it has loaded the file. Verdicts still come from the file itself."""
    with tempfile.TemporaryDirectory(prefix="dxonnx-") as folder:
        written = Path(folder, "graph.onnx")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.optimized_model_filepath = str(written)
        for key, value in (LOAD_ENTRIES | {"session.save_model_format": "ONNX"}).items():
            options.add_session_config_entry(key, value)
        try:
            for library in libraries:
                options.register_custom_ops_library(library)
            onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:
            problem = f"{path} is an .ort file that onnxruntime {onnxruntime.__version__} can't load: {reason(error)}."
            raise ModelError(problem, "Convert it again, or name its custom operators with --op-library.") from error
        return onnx.load_model_from_string(written.read_bytes())
