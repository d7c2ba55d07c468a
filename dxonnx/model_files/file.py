"""A model's outline: what it takes and gives. The file is only ever read."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError

from dxonnx.converters.frameworks.job import numbered
from dxonnx.converters.frameworks.originals import Original
from dxonnx.converters.frameworks.sources import is_live_model
from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.external_data import load_whole
from dxonnx.lfs import refuse_pointer
from dxonnx.model_files import originals, ort_format, outline
from dxonnx.model_files.descriptions import fit, read_description
from dxonnx.model_files.descriptions.base import Description, Stated
from dxonnx.model_files.libraries import granted
from dxonnx.model_files.options import DEFAULT_RUNTIME, RuntimeOptions, split_options
from dxonnx.model_files.roles import with_roles
from dxonnx.model_files.selection import BoxLimits, box_limits
from dxonnx.model_files.tensors import TensorSpec as TensorSpec
from dxonnx.text import reason


class Predictor(Protocol):
    """A fitted estimator or a booster."""

    def predict(self, rows: Any, /) -> Any: ...


ModelSource = str | os.PathLike[str] | onnx.ModelProto | Callable[..., Any] | Predictor
AS_STORED = "float"
"""The type of an input that takes floats at the precision that the seeds have."""

_FRAMEWORK_FILES = (".pt", ".pth", ".pt2", ".h5", ".hdf5", ".keras", ".pkl", ".pickle", ".joblib", ".pb")
_FRAMEWORK_MARKS = (b"PK\x03\x04", b"\x89HDF", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_LAYER_MARKS = ("Conv", "Gemm", "MatMul", "LSTM", "GRU", "RNN", "Attention")
_QUANTIZED_MARKS = ("NBits", "Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "QAttention")
"""Parts of the names of the operators that work on 8-bit values."""


@dataclass(frozen=True)
class ModelFile:
    name: str
    source: Path | bytes
    sha256: str
    """Of the file, followed by its external data."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    opsets: Mapping[str, int]
    producer: str
    operators: Mapping[str, int]
    endings: Mapping[str, str]
    """For each output, the last operator that does more than reshape or cast it."""
    graph_classes: tuple[str, ...] | None
    """The class names that its nodes hold."""
    feature_names: tuple[str, ...]
    known_texts: Mapping[str, tuple[str, ...]]
    argmax_width: int
    """For a model that gives only an index: how many classes it chooses from, or 0 where that can't be told."""
    map_keys: Mapping[str, tuple[str, ...]]
    constant_outputs: frozenset[str]
    has_halves: bool
    description: Description
    box_limits: BoxLimits = field(default_factory=BoxLimits)
    weight_sizes: tuple[int, ...] = ()
    is_ort: bool = False
    """Whether it is in onnxruntime's own format."""
    options: RuntimeOptions = field(default_factory=RuntimeOptions)
    tokenizer: str | None = field(default=None, repr=False)
    """Its `tokenizer.json`, once it has been opened for texts."""
    original: Original | None = None
    """For a model that isn't ONNX. Its `outputs` are empty until it has been run."""

    @property
    def runtime(self) -> str:
        """The name of what runs it."""
        return self.original.framework if self.original else self.options.runtime or DEFAULT_RUNTIME

    @property
    def path(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    @property
    def class_names(self) -> tuple[str, ...] | None:
        return self.description.class_names.value if self.description.class_names else self.graph_classes

    @property
    def stated_task(self) -> str | None:
        """What its own description says that it does, by dxonnx's name for the task."""
        return self.description.task.value if self.description.task else None

    @property
    def takes_missing(self) -> bool:
        """An original can't be looked into, so the models beside it decide."""
        handled = any(kind in ("Imputer", "IsNaN") or kind.startswith("TreeEnsemble") for kind in self.operators)
        return handled or self.original is not None

    def fixed_batch(self, declared: int | None) -> int | None:
        """The number of rows that every call has to have, if there is one. `declared` is the graph's own."""
        if declared and self.options.batch not in (None, declared):
            raise ModelError(f"{self.name} takes only batches of {declared}.", "Leave out `batch`.")
        return declared or self.options.batch

    def with_outputs(self, outputs: tuple[TensorSpec, ...]) -> "ModelFile":
        return replace(self, outputs=outputs, endings={spec.name: "" for spec in outputs})

    @property
    def layer_count(self) -> int:
        """The operators that multiply by weights."""
        return sum(count for kind, count in self.operators.items() if any(mark in kind for mark in _LAYER_MARKS))

    @property
    def quantized(self) -> bool:
        return any(mark in kind for kind in self.operators for mark in _QUANTIZED_MARKS)

    @property
    def has_calibrated_ranges(self) -> bool:
        """Whether it was quantized statically."""
        return any(kind == "QuantizeLinear" or kind.startswith("QLinear") for kind in self.operators)

    def is_coarser_than(self, other: "ModelFile") -> bool:
        """Quantized is coarser than half precision, and that than full."""
        return (self.quantized, self.has_halves) > (other.quantized, other.has_halves)

    def contents(self) -> dict[str, bytes]:
        """The file and its external data, by name. Empty for a model that is held in memory, or is an original."""
        if self.path is None or self.original:
            return {}
        names = {self.path.name, *_external_files(_parse(self.path, self.options.libraries)[0].graph)}
        return {name: (self.path.parent / name).read_bytes() for name in names}

    def for_torch(self) -> Path | onnx.ModelProto:
        if self.original:
            remedy = "Export it with `dxonnx convert`, and name that file."
            raise UnsupportedGraphError(f"{self.name} has no ONNX graph.", remedy, [f"it is run by {self.runtime}"])
        if self.path and self.is_ort:
            return ort_format.graph_of(self.path, self.options.libraries)
        return self.path or onnx.ModelProto.FromString(self.source)  # type: ignore[arg-type]

    def editable(self) -> onnx.ModelProto:
        """A copy of the graph that holds its weights."""
        source = self.for_torch()
        return source if isinstance(source, onnx.ModelProto) else load_whole(source)

    def edited(self, proto: onnx.ModelProto, options: RuntimeOptions | None = None) -> "ModelFile":
        """Another graph that is fed and read as this one is."""
        try:
            data = proto.SerializeToString()
        except (EncodeError, ValueError) as error:
            problem = f"{self.name} can't be edited: with its weights it is over the 2 GB that one ONNX file holds."
            raise ModelError(problem, "Split it into smaller models.") from error
        return replace(
            self,
            source=data,
            sha256=hashlib.sha256(data).hexdigest(),
            operators=Counter(node.op_type for node in proto.graph.node),
            has_halves=outline.has_halves(proto.graph),
            is_ort=False,
            options=options or self.options,
        )


def open_files(sources: ModelSource | Sequence[ModelSource] | Sequence[ModelFile]) -> list[ModelFile]:
    """The files in order, each with a name that no other has."""
    several = isinstance(sources, Iterable) and not (isinstance(sources, str) or is_live_model(sources))
    listed: list[Any] = list(sources) if several else [sources]  # type: ignore[arg-type]
    if not listed:
        raise ModelError("No model was given.", "Name one or more ONNX files.")
    if all(isinstance(source, ModelFile) for source in listed):
        return listed
    files = with_borrowed_inputs([open_file(source, f"model{place + 1}") for place, source in enumerate(listed)])
    names = [_distinct_name(file, files) for file in files]
    named = [
        replace(file, name=name if names.count(name) == 1 else f"{name}#{place + 1}")
        for place, (file, name) in enumerate(zip(files, names, strict=True))
    ]
    return _with_like_classes(named)


def _with_like_classes(files: list[ModelFile]) -> list[ModelFile]:
    """Described names give way to those in a graph, unless these are bare indexes, and then to an earlier model's."""
    having = [file for file in files if not all(name.isdecimal() for name in file.class_names or ())]
    if not having:
        return files
    first = min(having, key=lambda file: file.graph_classes is None)
    names = first.class_names or ()
    return [replace(file, description=fit.fit_other_names(file.description, names, first.name)) for file in files]


def _distinct_name(file: ModelFile, files: Sequence[ModelFile]) -> str:
    if file.path is None:
        return file.name
    parts, others = file.path.parts, [f.path.parts for f in files if f.path and f.path != file.path]
    length = next(n for n in range(1, len(parts) + 1) if all(parts[-n:] != other[-n:] for other in others))
    return "/".join(parts[-length:]) + file.options.suffix


def open_file(source: ModelSource, name: str = "model") -> ModelFile:
    if isinstance(source, onnx.ModelProto):
        data = source.SerializeToString()
        outlined = _outline(source, name, data, hashlib.sha256(data).hexdigest())
        return replace(outlined, options=RuntimeOptions(libraries=granted()))
    if not isinstance(source, str | os.PathLike):
        return _outline_original(source, name, RuntimeOptions())
    path, options = split_options(source)
    refuse_pointer(path, ModelError)
    if originals.names_an_original(path):
        return _outline_original(path, path.name + options.suffix, options)
    proto, data = _parse(path, granted())
    digest = hashlib.sha256(data)
    for location in sorted(set(_external_files(proto.graph))):
        beside = path.parent / location
        if Path(location).is_absolute() or ".." in Path(location).parts or not beside.is_file():
            problem = f"{path} keeps its weights in the external data file {location!r}, which is not beside it."
            raise ModelError(problem, "Copy that file into the model's folder.")
        refuse_pointer(beside, ModelError)
        with beside.open("rb") as file:
            while block := file.read(2**24):
                digest.update(block)
    outlined = _outline(proto, path.name + options.suffix, Path(os.path.abspath(path)), digest.hexdigest())
    return replace(outlined, options=replace(options, libraries=granted()), is_ort=ort_format.is_ort(data))


def _outline_original(source: object, name: str, options: RuntimeOptions) -> ModelFile:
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
        outputs=(),
        opsets={},
        producer=original.framework,
        operators=Counter(original.operators),
        endings={},
        graph_classes=original.class_names,
        feature_names=original.feature_names,
        known_texts=original.categories,
        argmax_width=0,
        map_keys={},
        constant_outputs=frozenset(),
        has_halves=False,
        description=Description(task=Stated(original.task, original.framework) if original.task else None),
        options=options,
        original=original,
    )


