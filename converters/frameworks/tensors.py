"""How the inputs and outputs of an exported graph are shown."""

from dataclasses import dataclass

import onnx


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of the exported graph. A free size is a name, or `?`."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} ({', '.join(map(str, self.shape))})"


def describe(value: onnx.ValueInfoProto) -> TensorInfo:
    """One of a graph's inputs or outputs."""
    tensor = value.type.tensor_type
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    shape = tuple(dim.dim_value or dim.dim_param or "?" for dim in tensor.shape.dim)
    return TensorInfo(value.name, {"float": "float32", "double": "float64"}.get(dtype, dtype), shape)
