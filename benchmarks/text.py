"""Text models and embedders against their int8 copies: `diff`'s verdicts, and the search against random changes."""

import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import dxonnx
from benchmarks import common

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "Xenova/all-MiniLM-L6-v2"
TAGGER = "dslim/bert-base-NER"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DINOV2 = "facebook/dinov2-small"
CALLS = 30
_COARSE_STEP = 32
"""Of the 256 levels of an int8 weight, a broken copy keeps eight."""


def _export(model: Any, example: dict[str, Any], outputs: list[str], free: dict[int, str], folder: Path) -> None:
    import torch
    from onnxruntime.quantization import QuantType, quantize_dynamic

    axes = dict.fromkeys(example, free) | {name: {0: "batch"} for name in outputs}
    names = {"input_names": list(example), "output_names": outputs}
    torch.onnx.export(
        model.eval(), tuple(example.values()), folder / "float.onnx", dynamic_axes=axes, dynamo=False, **names
    )
    operators = ["MatMul"] if "pixel_values" in example else None
    quantize_dynamic(folder / "float.onnx", folder / "int8.onnx", operators, weight_type=QuantType.QInt8)


def _transformer(name: str, head: str, inputs: int, folder: Path) -> None:
    """`inputs` counts those that it takes of the ids, the mask and the segment ids."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.save_pretrained(folder)
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name, attn_implementation="eager")
    model.config.save_pretrained(folder)
    tokens = tokenizer(["a b c", "d e f g h"], padding=True, return_tensors="pt")
    example = {name: tokens[name] for name in ("input_ids", "attention_mask", "token_type_ids")[:inputs]}
    _export(model, example, ["logits"], {0: "batch", 1: "tokens"}, folder)


def _minilm(folder: Path) -> None:
    """Both files as they are published."""
    from huggingface_hub import hf_hub_download

    files = {"onnx/model.onnx": "float.onnx", "onnx/model_quantized.onnx": "int8.onnx", "tokenizer.json": ""}
    for published, name in files.items():
        shutil.copy(hf_hub_download(MINILM, published), folder / (name or published))


def _dinov2(folder: Path) -> None:
    import torch
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel

    shutil.copy(hf_hub_download(DINOV2, "preprocessor_config.json"), folder / "preprocessor_config.json")
    model = AutoModel.from_pretrained(DINOV2, attn_implementation="eager")
    example = {"pixel_values": torch.rand(2, 3, 224, 224)}
    _export(model, example, ["last_hidden_state", "pooler_output"], {0: "batch"}, folder)


def _break(folder: Path) -> None:
    proto = onnx.load(folder / "int8.onnx")
    weights = {node.input[1] for node in proto.graph.node if node.op_type == "MatMulInteger"}
    for tensor in (each for each in proto.graph.initializer if each.name in weights):
        levels = numpy_helper.to_array(tensor)
        coarse = (np.round(levels / _COARSE_STEP) * _COARSE_STEP).clip(levels.min(), levels.max())
        tensor.CopyFrom(numpy_helper.from_array(coarse.astype(levels.dtype), tensor.name))
    onnx.save(proto, folder / "broken.onnx")


_BUILDERS: dict[str, Callable[[Path], None]] = {
    "distilbert": partial(_transformer, DISTILBERT, "SequenceClassification", 2),
    "tagger": partial(_transformer, TAGGER, "TokenClassification", 3),
    "reranker": partial(_transformer, RERANKER, "SequenceClassification", 3),
    "minilm": _minilm,
    "dinov2": _dinov2,
}


def built(name: str) -> list[Path]:
    """The float model, its dynamically quantized copy, and a broken one. They are built once."""
    folder = common.RESULTS / "models" / name
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "int8.onnx").exists():
        _BUILDERS[name](folder)
    if not (folder / "broken.onnx").exists():
        _break(folder)
    return [folder / f"{kind}.onnx" for kind in ("float", "int8", "broken")]


def _seeds(name: str) -> Path:
    return common.data() / ("imagenet" if name == "dinov2" else "text/reviews.csv")


def verdicts(name: str, seeds: int) -> None:
    result = dxonnx.diff(built(name), _seeds(name), limit=seeds, out=common.scratch(f"{name}-diff"), overwrite=True)
    rows = [
        {
            "copy": copy.name,
            "output": each.output,
            "verdict": copy.grade,
            "agreement": each.agreement,
            "error": each.error,
            "expected loss": each.loss,
            **(each.vectors.model_dump(include={"mean_cosine", "least_cosine", "overlap"}) if each.vectors else {}),
            "error from padding": model.padding and model.padding.error,
        }
        for copy, model in zip(result.copies, result.models[1:], strict=True)
        for each in copy.outputs
    ]
    common.publish(f"text-diff-{name}", rows)


def against_random(name: str, models: Sequence[Path], seeds: Any, steps: int, **arguments: Any) -> None:
    """Gives the default search and random changes the same steps a seed. "Early" is within a quarter of them."""
    rows = []
    for strategy in ("boundary", "random"):
        started = time.process_time()
        options = {"shrink": False, "jobs": 1, "out": common.scratch(f"{name}-{strategy}"), "overwrite": True}
        run = dxonnx.fuzz(models, seeds, strategy=strategy, steps=steps, **options, **arguments)
        seconds = time.process_time() - started
        searched = run.info.totals.searched_seeds
        found_at = np.array([finding.steps for finding in run.findings if finding.origin == "generated"])
        early = found_at[found_at <= steps // 4]
        rows.append(
            {
                "strategy": strategy,
                "searched": searched,
                "found": len(found_at),
                "calls": run.info.queries,
                "found early": len(early),
                "early calls": int(early.sum()) + (searched - len(early)) * (steps // 4),
                "CPU seconds": seconds,
                "findings": len(run.findings),
                "replayed": dxonnx.replay(run).reproduced,
            }
        )
        common.publish(name, rows)


def search(name: str, seeds: int, constraint: Any = "typos", steps: int = CALLS) -> None:
    against_random(f"text-search-{name}", built(name)[:2], _seeds(name), steps, limit=seeds, constraints=constraint)


PARTS: dict[str, Callable[[], None]] = {
    "distilbert-diff": lambda: verdicts("distilbert", 200),
    "minilm-diff": lambda: verdicts("minilm", 200),
    "dinov2-diff": lambda: verdicts("dinov2", 16),
    "distilbert-search": lambda: search("distilbert", 100),
    "minilm-search": lambda: search("minilm", 40),
    "dinov2-search": lambda: search("dinov2", 8, {"noise": {"linf": 2}}, steps=6),
}

if __name__ == "__main__":
    for part in common.choose(PARTS):
        PARTS[part]()
