"""Reads image files as 8-bit pixels in one colour mode, at one size or each at its own."""

import io
import json
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dxonnx import limits
from dxonnx.config.settings import InputSettings, to_multiple
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution, Listener, Note, Progress, ignore
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.images.decoder import ImageDecoder, Page, depth_for
from dxonnx.inputs.images.plans import BAR_LEVEL
from dxonnx.inputs.plans import Frame
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.inputs.sizes import spanning
from dxonnx.inputs.spool import Spool
from dxonnx.lfs import refuse_pointer
from dxonnx.text import counted, some

SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".gif",
    ".pgm",
    ".ppm",
}

_SAMPLE = 50
"""Enough files to see their commonest size, where the models take any."""
_MID_GREY = 128
"""What `pad` fills in by default: 0 for a model that takes -1 to 1."""


def open_image(path: Path) -> Image.Image:
    """Gives an upright image of mode L or RGB, over white. Raises `SeedError` with the bare cause."""
    with closing(ImageDecoder(background="white")) as decoder:
        return decoder.open(Page(path, 0))


def described_settings(settings: InputSettings, requirements: InputRequirements, on_event: Listener) -> dict[str, Any]:
    """Gives what the models' description adds to a config that says nothing of sizes."""
    shaping = requirements.shaping
    if shaping is None or settings.resizes:
        return {}
    if shaping.size and requirements.image_size not in (None, shaping.size):
        on_event(Caution(f"The size in {shaping.origin}, is left unused: the images are {requirements.image_size}."))
        return {}
    added = {**shaping.settings, **settings.model_dump(include={"interpolation", "fill"}, exclude_unset=True)}
    listed = ", ".join(f"{key}: {json.dumps(value)}" for key, value in added.items())
    on_event(Note(f"Images are brought to size by {shaping.origin} ({listed})."))
    if shaping.overruled:
        on_event(Caution(f"All models share that, though the description of {some(shaping.overruled)} differs."))
    return added


