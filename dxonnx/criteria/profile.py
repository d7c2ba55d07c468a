"""What the models' neurons do on their training data, gathered batch by batch."""

import io
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array
from dxonnx.models.activations import Activations
from dxonnx.models.layers import Layer
from dxonnx.tasks.base import Task
from dxonnx.text import reason, suggest

FORMAT = 1
LAYERING = 1
"""Which rules find the layers. 0, which no file marks, ended those of quantized residual models elsewhere."""
_MARK = "dxonnx_profile"
_TRACES_A_CLASS = 1000
_TRACE_VALUES = 50_000_000
"""Surprise compares an input with every trace of its class, so their number is bounded, and so is their memory."""


@dataclass(frozen=True)
class Profile:
    """The range of each neuron of one model on its training data.

    `traces` are the surprise layer's neurons for some inputs of each predicted class.
    """

    low: Array
    high: Array
    traces: Array
    classes: Array
    layer: Array
    """The surprise layer's index."""
    layering: int = LAYERING
    """The rules that its layers were found by."""


def surprise_layer(layers: Sequence[Layer], name: str | None) -> int:
    """Gives the index of the named layer, or else of the last hidden one."""
    if name is None:
        return max(max((index for index, layer in enumerate(layers) if layer.weighted), default=0) - 1, 0)
    for index, layer in enumerate(layers):
        if name in (layer.name, *layer.name.split(":", 1)):
            return index
    names = [layer.name for layer in layers]
    raise ConfigError(f"There is no layer {name!r}.{suggest(name, names)}", "`dxonnx inspect` lists them.")


class Profiler:
    """Builds one model's profile, in memory that doesn't grow with the data but for a bounded number of traces."""

    def __init__(self, layers: Sequence[Layer], layer_name: str | None, task: Task, keep_traces: bool) -> None:
        self._layer = surprise_layer(layers, layer_name)
        start = sum(layer.neurons for layer in layers[: self._layer])
        width = layers[self._layer].neurons
        self._slice = slice(start, start + width)
        self._task = task
        self._room = min(_TRACES_A_CLASS, _TRACE_VALUES // (width * max(task.class_count, 1))) if keep_traces else 0
        count = sum(layer.neurons for layer in layers)
        self._low = np.full(count, np.inf, np.float32)
        self._high = np.full(count, -np.inf, np.float32)
        self._traces: dict[int, list[Array]] = defaultdict(list)

    def update(self, activations: Activations) -> None:
        """Widens the ranges by one batch, and keeps its traces while their classes have room."""
        values = activations.raw.cpu().numpy()
        self._low = np.fmin(self._low, np.fmin.reduce(values))
        self._high = np.fmax(self._high, np.fmax.reduce(values))
        predicted = self._task.labels.classify(activations.scores).tolist()
        for row, index in zip(values, predicted, strict=True):
            if len(self._traces[index]) < self._room:
                self._traces[index].append(row[self._slice].copy())

    def finish(self) -> Profile:
        """Gives the profile of all the batches so far."""
        traces = np.array([row for rows in self._traces.values() for row in rows], np.float32)
        classes = np.array([index for index, rows in self._traces.items() for _ in rows], np.int64)
        return Profile(self._low, self._high, traces, classes, np.array(self._layer))


def dump_profiles(profiles: Mapping[str, Profile]) -> bytes:
    """Serialises profiles as an `.npz` file. They are keyed on each model's hash and preprocessing."""
    arrays = {f"{key}.{f.name}": getattr(p, f.name) for key, p in profiles.items() for f in fields(Profile)}
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays, **{_MARK: np.array(FORMAT)})  # type: ignore[arg-type]
    return buffer.getvalue()


def _read_profile(archive: Mapping[str, Array], key: str) -> Profile:
    arrays = {f.name: archive[f"{key}.{f.name}"] for f in fields(Profile) if f.name != "layering"}
    return Profile(**arrays, layering=int(archive.get(f"{key}.layering", 0)))


def load_profiles(path: Path) -> dict[str, Profile] | None:
    """Reads saved profiles. Gives None where the path is no such file, and so may be training data."""
    try:
        if not path.is_file() or not zipfile.is_zipfile(path):
            return None
        with np.load(path, allow_pickle=False) as archive:
            if _MARK not in archive:
                return None
            if int(archive[_MARK]) > FORMAT:
                raise ConfigError(f"{path} was saved by a newer dxonnx.", "Upgrade, or make the profile again.")
            keys = {name.split(".")[0] for name in archive.files} - {_MARK}
            return {key: _read_profile(archive, key) for key in keys}
    except (OSError, TypeError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ConfigError(f"{path} can't be read: {reason(error)}.", "Make the profile again.") from error
