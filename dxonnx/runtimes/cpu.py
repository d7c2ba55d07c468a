"""The kind of CPU that the models run on, which decides onnxruntime's kernels."""

import functools
import platform
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from dxonnx.model_files.file import open_file
from dxonnx.runtimes.onnx_runtime import OnnxRuntime

_PROBE_SIDE = 64
"""Large enough for the kernels that real layers get."""


def describe_cpu() -> dict[str, Any]:
    """For `run.json`."""
    from archspec.cpu import brand_string

    found = np.show_config(mode="dicts")["SIMD Extensions"]
    return {
        "name": brand_string(),
        "architecture": platform.machine(),
        "instruction_sets": [*found.get("baseline", ()), *found.get("found", ())],
        "int8_saturates": int8_saturates(),
    }


@functools.cache
def int8_saturates() -> bool:
    """Whether onnxruntime's default kernels get large uint8 by int8 products wrong here.

    Without VNNI, x86 adds each two products in 16 bits. This tries it, which is surer than a list of CPUs.
    """
    shape = (_PROBE_SIDE, _PROBE_SIDE)
    inputs = np.full(shape, 255, np.uint8)
    weights = np.full(shape, 127, np.int8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "probe",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, shape)],
        [helper.make_tensor_value_info("y", TensorProto.INT32, shape)],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    product = OnnxRuntime(open_file(model), "all").run("y", {"x": inputs})
    return not np.array_equal(product, inputs.astype(np.int32) @ weights.astype(np.int32))
