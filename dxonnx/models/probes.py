"""Looks at the tensors inside a model. What it sees says what to try, and never what works."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx

from dxonnx.graphs.graph import Graph
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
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


class Probe:
    """Runs a model, unoptimised, with the tensors `names` as further outputs."""

    def __init__(self, model: Model, graph: Graph, names: Iterable[str]) -> None:
        self._model = model
        self._names = [name for name in names if name not in graph.inputs]
        exposed = deepcopy(graph.model)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=x) for x in self._names if x not in graph.outputs)
        options = RuntimeOptions(libraries=model.file.options.libraries)
        self._runtime = OnnxRuntime(model.file.edited(exposed, options), "none")

    def tensors(self, seeds: Seeds, row: int) -> dict[str, Array]:
        """Gives the model's inputs and the probed tensors on one seed. Sequences and maps are left out."""
        rows = np.array([row])
        feed = self._model.adapter.feed_of(seeds.take(rows), seeds.take_extras(rows))
        given = zip(self._names, self._runtime.run(self._names, feed), strict=False)
        return feed | {name: value for name, value in given if isinstance(value, np.ndarray)}


def tensor_types(model: Model, graph: Graph, seeds: Seeds) -> dict[str, TensorType]:
    """Finds each data tensor's type by running the model, since shape inference stops at onnxruntime's operators."""
    # NumPy has no type for some of what QuantizeLinear gives.
    names = [name for name, node in graph.producers.items() if name in graph.data and node.op_type != "QuantizeLinear"]
    tensors = Probe(model, graph, names).tensors(seeds, 0)
    return {name: TensorType(value.dtype, value.shape) for name, value in tensors.items()}
