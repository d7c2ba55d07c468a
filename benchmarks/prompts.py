"""`fuzz` on text generators: `python -m benchmarks.prompts [margins] [search]`.

`margins` shows how surely good and bad copies differ from their originals, and `search` has random typos to beat.
"""

import csv

import numpy as np

from benchmarks.common import choose, data, publish
from benchmarks.generation_models import SMOL, model, paragraphs
from benchmarks.text import against_random

COPIES = {SMOL: ["int8", "int4"], "distilgpt2": ["weights8", "weights4", "int8"]}
MARGINS = (0.001, 0.1, 0.5, 1, 2)
PARAGRAPHS = 6
PROMPTS = 80


def margins() -> None:
    """Takes each token of some paragraphs for the end of a prompt."""
    from dxonnx.config import Config
    from dxonnx.events import ignore
    from dxonnx.session import Session, Sources

    texts = paragraphs(PARAGRAPHS)
    rows = []
    for family, kinds in COPIES.items():
        files = [model(family, kind) for kind in ("fp32", *kinds)]
        model_set = Session.open(Sources(files, texts[:1]), Config(), ignore).model_set
        adapters = [each.adapter for each in model_set.models]
        found = []
        for text in texts:
            original, *copies = (each.read(np.array([each.preprocessor.ids(text)]))[0] for each in adapters)
            found.append([model_set.task.margin(np.stack([original, copy], axis=1), None) for copy in copies])
        for kind, own in zip(kinds, np.concatenate(found, axis=1), strict=True):
            counts = {f"from {margin}": int((own >= margin).sum()) for margin in MARGINS}
            rows.append({"model": family, "copy": kind, "tokens": len(own), **counts, "largest": float(own.max())})
    publish("prompts-margins", rows)


def search() -> None:
    """The prompts are the first two thirds of product reviews, with 5 to 12 words."""
    with (data() / "text/reviews.csv").open(encoding="utf-8") as file:
        reviews = [row["text"].split() for row in csv.DictReader(file)]
    prompts = [" ".join(words[: np.clip(len(words) * 2 // 3, 5, 12)]) for words in reviews if len(words) >= 7]
    models = [model("distilgpt2", kind) for kind in ("fp32", "int8")]
    against_random("prompts-search", models, prompts[:PROMPTS], 12, constraints="typos")


PARTS = {"margins": margins, "search": search}

if __name__ == "__main__":
    for part in choose(PARTS):
        PARTS[part]()
