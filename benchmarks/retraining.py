"""The three LeNets retrained with findings, with as many random training digits, and with as many FGSM inputs.

Findings come from training digits. The fresh search runs on test digits, which nothing was trained on.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

import dxonnx
from benchmarks import common
from benchmarks.inputs import fgsm

SEEDS, LINF = 6000, 26


def judge(models: list[Path], rng_seed: int) -> dict[str, float]:
    options = {"constraints": {"noise": {"linf": LINF}}, "steps": 60, "shrink": False, "rng_seed": rng_seed}
    run = dxonnx.fuzz(models, common.data() / "mnist/mnist.npz", limit=500, **options)
    return {"seed rate": run.seed_rate, "finding rate": run.finding_rate}


def one_trial(rng_seed: int) -> dict[str, dict[str, float]]:
    digits, rng = common.mnist(), np.random.default_rng(rng_seed)
    x, y, rows = digits["x_train"], digits["y_train"], rng.permutation(len(digits["x_train"]))
    options = {"constraints": {"noise": {"linf": LINF}}, "steps": 30, "shrink": False, "rng_seed": rng_seed}
    run = dxonnx.fuzz(common.lenets(), (x[rows[:SEEDS]], y[rows[:SEEDS]]), **options)
    same, others = [rows[finding.seed_index] for finding in run.findings], rows[-len(run.findings) :]
    kinds = {
        "findings": lambda model: run,
        "findings, --no-refresh": lambda model: run,
        "random": lambda model: (x[others], y[others]),
        "FGSM": lambda model: (fgsm(model, x[same], y[same], LINF), y[same]),
    }
    trial = {}
    for kind, extra in kinds.items():
        results = [
            dxonnx.retrain(
                model,
                train=common.data() / "mnist/mnist.npz",
                findings=extra(model),
                out=common.scratch(model.name),
                overwrite=True,
                rng_seed=rng_seed,
                refresh=kind == "findings",
                max_accuracy_drop=1,
            )
            for model in common.lenets()
        ]
        if not trial:
            before = {model.stem: each.held_out.before for model, each in zip(common.lenets(), results, strict=True)}
            trial["nothing (the originals)"] = before | judge(common.lenets(), rng_seed)
        after = {model.stem: each.held_out.after for model, each in zip(common.lenets(), results, strict=True)}
        trial[kind] = after | judge([Path(each.out) for each in results], rng_seed)
        print(f"rng seed {rng_seed}, {len(run.findings):,} inputs:", trial, flush=True)
    return trial


def main() -> None:
    figures = defaultdict(lambda: defaultdict(list))
    for trial in map(one_trial, range(3)):
        for kind, own in trial.items():
            for key, value in own.items():
                figures[kind][key].append(100 * value)
    rows = [
        {"retrained with": kind} | {k: common.spread(x, ".2f" if "lenet" in k else ".1f") for k, x in own.items()}
        for kind, own in figures.items()
    ]
    common.publish("retraining", rows)


if __name__ == "__main__":
    main()
