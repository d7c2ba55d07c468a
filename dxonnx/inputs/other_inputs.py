"""Reads the tensors that come with each seed, for models with several inputs."""

from collections.abc import Mapping

import numpy as np

from dxonnx.errors import SeedError
from dxonnx.inputs.form import Array, InputRequirements, OtherInput

SET_A_CONSTANT = "Set an input that never changes in the config, as in `models: {default: {inputs: {sr: 16000}}}`."


def other_inputs(
    arrays: Mapping[str, Array], requirements: InputRequirements, count: int, source: str
) -> dict[str, Array]:
    """Gives the other inputs' arrays as `(seeds, ...)`. The models fill in a lacking state or pixel mask."""
    found = {}
    for name in requirements.input_names[1:]:
        taken = requirements.other_inputs.get(name, OtherInput())
        if name not in arrays and (taken.is_state or taken.is_pixel_mask):
            continue
        values = _by_seed(np.asarray(arrays[name]), taken, count) if name in arrays else None
        if values is None:
            raise lacking(name, source)
        found[name] = values
    return found


def lacking(name: str, source: str) -> SeedError:
    """Gives the error for seeds that lack one of the models' inputs."""
    problem = f"The models also take the input {name!r}, but {source} has no such array for each seed."
    return SeedError(
        problem, f"Pass a .npz with an array for each input, named as the model names it. {SET_A_CONSTANT}"
    )


def _by_seed(array: Array, taken: OtherInput, count: int) -> Array | None:
    """Gives an array with a row for each seed.

    It may be saved seed by seed, with the seeds along the model's own batch axis, or once for all.
    """
    if taken.shape is None:
        return array if array.shape[:1] == (count,) else None
    axis = taken.batch_axis
    options = [array]
    if axis is not None and array.ndim > axis:
        options.insert(0, np.moveaxis(array, axis, 0))
    if axis is not None and array.ndim > axis + 1 and array.shape[axis + 1] == 1:
        options.append(array.squeeze(axis + 1))
    if axis is None and array.shape == (count, 1):
        options.append(array[:, 0])
    options = [each for each in (*options, array[None]) if _fits(each.shape, taken.shape)]
    if (each_seeds := next((each for each in options if len(each) == count), None)) is not None:
        return np.ascontiguousarray(each_seeds)
    if (shared := next((each for each in options if len(each) == 1), None)) is not None:
        return shared.repeat(count, axis=0)
    # The runtime says best what is wrong with its shape.
    return array if array.shape[:1] == (count,) else None


def _fits(shape: tuple[int, ...], item: tuple[int | None, ...]) -> bool:
    return len(shape) == len(item) + 1 and all(own in (None, size) for own, size in zip(item, shape[1:], strict=True))
