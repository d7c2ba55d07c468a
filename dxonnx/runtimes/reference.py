"""Runs onnx's reference evaluator: the standard's operators in plain NumPy. It is slow, and optimises nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import onnx

from dxonnx.events import Listener
from dxonnx.graphs.edits import set_nodes
from dxonnx.graphs.graph import Graph
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile
from dxonnx.runtimes.base import Runtime, RuntimeSetup, declared_precision, failing_as, refuse_gpu


class ReferenceRuntime(Runtime):
    """Runs a model in onnx's reference evaluator."""

    name = "reference"

    def __init__(self, file: ModelFile) -> None:
        # It takes a third of a second to import.
        from onnx.reference import ReferenceEvaluator

        self._file = file
        with failing_as(f"{file.name} can't be loaded by onnx's reference evaluator", "Run it in onnxruntime instead."):
            source = file.source
            model = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source, format="protobuf")
            # The evaluator lacks ZipMap, which only puts names to columns. `run` does that.
            for node in (node for node in model.graph.node if node.op_type == "ZipMap"):
                node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
            if file.map_keys and "ai.onnx" not in file.opsets:
                model.opset_import.add(domain="", version=onnx.defs.onnx_opset_version())
            # onnxruntime's fp16 converter leaves its casts at the end, and the evaluator runs nodes as they come.
            set_nodes(model, (node.proto for node in Graph.from_model(model).nodes))
            self._evaluator = ReferenceEvaluator(model)
        self.setup = RuntimeSetup(onnx.__version__, "CPU", declared_precision(file), optimization="none")

    @classmethod
    def open(cls, files: Sequence[ModelFile], gpu: bool, on_event: Listener) -> list[Self]:
        refuse_gpu(files, gpu)
        return [cls(file) for file in files]

    @property
    def survives_fork(self) -> bool:
        return True

    def run(self, outputs: Sequence[str], feed: Mapping[str, Array]) -> list[Any]:
        problem = f"{self._file.name} fails in onnx's reference evaluator on these inputs"
        with failing_as(problem), np.errstate(all="ignore"):
            values = self._evaluator.run(list(outputs), {name: x.copy() for name, x in feed.items()})
        return [self._named(name, value) for name, value in zip(outputs, values, strict=True)]

    def _named(self, output: str, value: Any) -> Any:
        keys = self._file.map_keys.get(output)
        return value if keys is None else [dict(zip(keys, row, strict=True)) for row in np.atleast_2d(value)]
