"""Reasons why the seeds can't show that a copy is sound, however well it does on them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dxonnx.commands.diff.comparison import TELLING_OUTPUTS, OutputComparison
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.text import counted


def covers_every_input(original: Model, seeds: Seeds, rows: Array) -> bool:
    """Tells whether the model takes only categories, and the distinct seeds at `rows` have each combination of them."""
    known = [original.file.known_texts.get(spec.name, ()) for spec in original.file.inputs]
    combinations = math.prod(map(len, known))
    if (
        not 0 < combinations <= len(rows)
        or original.preprocessor.vocabularies.keys() != original.file.known_texts.keys()
    ):
        return False
    feed = original.adapter.tensors_of(seeds.take(rows), seeds.take_extras(rows))
    are_known = [np.isin(values.reshape(len(rows)), texts) for values, texts in zip(feed.values(), known, strict=True)]
    return bool(np.all(are_known, axis=0).sum() >= combinations)


def variety_doubts(comparisons: Sequence[OutputComparison], seeds: int) -> Iterator[str]:
    """Yields a doubt where the original's outputs vary too little over so many distinct seeds."""
    live = [each for each in comparisons if each.original.spec.name not in each.original.file.constant_outputs]
    main = (live or comparisons)[0]
    if seeds > 1 and main.different_outputs == 1:
        yield f"the original's {main.original.name!r} is the same on every seed. Check the seeds and the preprocessing"
    elif seeds < TELLING_OUTPUTS:
        yield f"{counted(seeds, 'distinct seed')} can miss even a common fault. Give it {TELLING_OUTPUTS} or more"
