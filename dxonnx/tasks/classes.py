"""One order of classes for all the models, and users' labels and class names in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dxonnx.config.loading import IMAGENET_LABELS
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.model_files.descriptions.label_lists import read_labels
from dxonnx.tasks.head import OutputSample
from dxonnx.tasks.outputs import as_number, common_width
from dxonnx.text import some, suggest


def own_names(sample: OutputSample, count: int | None) -> tuple[str, ...] | None:
    """Gives a model's class names in its own order: from the config, else from its file."""
    given = sample.settings.labels
    if given is None:
        names = sample.file.map_keys.get(sample.spec.name) or sample.file.class_names
        return names if names and count in (None, len(names)) else None
    names = read_labels(Path(given)) if isinstance(given, str) else given
    # TensorFlow's ImageNet models put one more class first.
    if isinstance(given, str) and Path(given) == IMAGENET_LABELS and count == len(names) + 1:
        names = ("background", *names)
    if count not in (None, len(names)):
        problem = f"{sample.file.name} has {count} classes, but its `labels` lists {len(names)}."
        raise ConfigError(problem, "List one name for each class, in the model's order.")
    return names


def _numbered(names: Sequence[str]) -> list[tuple[str, int]]:
    """Pairs each name with its count so far, to tell repeats apart, such as ImageNet's two `crane`s."""
    seen: dict[str, int] = {}
    numbered = []
    for name in names:
        seen[name] = seen.get(name, 0) + 1
        numbered.append((name, seen[name]))
    return numbered


def shared_order(
    samples: Sequence[OutputSample], names: Sequence[tuple[str, ...] | None], count: int
) -> tuple[tuple[str, ...] | None, list[Array | None]]:
    """Gives the run's class names, and for each model the index of each class in its own order."""
    indexes = tuple(str(index) for index in range(count))
    named = [own for own in names if own and set(own) != set(indexes)]
    shared = named[0] if named else names[0] or indexes
    orders: list[Array | None] = []
    for sample, own in zip(samples, names, strict=True):
        target = shared if own is None or own in named or not named else indexes
        own_indexes = {name: index for index, name in enumerate(_numbered(own or target))}
        if lacking := [name for name in _numbered(target) if name not in own_indexes]:
            problem = f"{sample.file.name} has no class {lacking[0][0]!r}, which another model has."
            raise ModelError(problem + suggest(lacking[0][0], own or ()), "Spell the `labels` of all alike.")
        order = np.array([own_indexes[name] for name in _numbered(target)])
        orders.append(None if np.array_equal(order, np.arange(count)) else order)
    return None if shared == indexes else shared, orders


def paired_by_name(
    samples: Sequence[OutputSample], count: int | None
) -> tuple[tuple[str, ...] | None, list[Array | None]]:
    """Does as `shared_order`, for outputs that may hold only labels, and so not show their `count` of classes."""
    names = [own_names(sample, count) for sample in samples]
    count = count or common_width(samples, [len(own) if own else None for own in names], "class names")
    return shared_order(samples, names, count) if count else (None, [None] * len(samples))


def relabelled(labels: Array, order: Array | None) -> Array:
    """Turns a model's own labels into the run's. One that has no name, such as 255 for "ignore", stays as it is."""
    if order is None:
        return labels
    named = (labels >= 0) & (labels < len(order))
    return np.where(named, np.argsort(order, kind="stable")[np.where(named, labels, 0).astype(np.intp)], labels)


@dataclass(frozen=True)
class Classes:
    """A run's classes, against which users' names and labels are read."""

    count: int
    names: tuple[str, ...] | None = None

    def index(self, name: int | str, what: str) -> int:
        """Gives the index of a class that the user gave by name or by index. `what` is the flag, for errors."""
        names = self.names or ()
        if str(name) in names:
            return names.index(str(name))
        if str(name).isdecimal() and int(name) < self.count:
            return int(name)
        problem = f"{what}: there is no class {name!r}.{suggest(name, names)}"
        raise ConfigError(problem, f"Use an index from 0 to {self.count - 1}{', or a name' * bool(names)}.")

    def read_labels(self, labels: Sequence[str] | None, on_event: Listener) -> tuple["Classes", Array | None]:
        """Gives the classes, which text labels may name, and the labels as indexes, NaN where a seed has none."""
        distinct = sorted(set(labels or ()) - {""})
        if labels is None or not distinct:
            return self, None
        classes, mapping = self._mapping(distinct, on_event)
        if mapping is None:
            advice = " Give the models' class names as `labels` in the config."
            on_event(Caution(f"The labels ({some(distinct)}) don't fit the models, and are left unused.{advice}"))
            return self, None
        return classes, np.array([mapping.get(label, math.nan) for label in labels], np.float64)

    def _mapping(self, distinct: list[str], on_event: Listener) -> tuple["Classes", dict[str, float] | None]:
        """Gives the classes and each distinct label's index, or None for that where the labels don't fit."""
        numbers = {label: as_number(label) for label in distinct}
        values = set(numbers.values())
        by_name = {name.lower(): float(index) for index, name in enumerate(self.names or ())}
        spelled = {label: by_name.get(label.lower(), by_name.get(f"{numbers[label]:g}")) for label in distinct}
        if None not in spelled.values():
            return self, {label: index or 0.0 for label, index in spelled.items()}
        if values <= set(range(self.count)):
            return self, numbers
        if self.count == 2 and values <= {-1, 1}:
            return Classes(2, self.names or ("-1", "1")), {label: float(value > 0) for label, value in numbers.items()}
        if self.names is None and len(distinct) == self.count:
            ordered = sorted(distinct, key=as_number) if all(map(math.isfinite, values)) else distinct
            on_event(Note(f"The labels are taken to be the classes in sorted order: {some(ordered)}."))
            return Classes(self.count, tuple(ordered)), {label: float(i) for i, label in enumerate(ordered)}
        return self, None
