"""Works out what the model files and their settings ask of the seeds."""

import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from dxonnx.config.settings import Config, ModelSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import InputRequirements, OtherInput
from dxonnx.inputs.plans import ModelInput
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.model_files.tokenizers import find_tokenizer, takes_strings, takes_tokens, token_role
from dxonnx.models.descriptions import report_description, shaping_of
from dxonnx.text import some, suggest

_RATE_NAMES = ("sr", "rate", "sample_rate", "samplerate", "sampling_rate")


def answers_to(file: ModelFile, name: str) -> bool:
    """Tells whether `name` is the model's name, its file's stem, or the end of its path."""
    parts = PurePath(name).parts
    by_path = file.path is not None and (name == file.path.stem or file.path.parts[-len(parts) :] == parts)
    return name == file.name or by_path


def index_of_model(name: str, files: Sequence[ModelFile]) -> int:
    """Gives the index of the one model that answers to `name`, or raises `ConfigError`."""
    exact = [index for index, file in enumerate(files) if file.name == name]
    indexes = exact or [index for index, file in enumerate(files) if answers_to(file, name)]
    if len(indexes) != 1:
        names = [file.name for file in files]
        problem = f"{name!r} names {'several' if indexes else 'none'} of the models.{suggest(name, names)}"
        raise ConfigError(problem, f"Use one of: {some(names, 10)}.")
    return indexes[0]


def settings_for(files: Sequence[ModelFile], config: Config, on_event: Listener) -> list[ModelSettings]:
    """Gives each model's own section laid over `default`. The longer of two names that fit comes out on top."""
    names = [file.name for file in files if not any(answers_to(file, key) for key in config.models)]
    for key in config.models:
        if key != "default" and not any(answers_to(file, key) for file in files):
            on_event(Caution(f"The config has settings for {key!r}, which is not in this run.{suggest(key, names)}"))
    found = []
    for file in files:
        keys = ["default", *sorted((key for key in config.models if answers_to(file, key)), key=len)]
        merged: dict[str, Any] = {"letterbox": file.description.letterbox and file.description.letterbox.value}
        for key in keys:
            merged.update(config.models.get(key, ModelSettings()).model_dump(exclude_none=True))
        found.append(ModelSettings(**merged))
        report_description(file, found[-1], on_event)
    return found


def width_of(spec: TensorSpec) -> int | None:
    """Counts the values that a tensor has for one input. Gives None where a size is free."""
    shape = spec.item_shape
    return None if shape is None or None in shape else math.prod(size or 0 for size in shape)


def total_width(specs: Sequence[TensorSpec]) -> int | None:
    """Counts the values that the tensors have together for one input. Gives None where a size is free."""
    widths = [width_of(spec) for spec in specs]
    return None if None in widths else sum(filter(None, widths))


def data_inputs(file: ModelFile) -> list[TensorSpec]:
    """Gives all of a model's inputs but its states, and those that the config sets."""
    return [spec for spec in _open_inputs(file) if not spec.is_state]


def _open_inputs(file: ModelFile) -> list[TensorSpec]:
    return [spec for spec in file.inputs if spec.constant is None]


def sharing_inputs(file: ModelFile, width: int) -> Sequence[TensorSpec]:
    """Gives the inputs, if several, that a row of this many columns fills one after the other."""
    options = (specs for specs in (_open_inputs(file), data_inputs(file)) if len(specs) > 1)
    return next((specs for specs in options if total_width(specs) == width), ())


def takes_columns(file: ModelFile) -> bool:
    """Tells whether the model has an input for each column of a table."""
    narrow = len(file.inputs) > 1 and all(width_of(spec) == 1 and not spec.constant for spec in file.inputs)
    return narrow or any(spec.dtype == "str" for spec in file.inputs)


def columns_of(file: ModelFile, settings: ModelSettings) -> tuple[str, ...]:
    """Names the columns that the model takes, in order, where the config or the file names them."""
    if settings.columns:
        return settings.columns
    if takes_columns(file):
        if any(width_of(spec) != 1 for spec in file.inputs):
            problem = f"{file.name} takes several columns in one input, and doesn't name them."
            raise ModelError(problem, f"List them in order, as `models: {{{file.name}: {{columns: [...]}}}}`.")
        return tuple(spec.name for spec in file.inputs)
    widths = (width_of(file.inputs[0]), total_width(data_inputs(file)))
    return file.feature_names if len(file.feature_names) in widths else ()


def input_columns(file: ModelFile, settings: ModelSettings) -> list[tuple[TensorSpec, tuple[str, ...]]]:
    """Gives the named columns, shared out among the inputs."""
    columns = columns_of(file, settings)
    shares = []
    widths = [width_of(spec) or len(columns) for spec in file.inputs]
    if sum(widths) != len(columns):
        problem = f"{file.name} takes {sum(widths)} columns, but its `columns` lists {len(columns)}."
        raise ConfigError(problem, "List one name for each, in the model's order.")
    for spec, width in zip(file.inputs, widths, strict=True):
        shares.append((spec, columns[:width]))
        columns = columns[width:]
    return shares


