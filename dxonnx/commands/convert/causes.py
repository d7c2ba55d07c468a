"""The likely reason why an export differs from its source on some seeds, and what to do about it."""

import numpy as np

from dxonnx.commands.diff.steps import DiffPipeline
from dxonnx.inputs.form import Array

_SEEDS_TRIED = 32
# Rounding that has built up stays under this share of an output's spread. A wrong branch or operator seldom does.
_MOST_ROUNDING = 0.05

_MISSING = (
    "each of these rows has a missing value, which the export treats otherwise than the source. "
    "Fill missing values before they reach the model, and in the example too."
)
_TREES = (
    "the export works in float32, which moves a value that lies at a tree's threshold to its other side. "
    "Fit the trees without scaling, which they don't need, and on values that float32 holds exactly."
)
_LOST_DIGITS = (
    "the export takes float32, which drops digits that these rows need: they hold large values, or lie at a tie. "
    "Subtract an offset from values such as timestamps before they reach the model. For ties, pass --max-loss."
)
_ROUNDING = "rounding, as the differences are small. If they don't matter to you, pass --tolerance."
_OTHER = (
    "the exporter kept only one side of a Python branch on values, or translated a step wrongly. "
    "Look for what these rows share, and write that step with the framework's own operations."
)


def likely_cause(pipeline: DiffPipeline, wrong: Array) -> str:
    """Gives a clause and a remedy, from a look at the seeds with the indexes `wrong`."""
    original, export = pipeline.model_set.models
    complete = [index for index in wrong.tolist() if not np.isnan(pipeline.seeds.take(np.array([index]))).any()]
    if not complete:
        return _MISSING
    if any(kind.startswith("TreeEnsemble") for kind in export.file.operators):
        return _TREES
    rows = np.array(complete[:_SEEDS_TRIED])
    values, extras = pipeline.seeds.take(rows), pipeline.seeds.take_extras(rows)
    meters = [comparison.raw for comparison in pipeline.comparisons[export]]
    for meter in meters:
        (exact,), (rounded,), (exported,) = (
            model.raw(inputs, extras, outputs=[output])
            for model, inputs, output in (
                (original, values, meter.original),
                (original, values.astype(np.float32), meter.original),
                (export, values, meter.copy),
            )
        )
        if meter.distance(meter.values(exact, exported)[0], meter.values(rounded, exported)[0]).any():
            return _LOST_DIGITS
    return _ROUNDING if max(meter.differences.max() for meter in meters) < _MOST_ROUNDING else _OTHER
