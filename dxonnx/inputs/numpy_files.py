"""Reads and writes NumPy's arrays and files, in which seeds of any input type may come, and their findings then go."""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx import limits
from dxonnx.config.settings import InputSettings
from dxonnx.errors import ConfigError, SeedError
from dxonnx.inputs.base import FileFormat
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.lfs import refuse_pointer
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
    """Gives the arrays of a `.npz`, or that of a `.npy` under the name `x`. Pickles are never run."""
    refuse_pointer(path, SeedError)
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
    """Gives the keys of the inputs and of their labels."""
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
    """Gives labels as text. One-hot rows become class indexes."""
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf":
        if not (np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all()):
            return [""] * count
        array = array.argmax(axis=1)
    if array.size != count:
        raise SeedError(f"{source} has {count:,} seeds but {array.size:,} labels.", "Give one label a seed.")
    return [_label_text(item) for item in array.reshape(-1).tolist()]


def _label_text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    return "" if item != item else str(item)


def with_batch_axis(array: Array, source: str, requirements: InputRequirements) -> Array:
    """Gives the array with its seeds along the first axis."""
    if (
        array.dtype.kind == "U"
        and array.ndim
        and array.shape[1:] in ((), (2,))
        and requirements.takes_tokens
        and array.size
    ):
        return array
    if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
        problem = f"{source} holds no seeds: it is a {array.dtype} array of shape {array.shape}."
        raise SeedError(problem, "Save real numbers, with one seed along the first axis each.")
    declared = requirements.shape or ()
    if requirements.channels:
        single = _is_one_image(array.shape, requirements.channels, source, requirements)
    elif declared and None not in declared:
        size = math.prod(length or 0 for length in declared)
        single = math.prod(array.shape[1:]) != size and array.size == size
    else:
        single = array.ndim == len(declared)
    if single:
        return array[None]
    return array[:, None] if array.ndim == 1 else array


def _is_one_image(shape: tuple[int, ...], channels: int, source: str, requirements: InputRequirements) -> bool:
    size = requirements.image_size
    grey_stack = shape[1:] == size and channels == 1
    one = len(shape) == 3 and not grey_stack and bool({shape[0], shape[2]} & {channels, 3})
    flat = size and shape[-1] == math.prod(size) * channels
    single = one or len(shape) == 1 or (len(shape) == 2 and not flat)
    sides = shape[1:] if len(shape) != 2 and shape[0] in (1, 3) else shape[:2]
    # At another size than the models', one picture can't be told from several rows or grey pictures.
    unclear = len(shape) == 2 or (channels == 1 and shape[0] == 3)
    if single and unclear and size and sides != size:
        problem = f"{source} has the shape {shape}, and {requirements.asked_by} takes images of {size}."
        raise SeedError(problem, "Save it as (seeds, height, width, channels).")
    return single


def holds_rows(array: Array, requirements: InputRequirements) -> bool:
    """Tells whether each seed of `(seeds, ...)` is one row of numbers, and the models take it as such."""
    seed_axes = sum(length > 1 for length in array.shape[1:])
    model_axes = sum(length != 1 for length in requirements.shape or ())
    return not requirements.channels and seed_axes <= 1 and model_axes <= 1


def check_finite(array: Array, source: str, allow_missing: bool = False) -> None:
    """Raises `SeedError` for the first value that is infinite or, unless that is allowed, missing."""
    flat = array.reshape(len(array), -1)
    bad = np.isinf(flat) if allow_missing else ~np.isfinite(flat)
    if bad.any():
        row, index = np.argwhere(bad)[0]
        problem = f"{source}, seed {row}, position {index}: {flat[row, index]} is not a valid input."
        raise SeedError(problem, "Fill in the value, or drop the seed.")


@lru_cache
def _npy_header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    """Gives the header of a `.npy` file. Writing it takes longer than a small input's values do."""
    buffer = io.BytesIO()
    blank = np.zeros(shape, dtype)
    np.save(buffer, blank)
    return buffer.getvalue()[: buffer.tell() - blank.nbytes]


def encode_array(value: Array, form: InputSpec, extras: Extras) -> bytes:
    """Gives one input, with its extras, as the bytes of a NumPy file."""
    laid_out = value.transpose(2, 0, 1) if form.saved_as.get("layout") == "nchw" else value
    shape = laid_out.shape[: len(form.saved_as["shape"])] if form.ragged else form.saved_as["shape"]
    laid_out = np.ascontiguousarray(laid_out).reshape(shape)
    if form.saved_as["format"] == "npy":
        return _npy_header(laid_out.shape, laid_out.dtype) + laid_out.tobytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in {form.saved_as["key"]: laid_out, **extras}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    return buffer.getvalue()


def decode_array(data: bytes, form: InputSpec) -> tuple[Array, dict[str, Array]]:
    """Reads back what `encode_array` wrote."""
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    extras = dict(loaded) if form.saved_as["format"] == "npz" else {}
    value = extras.pop(form.saved_as["key"]) if extras else loaded
    if form.saved_as.get("layout") == "nchw":
        value = value.transpose(1, 2, 0)
    # A grey image may be saved without its axis of channels.
    shape = (*value.shape, 1)[: len(form.shape)] if form.ragged else form.shape
    if not form.admits(shape):
        raise ValueError(f"it has the shape {value.shape}")
    return value.astype(form.dtype, casting="safe").reshape(shape), extras


def batch_arrays(values: Array, form: InputSpec, others: Extras) -> dict[str, Array]:
    """Gives a batch under the name and in the layout that its seeds came in, with the models' other inputs."""
    if form.ragged:
        raise ConfigError("These inputs differ in size, so one array can't hold them.", "Save them as folders.")
    saved, values = form.saved_as, np.asarray(values)
    if saved.get("layout") == "nchw":
        values = values.transpose(0, 3, 1, 2)
    return {saved.get("key", "x"): values.reshape(len(values), *saved.get("shape", values.shape[1:])), **others}


NUMPY_FORMATS = {
    "npy": FileFormat(".npy", encode_array, decode_array, "npz"),
    "npz": FileFormat(".npz", encode_array, decode_array, "npz", holds_other_inputs=True),
}
