"""`fuzz` on distilgpt2 and its int8 copy, against random typos: `python -m benchmarks.prompts`."""

import numpy as np

from benchmarks import common
from benchmarks.generation_models import model
from benchmarks.text import against_random

PROMPTS = 80


def search() -> None:
    """The prompts are the first two thirds of product reviews, with 5 to 12 words."""
    reviews = [row["text"].split() for row in common.reviews()]
    prompts = [" ".join(words[: np.clip(len(words) * 2 // 3, 5, 12)]) for words in reviews if len(words) >= 7]
    models = [model("distilgpt2", kind) for kind in ("fp32", "int8")]
    against_random("prompts-search", models, prompts[:PROMPTS], 12, constraints="typos")


if __name__ == "__main__":
    search()
