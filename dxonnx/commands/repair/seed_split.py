"""Parts the seeds into those that choose a repair and those that verify it."""

from dataclasses import dataclass

import numpy as np

from dxonnx.inputs.form import Array

_CHOOSING_VALUES = 16_000_000
"""About a hundred photos. Each plan is run on all of them."""
_FEWEST_CHOOSING = 32
_MOST_CHOOSING = 500
_FEWEST_SCREENING = 24
_SCREENING_SHARE = 4


@dataclass(frozen=True)
class SeedSplit:
    """Indexes of seeds."""

    choosing: Array
    screening: Array
    """A few of `choosing`."""
    held_out: Array


def split_seeds(rows: Array, badness: Array, values_a_seed: int, rng_seed: int) -> SeedSplit:
    """Each part gets its share of the seeds that go wrong, so that a rare fault is both seen and checked."""
    shuffled = np.random.default_rng(rng_seed).permutation(rows)
    ordered = shuffled[np.argsort(-badness[shuffled], kind="stable")]
    most = min(max(_CHOOSING_VALUES // values_a_seed, _FEWEST_CHOOSING), _MOST_CHOOSING)
    choosing = _spread(ordered[::2], most)
    screening = _spread(choosing, max(len(choosing) // _SCREENING_SHARE, _FEWEST_SCREENING))
    return SeedSplit(choosing, screening, np.setdiff1d(ordered, choosing))


def _spread(rows: Array, most: int) -> Array:
    """Evenly, from the first on."""
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // count]
