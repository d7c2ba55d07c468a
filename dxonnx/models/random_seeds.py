"""Makes inputs to try a model on, for want of seeds."""

import os
from dataclasses import replace

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import SeedError
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import INPUT_TYPES
from dxonnx.model_files.file import ModelFile
from dxonnx.models.requirements import model_input, other_input, requirements_of, searched_input

_MOST_SEEDS = 100_000


def random_seeds(file: ModelFile, count: int) -> Seeds:
    """Makes inputs that fit the model's declared shapes and types."""
    rng = np.random.default_rng(0)
    settings = ModelSettings()
    requirements = requirements_of([file], [settings], None)
    searched = searched_input(file, None)
    others = [spec for spec in file.inputs if spec is not searched and not requirements.feature_names]
    extras = {}
    for spec in others:
        shape = other_input(spec, searched).shape
        if spec.is_pixel_mask or spec.constant or (spec.is_state and None in (shape or ())):
            continue
        values = replace(model_input(file, spec, settings), shape=shape).random_tensor(count, rng)
        # A random mask may hide every token.
        extras[spec.name] = np.ones_like(values) if "attention_mask" in spec.name else values
    target = model_input(file, searched, settings)
    form, values = next(filter(None, (each.random(target, requirements, count, rng) for each in INPUT_TYPES.values())))
    return Seeds(form, values, [str(row) for row in range(count)], extras=extras, source="random inputs")


def count_asked_for(source: object) -> int | None:
    """Gives the N of a source of seeds that is written `random:N`, and is no file."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if not text.startswith("random:") or os.path.lexists(text):
        return None
    count = text.removeprefix("random:")
    if not (count.isascii() and count.isdigit() and 0 < int(count) <= _MOST_SEEDS):
        raise SeedError(f"{text!r} asks for no number of seeds from 1 to {_MOST_SEEDS:,}.", "Write random:200, say.")
    return int(count)
