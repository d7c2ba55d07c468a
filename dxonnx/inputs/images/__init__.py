"""Images are stored as `(height, width, channels)`, all in one colour mode."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.config.settings import InputSettings
from dxonnx.errors import SeedError
from dxonnx.inputs.base import WHAT_TO_PASS, FileFormat, Folder, InputType, ReadOptions
from dxonnx.inputs.folders import by_seed_name, files_in, folder_labels, suffix_of
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.images.decoder import pages_of
from dxonnx.inputs.images.files import SUFFIXES, decode_png, encode_png, read_images
from dxonnx.inputs.images.from_arrays import holds_images, image_form
from dxonnx.inputs.images.plans import image_plan
from dxonnx.inputs.numpy_files import NUMPY_FORMATS, batch_arrays, check_finite
from dxonnx.inputs.plans import FREE_IMAGE_SIDE, FeedingPlan, ModelInput
from dxonnx.inputs.seeds import Seeds
from dxonnx.text import some

_NOTES = (".md", ".txt", ".json", ".yaml", ".yml", ".csv", ".xml")
"""Files that lie among images without being meant as seeds."""
_WHITE_LEVELS = (1, 255, 65535)
_DEEP_WHITE_LEVELS = tuple(2**bits - 1 for bits in range(9, 16))
"""These count only as the very top of a range, which `input.depth` makes them."""
_VALUES_A_PART = 2**23
"""8 MB of pixels, so that a training set of any size fits in memory a part at a time."""
_FEWEST_A_PART = 16
"""Enough for a batch, however large the images."""
_RED = (50, 205, 215)
_BLUE = (220, 150, 50)
"""Each as what it takes away from white."""


class ImageType(InputType):
    """Reads, feeds, saves and draws images."""

    name = "image"
    plural = "images"
    needed_as = "images"
    formats = NUMPY_FORMATS | {"png": FileFormat(".png", encode_png, decode_png, "folders")}
    default_constraints = ("noise", "lighting", "occlusion", "dirt")
    unit = "levels"
    drawable = True
    has_free_size = True
    legend = (
        "In a difference, red is brighter than the seed and blue is darker. "
        "The largest change has full strength, however small it is."
    )

    @classmethod
    def read(cls, source: Any, options: ReadOptions) -> Seeds | None:
        if isinstance(source, Path) and suffix_of(source) in SUFFIXES:
            return _read_files({source.name: source}, str(source), options)
        if isinstance(source, Folder) and not options.settings.vocabulary:
            files = {name: path for name, path in source.files.items() if path.suffix.lower() not in _NOTES}
            if any(path.suffix.lower() in SUFFIXES for path in files.values()):
                return _read_files(files, str(source.path), options)
        if isinstance(source, Sequence) and source and isinstance(source[0], str | os.PathLike):
            files, folder = by_seed_name(source)
            return _read_files(files, str(folder), options)
        return None

    @classmethod
    def from_array(cls, array: Array, source: str, options: ReadOptions) -> tuple[InputSpec, Array] | None:
        if not holds_images(array, options.requirements):
            return None
        check_finite(array, source)
        return image_form(array, source, options.settings, options.requirements, options.on_event)

    @classmethod
    def random(
        cls, target: ModelInput, requirements: InputRequirements, count: int, rng: np.random.Generator
    ) -> tuple[InputSpec, Array] | None:
        if target.image_shape is None or target.columns:
            return None
        height, width, channels = target.image_shape
        shape = (height or FREE_IMAGE_SIDE, width or FREE_IMAGE_SIDE, channels or 3)
        if requirements.shaping and requirements.shaping.size:
            shape = (*requirements.shaping.size, shape[2])
        return InputSpec(cls.name, shape, "uint8", 0, 255, 1), rng.integers(0, 256, (count, *shape), np.uint8)

    def check_form(self) -> None:
        super().check_form()
        if len(self.form.shape) != 3:
            raise ValueError("its shape is out of range")

    def requirements_for_more(self, requirements: InputRequirements) -> InputRequirements:
        """Asks for the seeds' size, also where the models take any."""
        height, width, channels = self.pixel_grid
        return replace(requirements, image_size=(height, width), channels=channels)

    def parts_of(self, path: Path) -> Sequence[Any]:
        files = [file for file in files_in(path) if file.suffix.lower() in SUFFIXES] if path.is_dir() else []
        size = max(_VALUES_A_PART // math.prod(self.form.shape), _FEWEST_A_PART)
        return [files[at : at + size] for at in range(0, len(files), size)] or super().parts_of(path)

    def converted(self, data: Seeds) -> Any:
        if (data.form.high <= 1) == self.has_unit_pixels:
            return data.values
        if self.has_unit_pixels:
            return np.asarray(data.values) / np.float32(255)
        return np.rint(np.asarray(data.values) * 255).astype(self.form.dtype)

    def feeding_plan(self, target: ModelInput) -> FeedingPlan:
        plan = image_plan(self.form.shape, target, self.white_level(True) or self.form.high)
        if plan is None:
            raise target.misfit(self.plural, self.form.shape)
        return plan

    def white_level(self, model_takes_images: bool) -> float | None:
        if self.form.low < 0:
            return None
        if self.form.high in _DEEP_WHITE_LEVELS:
            return self.form.high
        return next((white for white in _WHITE_LEVELS if self.form.high <= white), None)

    @property
    def pixel_grid(self) -> tuple[int, int, int]:
        height, width, channels = self.form.shape
        return height, width, channels

    def as_arrays(self, inputs: Seeds) -> dict[str, Any]:
        return batch_arrays(inputs.values, self.form, inputs.extras)

    def draw(self, value: Array) -> Array:
        return (value.astype(np.float32) - self.form.low) * (255 / (self.form.high - self.form.low or 1))

    def draw_change(self, seed: Array, found: Array) -> Array:
        """Draws what got brighter in red and what got darker in blue, at full strength for the largest change."""
        change = found.astype(np.float32) - seed
        strongest = np.take_along_axis(change, np.abs(change).argmax(axis=2)[..., None], axis=2)
        share = strongest / (np.abs(strongest).max() or 1)
        return np.asarray(255 - np.abs(share) * np.where(share > 0, _RED, _BLUE))

    def closeness(self, samples: Array, others: Array) -> Array:
        from dxonnx.inputs.images.similarity import structural_similarity

        return structural_similarity(samples, others, self.form)

    def inferred_settings(self, given: InputSettings) -> dict[str, Any]:
        if self.form.saved_as["format"] != "png":
            return {}
        height, width, channels = self.pixel_grid
        size = (
            {}
            if given.resize or given.within or given.crop or given.multiple or self.form.ragged
            else {"resize": [height, width]}
        )
        return size | {"mode": "grey" if channels == 1 else "rgb"}


def _read_files(files: dict[str, Path], source: str, options: ReadOptions) -> Seeds:
    pages = {page_name: page for name, path in files.items() for page_name, page in pages_of(name, path).items()}
    names = list(pages)
    ordered = {names[index]: pages[names[index]] for index in options.file_order(names)}
    seeds = read_images(ordered, options.settings, options.requirements, options.limit, options.on_event)
    if not seeds.names:
        raise SeedError(f"{source} has no readable seed: {some(seeds.skipped, 3)}.", WHAT_TO_PASS)
    if list(ordered) != names:
        indexes = {name: index for index, name in enumerate(names)}
        seeds = seeds.subset(np.argsort([indexes[name] for name in seeds.names], kind="stable"))
    return options.out_of(replace(seeds, labels=folder_labels(seeds.names), source=source), len(pages))
