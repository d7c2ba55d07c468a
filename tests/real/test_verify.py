"""`verify` on networks and properties of VNN-COMP."""

import pytest

import dxonnx

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("network", "number", "expected"),
    [("1_1", 1, "unsat"), ("3_3", 2, "unsat"), ("5_3", 2, "sat"), ("1_1", 6, "unsat"), ("1_9", 7, "sat")],
)
def test_acas_xu(data, network, number, expected):
    assert dxonnx.verify(data / f"acasxu/{network}.onnx", data / f"acasxu/prop_{number}.vnnlib").result == expected
