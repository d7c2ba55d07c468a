"""A task of the user's own decides the verdict on a copy, however far apart the numbers lie."""

import numpy as np
import pytest

import dxonnx
from benchmarks import copies
from tests.support.builders import dense, rows


@dxonnx.register_task
class FirstValue(dxonnx.CustomTask):
    name = "first value"
    tolerance = 0.1

    def distance(self, first, second):
        return first[:, 0] - second[:, 0]


@pytest.mark.parametrize("limits", [{}, {"min_agreement": 0.9}])
@pytest.mark.parametrize("lossy", [False, True])
def test_only_what_the_task_measures_counts(lossy, limits):
    gains = {"original": [1, 1], "other": [1, -9], "first": [1.5, 1]}
    models = [dense((rows(4, 2) * gain, np.zeros(2)), path=f"{name}.onnx") for name, gain in gains.items()]
    models[1:] = [copies.halved(path, path) if lossy else path for path in models[1:]]
    result = dxonnx.diff(models, rows(100, 4), task="first value", **limits)
    assert [(copy.lossy, copy.grade) for copy in result.copies] == [(lossy, "close"), (lossy, "different")]
    assert result.copies[0].outputs[0].error > 1
