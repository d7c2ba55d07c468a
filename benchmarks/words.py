"""A tagger, a reranker and a line reader as published: `python -m benchmarks.words [PART...]`.

`diff`'s agreement is held to that of a script which shares no code with dxonnx, and the search to random changes.
"""

import csv
import itertools
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import dxonnx
from benchmarks import common, copies, text

_PEOPLE = ("Amara Okafor", "Liam Walsh", "Yuki Tanaka", "Sofia Rossi", "Priya Nair", "Jonas Berg", "Omar Haddad")
_FIRMS = ("Siemens", "Nokia", "the Red Cross", "Toyota", "Oxford University", "Airbus", "Unilever")
_PLACES = ("Lisbon", "Kenya", "New Zealand", "Lake Geneva", "Osaka", "Chile", "Toronto")
_SENTENCES = ("{0} joined {1} in {2} last spring.", "In {2}, {1} has hired {0}.", "{1} sent {0} home from {2}.")
_TOPICS = ("battery", "screen", "camera", "phone", "player", "software", "sound", "price", "quality", "size")
_QUERIES = ("how good is the {}", "{} problems", "is the {} worth it", "what do people say of the {}", "best {}")
_MORE_QUERIES = ("is the {} easy to use", "{} review", "why is the {} bad", "does the {} last", "{} complaints")
_PASSAGES = 4
_GREY = 128
"""As in a saved picture. PaddleOCR pads with 127.5, and that half level changes most of the broken copy's lines."""


@dataclass(frozen=True)
class Subject:
    models: Sequence[Path]
    """The original, a good copy and a broken one."""
    seeds: Path
    answers: Callable[[Path], list[Any]]
    """Each seed's decoded answer, from onnxruntime and the model's own library."""
    constraint: Any
    searched: int
    steps: int
    config: dict[str, Any] = field(default_factory=dict)


def _logits(model: Path, rows: Sequence[Sequence[str]]) -> list[np.ndarray]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model.parent)
    session = common.session_of(model)
    feeds = (tokenizer(*row, return_token_type_ids=True) for row in rows)
    return [session.run(None, {name: [ids] for name, ids in feed.items()})[0][0] for feed in feeds]


def _reviews() -> list[str]:
    return [row["text"].strip() for row in common.reviews()]


def tagger() -> Subject:
    """Generated sentences, each with a person, a firm and a place."""
    every = [
        sentence.format(*names) for sentence in _SENTENCES for names in itertools.product(_PEOPLE, _FIRMS, _PLACES)
    ]
    sentences = np.random.default_rng(0).choice(every, 60, replace=False).tolist()
    common.scratch("sentences.txt").write_text("\n".join(sentences))

    def tags(model: Path) -> list[Any]:
        return [logits[1:-1].argmax(axis=1).tolist() for logits in _logits(model, [[each] for each in sentences])]

    return Subject(text.built("tagger"), common.scratch("sentences.txt"), tags, "typos", 60, 20)


def reranker() -> Subject:
    """Generated queries, each with two reviews that name its topic and two others."""
    rng = np.random.default_rng(0)
    reviews = _reviews()
    pairs = []
    for query, topic in itertools.product((*_QUERIES, *_MORE_QUERIES), _TOPICS):
        pools = ([each for each in reviews if (topic in each) == names_it] for names_it in (True, False))
        pairs += [(query.format(topic), x) for pool in pools for x in rng.choice(pool, _PASSAGES // 2, replace=False)]
    with common.scratch("pairs.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("query", "passage"), *pairs])

    def ranks(model: Path) -> list[Any]:
        return (-np.reshape(_logits(model, pairs), (-1, _PASSAGES))).argsort().argsort().ravel().tolist()

    return Subject(text.built("reranker"), common.scratch("pairs.csv"), ranks, "typos", 120, 20)


def reader() -> Subject:
    """Two or three of the reviews' words, printed at PP-OCRv4's height and at most its width."""
    from benchmarks.loss_models import paddle_reader

    original = paddle_reader()
    good = original.with_stem("paddle_reader_fp16")
    broken = original.with_stem("paddle_reader_all_int8")
    if not broken.exists():
        copies.halved(original, good)
        copies.quantized(original, broken, "dynamic", None)
    rng = np.random.default_rng(0)
    words = sorted(set(re.findall(r"\b[a-z]{3,6}\b", " ".join(_reviews()))))
    folder = common.scratch("lines")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    font = ImageFont.load_default(24)
    for index in range(60):
        line = " ".join(rng.choice(words, rng.integers(2, 4)))
        image = Image.new("RGB", (int(font.getlength(line)) + 16, 48), (200, 200, 200))
        ImageDraw.Draw(image).text((8, 10), line, (40, 40, 40), font)
        image.save(folder / f"{index:02}.png")

    def lines(model: Path) -> list[Any]:
        session = common.session_of(model)
        images = (np.asarray(Image.open(path), np.float32)[..., ::-1] for path in sorted(folder.iterdir()))
        padded = (np.pad(x, ((0, 0), (0, 320 - x.shape[1]), (0, 0)), constant_values=_GREY) for x in images)
        tensors = (((x / 255 - 0.5) / 0.5).transpose(2, 0, 1)[None] for x in padded)
        frames = (session.run(None, {"x": x})[0][0].argmax(axis=1) for x in tensors)
        return [[each for each, _ in itertools.groupby(classes) if each] for classes in frames]

    fed = {"divide": 255, "mean": 0.5, "std": 0.5, "channels": "bgr"}
    config = {"input": {"resize": [48, 320], "pad": "right"}, "models": {"default": fed}}
    return Subject([original, good, broken], folder, lines, {"noise": {"linf": 8}}, 12, 30, config)


def verdicts(make: Callable[[], Subject]) -> None:
    subject = make()
    out = common.scratch(f"{make.__name__}-diff")
    result = dxonnx.diff(subject.models, subject.seeds, config=subject.config, out=out, overwrite=True)
    expected, *given = map(subject.answers, subject.models)
    rows = [
        {
            "copy": copy.name,
            "task": output.task,
            "verdict": copy.grade,
            "seeds": output.compared,
            "agreed": output.agreed,
            "by the script": sum(ours == theirs for ours, theirs in zip(expected, answers, strict=True)),
            "of the pieces": output.by_pieces and output.by_pieces.agreement,
            "expected loss": output.loss,
            "gates": "; ".join(gate.name.partition(": ")[2] for gate in copy.gates if not gate.passed),
        }
        for copy, answers in zip(result.copies, given, strict=True)
        for output in copy.outputs
    ]
    common.publish(f"words-diff-{make.__name__}", rows)


def search(make: Callable[[], Subject]) -> None:
    subject = make()
    options = {"config": subject.config, "limit": subject.searched, "constraints": subject.constraint}
    text.against_random(f"words-search-{make.__name__}", subject.models[:2], subject.seeds, subject.steps, **options)


PARTS = {
    f"{make.__name__}-{name}": partial(part, make)
    for make in (tagger, reranker, reader)
    for name, part in (("diff", verdicts), ("search", search))
}

if __name__ == "__main__":
    for part in common.choose(PARTS):
        PARTS[part]()
