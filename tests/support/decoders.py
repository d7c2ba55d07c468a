"""A tiny decoder that reads letter by letter, in the layouts that exporters write, and with their faults."""

import json
import string
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from tests.support.builders import model, node, port

LETTERS = ["<|endoftext|>", "<unk>", *string.printable]
WIDTH = 16
CACHES = [f"past_key_values.0.{part}" for part in ("key", "value")]


def texts(count=24, length=40, rng_seed=0):
    rng = np.random.default_rng(rng_seed)
    return ["A" + "".join(rng.choice(list(string.ascii_lowercase + "    "), length - 2)) + "." for _ in range(count)]


def tokenizer(path="tokenizer.json", letters=LETTERS):
    made = Tokenizer(models.WordLevel({letter: index for index, letter in enumerate(letters)}, "<unk>"))
    made.pre_tokenizer = pre_tokenizers.Split(Regex("[\\s\\S]"), "isolated")
    made.decoder = decoders.Fuse()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    made.save(str(path))
    return path


def weights(context=512, jitter=0.0, extra_tokens=0):
    rng, other = np.random.default_rng(0), np.random.default_rng(1)
    shapes = {"letters": (len(LETTERS), WIDTH), "head": (WIDTH, len(LETTERS))} | dict.fromkeys("qkv", (WIDTH, WIDTH))
    made = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    made = {
        name: (x + jitter * other.normal(size=x.shape)) / (1 if name == "letters" else 3) for name, x in made.items()
    }
    made["q"] /= 8
    made["head"] = np.pad(made["head"], ((0, 0), (0, extra_tokens)))
    made["bias"] = np.pad(np.zeros(len(LETTERS)), (0, extra_tokens), constant_values=-np.inf)
    return made | {"places": rng.normal(size=(context, WIDTH))}


def decoder(path, layout="optimum", fault=None, own_weights=None, cache_type="float32"):
    """`layout` is `plain`, `genai`, `optimum`, `merged`, `last` (only the last logits) or `single` (a token a call).

    `fault` is `position` (a cached step is at position 0), `far` (so is one after 64 tokens), `mask` (it is ignored),
    or `ahead` (a token sees later ones).
    """
    nodes = []
    stored = {name: np.float32(values) for name, values in (own_weights or weights()).items()}

    def op(kind, *inputs, out=None, **attributes):
        names = [x if isinstance(x, str) else f"constant{len(nodes)}_{index}" for index, x in enumerate(inputs)]
        stored.update({name: x for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)})
        name = f"{kind}{len(nodes)}"
        nodes.append(node(kind, names, [out or name], name=name, **attributes))
        return out or name

    cached = layout != "plain"
    takes_positions = layout not in ("plain", "genai")
    done = op("Gather", op("Shape", CACHES[0]), 2) if cached else op("Identity", 0)
    total = op("Add", done, op("Gather", op("Shape", "input_ids"), 1))
    here = op("Range", done, total, 1)
    positions = "position_ids" if takes_positions else here
    if fault in ("position", "far"):
        is_right = op("Less", done, 64 if fault == "far" else 1)
        positions = op("Mul", positions, op("Cast", is_right, to=7))
    x = op("Unsqueeze", op("Add", op("Gather", "letters", "input_ids"), op("Gather", "places", positions)), [1])
    keys, values = op("MatMul", x, "k"), op("MatMul", x, "v")
    if cached:
        kind = 10 if cache_type == "float16" else 1
        keys, values = (
            op("Cast", op("Concat", name, op("Cast", new, to=kind), axis=2, out=f"present.0.{part}"), to=1)
            for name, new, part in zip(CACHES, (keys, values), ("key", "value"), strict=True)
        )
    seen = op("LessOrEqual", op("Range", 0, total, 1), total if fault == "ahead" else op("Unsqueeze", here, [1]))
    mask = op("GreaterOrEqual", "attention_mask", 0 if fault == "mask" else 1)
    seen = op("And", seen, op("Unsqueeze", mask, [1, 2]))
    scores = op("MatMul", op("MatMul", x, "q"), op("Transpose", keys, perm=[0, 1, 3, 2]))
    attended = op("MatMul", op("Softmax", op("Where", seen, scores, np.float32(-1e4))), values)
    if layout == "merged":
        # With a cache and the other branch, or the other way round, it attends to nothing.
        attended = op("Mul", attended, op("Cast", op("Equal", "use_cache_branch", op("Greater", done, 0)), to=1))
    hidden = op("Squeeze", op("Add", x, attended), [1])
    if layout == "last":
        hidden = op("Slice", hidden, [-1], [2**31], [1])
    op("Add", op("MatMul", hidden, "head"), "bias", out="logits")

    tokens = ["batch", 1 if layout == "single" else "length"]
    inputs = [port("input_ids", tokens, "int64"), port("attention_mask", ["batch", "total"], "int64")]
    inputs += [port("position_ids", tokens, "int64")] * takes_positions
    size = "size" if layout == "genai" else WIDTH
    inputs += [port(name, ["batch", 1, "past", size], cache_type) for name in CACHES * cached]
    inputs += [port("use_cache_branch", [1], "bool")] * (layout == "merged")
    outputs = [port("logits", ["batch", "kept", len(stored["bias"])])]
    outputs += [port(f"present.0.{x}", ["batch", 1, "total", size], cache_type) for x in ("key", "value") * cached]
    path = model(nodes, inputs, outputs, stored, path=path)
    if layout == "genai":
        config = {"context_length": len(stored["places"]), "decoder": {"filename": path.name, "head_size": WIDTH}}
        path.with_name("genai_config.json").write_text(json.dumps({"model": config}))
    return path


def log_chances(path, text):
    """The log-probabilities after each letter of a text, from a `plain` decoder, worked out without dxonnx."""
    ids = np.array([[LETTERS.index(letter) for letter in text]])
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    logits = session.run(["logits"], {"input_ids": ids, "attention_mask": np.ones_like(ids)})[0][0].astype(float)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
