"""DeepXplore's experiments, at a size for two cores: `python -m benchmarks.paper [EXPERIMENT...]`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import dxonnx
from benchmarks import common, domains, pollution, retraining
from benchmarks.inputs import fgsm, trained
from dxonnx.config import load_config
from dxonnx.events import ignore
from dxonnx.pipeline.loading import load
from dxonnx.pipeline.torch_set import load_torch_set

Rows = Iterator[dict[str, Any]]
PAPER = {"strategy": "deepxplore", "shrink": False}


def _generated(run: dxonnx.Run) -> list[dxonnx.Finding]:
    return [finding for finding in run.findings if finding.origin == "generated"]


def _shares(entries: Any) -> str:
    return ", ".join(f"{entry.covered / entry.total:.1%}" for entry in entries)


def differences() -> Rows:
    """For each target model, the seeds that are split within 20 steps (4 on ImageNet)."""
    sizes = {"mnist": 200, "imagenet": 6, "driving": 30, "pdf": 200, "drebin": 40}
    for domain, limit in sizes.items():
        job = domains.JOBS[domain]() | {"limit": limit, "steps": 4 if domain == "imagenet" else 20, "shrink": False}
        job |= {"constraints": "occlusion"} if domain in ("mnist", "imagenet", "driving") else {}
        row: dict[str, Any] = {"domain": domain}
        for strategy in ("deepxplore", "boundary"):
            runs = [dxonnx.fuzz(**job, strategy=strategy, target_model=model.name) for model in job["models"]]
            row["seeds searched"] = runs[0].info.totals.searched_seeds
            row[strategy] = ", ".join(str(run.info.totals.seeds_with_findings) for run in runs)
        yield row


def ten_inputs() -> Rows:
    for domain in ("mnist", "imagenet", "driving", "pdf", "drebin"):
        job = domains.JOBS[domain]()
        result = dxonnx.coverage(job["models"], job["seeds"], config=job.get("config"), limit=10, neuron_threshold=0.75)
        yield {"domain": domain, "coverage at t = 0.75": _shares(result.coverage)}


def diversity() -> Rows:
    for strategy, weight in (("deepxplore", 0.0), ("deepxplore", 1.0), ("boundary", 0.0), ("boundary", 5.0)):
        options = {"constraints": "occlusion", "strategy": strategy, "lambda2": weight, "steps": 50, "shrink": False}
        run = dxonnx.fuzz(common.lenets(), common.mnist()["x_test"][:500], **options)
        distance = float(np.mean([finding.distance["l1"] for finding in _generated(run)]))
        yield {
            "strategy": strategy,
            "lambda2": weight,
            "mean L1": distance,
            "coverage": _shares(run.coverage),
            "findings": len(_generated(run)),
        }


def overlap() -> Rows:
    images, labels = common.mnist()["x_test"][:1000], common.mnist()["y_test"][:1000]
    (twin,) = load_torch_set(
        load(common.lenets()[2], (images, labels), load_config(None), ignore), torch.device("cpu"), ignore
    ).twins
    active = (twin.activations(twin.tensor(images.reshape(-1, 28, 28, 1)), {}).scaled > 0.25).double().numpy()
    shared, same, distinct = active @ active.T, labels[:, None] == labels, ~np.eye(len(labels), dtype=bool)
    for name, pairs in (("one class", same & distinct), ("different classes", ~same)):
        yield {"pairs of": name, "active neurons": active.sum(axis=1).mean(), "shared": shared[pairs].mean()}


def thresholds() -> Rows:
    images, labels = common.mnist()["x_test"][:500], common.mnist()["y_test"][:500]
    run = dxonnx.fuzz(common.lenets(), images[:120], constraints="occlusion", shrink=False)
    found = _generated(run)[:100]
    sets = {
        "generated": np.stack([run.input(finding) for finding in found]),
        "FGSM": fgsm(common.lenets()[2], images[: len(found)], labels[: len(found)], 26),
        "random": images[: len(found)],
    }
    for name, inputs in sets.items():
        results = {
            t: dxonnx.coverage(common.lenets(), inputs, neuron_threshold=t).coverage for t in (0, 0.25, 0.5, 0.75)
        }
        yield {f"{len(found)} inputs": name} | {
            f"t = {t}": f"{np.mean([e.covered / e.total for e in own]):.1%}" for t, own in results.items()
        }


def settings() -> Rows:
    """One seed at a time, as in the paper, over five sets of ten seeds."""
    for key, values in {
        "step_size": (0.01, 0.1, 1, 10, 100),
        "lambda1": (0.5, 1, 2, 3),
        "lambda2": (0.5, 1, 2, 3),
    }.items():
        for value in values:
            options = {"constraints": "occlusion", "batch_size": 1, "max_time": 1.5, key: value, **PAPER}
            runs = [
                dxonnx.fuzz(common.lenets(), seeds, **options) for seeds in np.split(common.mnist()["x_test"][:50], 5)
            ]
            times = [_generated(run)[0].seconds for run in runs if _generated(run)]
            yield {
                "setting": f"{key} {value}",
                "found within 1.5 s, of 5": len(times),
                "median seconds": float(np.median(times)) if times else None,
            }


def near_twins() -> Rows:
    """LeNet-1 on 20,000 digits, against copies that were trained a little differently."""
    control = trained("lenet1", "control", slice(20_000), epochs=2)
    variants = {f"{n:,} fewer samples": {"rows": slice(20_000 - n)} for n in (100, 1000, 10_000)}
    variants |= {f"{n} more filters": {"extra_filters": n} for n in (1, 2, 4)}
    variants |= {f"{n} more epochs": {"epochs": 2 + n} for n in (1, 4, 8)}
    for name, change in variants.items():
        twin, row = trained("lenet1", name, **{"rows": slice(20_000), "epochs": 2} | change), {"twin": name}
        for strategy in ("deepxplore", "boundary"):
            options = {"constraints": "occlusion", "steps": 200, "strategy": strategy, "shrink": False}
            run = dxonnx.fuzz([control, twin], common.mnist()["x_test"][:100], **options)
            steps = [finding.steps for finding in _generated(run)]
            row[strategy] = (
                f"{len(steps)} of {run.info.totals.searched_seeds}, in {np.mean(steps):.1f} steps" if steps else "none"
            )
        yield row


EXPERIMENTS = {
    each.__name__.replace("_", "-"): each
    for each in (differences, ten_inputs, diversity, overlap, thresholds, settings, near_twins)
} | {"retraining": retraining.main, "pollution": pollution.main}

if __name__ == "__main__":
    for _name in common.choose(EXPERIMENTS):
        if _rows := list(EXPERIMENTS[_name]() or ()):
            common.publish(f"paper-{_name}", _rows)
