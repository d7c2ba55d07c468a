"""Decides which seeds a limit takes from a source that comes label by label."""

from collections.abc import Sequence

import numpy as np

from dxonnx.inputs.form import Array

_SORTED_CHANGES = 0.5
"""Sorted parts that were joined change their label less than this share as often as shuffled seeds would."""


def _numbered(labels: Sequence[str]) -> Array:
    numbers: dict[str, int] = {}
    return np.fromiter((numbers.setdefault(label, len(numbers)) for label in labels), np.int64, len(labels))


def is_sorted(labels: Sequence[str]) -> bool:
    """Tells whether equal labels come together, so that the first seeds say nothing of the last.

    One label alone does.
    """
    classes = _numbered(labels)
    sizes = np.bincount(classes)
    if len(sizes) == len(classes):
        return len(classes) == 1
    changes = np.count_nonzero(np.diff(classes))
    changes_if_shuffled = len(classes) - (sizes**2).sum() / len(classes)
    return bool(changes == len(sizes) - 1 or changes < _SORTED_CHANGES * changes_if_shuffled)


def stratified_order(labels: Sequence[str]) -> Array:
    """Orders all indexes: each label's first seed, and then the next ones in proportion to the labels' sizes."""
    classes = _numbered(labels)
    sizes = np.bincount(classes)
    ranks = np.empty(len(classes))
    ranks[np.argsort(classes, kind="stable")] = np.arange(len(classes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.argsort(ranks / sizes[classes], kind="stable")
