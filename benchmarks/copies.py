"""Copies as onnxruntime's own tools make them, and faults to plant in them."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from dxonnx.graphs.edits import rename_tensors

FORMATS = ("QDQ", "QOperator", "dynamic")
Place = str | Path


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, name: str, tensors: np.ndarray) -> None:
        self._feeds = ({name: tensor[None]} for tensor in tensors.astype(np.float32))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantized(source: Place, path: Place, style: str, tensors: np.ndarray, **options: Any) -> Path:
    """`tensors` calibrate it, and are as the model takes them."""
    # Unsigned weights give the same answers on CPUs with and without VNNI.
    options = {"weight_type": quantization.QuantType.QUInt8} | options
    logging.disable(logging.WARNING)
    try:
        if style == "dynamic":
            quantization.quantize_dynamic(source, path, **options)
        else:
            options = {"activation_type": quantization.QuantType.QUInt8} | options
            reader = Calibration(onnx.load(source).graph.input[0].name, tensors)
            quantization.quantize_static(source, path, reader, quant_format=quantization.QuantFormat[style], **options)
    finally:
        logging.disable(logging.NOTSET)
    return Path(path)


def saved(proto: onnx.ModelProto, path: Place) -> Path:
    onnx.save(proto, path)
    return Path(path)


def halved(source: Place, path: Place, keep_io_types: bool = True, **options: Any) -> Path:
    return saved(convert_float_to_float16(onnx.load(source), keep_io_types=keep_io_types, **options), path)


def changed(source: Place, name: str, change: Callable[[np.ndarray], np.ndarray], path: Place) -> Path:
    proto = onnx.load(source)
    (tensor,) = (each for each in proto.graph.initializer if each.name == name)
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(array), array.dtype), name))
    return saved(proto, path)


def with_scale(source: Place, tensor: str, factor: float, path: Place) -> Path:
    """As if one activation had been calibrated on values `factor` times as large."""
    return changed(source, f"{tensor}_scale", lambda scale: scale * factor, path)


def with_coarse_weights(source: Place, weights: str, step: int, path: Place) -> Path:
    """As if an outlier had left one layer's weights only every `step`th of their integers."""
    (stored,) = (each for each in onnx.load(source).graph.initializer if each.name == f"{weights}_zero_point")
    zero = float(numpy_helper.to_array(stored).flat[0])
    return changed(source, f"{weights}_quantized", lambda x: np.trunc((x - zero) / step) * step + zero, path)


def with_fewer_levels(source: Place, levels: int, path: Place) -> Path:
    """Every layer's 8-bit weights are rounded to about `levels` of their 256 integers."""
    proto = onnx.load(source)
    stored = {tensor.name: tensor for tensor in proto.graph.initializer}
    step = 256 / levels
    for name, tensor in stored.items():
        if name.endswith("_quantized") and len(tensor.dims) > 1:
            integers = numpy_helper.to_array(tensor)
            zero = float(numpy_helper.to_array(stored[name.removesuffix("quantized") + "zero_point"]).flat[0])
            coarse = (np.round((integers - zero) / step) * step + zero).round().clip(integers.min(), integers.max())
            tensor.CopyFrom(numpy_helper.from_array(coarse.astype(integers.dtype), name))
    return saved(proto, path)


def without_names(source: Place, path: Place) -> Path:
    """Nodes lose their names, and inner tensors get numbers."""
    proto = onnx.load(source)
    names = {value.name: value.name for value in (*proto.graph.input, *proto.graph.output)}

    def rename(name: str) -> str:
        return names.setdefault(name, f"t{len(names)}")

    for node in proto.graph.node:
        node.name = ""
        rename_tensors(node, rename)
    for named in (*proto.graph.initializer, *proto.graph.value_info):
        named.name = rename(named.name)
    return saved(proto, path)
