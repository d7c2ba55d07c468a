"""Which criterion guides best, and what measuring costs: `python -m benchmarks.criteria [PART...]`."""

import numpy as np

import dxonnx
from benchmarks import common
from dxonnx.criteria.table import CRITERIA
from dxonnx.reports.comparison import Comparison, Spread


def _cell(spread: Spread | None) -> str:
    return "-" if spread is None else f"{spread.mean:,.0f} ± {spread.sd:.0f}"


def _publish(name: str, result: Comparison) -> None:
    """Each guided run's gain under its own criterion, beside what the same strategy gains there unguided."""
    unguided = {row.strategy: row for row in result.results if row.criterion is None}
    rows = [
        {
            "strategy": row.strategy,
            "guide": row.criterion or "none",
            "findings": _cell(row.findings),
            "kinds": _cell(row.kinds),
            "ms a finding": row.seconds_per_finding and 1000 * row.seconds_per_finding.mean,
            "cells gained": row.criterion and _cell(row.coverage_gained[row.criterion]),
            "unguided": row.criterion and _cell(unguided[row.strategy].coverage_gained[row.criterion]),
        }
        for row in result.results
    ]
    common.publish(name, rows)


def lenets() -> None:
    np.save(profile := common.scratch("train.npy"), common.mnist()["x_train"][:5000])
    seeds = common.mnist()["x_test"][:100]
    options = {"criteria": list(CRITERIA), "profile": profile, "steps": 30}
    _publish("criteria-lenets", dxonnx.compare(common.lenets(), seeds, constraints="occlusion", **options))


def imagenet() -> None:
    folder = common.built("imagenet")
    models, images = [folder / "resnet18.onnx", folder / "resnet50.onnx"], common.data() / "imagenet"
    options = {"config": folder / "config.yaml", "constraints": "noise", "limit": 20, "steps": 4, "rng_seeds": [0, 1]}
    result = dxonnx.compare(models, images, criteria=["nc", "tknc"], strategies=["deepxplore", "dlfuzz"], **options)
    _publish("criteria-imagenet", result)


def _measure(names: list[str], profile: str) -> None:
    folder, images = common.built("imagenet"), common.data() / "imagenet"
    options = {"config": folder / "config.yaml", "criteria": names, "profile": profile}
    if CRITERIA[names[0]].pairwise:
        dxonnx.fuzz(folder / "resnet50.onnx", images, constraints="noise", steps=2, shrink=False, **options)
    else:
        dxonnx.coverage(folder / "resnet50.onnx", images, limit=200 if "tknc" in names else 8, **options)


def memory() -> None:
    """ResNet-50 on the 200 photos. The pair criteria need a search, whose memory counts too."""
    images, few = common.data() / "imagenet", common.scratch("few")
    few.mkdir(exist_ok=True)
    for path in sorted(images.iterdir())[:50]:
        (few / path.name).write_bytes(path.read_bytes())
    cases = [
        (["kmnc", "nbc", "snac", "tknc", "tknp"], images, 200),
        (["ssc", "svc", "vsc", "vvc"], images, 0),
        (["kmnc", "nbc", "snac"], few, 50),
        (["kmnc", "nbc", "snac"], images, 200),
    ]
    rows = [
        {"nc and": ", ".join(names), "profiled images": size, "peak GB": common.isolated(_measure, names, str(path))[1]}
        for names, path, size in cases
    ]
    common.publish("criteria-memory", rows)


if __name__ == "__main__":
    _PARTS = {"lenets": lenets, "imagenet": imagenet, "memory": memory}
    for _name in common.choose(_PARTS):
        _PARTS[_name]()
