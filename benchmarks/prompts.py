"""`fuzz` on distilgpt2 and its int8 copy, against random typos: `python -m benchmarks.prompts`."""

import csv

import numpy as np

from benchmarks.common import data
from benchmarks.generation_models import model
from benchmarks.text import against_random

PROMPTS = 80


def search() -> None:
    """The prompts are the first two thirds of product reviews, with 5 to 12 words."""
    with (data() / "text/reviews.csv").open(encoding="utf-8") as file:
        reviews = [row["text"].split() for row in csv.DictReader(file)]
    prompts = [" ".join(words[: np.clip(len(words) * 2 // 3, 5, 12)]) for words in reviews if len(words) >= 7]
    models = [model("distilgpt2", kind) for kind in ("fp32", "int8")]
    against_random("prompts-search", models, prompts[:PROMPTS], 12, constraints="typos")


if __name__ == "__main__":
    search()
