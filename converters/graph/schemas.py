"""What ONNX's own schemas tell of a node: its outputs' element types, and its function body."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, defs, helper, numpy_helper

from dxonnx.converters.graph.reader import element_type
from dxonnx.graphs.graph import Node

_TYPES_BY_NAME = {f"tensor({name.lower()})": number for name, number in TensorProto.DataType.items()}


def schema_of(node: Node) -> defs.OpSchema | None:
    """Gives ONNX's schema of a node's operator at its opset, or None for an operator that ONNX doesn't define."""
    try:
        return defs.get_schema(node.op_type, node.opset, node.domain)
    except defs.SchemaError:
        return None


def output_types(node: Node, known: Mapping[str, int]) -> dict[str, int]:
    """Gives the element type of each output, and 0 where it can't be told.

    ONNX's shape inference would tell more, but it copies every weight and stops at contributed operators.
    """
    schema = schema_of(node)
    if schema is None or not schema.outputs:
        return {}
    bound = {
        _formal(schema.inputs, index).type_str: known[name]
        for index, name in enumerate(node.inputs)
        if schema.inputs and known.get(name) and _formal(schema.inputs, index).is_homogeneous
    }
    types = {}
    for index, name in enumerate(node.outputs):
        formal = _formal(schema.outputs, index)
        only = _TYPES_BY_NAME.get(next(iter(formal.types)), 0) if len(formal.types) == 1 else 0
        types[name] = bound.get(formal.type_str) or only or _stated_type(node, known)
    return types


def _formal(parameters: Sequence[Any], index: int) -> Any:
    """Gives the schema's parameter at an index. The last one may be variadic, and so stands for all after it."""
    return parameters[min(index, len(parameters) - 1)]


def _stated_type(node: Node, known: Mapping[str, int]) -> int:
    """Gives the output type that a node's attributes or its scale state, or 0."""
    if node.kind == "ConstantOfShape":
        return element_type(node.attributes.get("value", np.zeros(1, np.float32)))
    for key in ("to", "dtype", "output_dtype", "output_datatype"):
        if isinstance(node.attributes.get(key), int) and node.attributes[key]:
            return int(node.attributes[key])
    return known.get(node.inputs[1], 0) if node.kind == "DequantizeLinear" else 0


def to_proto(node: Node) -> onnx.NodeProto:
    """Writes a node without subgraphs as protobuf again."""
    attributes: dict[str, Any] = {
        key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in node.attributes.items()
        if not isinstance(value, list) or value
    }
    return helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain, **attributes)


def function_body(node: Node, known: Mapping[str, int]) -> onnx.FunctionProto | None:
    """Gives the specification's definition of `node` in simpler operators, with its attributes' defaults."""
    schema: Any = schema_of(node)
    if schema is None or node.subgraphs or not set(node.attributes) <= set(schema.attributes):
        return None
    fixed = [v for v in schema.function_opset_versions if v <= node.opset]
    contextual = [v for v in schema.context_dependent_function_opset_versions if v <= node.opset]
    if contextual:
        types = [
            helper.make_tensor_type_proto(known.get(name) or TensorProto.FLOAT, None).SerializeToString()
            for name in node.inputs
        ]
        call = to_proto(node).SerializeToString()
        try:
            data = schema.get_context_dependent_function_with_opset_version(max(contextual), call, types)
        except (RuntimeError, ValueError, defs.SchemaError):
            return None
    else:
        data = schema.get_function_with_opset_version(max(fixed)) if fixed else b""
    if not data:
        return None
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    body.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return body
