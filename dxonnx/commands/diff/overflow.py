"""Finds a half-precision copy's overflows, which a runtime hides if it computes in a wider type."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dxonnx.commands.diff.gates import doubt, fault
from dxonnx.errors import ModelError
from dxonnx.graphs.edits import set_nodes
from dxonnx.graphs.graph import Graph
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.models.probes import Probe, tensor_types
from dxonnx.runs.records import GateResult
from dxonnx.text import counted, some

_OVERFLOWS_FROM = 65520
"""Smaller sizes round to float16's largest, 65,504."""
_MOVED = 0.05
"""As a share of an output's size. An overflow that moves it less, as in an attention mask, does no harm."""
_SEEDS_LOOKED_INTO = 3


def hides_overflows(copy: Model) -> bool:
    """Tells whether the runtime computes a copy's float16 tensors in a wider type."""
    return copy.file.has_halves and copy.runtime.widens_halves and copy.adapter.has_graph


class TrueHalves:
    """A copy in which every float16 tensor that overflows becomes infinite, as it does on a GPU."""

    def __init__(self, copy: Model, seeds: Seeds) -> None:
        graph = copy.file.graph()
        types = tensor_types(copy, graph, seeds)
        suffix = graph.unused_suffix("unclipped")
        self._widened = {
            name + suffix: name for name in types if name in graph.producers and types[name].dtype == np.float16
        }
        nodes = []
        for node in graph.nodes:
            nodes.append(own := deepcopy(node.proto))
            for index, name in enumerate(node.outputs):
                if name + suffix in self._widened:
                    own.output[index] = f"{name}{suffix}/half"
                    nodes += _overflowing(name, suffix)
        self._proto = graph.model
        set_nodes(self._proto, nodes)
        self._proto.graph.initializer.append(numpy_helper.from_array(np.array(_OVERFLOWS_FROM, np.float32), suffix))
        file = copy.file.edited(self._proto)
        self.model = copy.running(file, copy.runtime.open_edit(file)) if self._widened else copy

    def overflows(self, seeds: Seeds, row: int) -> list[str]:
        """Names the first tensors that overflow on one seed. Those after them are infinite for that reason."""
        graph = Graph.from_model(self._proto)
        tensors = Probe(self.model, graph, self._widened).tensors(seeds, row)
        sizes = {name: np.abs(tensors[widened]).max(initial=0) for widened, name in self._widened.items()}
        finite = [f"{name!r} reaches {size:.3g}" for name, size in sizes.items() if _OVERFLOWS_FROM <= size < np.inf]
        return finite or [f"{name!r} is infinite" for name, size in sizes.items() if size == np.inf][:1]


def _overflowing(name: str, suffix: str) -> list[onnx.NodeProto]:
    """Gives nodes that divide the values that don't fit by 0. The constant `suffix` holds the limit."""
    wide = name + suffix
    return [
        helper.make_node("Cast", [f"{wide}/half"], [wide], to=TensorProto.FLOAT),
        helper.make_node("Abs", [wide], [f"{wide}/size"]),
        helper.make_node("Less", [f"{wide}/size", suffix], [f"{wide}/fits"]),
        helper.make_node("Cast", [f"{wide}/fits"], [f"{wide}/divisor"], to=TensorProto.FLOAT),
        helper.make_node("Div", [wide, f"{wide}/divisor"], [f"{wide}/overflowed"]),
        helper.make_node("Cast", [f"{wide}/overflowed"], [name], to=TensorProto.FLOAT16),
    ]


def overflow_gates(copy: Model, seeds: Seeds, rows: Array, outputs: list[Array]) -> Iterator[GateResult]:
    """Yields a failure if true float16 changes the raw `outputs` that the copy gave on the seeds at `rows`."""
    try:
        halves = TrueHalves(copy, seeds)
        if halves.model is copy:
            return
        moved = np.zeros(len(rows), bool)
        for before, after in zip(outputs, halves.model.raw(seeds.take(rows), seeds.take_extras(rows)), strict=True):
            if before.dtype.kind != "f":
                moved |= (before != after).any(axis=1)
            elif (finite := np.isfinite(before).all(axis=1)).any():
                apart = np.abs(after[finite].astype(np.float64) - before[finite]).max(axis=1)
                moved[finite] |= ~(apart <= _MOVED * np.abs(before[finite]).max())
        causes = next(filter(None, (halves.overflows(seeds, row) for row in rows[moved][:_SEEDS_LOOKED_INTO])), None)
    except ModelError as error:
        remedy = "Write @cuda or @reference after the copy, to run it in true half precision"
        yield doubt(copy.name, "overflow", f"its range can't be checked. {error.problem} {remedy}")
        return
    if causes:
        harm = f"which changes its outputs on {moved.sum():,} of {counted(len(rows), 'seed')}"
        detail = f"where it is computed in half precision, which ends at 65,504, {some(causes, 3)}, {harm}"
        yield fault(copy.name, "overflow", detail, int(moved.sum()))
