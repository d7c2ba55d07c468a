"""How often segments are reported: where two models do disagree in a pattern, and with that pattern shuffled away."""

from pathlib import Path

import numpy as np

from benchmarks import common
from dxonnx.config import Config
from dxonnx.events import ignore
from dxonnx.segments.breakdown import SeedTable
from dxonnx.session import Session, Sources

CASES = {
    "credit": ("credit/lr.onnx", "credit/xgb.onnx", "credit/test.csv", None),
    "pdf": ("pdf/pdf_c1.onnx", "pdf/pdf_xgb.onnx", "pdf/test.csv.gz", 1000),
}
HALVINGS = 100
SHUFFLES = 300


def measure(first: Path, second: Path, path: Path, limit: int | None) -> dict[str, object]:
    session = Session.open(Sources([first, second], path, limit=limit), Config(), ignore)
    seeds = session.seeds
    everything = np.arange(len(seeds))
    model_set = session.model_set
    hits = model_set.task.judge(model_set.scores(seeds.take(everything), {})).found
    rng = np.random.default_rng(0)

    def is_reported(order: np.ndarray, hits: np.ndarray) -> bool:
        table = SeedTable.of(seeds.subset(order))
        return bool(table.break_down(everything, hits).segments)

    orders = (rng.permutation(len(seeds)) for _ in range(HALVINGS))
    real = sum(is_reported(order, hits[order]) for order in orders)
    noise = sum(is_reported(everything, rng.permutation(hits)) for _ in range(SHUFFLES))
    reported = {f"reported in {HALVINGS} halvings": real, f"reported in {SHUFFLES} shuffles": noise}
    return {"rows": len(seeds), "disagree": int(hits.sum())} | reported


def main() -> None:
    rows = []
    for name in common.choose(CASES):
        *paths, limit = CASES[name]
        rows.append({"table": name} | measure(*(common.data() / path for path in paths), limit))
    common.publish("segments", rows)


if __name__ == "__main__":
    main()
