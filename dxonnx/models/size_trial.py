"""Finds out which of the seeds' sizes the models take. An axis that a file declares free may not be so."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dxonnx import limits
from dxonnx.config.settings import ModelSettings, to_multiple
from dxonnx.errors import ModelError
from dxonnx.events import ignore
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.sizes import gathered, stretched
from dxonnx.model_files.file import ModelFile
from dxonnx.models.adapters import open_adapter
from dxonnx.runtimes import open_runtimes

Size = tuple[int, int]

_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128)
"""A network that halves its maps, and adds them to larger ones later, needs its sides to be multiples of one."""
_COMMONEST_TRIED = 8


class SizeTrial:
    """Runs models on one image of the seeds, stretched to a few sizes, or on one array of each shape."""

    def __init__(
        self, files: Sequence[ModelFile], settings: Sequence[ModelSettings], seeds: Seeds, tensor: str | None
    ) -> None:
        self._models = list(zip(files, open_runtimes(files, False, ignore), settings, strict=True))
        self._seeds = seeds
        self._tensor = tensor
        self._errors: dict[tuple[int, ...], list[str | None]] = {}

    @cached_property
    def _sizes(self) -> Counter[Size]:
        return Counter((value.shape[0], value.shape[1]) for value in self._seeds.values)

    def multiple(self) -> int | None:
        """Gives the least number that the sides have to be multiples of, or None if none suits every model."""
        return next((each for each in _MULTIPLES if all(map(self._suits_all, self._hardest(each)))), None)

    def common_size(self) -> Size:
        """Gives the commonest of the seeds' sizes that every model takes, or else just the commonest."""
        sizes = [size for size, _ in self._sizes.most_common(_COMMONEST_TRIED)]
        return next(filter(self._suits_all, sizes), sizes[0])

    def arrays_that_all_take(self) -> Seeds | None:
        """Gives the arrays whose shapes every model takes, if there are some, and the first model takes all."""
        seeds = self._seeds
        for shape, rows in seeds.by_size(np.arange(len(seeds))).items():
            self._try(shape, seeds.subset(rows[:1]).of_shape(shape))
        kept = np.flatnonzero([not any(self._errors[value.shape]) for value in seeds.values])
        if not len(kept) or any(errors[0] for errors in self._errors.values()):
            return None
        form, values = gathered(seeds.form, list(seeds.values[kept]))
        return replace(seeds.subset(kept), form=form, values=values)

    def refusals(self) -> dict[int, str]:
        """Says, by a model's index, how it fails at a size that was tried and that the first model takes."""
        return {
            index: f"at a size of {'x'.join(map(str, size))}, which it declares that it takes, it throws: {error}"
            for size, errors in reversed(self._errors.items())
            for index, error in enumerate(errors)
            if error and not errors[0]
        }

    def _hardest(self, multiple: int) -> list[Size]:
        """Picks the sizes that are likeliest to fail once rounded: the extremes, and those least often halved."""
        sizes = [(to_multiple(down, multiple), to_multiple(across, multiple)) for down, across in self._sizes]
        oddest = [min(sizes, key=lambda size: (size[axis] & -size[axis], math.prod(size))) for axis in (0, 1)]
        heights, widths = zip(*sizes, strict=True)
        return [*oddest, (min(heights), min(widths)), (max(heights), max(widths))]

    def _suits_all(self, size: Size) -> bool:
        if math.prod(size) > limits.STORED_PIXELS:
            return False
        if size not in self._errors:
            first, extras = self._seeds.batch(np.array([0]))
            image = stretched(first, {1: size[0], 2: size[1]})
            form = replace(self._seeds.form, shape=image.shape[1:], smallest=None)
            self._try(size, Seeds(form, image, self._seeds.names[:1], extras=extras))
        return not any(self._errors[size])

    def _try(self, size: tuple[int, ...], seed: Seeds) -> None:
        self._errors[size] = [self._error(index, seed) for index in range(len(self._models))]

    def _error(self, index: int, seed: Seeds) -> str | None:
        file, runtime, settings = self._models[index]
        try:
            adapter = open_adapter(file, runtime, settings, seed, self._tensor)
            next(adapter.calls(seed.values, seed.extras, [spec.name for spec in adapter.file.outputs], alone=True))
        except ModelError as error:
            return error.problem.rstrip(".")
        return None