def searched_input(file: ModelFile, tensor: str | None) -> TensorSpec:
    """Gives the input that `input.tensor` names, else the first that is an image, else the first of floats.

    States, attention masks and settings, which are a few numbers for the whole batch, come last.
    """
    any_batch = any(spec.shape and spec.shape[0] is None for spec in file.inputs)

    def unlikeliness(spec: TensorSpec) -> tuple[bool, ...]:
        is_setting = spec.shape is not None and len(spec.shape) < 2 and None not in spec.shape
        is_setting &= any_batch or (not spec.has_batch and any(each.has_batch for each in file.inputs))
        serves_another = spec.is_state or is_setting or "attention_mask" in spec.name
        return spec.name != tensor, serves_another, not spec.layout, "float" not in spec.dtype

    return min(_open_inputs(file), key=unlikeliness)


def batch_axis(spec: TensorSpec, searched: TensorSpec) -> int | None:
    """Gives the axis on which one of a model's inputs has its batch, if it has one."""
    if not searched.has_batch or spec.shape == ():
        return None
    if spec is searched or spec.batch_axis or spec.shape is None:
        return spec.batch_axis
    sizes = (searched.batch_size, None, 1)
    if not spec.is_state:
        return 0 if spec.shape[0] in sizes else None
    return next((spec.shape.index(size) for size in sizes if size in spec.shape), None)


def other_input(spec: TensorSpec, searched: TensorSpec) -> OtherInput:
    """Describes an input that is not searched, as the reader of seeds needs to know it."""
    axis = batch_axis(spec, searched)
    return OtherInput(spec.shape_without(axis), axis, spec.is_state, spec.is_pixel_mask)


def image_shape(spec: TensorSpec, settings: ModelSettings) -> tuple[int | None, int | None, int | None] | None:
    """Gives `(height, width, channels)`, for an input that takes images."""
    layout = settings.layout or spec.layout
    shape = spec.item_shape
    if not layout or shape is None or len(shape) != 3:
        return None
    return (shape[1], shape[2], shape[0]) if layout == "nchw" else (shape[0], shape[1], shape[2])


def model_input(file: ModelFile, spec: TensorSpec, settings: ModelSettings) -> ModelInput:
    """Describes one of the file's inputs, as an input type needs to know it."""
    usual_layout = "nchw" if spec.shape is None else "nhwc"
    return ModelInput(
        model=file.name,
        description=str(spec),
        dtype=spec.dtype,
        shape=spec.item_shape,
        width=width_of(spec),
        image_shape=image_shape(spec, settings),
        channels_first=(settings.layout or spec.layout or usual_layout) == "nchw",
        bgr=settings.channels == "bgr",
        columns=columns_of(file, settings),
        index_count=spec.index_count,
        letterbox=bool(settings.letterbox),
    )


def requirements_of(
    files: Sequence[ModelFile], settings: Sequence[ModelSettings], tensor: str | None
) -> InputRequirements:
    """Gives what all the models together ask of the seeds. `tensor` names the searched input."""
    pairs = list(zip(files, settings, strict=True))
    specs = [searched_input(file, tensor) for file in files]
    images = [shape for spec, own in zip(specs, settings, strict=True) if (shape := image_shape(spec, own))]
    sizes = [(height, width) for height, width, _ in images if height and width]
    flat = [
        (file, total_width(data_inputs(file)) or width_of(spec))
        for (file, own), spec in zip(pairs, specs, strict=True)
        if not columns_of(file, own) and width_of(spec)
    ]
    several = next((file for file in files if len(_open_inputs(file)) > 1 and not takes_columns(file)), None)
    order = _open_inputs(several) if several else ()
    searched = searched_input(several or files[0], tensor)
    others = {spec.name: other_input(spec, searched) for spec in order if spec is not searched}
    inputs = [spec for file in files for spec in file.inputs]
    return InputRequirements(
        asked_by=flat[0][0].name if flat else files[0].name,
        letterbox=any(own.letterbox for own in settings),
        image_size=max(sizes, key=math.prod, default=None),
        channels=max((channels or 3 for *_, channels in images), default=None),
        shape=specs[0].item_shape,
        dtype=specs[0].dtype,
        feature_count=flat[0][1] if flat else None,
        feature_names=tuple(dict.fromkeys(name for pair in pairs for name in columns_of(*pair))),
        text_features=_text_features(pairs),
        count_with_states=total_width(order) if any(spec.is_state for spec in order) else None,
        input_names=(searched.name, *others) if several else (),
        input_order=tuple(spec.name for spec in order),
        other_inputs=others,
        shaping=shaping_of(files) if images else None,
        sample_rates=tuple(int(x.constant[0]) for x in inputs if x.constant and x.name.lower() in _RATE_NAMES),
        has_state=any(spec.is_state for spec in inputs),
        takes_missing=all(file.takes_missing for file in files),
        takes_tokens=any(takes_tokens(file, own.tokenizer) or takes_strings(file) for file, own in pairs),
        takes_segments=any(token_role(spec) == "types" for file in files for spec in file.inputs),
        has_tokenizers=all(find_tokenizer(file, own.tokenizer) for file, own in pairs),
    )


def _text_features(pairs: Sequence[tuple[ModelFile, ModelSettings]]) -> dict[str, tuple[str, ...]]:
    """Gives each text column, with the categories that every model's encoder knows."""
    texts: dict[str, tuple[str, ...]] = {}
    for file, settings in pairs:
        for spec, names in input_columns(file, settings) if takes_columns(file) else ():
            known = file.known_texts.get(spec.name, ()) if len(names) == 1 else ()
            for name in names if spec.dtype == "str" else ():
                earlier = texts.get(name) or known
                texts[name] = tuple(text for text in earlier if text in known or not known)
    return texts
