"""This script loads and runs models in onnxruntime, so that one which crashes it takes only a child down.

stdin holds a pickled list of (path or bytes, optimisation level, config entries, operator libraries).
It prints a line for each one survived.
"""

import contextlib
import pickle
import sys

import numpy as np
import onnxruntime


def _try(source: str | bytes, level: str, entries: dict[str, str], libraries: tuple[str, ...]) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    for library in libraries:
        options.register_custom_ops_library(library)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    feed = {}
    for spec in session.get_inputs():
        kind = spec.type.removeprefix("tensor(").removesuffix(")")
        shape = [size if isinstance(size, int) and size > 0 else 1 for size in spec.shape]
        feed[spec.name] = np.zeros(shape, {"float": "float32"}.get(kind, kind))
    session.run(None, feed)


if __name__ == "__main__":
    for _job in pickle.load(sys.stdin.buffer):
        # The parent meets any ordinary error itself, and reports it.
        with contextlib.suppress(Exception):
            _try(*_job)
        print("survived", flush=True)
