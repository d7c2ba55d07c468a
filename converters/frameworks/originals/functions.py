"""Any Python callable, from a batch of NumPy arrays to arrays."""

import inspect
import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dxonnx.converters.frameworks.job import Array, Job
from dxonnx.converters.frameworks.originals.base import Original, named_outputs


class Function(Original):
    """A callable with an argument for each input. One that takes a single argument gets several inputs as a dict."""

    framework = "python"
    precision = "unknown"

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        arguments = list(feed.values()) if self._takes_one_argument_each(len(feed)) else [_together(feed)]
        return {name: _as_array(value) for name, value in named_outputs(self._function(*arguments)).items()}

    def _takes_one_argument_each(self, count: int) -> bool:
        if count == 1:
            return True
        parameters = inspect.signature(self._function).parameters.values()
        kinds = [each.kind for each in parameters if each.default is each.empty]
        return inspect.Parameter.VAR_POSITIONAL in kinds or kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) != 1

    def versions(self) -> dict[str, str]:
        return {self.framework: platform.python_version()}


def load(function: Callable[..., Any], job: Job) -> Function:
    return Function(function)


def _together(feed: Mapping[str, Array]) -> dict[str, Array]:
    """Gives the inputs as one dict. A table's columns are flat, so that `pandas.DataFrame` takes it."""
    columns = all(x.size == len(x) for x in feed.values())
    return {name: x.reshape(-1) if columns else x for name, x in feed.items()}


def _as_array(value: Any) -> Array:
    """Copies a value into an array, since a function may fill one buffer again and again."""
    return np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
