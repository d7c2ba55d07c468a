"""Looks at the tensors inside a model. What it sees says what to try, and never what works."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx

from dxonnx.graphs.graph import Graph
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.options import RuntimeOptions
from dxonnx.models.model import Model
from dxonnx.runtimes.onnx_runtime import OnnxRuntime


@dataclass(frozen=True)
class TensorType:
    """The type and shape that a tensor had when the model was run."""

    dtype: np.dtype
    shape: tuple[int, ...]
    """On the first seed."""

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"


def plain_runtime(file: ModelFile, proto: onnx.ModelProto, threads: int | None = None) -> OnnxRuntime:
    """Opens an edit of a file in onnxruntime on the CPU, with no optimisation."""
    return OnnxRuntime(file.edited(proto, RuntimeOptions(libraries=file.options.libraries)), "none", threads=threads)


class Probe:
    """Runs a model, unoptimised, with the tensors `names` as further outputs."""

    def __init__(self, model: Model, graph: Graph, names: Iterable[str]) -> None:
        self._model = model
        self._names = [name for name in names if name not in graph.inputs]
        exposed = deepcopy(graph.model)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=x) for x in self._names if x not in graph.outputs)
        self._runtime = plain_runtime(model.file, exposed)

    def tensors(self, seeds: Seeds, row: int) -> dict[str, Array]:
        """Gives the model's inputs and the probed tensors on one seed. Sequences and maps are left out."""
        return self.tensors_on(self._model.adapter.feed_of(*seeds.batch(np.array([row]))))

    def tensors_on(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """Gives the same for what the runtime is fed."""
        given = zip(self._names, self._runtime.run(self._names, feed), strict=False)
        return dict(feed) | {name: value for name, value in given if isinstance(value, np.ndarray)}


def data_probe(model: Model, graph: Graph) -> Probe:
    """Gives a probe of every tensor that depends on an input's values."""
    # NumPy has no type for some of what QuantizeLinear gives.
    names = [name for name, node in graph.producers.items() if name in graph.data and node.op_type != "QuantizeLinear"]
    return Probe(model, graph, names)


def types_of(tensors: Mapping[str, Array]) -> dict[str, TensorType]:
    return {name: TensorType(value.dtype, value.shape) for name, value in tensors.items()}


def tensor_types(model: Model, graph: Graph, seeds: Seeds) -> dict[str, TensorType]:
    """Finds each tensor's type by running the model, since shape inference stops at onnxruntime's own operators."""
    return types_of(data_probe(model, graph).tensors(seeds, 0))
