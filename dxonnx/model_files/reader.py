"""Opens ONNX files, protobufs and frameworks' own models, and gives each its outline."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from dxonnx.converters.frameworks.job import numbered
from dxonnx.converters.frameworks.sources import is_live_model
from dxonnx.errors import ModelError
from dxonnx.external_data import external_tensors, is_anchored, location_of
from dxonnx.graphs.graph import Graph
from dxonnx.lfs import refuse_pointer
from dxonnx.model_files import originals, ort_format, outline
from dxonnx.model_files.descriptions import fit, read_description
from dxonnx.model_files.descriptions.base import Description, Embedded, Stated
from dxonnx.model_files.file import AS_STORED, ModelFile
from dxonnx.model_files.generators import decoder_in
from dxonnx.model_files.libraries import granted
from dxonnx.model_files.options import RuntimeOptions, split_options
from dxonnx.model_files.roles import with_roles
from dxonnx.model_files.selection import box_limits
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.text import reason


class Predictor(Protocol):
    """A fitted estimator or a booster."""

    def predict(self, rows: Any, /) -> Any: ...


ModelSource = str | os.PathLike[str] | onnx.ModelProto | Callable[..., Any] | Predictor
_FRAMEWORK_FILES = (".pt", ".pth", ".pt2", ".h5", ".hdf5", ".keras", ".pkl", ".pickle", ".joblib", ".pb")
_FRAMEWORK_MARKS = (b"PK\x03\x04", b"\x89HDF", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def open_files(sources: ModelSource | Sequence[ModelSource] | Sequence[ModelFile]) -> list[ModelFile]:
    """Opens models in order, and gives each a name that no other has. Opened ones are passed through."""
    several = isinstance(sources, Iterable) and not (isinstance(sources, str) or is_live_model(sources))
    listed: list[Any] = list(sources) if several else [sources]  # type: ignore[arg-type]
    if not listed:
        raise ModelError("No model was given.", "Name one or more ONNX files.")
    if all(isinstance(source, ModelFile) for source in listed):
        return listed
    files = with_borrowed_inputs([open_file(source, f"model{index + 1}") for index, source in enumerate(listed)])
    names = [_distinct_name(file, files) for file in files]
    named = [
        replace(file, name=name if names.count(name) == 1 else f"{name}#{index + 1}")
        for index, (file, name) in enumerate(zip(files, names, strict=True))
    ]
    return _with_like_classes(named)


def _with_like_classes(files: list[ModelFile]) -> list[ModelFile]:
    """Drops described class names that clash with a graph's, or else with an earlier model's.

    Bare indexes don't count as names.
    """
    having = [file for file in files if not all(name.isdecimal() for name in file.class_names or ())]
    if not having:
        return files
    first = min(having, key=lambda file: file.graph_classes is None)
    names = first.class_names or ()
    return [replace(file, description=fit.fit_other_names(file.description, names, first.name)) for file in files]


def _distinct_name(file: ModelFile, files: Sequence[ModelFile]) -> str:
    """Gives the shortest end of a model's path that tells it from the others."""
    if file.path is None:
        return file.name
    parts, others = file.path.parts, [f.path.parts for f in files if f.path and f.path != file.path]
    length = next(n for n in range(1, len(parts) + 1) if all(parts[-n:] != other[-n:] for other in others))
    return "/".join(parts[-length:]) + file.options.suffix


def open_file(source: ModelSource, name: str = "model") -> ModelFile:
    """Opens one model and gives its outline. `name` is for a model that has no path."""
    if isinstance(source, onnx.ModelProto):
        if outside := next(filter(is_anchored, external_tensors(source)), None):
            problem = f"{name} names its external data by an absolute path, {location_of(outside)!r}."
            raise ModelError(problem, "Load it with its weights, or pass the path of its file.")
        data = source.SerializeToString()
        outlined = _outline(source, name, data, hashlib.sha256(data).hexdigest())
        return replace(outlined, options=RuntimeOptions(libraries=granted()))
    if not isinstance(source, str | os.PathLike):
        return _outline_original(source, name, RuntimeOptions())
    path, options = split_options(source)
    path = decoder_in(path)
    refuse_pointer(path, ModelError)
    if originals.names_an_original(path):
        return _outline_original(path, path.name + options.suffix, options)
    proto, data = _parse(path, granted())
    digest = hashlib.sha256(data)
    external_files = tuple(sorted(set(map(location_of, external_tensors(proto)))))
    for location in external_files:
        beside = path.parent / location
        if Path(location).is_absolute() or ".." in Path(location).parts or not beside.is_file():
            problem = f"{path} keeps its weights in the external data file {location!r}, which is not beside it."
            raise ModelError(problem, "Copy that file into the model's folder.")
        refuse_pointer(beside, ModelError)
        with beside.open("rb") as file:
            while block := file.read(2**24):
                digest.update(block)
    outlined = _outline(proto, path.name + options.suffix, Path(os.path.abspath(path)), digest.hexdigest())
    options = replace(options, libraries=granted())
    return replace(outlined, options=options, is_ort=ort_format.is_ort(data), external_files=external_files)


def _outline_original(source: object, name: str, options: RuntimeOptions) -> ModelFile:
    """Loads a framework's own model, and outlines what it declares."""
    if options.runtime:
        raise ModelError(f"{name} is run by its own framework.", f"Export it to run it in {options.runtime}.")
    original = originals.load(source, name)
    names = numbered("input", len(original.inputs))
    declared = tuple(
        TensorSpec(spec.name or default, spec.dtype or AS_STORED, (None, *spec.shape))
        for default, spec in zip(names, original.inputs, strict=True)
    )
    return ModelFile(
        name=name,
        source=originals.location(source) if isinstance(source, Path) else b"",
        sha256=originals.digest(source, original),
        inputs=declared or (TensorSpec("input", AS_STORED, None),),
        producer=original.framework,
        operators=Counter(original.operators),
        graph_classes=original.class_names,
        feature_names=original.feature_names,
        known_texts=original.categories,
        description=Description(task=Stated(original.task, original.framework) if original.task else None),
        options=options,
        original=original,
    )


