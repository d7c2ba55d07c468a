"""What the exporters of models that take tables share."""

from collections.abc import Sequence

import numpy as np

from dxonnx.converters.frameworks.columns import Column, column_samples
from dxonnx.converters.frameworks.examples import Array
from dxonnx.converters.frameworks.job import Job, Reference
from dxonnx.converters.frameworks.originals.base import Original
from dxonnx.errors import ConfigError

_TIE = 1e-4
# Most of the time of a call to scikit-learn is the same for one row as for many.
LARGEST_BATCH = 512


def table_samples(columns: Sequence[Column], job: Job) -> list[Array]:
    if job.input_shapes:
        raise ConfigError(f"{job.name} knows its own columns.", "Leave out --input-shape.")
    return column_samples(columns, job)


def table_reference(original: Original) -> Reference:
    def reference(batch: Sequence[Array]) -> list[Array]:
        answers = list(original.run({str(place): x for place, x in enumerate(batch)}).values())
        if len(answers) == 1 or answers[0].ndim > 1:
            return answers
        labels, probabilities = answers
        # Forests tie often, and rounding may break a tie either way.
        tied = np.ptp(np.sort(probabilities)[:, -2:], axis=1) < _TIE
        return [np.ma.masked_array(labels, tied), probabilities]

    return reference
