"""The contract that every runtime keeps."""

from dataclasses import replace

import numpy as np
import pytest

from dxonnx.errors import DxonnxError, ModelError
from dxonnx.events import ignore
from dxonnx.model_files.file import open_file
from dxonnx.runtimes import RUNTIMES, open_runtimes
from tests import builders
from tests.builders import node, port

pytestmark = pytest.mark.parametrize("name", RUNTIMES)
WEIGHTS = np.float32(builders.rows(4, 3))


def opened(name, nodes, outputs, gpu=False):
    ports = [port(each, ["N", 3]) for each in outputs]
    file = open_file(builders.model(nodes, [port("x", ["N", 4])], ports, {"w": WEIGHTS}, path="m.onnx"))
    return open_runtimes([replace(file, options=replace(file.options, runtime=name))], gpu, ignore)[0]


def two_outputs(name, gpu=False):
    return opened(name, [node("MatMul", ["x", "w"], ["a"]), node("Relu", ["a"], ["b"])], "ab", gpu)


def test_it_gives_the_outputs_asked_for_at_any_batch_size(name):
    runtime = two_outputs(name)
    for count in (5, 1, 5):
        x = np.float32(builders.rows(count, 4))
        before = x.copy()
        b, a = runtime.run(["b", "a"], {"x": x})
        np.testing.assert_allclose(a, before @ WEIGHTS, atol=1e-5)
        np.testing.assert_array_equal(b, a.clip(0))
        np.testing.assert_array_equal(x, before)


def test_it_says_what_it_runs_on(name):
    runtime = two_outputs(name)
    assert runtime.name == name and runtime.setup.version[0].isdigit() and not runtime.setup.on_gpu


def test_it_never_falls_back_from_a_gpu(name):
    if RUNTIMES[name].can_use_gpu():
        assert two_outputs(name, gpu=True).setup.on_gpu
    else:
        with pytest.raises(DxonnxError):
            two_outputs(name, gpu=True)


def test_its_failures_name_the_model(name):
    with pytest.raises(ModelError, match=r"m\.onnx"):
        two_outputs(name).run(["a"], {"x": np.zeros((2, 7), np.float32)})
    with pytest.raises(ModelError, match=r"m\.onnx"):
        opened(name, [node("NoSuchOperator", ["x"], ["a"])], "a")
