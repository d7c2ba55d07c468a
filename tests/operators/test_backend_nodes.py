"""ONNX's own node tests. Each passes or is refused: a wrong value is the one thing that may not happen."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
import torch

from dxonnx.converters import to_torch
from dxonnx.converters.operators.dtypes import to_tensor
from dxonnx.errors import UnsupportedGraphError

pytestmark = pytest.mark.slow


def plain_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    ports = ((case, [*case.model.graph.input, *case.model.graph.output]) for case in cases)
    return [case for case, own in ports if all(port.type.HasField("tensor_type") for port in own)]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case):
    try:
        module = to_torch(case.model)
        if any(port.type.tensor_type.elem_type == onnx.TensorProto.STRING for port in case.model.graph.output):
            return "refused"
        for inputs, outputs in case.data_sets:
            with torch.no_grad():
                results = module(*(to_tensor(as_array(each).copy()) for each in inputs))
            for result, expected in zip(results, map(as_array, outputs), strict=True):
                # Half precision is held as float32, and so is rounded less often than the reference.
                rtol = max(case.rtol, {"float16": 4e-3, "bfloat16": 3e-2}.get(expected.dtype.name, 0))
                atol = max(case.atol, 1e-6, rtol / 2 * (expected.dtype.itemsize == 2))
                assert result.shape == expected.shape, f"shape {result.shape}, not {expected.shape}"
                np.testing.assert_allclose(result.double().numpy(), expected.astype(np.float64), rtol, atol)
    except UnsupportedGraphError:
        return "refused"
    except Exception as error:
        return f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:160]}"
    return "passed"


def test_each_passes_or_is_refused():
    counts = Counter(map(outcome, plain_cases()))
    print(f"{counts['passed']} passed and {counts['refused']} were refused")
    wrong = sorted(set(counts) - {"passed", "refused"})
    assert not wrong, "\n".join(wrong)
    assert counts["passed"] >= 900
