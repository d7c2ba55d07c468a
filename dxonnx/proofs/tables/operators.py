"""What the operators of a table's pipeline do to separable tensors and to sums."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import reduce

import numpy as np
import onnx
from onnx import TensorProto

from dxonnx.graphs.graph import Node, canonical_domain
from dxonnx.inputs.form import Array
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.tables.tensors import FIXED, Dependence, Separable, Sums

_RESHAPERS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_PICKERS = ("Gather", "ArrayFeatureExtractor", "Slice", "Split", "Transpose")
MOVED_INPUTS = dict.fromkeys((*_RESHAPERS, *_PICKERS), slice(1)) | {"Concat": slice(None)}
"""The operators that only move values, with the inputs whose values they move."""

_DEPENDENCE = {
    **dict.fromkeys("Add Sub Sum Mul Div Neg Scaler Imputer Cast Where".split(), Dependence.AFFINE),
    **dict.fromkeys("Relu Clip Min Max Binarizer Floor Ceil Round Sign Log Sqrt Exp".split(), Dependence.MONOTONE),
    **dict.fromkeys("Less LessOrEqual Greater GreaterOrEqual Not".split(), Dependence.MONOTONE),
    **dict.fromkeys("Abs Pow Reciprocal Equal And Or Xor IsNaN LabelEncoder CategoryMapper".split(), Dependence.ANY),
}
"""The operators that work value by value, with how a result follows one operand while the others are constant."""
PARTIAL = ("Log", "Sqrt", "Exp")
"""These are monotone only where they are finite, and a later step may hide that they are not."""
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)

Constants = Callable[[str], Array]


def moved(
    node: Node,
    output: str,
    shape: tuple[int, ...],
    parts: Sequence[Separable] | Sequence[Sums],
    constant: Constants,
    model: onnx.ModelProto,
) -> Separable | Sums:
    """Gives the `output` of an operator that moves values, by running it on those values' numbers."""
    shapes = [each.shape if isinstance(each, Sums) else each.owner.shape for each in parts]
    ends = np.cumsum([math.prod(each) for each in shapes]).tolist()
    numbers = [np.arange(end - math.prod(own), end).reshape(own) for own, end in zip(shapes, ends, strict=True)]
    if node.op_type == "Concat":
        picked = np.concatenate(numbers, node.attributes["axis"])
    elif node.op_type in _PICKERS:
        from onnx.reference import ReferenceEvaluator

        feed = {node.inputs[0]: numbers[0]} | {name: constant(name) for name in node.inputs[1:] if name}
        opsets = {canonical_domain(each.domain): each.version for each in model.opset_import}
        (picked,) = map(np.asarray, ReferenceEvaluator(node.proto, opsets=opsets).run([output], feed))
    else:
        picked = numbers[0]

    def pick(arrays: Sequence[Array]) -> Array:
        return np.asarray(np.concatenate(arrays)[picked.reshape(shape)])

    if sums := [each for each in parts if isinstance(each, Sums)]:
        flat = [each.over(max(other.weights.shape[-1] for other in sums)) for each in sums]
        return Sums(pick([each.weights for each in flat]), pick([each.roundings for each in flat]))
    columns = [each for each in parts if isinstance(each, Separable)]
    return Separable(pick([x.owner.ravel() for x in columns]), pick([x.dependence.ravel() for x in columns]))


def separable_result(node: Node, operands: Sequence[Separable], example: Array) -> Separable | None:
    """Gives the result of an operator on separable operands, or None if that is not separable.

    `example` is the result on one seed, for its shape and type.
    """
    first, shape = operands[0], example.shape
    if node.op_type == "OneHotEncoder":
        owner = first.owner.repeat(shape[-1]).reshape(shape)
        return Separable(owner, np.where(owner == FIXED, Dependence.AFFINE, Dependence.ANY))
    if node.op_type == "IsNaN" and not first.dependence.any():
        # A missing value stays missing, and no other becomes so.
        return Separable.fixed(shape)
    if node.op_type not in _DEPENDENCE:
        return None
    result = Separable.merged(operands, _dependence(node, operands, example.dtype.kind == "f"))
    return result if result and result.owner.shape == shape else None


def _dependence(node: Node, operands: Sequence[Separable], is_float: bool) -> Dependence:
    kind = node.op_type
    if kind == "Cast" and node.attributes["to"] not in _FLOATS:
        return Dependence.MONOTONE if node.attributes["to"] == TensorProto.INT64 else Dependence.ANY
    if kind == "Imputer" and not math.isnan(node.attributes.get("replaced_value_float", 0)):
        return Dependence.ANY
    # A divisor or a condition that changes makes a jump.
    jumps = {"Div": operands[-1], "Where": operands[0]}.get(kind)
    if jumps and (jumps.owner != FIXED).any():
        return Dependence.ANY
    # A division of whole numbers drops the remainder.
    return Dependence.MONOTONE if kind == "Div" and not is_float else _DEPENDENCE[kind]


def summed_result(node: Node, sums: Callable[[str], Sums], constant: Constants, data: Collection[str]) -> Sums:
    """Gives the result of a linear operator. `data` names the tensors that depend on the input."""
    first, second, third = map(node.input, range(3))
    given = node.attributes
    match node.op_type:
        case "Add" | "Sum":
            return reduce(Sums.plus, map(sums, node.inputs))
        case "Mean":
            return reduce(Sums.plus, map(sums, node.inputs)).times(1 / len(node.inputs))
        case "ReduceSum" | "ReduceMean" if len(axes := constant(second) if second else given.get("axes", ())) == 1:
            count = sums(first).shape[axes[0]]
            total = sums(first).with_last_axis(axes[0]).through(np.ones((count, 1)))
            return total.times(1 / count) if node.op_type == "ReduceMean" else total
        case "Sub":
            return sums(first).plus(sums(second).times(-1))
        case "Neg":
            return sums(first).times(-1)
        case "Mul" if (first in data) != (second in data):
            return sums(first).times(constant(second)) if first in data else sums(second).times(constant(first))
        case "Div" if second not in data and constant(second).dtype.kind == "f":
            return sums(first).times(1 / constant(second).astype(np.float64))
        case "Cast" if given["to"] in _FLOATS:
            return sums(first).times(1)
        case "Scaler":
            return sums(first).plus(Sums.constant(-np.array(given["offset"]))).times(np.array(given["scale"]))
        case "MatMul" if second not in data and constant(second).ndim == 2:
            return sums(first).through(constant(second))
        case "Gemm" if second not in data and not given.get("transA"):
            matrix = constant(second).T if given.get("transB") else constant(second)
            product = sums(first).through(matrix).times(given.get("alpha", 1))
            return product.plus(sums(third).times(given.get("beta", 1))) if third else product
    if node.op_type in _DEPENDENCE:
        raise NotCovered(f"the operator {node.op_type} works on values that mix several features")
    raise NotCovered(f"the operator {node.op_type} is not covered")
