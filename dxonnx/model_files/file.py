"""A model's outline: what it takes and gives, and what its graph shows. The file itself is only ever read."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from dxonnx import external_data
from dxonnx.converters.frameworks.originals import Original
from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.graphs.graph import Graph
from dxonnx.model_files import ort_format, outline
from dxonnx.model_files.descriptions.base import Description
from dxonnx.model_files.options import DEFAULT_RUNTIME, RuntimeOptions
from dxonnx.model_files.selection import BoxLimits
from dxonnx.model_files.tensors import TensorSpec

AS_STORED = "float"
"""The type of an input that takes floats at the precision that the seeds have."""

_LAYER_MARKS = ("Conv", "Gemm", "MatMul", "LSTM", "GRU", "RNN", "Attention")
_QUANTIZED_MARKS = ("NBits", "Bnb4", "FpQ4", "Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "QAttention")
"""Parts of the names of the operators that work on values of 8 bits or fewer."""


@dataclass(frozen=True)
class ModelFile:
    """One model as it was opened: its source, its inputs and outputs, and how it is to be run."""

    name: str
    source: Path | bytes
    sha256: str
    """The digest of the file, followed by its external data."""
    inputs: tuple[TensorSpec, ...]
    producer: str
    operators: Mapping[str, int]
    description: Description
    outputs: tuple[TensorSpec, ...] = ()
    opsets: Mapping[str, int] = field(default_factory=dict)
    endings: Mapping[str, str] = field(default_factory=dict)
    """For each output, the last operator that does more than reshape or cast it."""
    graph_classes: tuple[str, ...] | None = None
    """The class names that its nodes hold."""
    feature_names: tuple[str, ...] = ()
    alphabet: tuple[str, ...] = ()
    """The characters that a line reader's metadata lists."""
    known_texts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    argmax_width: int = 0
    """For a model that gives only an index: how many classes it chooses from, or 0 where that can't be told."""
    map_keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    constant_outputs: frozenset[str] = frozenset()
    has_halves: bool = False
    external_files: tuple[str, ...] = ()
    """The files beside it that hold its weights."""
    left_weights: external_data.LeftWeights | None = None
    """For an edit of a large model: where the weights lie that `source` refers to."""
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
        """The task that its own description names, by dxonnx's name for it."""
        return self.description.task.value if self.description.task else None

    @property
    def takes_missing(self) -> bool:
        """Whether it handles NaN as a missing value. An original is opaque, so the models beside it decide."""
        handled = any(kind in ("Imputer", "IsNaN") or kind.startswith("TreeEnsemble") for kind in self.operators)
        return handled or self.original is not None

    def fixed_batch(self, declared: int | None) -> int | None:
        """Gives the number of rows that every call has to have, if any. `declared` is the graph's own."""
        if declared and self.options.batch not in (None, declared):
            raise ModelError(f"{self.name} takes only batches of {declared}.", "Leave out `batch`.")
        return declared or self.options.batch

    def with_outputs(self, outputs: tuple[TensorSpec, ...]) -> "ModelFile":
        """Gives an original's outline with the outputs that running it has shown."""
        return replace(self, outputs=outputs, endings={spec.name: "" for spec in outputs})

    @property
    def layer_count(self) -> int:
        """The number of nodes that multiply by weights."""
        return sum(count for kind, count in self.operators.items() if any(mark in kind for mark in _LAYER_MARKS))

    @property
    def quantized(self) -> bool:
        return any(mark in kind for kind in self.operators for mark in _QUANTIZED_MARKS)

    @property
    def has_calibrated_ranges(self) -> bool:
        """Whether it was quantized statically."""
        return any(kind == "QuantizeLinear" or kind.startswith("QLinear") for kind in self.operators)

    def is_coarser_than(self, other: "ModelFile") -> bool:
        """Tells whether its precision is lower: quantized is below half precision, and that below full."""
        return (self.quantized, self.has_halves) > (other.quantized, other.has_halves)

    @property
    def size(self) -> int:
        """The bytes of an ONNX model, with its external data."""
        if isinstance(self.source, bytes):
            return len(self.source) + (self.left_weights.size if self.left_weights else 0)
        return sum(path.stat().st_size for path in self.paths)

    @cached_property
    def is_large(self) -> bool:
        """Whether its weights stay in their files when its graph is read or edited."""
        return bool(self.left_weights or (self.paths[1:] and self.size >= external_data.LARGE_BYTES))

    @property
    def paths(self) -> list[Path]:
        """The file and its external data. Empty for a model that is held in memory, or is an original."""
        if self.path is None or self.original:
            return []
        return [self.path, *(self.path.parent / name for name in self.external_files)]

    def contents(self) -> dict[str, bytes]:
        """Reads the file and its external data, by name. A model in memory and an original have none."""
        if self.path is None or self.original:
            return {}
        names = (self.path.name, *self.external_files)
        return {name: (self.path.parent / name).read_bytes() for name in names}

    def for_torch(self) -> Path | onnx.ModelProto:
        """Gives the path or the protobuf that `to_torch` converts. An original has neither, and raises."""
        if self.original:
            remedy = "Export it with `dxonnx convert`, and name that file."
            raise UnsupportedGraphError(f"{self.name} has no ONNX graph.", remedy, [f"it is run by {self.runtime}"])
        if self.path and self.is_ort:
            return ort_format.graph_of(self.path, self.options.libraries)
        return self.path or onnx.ModelProto.FromString(self.self_contained().source)  # type: ignore[arg-type]

    def editable(self) -> onnx.ModelProto:
        """Reads the model again with all its weights, as a protobuf that the caller may change."""
        return self._read(anchor=False)

    def graph(self) -> Graph:
        """Reads the model again, and gives its index. A large model's weights stay in their files, anchored."""
        return Graph.from_model(self._read(anchor=self.is_large))

    def _read(self, anchor: bool) -> onnx.ModelProto:
        if self.left_weights and isinstance(self.source, bytes):
            proto, path = onnx.ModelProto.FromString(self.source), self.left_weights.folder / "edit.onnx"
        elif isinstance(source := self.for_torch(), Path):
            proto, path = onnx.load(source, format="protobuf", load_external_data=False), source
        else:
            return source
        return external_data.resolve_weights(proto, path, anchor)

    def self_contained(self) -> "ModelFile":
        """Gives an edit with all its weights in its own bytes, to save or for a runtime that takes no others."""
        if self.left_weights is None:
            return self
        if self.size > external_data.LARGEST_PROTOBUF:
            raise self._too_large()
        return self.edited(self.editable())

    def _too_large(self) -> ModelError:
        problem = f"{self.name} can't be edited: with its weights it is over the 2 GB that one ONNX file holds."
        return ModelError(problem, "Split it into smaller models.")

    def edited(self, proto: onnx.ModelProto, options: RuntimeOptions | None = None) -> "ModelFile":
        """Gives the outline of an edited graph that is fed and read as this one is. Anchored weights stay in place."""
        try:
            data, left_weights = external_data.serialized(proto)
        except (EncodeError, ValueError) as error:
            raise self._too_large() from error
        return replace(
            self,
            source=data,
            left_weights=left_weights,
            sha256=hashlib.sha256(data).hexdigest(),
            operators=Counter(node.op_type for node in proto.graph.node),
            has_halves=outline.has_halves(proto.graph),
            is_ort=False,
            options=options or self.options,
        )
