"""Tiny text models that read letter by letter, so that every edit moves them, and their tokenizer."""

import string
from pathlib import Path

import numpy as np
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors

from tests.support.builders import model, node, port

TEXTS = [
    "The battery is good, and lasts for days.",
    "Don't buy this: the screen broke at once!",
    "A good camera for 3.5 euros",
    "Straße, naïve café; good coffee",
    "=SUM(A1) <b>is</b> good value?",
    "Works fine with my old phone.",
    "the lens cap falls off, every time",
    "GOOD sound but a weak signal",
]
LETTERS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *string.printable]
SUBSTITUTES = {"words": {"good": ["fine", "not bad"], "the": "a", "old phone": "handset"}}


def tokenizer(path="tokenizer.json", letters=LETTERS):
    made = Tokenizer(models.WordLevel({letter: place for place, letter in enumerate(letters)}, "[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    ends = [(name, letters.index(name)) for name in ("[CLS]", "[SEP]")]
    made.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=ends
    )
    # As published tokenizers often do. No text may be padded for it.
    made.enable_padding(length=100)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    made.save(str(path))
    return path


def table(width, jitter=0.0, rng_seed=0):
    rng = np.random.default_rng(rng_seed)
    return rng.normal(size=(len(LETTERS), width)) + jitter * rng.normal(size=(len(LETTERS), width))


def reader(path, letters, output="logits", dtype="int64", length="T", masks=True, bias=0.0, segment=99.0):
    """`logits` sum the letters' rows under the mask. Any other output has the rows as they are."""
    width = letters.shape[1]
    nodes = [
        node("Gather", ["letters", "input_ids"], ["rows"]),
        node("Gather", ["types", "token_type_ids"], ["typed"]),
        node("Add", ["rows", "typed"], ["embedded"]),
        node("MatMul", ["embedded", "same"], ["hidden" if output == "logits" else output], name="dense"),
    ]
    weights = {"letters": letters, "types": np.outer([0, segment], np.ones(width)), "same": np.eye(width)}
    if output == "logits":
        nodes += [
            node("Cast", ["attention_mask"], ["mask"], to=1),
            node("Unsqueeze", ["mask", "last"], ["column"]),
            node("Mul", ["hidden", "column"], ["kept"]) if masks else node("Identity", ["hidden"], ["kept"]),
            node("ReduceSum", ["kept", "along"], ["total"], keepdims=0),
            node("Add", ["total", "bias"], ["logits"]),
        ]
        weights["bias"] = np.broadcast_to(bias, width)
    weights = {name: np.float32(values) for name, values in weights.items()} | {"last": [2], "along": [1]}
    inputs = [port(name, ["N", length], dtype) for name in ("input_ids", "attention_mask", "token_type_ids")]
    shape = ["N", width] if output == "logits" else ["N", length, width]
    return model(nodes, inputs, [port(output, shape)], weights, path=path)


def classifiers(**options):
    tokenizer()
    return [reader(f"m{place}.onnx", table(2, 0.15 * place), **options) for place in range(2)]


def rows_of(text, letters):
    """What a model sees of a text, worked out without dxonnx or the tokenizer."""
    return letters[[2, *(LETTERS.index(each) if each in LETTERS else 1 for each in text), 3]]