def with_borrowed_inputs(files: Sequence[ModelFile]) -> list[ModelFile]:
    """Gives each original that declares no inputs those of the first model that does, an ONNX file if possible."""
    declared = [file for file in files if not file.original or file.original.inputs]
    lender = min(declared, key=lambda file: file.original is not None, default=None)
    return [_borrowing(file, lender) if lender and file.original else file for file in files]


def _borrowing(file: ModelFile, lender: ModelFile) -> ModelFile:
    """Gives an original the lender's inputs if it has none, and the lender's scale if they take one shape."""
    if file.original and not file.original.inputs:
        inputs = [replace(spec, dtype=AS_STORED) if "float" in spec.dtype else spec for spec in lender.inputs]
        first = inputs[0]
        # An export's batch is often fixed where its original's isn't.
        if len(inputs) == 1 and first.shape and first.has_batch and not first.batch_axis:
            inputs = [replace(first, shape=(None, *first.shape[1:]))]
        file = replace(file, inputs=tuple(inputs), feature_names=lender.feature_names, known_texts=lender.known_texts)
    if file.inputs[0].item_shape != lender.inputs[0].item_shape:
        return file
    stated = lender.description
    return replace(file, description=replace(file.description, scale=stated.scale, channel_count=stated.channel_count))


def _parse(path: Path, libraries: Sequence[str]) -> tuple[onnx.ModelProto, bytes]:
    """Reads a file's protobuf, without its external data, and its bytes. Says why another kind of file won't do."""
    export = f"Export it first: dxonnx convert {path} -o {path.stem}.onnx"
    if path.is_dir():
        raise ModelError(f"{path} is a folder, not an ONNX file.", f"Is it a SavedModel? {export}")
    try:
        data = path.read_bytes() if path.is_file() or not path.exists() else b""
    except OSError as error:
        raise ModelError(f"{path} can't be read: {reason(error)}.", "Check the model's path.") from error
    if not data:
        raise ModelError(f"{path} is empty.", "Download or export it again.")
    if ort_format.is_ort(data):
        return ort_format.graph_of(path, libraries), data
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        proto = onnx.ModelProto()
    if proto.graph.output and proto.opset_import:
        return proto, data
    if data.startswith(_FRAMEWORK_MARKS) or path.suffix.lower() in _FRAMEWORK_FILES:
        raise ModelError(f"{path} is a framework's own file, not an ONNX file.", export)
    raise ModelError(f"{path} is cut off, or not an ONNX file.", "Download or export it again.")


def _outline(proto: onnx.ModelProto, name: str, source: Path | bytes, sha256: str) -> ModelFile:
    """Reads all that a protobuf and the files beside it show without a run."""
    try:
        graph = Graph.from_model(proto)
    except ModelError as error:
        raise ModelError(f"{name} can't be read: {error.problem}.", "Export it again.") from error
    inputs = tuple(_tensor_spec(value) for value in proto.graph.input if value.name not in graph.initializers)
    if not inputs or any(spec.dtype in ("map", "sequence") for spec in inputs):
        raise ModelError(f"{name} doesn't take tensors as its input.", "Export it with tensor inputs.")
    outputs = tuple(_tensor_spec(value) for value in proto.graph.output)
    metadata = {entry.key.lower(): entry.value for entry in proto.metadata_props}
    endings = outline.endings(graph)
    graph_classes = outline.class_names(graph)
    description = read_description(
        Embedded(metadata, inputs, outputs, graph), source if isinstance(source, Path) else None
    )
    if graph_classes:
        description = replace(description, class_names=None)
    inputs = with_roles(graph, inputs, outputs, description.channel_count.value if description.channel_count else None)
    return ModelFile(
        name=name,
        source=source,
        sha256=sha256,
        inputs=inputs,
        outputs=outputs,
        opsets={entry.domain or "ai.onnx": entry.version for entry in proto.opset_import},
        producer=f"{proto.producer_name} {proto.producer_version}".strip(),
        operators=Counter(node.op_type for node in graph.nodes),
        endings=endings,
        graph_classes=graph_classes,
        feature_names=_feature_names(metadata),
        alphabet=tuple(metadata.get("character", "").splitlines()),
        map_keys=outline.map_keys(graph),
        constant_outputs=outline.constant_outputs(graph),
        has_halves=outline.has_halves(proto.graph),
        weight_sizes=outline.weight_sizes(graph),
        description=fit.fit_outputs(fit.fit_inputs(description, inputs), outputs, list(endings.values())),
        box_limits=box_limits(graph),
        argmax_width=outline.argmax_width(graph),
        known_texts=outline.known_texts(graph, [spec.name for spec in inputs if spec.dtype == "str"]),
    )


def _tensor_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        of_tensors = value.type.sequence_type.elem_type.HasField("tensor_type")
        return TensorSpec(value.name, "sequence" if of_tensors else "map", None)
    sizes = tuple(size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim)
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)).name
    return TensorSpec(value.name, dtype.replace("object", "str"), sizes if tensor.HasField("shape") else None)


def _feature_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    keys = ("feature_names", "feature_names_in_", "features", "columns")
    text = next((metadata[key] for key in keys if key in metadata), "")
    try:
        names = json.loads(text)
    except ValueError:
        names = [name.strip() for name in text.split(",") if name.strip()]
    return tuple(map(str, names)) if isinstance(names, list) else ()