def with_borrowed_inputs(files: Sequence[ModelFile]) -> list[ModelFile]:
    """An original that doesn't say what it takes is fed as the first model that does, an ONNX file if there is one."""
    declared = [file for file in files if not file.original or file.original.inputs]
    lender = min(declared, key=lambda file: file.original is not None, default=None)
    return [_borrowing(file, lender) if lender and file.original else file for file in files]


def _borrowing(file: ModelFile, lender: ModelFile) -> ModelFile:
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


def _external_files(graph: onnx.GraphProto) -> Iterator[str]:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        yield from (entry.value for entry in tensor.external_data if entry.key == "location")
    for attribute in attributes:
        if attribute.HasField("g"):
            yield from _external_files(attribute.g)


def _outline(proto: onnx.ModelProto, name: str, source: Path | bytes, sha256: str) -> ModelFile:
    graph = proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = tuple(_tensor_spec(value) for value in graph.input if value.name not in weights)
    if not inputs or any(spec.dtype in ("map", "sequence") for spec in inputs):
        raise ModelError(f"{name} doesn't take tensors as its input.", "Export it with tensor inputs.")
    outputs = tuple(_tensor_spec(value) for value in graph.output)
    metadata = {entry.key.lower(): entry.value for entry in proto.metadata_props}
    endings = outline.endings(graph)
    graph_classes = outline.class_names(graph)
    description = read_description(metadata, source if isinstance(source, Path) else None)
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
        operators=Counter(node.op_type for node in graph.node),
        endings=endings,
        graph_classes=graph_classes,
        feature_names=_feature_names(metadata),
        map_keys=outline.map_keys(graph),
        constant_outputs=outline.constant_outputs(graph, [spec.name for spec in inputs]),
        has_halves=outline.has_halves(graph),
        weight_sizes=outline.weight_sizes(graph),
        description=fit.fit_outputs(fit.fit_inputs(description, inputs), outputs, list(endings.values())),
        box_limits=box_limits(graph),
        argmax_width=outline.argmax_width(proto),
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
