"""The likely reason why an export differs from its source on some rows, and what to do about it."""

import itertools
from collections.abc import Sequence

import numpy as np

from dxonnx.converters.frameworks.differences import Differences
from dxonnx.converters.frameworks.examples import Array
from dxonnx.converters.frameworks.job import Export
from dxonnx.converters.frameworks.missing import has_missing_value

# Rounding that has built up stays under this share of an output. A wrong branch or operator seldom does.
_MOST_ROUNDING = 0.01

_RANDOM = (
    "the source gives other answers when it is asked again. "
    "Turn off its dropout or sampling, and any state that it keeps between calls."
)
_MISSING = (
    "each of these rows has a missing value, which the export treats otherwise than the source. "
    "Fill missing values before they reach the model, and in the example too."
)
_TREES = (
    "the export works in float32, which moves a value that lies at a tree's threshold to its other side. "
    "Fit the trees without scaling, which they don't need, and on values that float32 holds exactly."
)
SPARSE = (
    "XGBoost reads the zeros that a sparse matrix leaves out as missing, and the export reads them as zeros. "
    "Fit it on dense rows: OneHotEncoder(sparse_output=False), or ColumnTransformer(sparse_threshold=0)."
)
_LOST_DIGITS = (
    "the export takes float32, which drops digits that these rows need: they hold large values, or lie at a tie. "
    "Subtract an offset from values such as timestamps before they reach the model. For ties, raise --tolerance."
)
_ROUNDING = "rounding, as the differences are small. If they don't matter to you, raise --tolerance."
_OTHER = (
    "the exporter kept only one side of a Python branch on values, or translated a step wrongly. "
    "Look for what these rows share, and write that step with the framework's own operations."
)


def likely_cause(export: Export, wrong: Array, outputs: Sequence[Differences]) -> str:
    """A clause and a remedy, from a look at the examples numbered `wrong`."""
    without_gaps = (row for row in wrong if not has_missing_value(export.examples.take(row[None]))[0])
    complete = list(itertools.islice(without_gaps, export.batch_size))
    rows = np.resize(complete or wrong, export.batch_size)
    batch = export.examples.take(rows)
    if _source_changes(export, batch, batch):
        return _RANDOM
    if export.known_cause:
        return export.known_cause
    if not complete:
        return _MISSING
    if any(node.op_type.startswith("TreeEnsemble") for node in export.model.graph.node):
        return _TREES
    if _source_changes(export, batch, [_rounded(array) for array in batch]):
        return _LOST_DIGITS
    small = [output.largest < _MOST_ROUNDING for output in outputs if not output.is_label]
    return _ROUNDING if small and all(small) else _OTHER


def _rounded(array: Array) -> Array:
    if array.dtype.kind not in "if" or array.itemsize < 8:
        return array
    return array.astype(np.float32).astype(array.dtype)


def _source_changes(export: Export, batch: Sequence[Array], other: Sequence[Array]) -> bool:
    rows = np.arange(len(batch[0]))
    for before, after in zip(export.reference(batch), export.reference(other), strict=True):
        differences = Differences("", len(rows), None)
        if before.shape != after.shape:
            return True
        differences.add(rows, before, np.asarray(after))
        if len(differences.wrong_rows()):
            return True
    return False
