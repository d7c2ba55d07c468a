"""Reads a protobuf into a `Graph` for the converter: functions inlined, names unique, constants in one table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, numpy_helper

from dxonnx import external_data
from dxonnx.errors import ModelError
from dxonnx.graphs.graph import Graph, Node, canonical_domain, sort_nodes

_CONSTANT_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": np.object_}


@dataclass(frozen=True)
class Scope:
    """What the names and attribute references inside one graph or function call stand for."""

    opsets: Mapping[str, int]
    names: Mapping[str, str] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    callers: tuple[str, ...] = ()

    def resolve(self, names: Iterable[str]) -> tuple[str, ...]:
        """Gives the model-wide names of tensors that are named within this scope."""
        return tuple(self.names.get(name, name) for name in names)


class Reader:
    """Reads one model. Nothing that it returns refers to the proto, which can then be freed."""

    def __init__(self, model: onnx.ModelProto, path: Path | None = None) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}
        self.types: dict[str, int] = {}
        self._path = path
        self._maps_weights = external_data.has_large_weights(model, path)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._serial = count()
        self._opsets = _opsets(model.opset_import)
        self.graph = self._graph(model.graph, Scope(self._opsets))

    def inline(self, call: Node, function: onnx.FunctionProto, callers: tuple[str, ...] = ()) -> list[Node]:
        """Gives the nodes of `function`'s body, wired in the place of `call`."""
        if call.kind in callers:
            raise ModelError(f"its function {call.kind} calls itself")
        names = self._fresh(call.name, (name for node in function.node for name in node.output))
        names |= dict.fromkeys(function.input, "") | dict(zip(function.input, call.inputs, strict=False))
        opsets = {**self._opsets, **_opsets(function.opset_import)}
        defaults = self._attributes(function.attribute_proto, Scope(opsets))
        passed_on = []
        for inner, outer in zip(function.output, call.outputs, strict=False):
            if outer and inner in function.input:
                passed_on.append(Node(outer, "Identity", "", (names[inner],), (outer,)))
            elif outer:
                names[inner] = outer
        scope = Scope(opsets, names, {**defaults, **call.attributes}, (*callers, call.kind))
        return [*self._nodes(function.node, scope), *passed_on]

    def _fresh(self, prefix: str, names: Iterable[str]) -> dict[str, str]:
        """Maps the names within one function call or subgraph to names that nothing else has."""
        serial = next(self._serial)
        return {name: f"{prefix}#{serial}/{name}" for name in names if name}

    def _graph(self, graph: onnx.GraphProto, scope: Scope) -> Graph:
        for tensor in graph.initializer:
            self._keep(scope.resolve([tensor.name])[0], self._array(tensor))
        for sparse in graph.sparse_initializer:
            self._keep(scope.resolve([sparse.values.name])[0], self._dense(sparse))
        for value in graph.input:
            self.types.setdefault(scope.resolve([value.name])[0], value.type.tensor_type.elem_type)
        inputs = tuple(name for name in scope.resolve(v.name for v in graph.input) if name not in self.arrays)
        outputs = scope.resolve(value.name for value in graph.output)
        return Graph(inputs, outputs, self._nodes(graph.node, scope))

    def _subgraph(self, graph: onnx.GraphProto, scope: Scope) -> Graph:
        own = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
        own += [name for node in graph.node for name in node.output]
        return self._graph(graph, replace(scope, names={**scope.names, **self._fresh(graph.name, own)}))

    def _nodes(self, protos: Sequence[onnx.NodeProto], scope: Scope) -> tuple[Node, ...]:
        nodes = []
        for proto in protos:
            node = self._node(proto, scope)
            function = self._functions.get((proto.domain, proto.op_type, proto.overload))
            if function is not None:
                nodes += self.inline(node, function, scope.callers)
            elif node.kind == "Constant":
                ((key, value),) = node.attributes.items()
                self._keep(node.outputs[0], np.asarray(value, _CONSTANT_TYPES.get(key.removesuffix("s"))))
            else:
                nodes.append(node)
        return sort_nodes(nodes)

    def _node(self, proto: onnx.NodeProto, scope: Scope) -> Node:
        domain = canonical_domain(proto.domain)
        inputs = _trim(scope.resolve(proto.input))
        outputs = _trim(scope.resolve(proto.output))
        name = proto.name if proto.name and not scope.callers else next(filter(None, outputs), proto.op_type)
        attributes = self._attributes(proto.attribute, scope)
        return Node(name, proto.op_type, domain, inputs, outputs, attributes, scope.opsets.get(domain, 1))

    def _attributes(self, protos: Iterable[AttributeProto], scope: Scope) -> dict[str, Any]:
        values = {}
        for proto in protos:
            if not proto.ref_attr_name:
                values[proto.name] = self._value(onnx.helper.get_attribute_value(proto), scope)
            elif proto.ref_attr_name in scope.arguments:
                values[proto.name] = scope.arguments[proto.ref_attr_name]
        return values

    def _value(self, value: Any, scope: Scope) -> Any:
        """Decodes an attribute's value, with its external data and within its scope."""
        match value:
            case bytes():
                return value.decode(errors="replace")
            case [int() | float(), *_]:
                return value
            case list():
                return [self._value(item, scope) for item in value]
            case onnx.TensorProto():
                return self._array(value)
            case onnx.SparseTensorProto():
                return self._dense(value)
            case onnx.GraphProto():
                return self._subgraph(value, scope)
            case onnx.TypeProto():
                return onnx.helper.printable_type(value)
        return value

    def _array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        try:
            if onnx.external_data_helper.uses_external_data(tensor):
                return external_data.external_values(tensor, self._path, self._maps_weights)
            return numpy_helper.to_array(tensor)
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"its tensor {tensor.name!r} can't be read ({error})") from error

    def _dense(self, sparse: onnx.SparseTensorProto) -> NDArray[Any]:
        values = self._array(sparse.values)
        indexes = self._array(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[indexes if indexes.ndim == 1 else np.ravel_multi_index(tuple(indexes.T), dense.shape)] = values
        return dense

    def _keep(self, name: str, array: NDArray[Any]) -> None:
        self.arrays[name] = array
        self.types[name] = element_type(array)


def element_type(array: NDArray[Any]) -> int:
    """Gives the ONNX type of an array's elements."""
    if array.dtype.kind in "OUS":
        return onnx.TensorProto.STRING
    return int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical_domain(entry.domain): entry.version for entry in imports}


def _trim(names: tuple[str, ...]) -> tuple[str, ...]:
    """Drops the left-out inputs or outputs at the end."""
    while names and not names[-1]:
        names = names[:-1]
    return names
