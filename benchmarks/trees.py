"""The search on tree ensembles, and how small its findings are: `python -m benchmarks.trees [CASE...]`.

A judge with no code of dxonnx reads each finding from its file, runs it in onnxruntime, and checks its rules.
"""

import csv
import importlib
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import dxonnx
from benchmarks import common

Row = Mapping[str, str]

_MIN_MARGIN = 0.001
_SEEDS = 500
CASES: dict[str, tuple[Sequence[str], int | None, int | None]] = {
    "within-5": (("xgb", "lgb"), 5, None),
    "three-changes": (("xgb", "lgb"), 5, 3),
    "against-a-network": (("xgb", "c1"), 5, 3),
    "built-in-rules": (("xgb", "lgb"), None, None),
}
"""The PDF models, the most that a feature may move by, and the most features that may change."""
_CONTESTED = ("within-5", "three-changes")
"""In the others nearly every seed gives a finding, so more tries would show nothing."""


class Judge:
    def __init__(self, paths: Sequence[Path], within: int | None, max_changed: int | None) -> None:
        self._sessions = [onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]) for path in paths]
        self._within = within or np.inf
        self._max_changed = max_changed or np.inf
        with (common.data() / "pdf/features.csv").open() as file:
            self._rules = {row["feature"]: row for row in csv.DictReader(file)}

    def disagree(self, row: Row) -> bool:
        values = np.array([[float(row[name]) for name in self._rules]], np.float32)
        outputs = [each.run(None, {each.get_inputs()[0].name: values})[-1][0] for each in self._sessions]
        leads = [np.diff(np.log(np.maximum(own.astype(float), 1e-45)))[0] for own in outputs]
        return bool(min(leads) <= -_MIN_MARGIN and max(leads) >= _MIN_MARGIN)

    def changed(self, seed: Row, row: Row) -> list[str]:
        return [name for name in self._rules if float(row[name]) != float(seed[name])]

    def obeys(self, seed: Row, row: Row) -> bool:
        changed = self.changed(seed, row)
        return len(changed) <= self._max_changed and all(
            self._allows(self._rules[name], float(seed[name]), float(row[name])) for name in changed
        )

    def _allows(self, rule: Row, before: float, after: float) -> bool:
        direction = rule["may"] == "change" or (rule["may"] == "increase" and after > before)
        in_range = min(float(rule["train_min"]), before) <= after <= max(float(rule["train_max"]), before)
        near = abs(after - before) <= self._within and (in_range or self._within == np.inf)
        return direction and near and after.is_integer()


def _read(path: Path) -> Row:
    with path.open(newline="") as file:
        return next(csv.DictReader(file))


def search(case: str, label: str, **options: Any) -> dict[str, Any]:
    names, within, max_changed = CASES[case]
    paths = [common.data() / f"pdf/pdf_{name}.onnx" for name in names]
    rules = common.pdf_rules(within)["features"] | {"max_changed": max_changed} if within else None
    folder = common.scratch("trees")
    options |= {"constraints": {"features": rules} if rules else "pdf", "out": folder, "overwrite": True}
    started = time.process_time()
    run = dxonnx.fuzz(paths, common.data() / "pdf/test.csv.gz", limit=_SEEDS, jobs=1, **options)
    seconds = time.process_time() - started
    judge = Judge(paths, within, max_changed)
    pairs = [(_read(folder / f.seed_file), _read(folder / f.file)) for f in run.findings if f.origin == "generated"]
    real = [(seed, row) for seed, row in pairs if judge.disagree(row) and judge.obeys(seed, row)]
    put_back = ({**row, name: seed[name]} for seed, row in real for name in judge.changed(seed, row))
    return {
        "case": case,
        "search": label,
        "searched": run.info.totals.searched_seeds,
        "verified": len(real),
        "refused": len(pairs) - len(real),
        "tries": run.info.queries,
        "CPU seconds": seconds,
        "median features changed": statistics.median(len(judge.changed(*pair)) for pair in real),
        "needless features": sum(map(judge.disagree, put_back)),
    }


def main() -> None:
    # So that the first search doesn't pay for loading torch.
    importlib.import_module("dxonnx.commands.fuzz.steps")
    rows = []
    for case in common.choose(CASES):
        default = search(case, "default")
        missed = max(default["searched"] - default["verified"], 1)
        rows += [default, search(case, "blackbox", strategy="blackbox"), search(case, "random", strategy="random")]
        if case in _CONTESTED:
            rows.append(search(case, "random, as many tries", strategy="random", steps=default["tries"] // missed))
    common.publish("trees", rows)


if __name__ == "__main__":
    main()
