"""The loss that `diff` expects of a copy, beside the copy's true drop: `python -m benchmarks.losses [PART...]`."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import dxonnx
from benchmarks import common, copies, loss_models
from benchmarks.loss_models import TASKS, Family

SEEDS = 500
CALIBRATION_SEEDS = 50
WRONG_SCALES = (0.25, 0.5, 8, 16, 32, 64)
"""A badly calibrated copy saw inputs this many times as large as the real ones."""
LEVELS = (64, 32, 20, 14, 10, 7)
LEVELS_OF_LARGE_MODELS = (128, 96, 64, 32)
"""A coarse copy's weights keep this many of their 256 levels. The published models break sooner."""
HARMLESS = 0.01
HARMFUL = 0.04
"""A copy whose true drop is under the first should pass, and one that drops by the second must not."""
DRAWS = 20
DRAW_SIZES = (30, 100, 250)
_OUTCOMES = {"equal": "passes", "close": "passes", "different": "fails", "unknown": "could not tell"}


def ladder(family: Family) -> Iterator[Path]:
    """Gives copies from harmless to broken. Each is built once."""
    original = family.original
    quantized = partial(copies.quantized, original, **{"style": "QDQ"} | family.quantizer)
    if family.quantizer.get("style") == "dynamic":
        recipes = {"int8": partial(quantized, tensors=None)}
        kept = LEVELS_OF_LARGE_MODELS + family.more_levels
    else:
        kept = LEVELS
        tensors = family.tensors[-CALIBRATION_SEEDS:]
        recipes = {"fp16": partial(copies.halved, original), "int8": partial(quantized, tensors=tensors)}
        recipes |= {f"scale_{scale}": partial(quantized, tensors=tensors * scale) for scale in WRONG_SCALES}
    int8 = original.with_stem(f"{original.stem}_int8")
    recipes |= {f"levels_{levels}": partial(copies.with_fewer_levels, int8, levels) for levels in kept}
    for name, recipe in recipes.items():
        path = original.with_stem(f"{original.stem}_{name}")
        yield path if path.exists() else recipe(path=path)


def outputs(model: Path, family: Family) -> np.ndarray:
    """Gives the first output on all the test inputs, from onnxruntime alone. A sentence's vectors are averaged."""
    session = common.session_of(model)
    if family.run:
        return family.run(session)
    names = [port.name for port in session.get_inputs()]
    if isinstance(family.tensors, list):
        rows = [session.run(None, {name: feed[name] for name in names})[0][0] for feed in family.tensors]
        return np.stack([np.atleast_2d(row).mean(axis=0) for row in rows])
    batches = np.array_split(family.tensors, len(family.tensors) // 50)
    return np.concatenate([session.run(None, {names[0]: batch})[0] for batch in batches])


def true_score(model: Path, family: Family) -> float:
    """Each is measured once."""
    kept = common.scratch(f"score-{model.parent.name}-{model.stem}.txt")
    if not kept.exists():
        kept.write_text(str(family.score(outputs(model, family), family.truth)))
    return float(kept.read_text())


def held_to_truth(family: Family) -> Iterator[dict[str, Any]]:
    """`diff` gets no labels, and a task only where the output doesn't show it."""
    paths = family.given or list(ladder(family))
    config = {"models": {"default": family.fed}} | family.config
    result = dxonnx.diff([family.original, *paths], family.seeds[:SEEDS], config=config, cause_time=0)
    score = true_score(family.original, family)
    for path, copy in zip(paths, result.copies, strict=True):
        output = copy.outputs[0]
        yield {
            "model": family.name,
            "score": score,
            "copy": path.stem.removeprefix(f"{family.original.stem}_"),
            "true drop": score - true_score(path, family),
            "expected loss": output.loss,
            "lower bound": output.loss_interval[0],
            "upper bound": output.loss_interval[1],
            "of": output.loss_of,
            "limit": output.max_loss,
            "agreement": output.judged_agreement,
            "diff": _OUTCOMES[copy.grade],
            "gates": "; ".join(gate.name.partition(": ")[2] for gate in copy.gates if not gate.passed),
        }


def _tally(outcomes: list[str]) -> str:
    counts = Counter(outcomes)
    return " / ".join(str(counts[outcome]) for outcome in ("passes", "could not tell", "fails"))


def summary(rows: list[dict[str, Any]]) -> dict[str, object]:
    """A limit has to lie between the losses that are expected of one model's harmless and harmful copies."""
    harmless = [row for row in rows if row["true drop"] < HARMLESS]
    harmful = [row for row in rows if row["true drop"] >= HARMFUL]
    between = [row for row in rows if HARMLESS <= row["true drop"] < HARMFUL]
    return {
        "model": rows[0]["model"],
        "score": f"{rows[0]['score']:.1%}",
        "most expected of a harmless copy": max((100 * row["expected loss"] for row in harmless), default=None),
        "least of a harmful one": min((100 * row["expected loss"] for row in harmful), default=None),
        "harmless": _tally([row["diff"] for row in harmless]),
        "between": _tally([row["diff"] for row in between]),
        "harmful": _tally([row["diff"] for row in harmful]),
    }


def task(name: str) -> None:
    families = [list(held_to_truth(family)) for family in TASKS[name]()]
    common.publish(f"losses-{name}-copies", [row for rows in families for row in rows])
    common.publish(f"losses-{name}", list(map(summary, families)))


def draws() -> None:
    """Counts each stored copy's verdicts over random draws of unlabelled seeds."""
    rng = np.random.default_rng(0)
    rows = []
    for family in loss_models.stored_classifiers():
        score = true_score(family.original, family)
        own = [{"copy": path.stem, "true drop": 100 * (score - true_score(path, family))} for path in family.given]
        for size in DRAW_SIZES:
            picks = (rng.choice(len(family.seeds), size, replace=False) for _ in range(DRAWS))
            models = [family.original, *family.given]
            config = {"models": {"default": family.fed}}
            results = [dxonnx.diff(models, family.seeds[pick], config=config, cause_time=0) for pick in picks]
            for index, row in enumerate(own):
                row[f"{size} seeds"] = _tally([_OUTCOMES[result.copies[index].grade] for result in results])
        rows += own
    common.publish("losses-draws", rows)


PARTS = {name: partial(task, name) for name in TASKS} | {"draws": draws}

if __name__ == "__main__":
    for part in common.choose(PARTS):
        PARTS[part]()