@dataclass(frozen=True)
class Shaper:
    """Brings any image to one `(height, width, channels)`."""

    shape: tuple[int, int, int]
    settings: InputSettings
    letterbox: bool = False
    multiple: int | None = None
    """Set where each image keeps its own size, with its sides rounded to multiples of this."""

    @classmethod
    def choose(
        cls, settings: InputSettings, requirements: InputRequirements, shapes: Sequence[tuple[int, ...]]
    ) -> "Shaper":
        """Chooses the size and mode: by the config, else the models, else the commonest of the seeds' `shapes`."""
        size: tuple[int, ...] = Counter(shape[:2] for shape in shapes).most_common(1)[0][0]
        if _follows_the_image(settings) or (settings.pad and isinstance(settings.resize, int)):
            sizes = [resized_size(shape, settings) for shape in shapes]
            size = tuple(map(max, zip(*sizes, strict=True))) if settings.pad else resized_size(size, settings)
        channels = requirements.channels or max(shape[2] for shape in shapes)
        if requirements.image_size:
            size = requirements.image_size
        elif requirements.channels is None and requirements.shape:
            size, channels = _fit_flat(requirements.shape, size, channels)
        is_cut = not (settings.crop or _follows_the_image(settings) or settings.pad)
        if isinstance(settings.resize, int) and is_cut:
            size = size if requirements.image_size else (settings.resize, settings.resize)
            size = (min(size[0], settings.resize), min(size[1], settings.resize))
        if isinstance(settings.resize, tuple) and not settings.keep_ratio:
            size = resized_size(size, settings)
        size = settings.crop or size
        resize = settings.resize if isinstance(settings.resize, tuple) else (settings.resize or 0,) * 2
        if max(size[0] * size[1], resize[0] * resize[1]) > limits.STORED_PIXELS:
            problem = f"The stored images would have more than the limit of {limits.STORED_PIXELS:,} pixels."
            raise ConfigError(problem, "Set a smaller `input: {resize: ...}` in the config.")
        letterbox = requirements.letterbox and is_cut and not isinstance(settings.resize, int)
        keeps_proportions = not settings.resizes or (
            _follows_the_image(settings) and not (settings.crop or settings.pad)
        )
        is_free = keeps_proportions and not (requirements.image_size or requirements.letterbox)
        shape = (size[0], size[1], {"grey": 1, "rgb": 3, None: channels}[settings.mode])
        return cls(shape, settings, letterbox, requirements.size_multiple if is_free else None)

    def __call__(self, image: Image.Image) -> Array:
        height, width, channels = self.shape
        if self.multiple:
            own = resized_size((image.height, image.width), self.settings)
            height, width = (to_multiple(side, self.multiple) for side in own)
            return replace(self, shape=(height, width, channels), multiple=None)(image)
        mode = "L" if channels == 1 else "RGB"
        if image.mode == mode and image.size == (width, height) and self._keeps_its_own_size:
            return np.frombuffer(image.tobytes(), np.uint8).reshape(self.shape)
        image = image.convert(mode)
        down, across = self._resized((image.height, image.width))
        pad = "around" if self.letterbox else self.settings.pad
        if not pad and (across < width or down < height):
            raise SeedError(f"it is {down}x{across}, smaller than the crop of {height}x{width}")
        if across * down > limits.IMAGE_PIXELS:
            raise SeedError(f"resized, it has more than the limit of {limits.IMAGE_PIXELS:,} pixels")
        if (across, down) != image.size:
            image = image.resize((across, down), Image.Resampling[self.settings.interpolation.upper()])
        rounded = math.floor if self.settings.crop_rounding == "down" else round
        top, left = (max(rounded(spare / 2), 0) for spare in (down - height, across - width))
        pixels = np.asarray(image).reshape(down, across, channels)[top : top + height, left : left + width]
        return self._padded(pixels, centred=pad == "around") if pad else pixels

    @cached_property
    def _keeps_its_own_size(self) -> bool:
        """Tells whether an image that has the stored size already is neither resized, cropped nor padded."""
        return self._resized(self.shape[:2]) == self.shape[:2]

    def _padded(self, pixels: Array, centred: bool) -> Array:
        fill = self.settings.fill
        if fill is None:
            fill = BAR_LEVEL if self.letterbox else _MID_GREY
        colour = Image.new("RGB", (1, 1), (fill,) * 3 if isinstance(fill, int) else fill)
        canvas = np.full(self.shape, np.asarray(colour.convert("L") if self.shape[2] == 1 else colour))
        down, across, _ = pixels.shape
        top, left = ((self.shape[0] - down) // 2, (self.shape[1] - across) // 2) if centred else (0, 0)
        canvas[top : top + down, left : left + across] = pixels
        return canvas

    def _resized(self, own: tuple[int, int]) -> tuple[int, int]:
        """Gives the `(height, width)` that an image of its `own` size has before it is cropped or padded."""
        settings = self.settings
        height, width = self.shape[:2]
        if settings.pad == "right":
            return height, min(math.ceil(height * own[1] / own[0]), width)
        size = resized_size(own, settings)
        if settings.crop:
            return size
        if settings.pad or self.letterbox:
            has_own_size = _follows_the_image(settings) or isinstance(settings.resize, int)
            fits = has_own_size and size[0] <= height and size[1] <= width
            return size if fits else Frame.around(own, (height, width), letterbox=True).filled
        return size if settings.resize and not _follows_the_image(settings) else (height, width)


def _follows_the_image(settings: InputSettings) -> bool:
    """Tells whether all of an image is kept in its own proportions, so that its new size depends on its own."""
    is_only_rounded = settings.multiple and not isinstance(settings.resize, tuple)
    return bool(settings.within or settings.keep_ratio or is_only_rounded)


def resized_size(own: Sequence[int], settings: InputSettings) -> tuple[int, int]:
    """Gives the `(height, width)` that the settings make of an image's own, before any crop or padding."""
    sides = _scaled(own[0], own[1], settings)
    down, across = (to_multiple(side, settings.multiple or 1, settings.multiple_rounding) for side in sides)
    return down, across


def _scaled(height: int, width: int, settings: InputSettings) -> tuple[float, float]:
    """Applies `resize` and `within` to a size, with the roundings that transformers makes."""
    if isinstance(settings.resize, tuple) and settings.keep_ratio:
        scale = min(settings.resize[0] / height, settings.resize[1] / width, key=lambda each: abs(1 - each))
        return scale * height, scale * width
    if isinstance(settings.resize, tuple):
        return settings.resize
    shorter = min(height, width)
    most = min(settings.within[0] / height, settings.within[1] / width) if settings.within else math.inf
    if settings.resize is None:
        return (max(int(height * most), 1), max(int(width * most), 1)) if settings.within else (height, width)
    if settings.within is None or settings.resize / shorter <= most:
        return height * settings.resize // shorter, width * settings.resize // shorter
    side = min(settings.within[0] * shorter / height, settings.within[1] * shorter / width)
    down, across = (max(round(side) if each == shorter else int(side * each / shorter), 1) for each in (height, width))
    return (height, width) if round(side) == shorter else (down, across)


def _fit_flat(declared: tuple[int | None, ...], size: tuple[int, ...], channels: int) -> tuple[tuple[int, ...], int]:
    """Gives the image size for a model whose input doesn't look like an image: `(784,)` or `(28, 28)`."""
    sizes = [length for length in declared if length != 1]
    if None in sizes:
        return size, channels
    known = [length or 0 for length in sizes]
    if len(known) == 2:
        return (known[0], known[1]), 1
    count = math.prod(known)
    options = (channels, 4 - channels)
    for option in options:
        if count == size[0] * size[1] * option:
            return size, option
    for option in options:
        if (side := math.isqrt(count // option)) ** 2 * option == count:
            return (side, side), option
    return size, channels


def read_images(
    files: dict[str, Page],
    settings: InputSettings,
    requirements: InputRequirements,
    limit: int | None,
    on_event: Listener,
) -> Seeds:
    """Reads the first `limit` images that can be read, without labels."""
    inferred = described_settings(settings, requirements, on_event)
    settings = settings.model_copy(update=inferred)
    shapes = _some_shapes(files, 1 if requirements.image_size else _SAMPLE, settings)
    shaper = Shaper.choose(settings, requirements, shapes)
    decoder = ImageDecoder(settings.depth, settings.background)
    with closing(decoder):
        seeds = _read_all(files, decoder, shaper, limit, on_event)
    _check_colour_depth(decoder)
    if settings.depth is None and (depth := depth_for(decoder.grey_peak)):
        found = f"The 16-bit images reach only {decoder.grey_peak:,}, so they are read as {depth}-bit ones."
        on_event(Caution(f"{found} If they aren't, set `input: {{depth: BITS}}` in the config."))
        inferred["depth"] = depth
        with closing(ImageDecoder(depth, settings.background)) as shallower:
            seeds = _read_all(files, shallower, shaper, limit, ignore)
    if decoder.on_black:
        found = f"White would hide what is drawn in {counted(decoder.on_black, 'transparent image')}: black is used."
        on_event(Note(f"{found} To choose for all, set `input: {{background: white}}` or `black` in the config."))
    return replace(seeds, inferred=inferred)


def _check_colour_depth(decoder: ImageDecoder) -> None:
    depth = decoder.depth or depth_for(decoder.colour_peak) or 16
    if decoder.colour_peak and depth < 16:
        problem = f"The 16-bit colour images seem to use only {depth} bits, and would come out nearly black."
        raise SeedError(problem, "Save them as 8-bit or as an array. If they are that dark, set `input: {depth: 16}`.")


def _read_all(
    files: dict[str, Page], decoder: ImageDecoder, shaper: Shaper, limit: int | None, on_event: Listener
) -> Seeds:
    settings = shaper.settings
    count = min(len(files), limit or len(files))
    _check_room(count, count * math.prod(shaper.shape))
    pixels = Spool()
    names: list[str] = []
    skipped = []
    resized = 0
    for name, page in files.items():
        if len(names) == count:
            break
        try:
            image = decoder.open(page)
            shaped = shaper(image)
        except SeedError as error:
            # To skip it would give a verdict on those seeds that happen to have been fetched.
            refuse_pointer(page.path, SeedError)
            skipped.append(f"{name}: {error.problem}")
            continue
        names.append(name)
        resized += (image.height, image.width) != shaped.shape[:2]
        pixels.add(shaped)
        _check_room(count, pixels.size)
        on_event(Progress("reading seeds", len(names), count))
    if resized and not settings.resizes:
        size = f"{shaper.shape[0]}x{shaper.shape[1]}"
        if shaper.multiple:
            size = f"the nearest sides that are multiples of {shaper.multiple}, which the models need"
        on_event(Note(f"{resized:,} images were resized to {size}. Set `input.resize` and `crop` to choose how."))
    if _follows_the_image(settings) and not (shaper.multiple or settings.crop or settings.pad or shaper.letterbox):
        size = f"{shaper.shape[0]}x{shaper.shape[1]}"
        on_event(Note(f"This run takes one size, so images are stretched to {size}. `input.pad` keeps their ratio."))
    low, high = settings.range or (0, 255)
    form = InputSpec("image", shaper.shape, "uint8", max(low, 0), min(high, 255), 1, saved_as={"format": "png"})
    if shaper.multiple and names:
        form = spanning(form, pixels.shapes)
    return Seeds(form, pixels.values(), names, skipped=skipped)


def _check_room(count: int, values: int) -> None:
    if values > limits.ARRAY_BYTES:
        problem = f"{count:,} images would fill more than the limit of {limits.ARRAY_BYTES // 2**30} GiB."
        raise SeedError(problem, "Pass --limit, or split the folder.")


def _some_shapes(files: dict[str, Page], count: int, settings: InputSettings) -> list[tuple[int, ...]]:
    shapes: list[tuple[int, ...]] = []
    for page in files.values():
        try:
            with closing(ImageDecoder(settings.depth, "white")) as decoder:
                image = decoder.open(page)
        except SeedError:
            continue
        shapes.append((image.height, image.width, len(image.mode)))
        if len(shapes) == count:
            break
    return shapes or [(1, 1, 1)]


def encode_png(pixels: Array, form: InputSpec, extras: Extras) -> bytes:
    """Gives an image as the bytes of a PNG file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def decode_png(data: bytes, form: InputSpec) -> tuple[Array, dict[str, Array]]:
    """Reads back what `encode_png` wrote. A PNG holds no other inputs, so those are empty."""
    with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
        shape = (image.height, image.width, form.shape[2])
        if not form.admits(shape) or image.mode not in ("L", "RGB"):
            raise ValueError(f"it is a {image.height}x{image.width} {image.mode} image")
        return np.asarray(image).reshape(shape), {}
