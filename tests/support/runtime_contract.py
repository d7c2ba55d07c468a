"""What every runtime has to do. It needs no torch, so that the environment of the other frameworks runs it too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from dxonnx.errors import ModelError
from dxonnx.events import ignore
from dxonnx.model_files.reader import open_files
from dxonnx.runtimes import open_runtimes
from tests.support import builders

WEIGHTS = np.float32(builders.rows(4, 3))


def products(x):
    return {"a": x @ WEIGHTS, "b": (x @ WEIGHTS).clip(0)}


@dataclass
class Subject:
    """A model of four features, and the answers that it has to give, by output."""

    source: object
    expected: Callable

    def __post_init__(self):
        (self.file,) = open_files([self.source])
        (self.runtime,) = open_runtimes([self.file], False, ignore)

    def run(self, outputs, x):
        return self.runtime.run(outputs, {self.file.inputs[0].name: x})


def it_gives_the_outputs_asked_for_at_any_batch_size(subject):
    answers = []
    for rng_seed, count in enumerate((5, 5, 1, 5)):
        x = np.float32(builders.rows(count, 4, rng_seed))
        before = x.copy()
        expected = subject.expected(before)
        names = list(expected)[::-1]
        answers += zip(subject.run(names, x), map(expected.get, names), strict=True)
        np.testing.assert_array_equal(x, before)
    # Only now, so that a buffer which is filled again would show.
    for found, right in answers:
        np.testing.assert_allclose(found, right, atol=1e-5)


def it_says_what_it_runs_on(subject):
    setup = subject.runtime.setup
    assert subject.runtime.name == subject.file.runtime and setup.version[0].isdigit()
    assert setup.on_gpu == (subject.file.options.device == "cuda")
    assert setup.precision in (("unknown",) if subject.runtime.name == "python" else ("f32", "f64"))


def its_failures_name_the_model(subject):
    with pytest.raises(ModelError) as raised:
        subject.run(list(subject.expected(np.zeros((1, 4), np.float32))), np.zeros((2, 7), np.float32))
    assert subject.file.name in str(raised.value)


CHECKS = (it_gives_the_outputs_asked_for_at_any_batch_size, it_says_what_it_runs_on, its_failures_name_the_model)
