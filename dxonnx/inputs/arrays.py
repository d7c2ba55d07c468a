"""Seeds from NumPy arrays, and findings as `.npy` files."""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dxonnx import limits
from dxonnx.config.settings import InputSettings
from dxonnx.errors import SeedError
from dxonnx.events import Listener, Note
from dxonnx.inputs.features import observe
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.images import Shaper
from dxonnx.inputs.seeds import Extras
from dxonnx.text import reason, some, suggest

_INPUT_KEYS = (
    "x_test",
    "test_images",
    "x",
    "images",
    "inputs",
    "data",
    "features",
    "seeds",
    "x_train",
    "arr_0",
)
_TRAINING_KEYS = ("x_train", "train_images")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target")


def load_arrays(path: Path) -> dict[str, Array]:
    """The arrays of a `.npz`, or that of a `.npy` under the name `x`. Pickles are never run."""
    try:
        if not zipfile.is_zipfile(path):
            return {"x": np.load(path, mmap_mode="r", allow_pickle=False)}
        with np.load(path, allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > limits.ARRAY_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {limits.ARRAY_BYTES // 2**30} GiB")
            return {key: value for key in archive.files if isinstance(value := archive[key], np.ndarray)}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            problem = f"{path} is pickled or not a NumPy file. Pickles can run code, so it is refused."
            raise SeedError(problem, "Save a plain numeric array with numpy.save.") from error
        raise SeedError(f"{path} can't be read: {reason(error)}.", "Save it again with NumPy.") from error


def pick_arrays(
    arrays: Mapping[str, Array], source: str, settings: InputSettings, requirements: InputRequirements, training: bool
) -> tuple[str, str | None]:
    """The keys of the inputs and of their labels."""
    by_case = {key.lower(): key for key in arrays}
    for key in (settings.tensor, settings.label):
        if key and key not in arrays and len(arrays) > 1:
            raise SeedError(f"{source} has no array {key!r}.{suggest(key, arrays)}", f"It has {some([*arrays])}.")
    usual = (*(_TRAINING_KEYS if training else ()), *_INPUT_KEYS)
    options = [settings.tensor, *requirements.input_names[:1], *(by_case.get(key) for key in usual)]
    unlabelled = [key for key in arrays if key.lower() not in _LABEL_KEYS]
    key = next((key for key in options if key in arrays), unlabelled[0] if len(unlabelled) == 1 else None)
    if key is None:
        problem = f"{source} has the arrays {some([*arrays])}, and it isn't clear which holds the seeds."
        raise SeedError(problem, "Name it with `input: {tensor: NAME}` in the config.")
    paired = key.lower().replace("x_", "y_").replace("_images", "_labels")
    options = [settings.label, *(by_case.get(name) for name in (paired, *_LABEL_KEYS))]
    return key, next((k for k in options if k in arrays and k != key and k not in requirements.input_names), None)


def label_texts(labels: Any, count: int, source: str) -> list[str]:
    """Labels as text. One-hot rows become class indexes."""
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf":
        if not (np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all()):
            return [""] * count
        array = array.argmax(axis=1)
    if array.size != count:
        raise SeedError(f"{source} has {count:,} seeds but {array.size:,} labels.", "Give one label a seed.")
    return [
        item.decode(errors="replace") if isinstance(item, bytes) else "" if item != item else str(item)
        for item in array.reshape(-1).tolist()
    ]


def with_batch_axis(array: Array, source: str, requirements: InputRequirements) -> Array:
    """The array with its seeds along the first axis."""
    if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
        problem = f"{source} holds no seeds: it is a {array.dtype} array of shape {array.shape}."
        raise SeedError(problem, "Save real numbers, with one seed along the first axis each.")
    shape, declared = array.shape, requirements.shape or ()
    if requirements.channels:
        grey_stack = shape[1:] == requirements.image_size and requirements.channels == 1
        one = len(shape) == 3 and not grey_stack and bool({shape[0], shape[2]} & {requirements.channels, 3})
        flat = requirements.image_size and shape[-1] == math.prod(requirements.image_size) * requirements.channels
        single = one or len(shape) == 1 or (len(shape) == 2 and not flat)
        sides = shape if len(shape) == 2 else shape[1:] if shape[0] in (1, 3) else shape[:2]
        # At another size than the models', one picture can't be told from several rows or grey pictures.
        unclear = len(shape) == 2 or (requirements.channels == 1 and shape[0] == 3)
        if single and unclear and requirements.image_size and sides != requirements.image_size:
            taken = f"{requirements.asked_by} takes images of {requirements.image_size}"
            problem = f"{source} has the shape {shape}, and {taken}."
            raise SeedError(problem, "Save it as (seeds, height, width, channels).")
    elif declared and None not in declared:
        size = math.prod(length or 0 for length in declared)
        single = math.prod(shape[1:]) != size and array.size == size
    else:
        single = len(shape) == len(declared)
    return array[None] if single else array[:, None] if array.ndim == 1 else array


def stored_form(
    array: Array, source: str, settings: InputSettings, requirements: InputRequirements, on_event: Listener
) -> tuple[InputSpec, Array]:
    """The form of `(seeds, ...)`, and the values in it."""
    saved = {"format": "npy", "shape": list(array.shape[1:])}
    flat = array.reshape(len(array), -1)
    is_table = not requirements.channels and sum(length > 1 for length in array.shape[1:]) <= 1
    is_table = is_table and len([n for n in requirements.shape or () if n != 1]) <= 1
    bad = np.isinf(flat) if is_table and requirements.takes_missing else ~np.isfinite(flat)
    if bad.any():
        row, place = np.argwhere(bad)[0]
        problem = f"{source}, seed {row}, position {place}: {flat[row, place]} is not a valid input."
        raise SeedError(problem, "Fill in the value, or drop the seed.")
    if is_table:
        values = flat.astype(np.float64)
        names = settings.columns or requirements.feature_names
        features = observe(values, names if len(names) == values.shape[1] else None)
        low, high = settings.range or (-np.inf, np.inf)
        return InputSpec("table", values.shape[1:], "float64", low, high, features=features, saved_as=saved), values
    eight_bit = _holds_pixels(array, requirements) and (
        array.ndim == 3 or bool({array.shape[1], array.shape[-1]} & {1, 3})
    )
    if requirements.channels or (eight_bit and array.ndim in (3, 4)):
        return _image_form(array, source, settings, requirements, on_event)
    whole = array.dtype.kind != "f"
    values = np.array(array, np.int64 if whole else np.promote_types(array.dtype, np.float32))
    low, high = settings.range or (float(values.min()), float(values.max()))
    return InputSpec("array", values.shape[1:], values.dtype.name, low, high, float(whole), saved_as=saved), values


def _holds_pixels(array: Array, requirements: InputRequirements) -> bool:
    """uint8, or whole numbers that reach nearly 255, for a model that takes floats."""
    if array.dtype == np.uint8:
        return True
    levels = array.min() >= 0 and 250 <= array.max() <= 255 and not (array % 1).any()
    return bool(levels and "float" in (requirements.dtype or ""))


def _image_form(
    array: Array, source: str, settings: InputSettings, requirements: InputRequirements, on_event: Listener
) -> tuple[InputSpec, Array]:
    pixels, layout = _channels_last(array, source, requirements)
    low, high, quantum = _scale_of(pixels, settings)
    if quantum == 1 and low >= 0 and high <= 255:
        values = pixels.astype(np.uint8)
        shaper = Shaper.choose(settings, requirements, [values.shape[1:]])
        if settings.resize or shaper.shape != values.shape[1:]:
            if not (settings.resize or settings.crop):
                on_event(Note(f"{source}: images of {values.shape[1:]} were brought to {shaper.shape}."))
            values = np.stack([shaper(Image.fromarray(x[..., 0] if x.shape[2] == 1 else x)) for x in values])
    elif settings.resize or settings.crop:
        problem = f"{source} doesn't hold 8-bit pixels, so `resize` and `crop` can't be applied."
        raise SeedError(problem, "Save it as uint8, or at the size that you want.")
    else:
        values = np.ascontiguousarray(pixels, np.float32)
        on_event(Note(f"{source} holds values from {low:g} to {high:g}. Bounds and findings use that scale."))
    same = values.shape[1:] == pixels.shape[1:]
    saved = {
        "format": "npy",
        "layout": layout if same else "nhwc",
        "shape": list(array.shape[1:] if same else values.shape[1:]),
    }
    return InputSpec("image", values.shape[1:], values.dtype.name, low, high, quantum, saved_as=saved), values


def _channels_last(array: Array, source: str, requirements: InputRequirements) -> tuple[Array, str]:
    shape = array.shape[1:]
    if len(shape) == 1 and requirements.image_size and shape[0] == math.prod(requirements.image_size):
        return array.reshape(-1, *requirements.image_size, 1), "nhwc"
    if len(shape) == 2:
        return array[..., None], "nhwc"
    first, last = (len(shape) == 3 and shape[axis] in (1, 3) for axis in (0, -1))
    if first and not (last and shape[1:] != requirements.image_size):
        return array.transpose(0, 2, 3, 1), "nchw"
    if last:
        return array, "nhwc"
    problem = f"{requirements.asked_by} takes images, but each seed of {source} has the shape {shape}."
    raise SeedError(problem, "Save (seeds, height, width, channels), or channels first, with 1 or 3 channels.")


def _scale_of(pixels: Array, settings: InputSettings) -> tuple[float, float, float]:
    """The valid range of an image array, and the step between its values."""
    least, most = float(pixels.min()), float(pixels.max())
    floats = pixels.dtype.kind == "f"
    whole = not floats or bool((pixels == np.rint(pixels)).all())
    if settings.range:
        low, high = settings.range
    elif least >= 0 and most <= 1 and (floats or pixels.dtype == bool):
        low, high = 0, 1
    elif least >= 0 and most <= 255 and (whole or most > 32):
        low, high = 0, 255
    else:
        low, high = (0, 65535) if pixels.dtype == np.uint16 else (least, most)
    if (low, high) != (0, 1):
        return low, high, float(whole and high - low > 2)
    levels = pixels[:200].astype(np.float64) * 255
    return 0, 1, 1 / 255 if np.abs(levels - np.rint(levels)).max() < 1e-4 else 0


def other_inputs(arrays: Mapping[str, Array], names: Sequence[str], count: int, source: str) -> dict[str, Array]:
    """The tensors that come with each seed, for models with several inputs."""
    for name in names:
        if name not in arrays or arrays[name].shape[:1] != (count,):
            problem = f"The models also take the input {name!r}, but {source} has no such array for each seed."
            raise SeedError(problem, "Pass a .npz with an array for each input, named as the model names it.")
    return {name: np.asarray(arrays[name]) for name in names}


@lru_cache
def _npy_header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    """Writing it takes longer than a small input's values do."""
    buffer, blank = io.BytesIO(), np.zeros(shape, dtype)
    np.save(buffer, blank)
    return buffer.getvalue()[: buffer.tell() - blank.nbytes]


def encode_array(value: Array, form: InputSpec, extras: Extras) -> bytes:
    laid_out = value.transpose(2, 0, 1) if form.saved_as.get("layout") == "nchw" else value
    laid_out = np.ascontiguousarray(laid_out).reshape(form.saved_as["shape"])
    if form.saved_as["format"] == "npy":
        return _npy_header(laid_out.shape, laid_out.dtype) + laid_out.tobytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in {form.saved_as["key"]: laid_out, **extras}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    return buffer.getvalue()


def decode_array(data: bytes, form: InputSpec) -> tuple[Array, dict[str, Array]]:
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    extras = dict(loaded) if form.saved_as["format"] == "npz" else {}
    value = extras.pop(form.saved_as["key"]) if extras else loaded
    if form.saved_as.get("layout") == "nchw":
        value = value.transpose(1, 2, 0)
    return value.astype(form.dtype, casting="safe").reshape(form.shape), extras
