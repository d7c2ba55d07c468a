"""Three families of text generators, each with copies from good to broken, and English text to compare them on.

SmolLM2 takes `pip install --no-deps onnxruntime-genai`. The GPT-2s take `optimum-onnx`, which needs an older
transformers: install it with `pip install --target FOLDER`, and name that folder as `DXONNX_OPTIMUM`.
"""

import importlib.util
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.common import RESULTS

SMOL = "SmolLM2-135M-Instruct"
SOURCES = {SMOL: "HuggingFaceTB", "distilgpt2": "distilbert", "gpt2": "openai-community"}
COPIES = {
    SMOL: ["fp16", "int8", "rounded6", "rounded5", "int4"],
    "distilgpt2": ["fp16", "weights8", "rounded5", "weights4", "int8"],
    "gpt2": ["fp16", "weights8", "rounded5", "weights4", "int8"],
}
BLOCK = 32


def paragraphs(count: int) -> list[str]:
    """Paragraphs of the Python language reference, which comes with Python. Each has about 100 tokens."""
    every = (" ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n"))
    prose = list(dict.fromkeys(x for x in every if len(x) > 300 and not re.search(r">>>|::=|\||---|\*\*\*", x)))
    random.Random(0).shuffle(prose)
    return prose[:count]


def model(family: str, kind: str) -> Path:
    """The Hugging Face folder for `torch`, and else an ONNX file. Each is built once."""
    folder = RESULTS / "generation" / family / kind
    path = folder if kind == "torch" else folder / "model.onnx"
    if path.exists():
        return path
    if kind == "torch":
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "merges.txt", "model.safetensors"]
        snapshot_download(f"{SOURCES[family]}/{family}", allow_patterns=wanted, ignore_patterns="*/*", local_dir=folder)
    elif family == SMOL and not kind.startswith("rounded"):
        builder = Path(importlib.util.find_spec("onnxruntime_genai").origin).with_name("models") / "builder.py"
        options = ["-p", kind, "-e", "cpu", "-c", folder.with_name("cache"), "--extra_options", "hf_token=false"]
        subprocess.run([sys.executable, builder, "-i", model(family, "torch"), "-o", folder, *options], check=True)
    elif kind == "fp32":
        options = ["-m", model(family, "torch"), "--task", "text-generation-with-past", folder]
        environment = os.environ | {"PYTHONPATH": os.environ.get("DXONNX_OPTIMUM", "")}
        subprocess.run([sys.executable, "-m", "optimum.exporters.onnx", *options], check=True, env=environment)
    else:
        source = model(family, "fp32")
        shutil.copytree(source.parent, folder, ignore=shutil.ignore_patterns("model.onnx*"), dirs_exist_ok=True)
        _coarsen(source, path, kind)
    return path


def _coarsen(source: Path, path: Path, kind: str) -> None:
    """`int8` is dynamic quantization. `weightsN` and `roundedN` have N bits in each weight but the vocabulary's."""
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.quantization.onnx_model import ONNXModel
    from onnxruntime.transformers.onnx_model import OnnxModel

    if kind == "int8":
        quantize_dynamic(source, path, weight_type=QuantType.QUInt8)
        return
    proto = onnx.load(source)
    if kind == "fp16":
        halved = OnnxModel(proto)
        halved.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=False)
        halved.save_model_to_file(str(path))
        return
    ONNXModel(proto).replace_gemm_with_matmul()
    layers = [node for node in proto.graph.node if node.op_type == "MatMul" and "lm_head" not in node.name]
    bits = int(kind[-1])
    if kind.startswith("weights"):
        others = [node.name for node in proto.graph.node if "lm_head" in node.name]
        quantizer = MatMulNBitsQuantizer(proto, bits=bits, block_size=BLOCK, nodes_to_exclude=others)
        quantizer.process()
        proto = quantizer.model.model
    else:
        weights = {node.input[1] for node in layers}
        for tensor in (each for each in proto.graph.initializer if each.name in weights):
            blocks = numpy_helper.to_array(tensor).reshape(-1, BLOCK, tensor.dims[1])
            steps = np.abs(blocks).max(axis=1, keepdims=True) / (2 ** (bits - 1) - 1)
            rounded = ((blocks / steps).round() * steps).reshape(tensor.dims)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    onnx.save(proto, path)
