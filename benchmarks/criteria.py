"""Which criterion guides best, and what measuring costs: `python -m benchmarks.criteria [PART...]`."""

import gzip
import itertools
from typing import Any

import numpy as np

import dxonnx
from benchmarks import common, domains
from benchmarks.inputs import resnets
from dxonnx.commands.compare.report import Comparison, Contestant, Spread
from dxonnx.config import load_config, override
from dxonnx.criteria.table import CRITERIA

STRATEGIES = ("deepxplore", "dlfuzz")
OF_EACH_KIND = ("nc", "kmnc", "snac", "tknc", "ssc", "lsc")
THRESHOLD = 0.75
"""At the default, the seeds leave few neurons to cover."""
PROFILED = 2000
SMALL = {"limit": 40, "steps": 20, "mutants": 90}
"""With these, the LeNets' 27 contestants take about ten minutes on one core."""
PLOTTED = {"lenets": "LeNets", "pdf": "PDF models"}


def _cell(spread: Spread | None, style: str = ",.0f") -> str:
    if spread is None:
        return "-"
    return f"{spread.mean:{style}} ± {spread.sd:{style}}" if spread.values[1:] else f"{spread.mean:{style}}"


def _compare(name: str, **job: Any) -> None:
    """Each guided run's gain under its own criterion stands beside what the same strategy gains there unguided."""
    out = common.RESULTS / f"compare-{name}"
    result = dxonnx.compare(**job, strategies=STRATEGIES, neuron_threshold=THRESHOLD, out=out, overwrite=True)
    unguided = {row.strategy: row for row in result.results if row.criterion is None}
    rows = [
        {
            "strategy": row.strategy,
            "guide": row.criterion or "none",
            "faults, equal sets": _cell(row.faults_caught.equal_sets, ".1f"),
            "faults in all": _cell(row.faults_caught.in_all),
            "findings": _cell(row.findings),
            "seeds": _cell(row.seeds_with_findings),
            "kinds": _cell(row.kinds),
            "change": _cell(row.change),
            "cells gained": row.criterion and _cell(row.coverage_gained[row.criterion]),
            "unguided": row.criterion and _cell(unguided[row.strategy].coverage_gained[row.criterion]),
            "calls": round(row.calls.mean),
        }
        for row in result.results
    ]
    control = result.planted.seeds
    faults = {"faults, equal sets": _cell(control.equal_sets, ".1f"), "faults in all": _cell(control.in_all)}
    common.publish(f"criteria-{name}", [*rows, {"strategy": "untouched seeds", **faults}])
    print(*result.explanation(), sep="\n")


def lenets() -> None:
    np.save(profile := common.scratch("train.npy"), common.mnist()["x_train"][:PROFILED])
    job = {"models": common.lenets(), "seeds": common.mnist()["x_test"], "constraints": "occlusion"}
    _compare("lenets", **job, criteria=list(CRITERIA), profile=profile, **SMALL)


def pdf() -> None:
    with gzip.open(common.data() / "pdf/train.csv.gz", "rt") as rows:
        common.scratch("train.csv").write_text("".join(itertools.islice(rows, PROFILED + 1)))
    job = domains.JOBS["pdf"]() | SMALL
    _compare("pdf", **job, criteria=OF_EACH_KIND, profile=common.scratch("train.csv"), rng_seeds=(0, 1))


def imagenet() -> None:
    """A few steps find a disagreement here, and a sweep for cells takes eight, so the cells get most of the budget."""
    job = resnets()
    job["config"] = override(load_config(job["config"]), "search", coverage_steps=10)
    options = {"constraints": "noise", "limit": 6, "steps": 3, "rng_seeds": 0, "mutants": 12}
    _compare("imagenet", **job, **options, criteria="nc")


def _dot(axis: Any, guides: list[str | None], row: Contestant, spread: Spread, scale: float = 1) -> None:
    place = STRATEGIES.index(row.strategy)
    reach = np.array([[spread.mean - spread.low], [spread.high - spread.mean]]).clip(0) / scale
    x = guides.index(row.criterion) + 0.3 * place - 0.15
    label = None if row.criterion else row.strategy
    axis.errorbar(x, spread.mean / scale, reach, fmt="o", markersize=5, color=f"C{place}", label=label)


def _draw(result: Comparison, faults: Any, cells: Any) -> None:
    *rows, random = result.results
    unguided = {row.strategy: row for row in rows if row.criterion is None}
    guides = list(dict.fromkeys(row.criterion for row in rows))
    for row in rows:
        if spread := row.faults_caught.equal_sets:
            _dot(faults, guides, row, spread)
            if row.criterion is None:
                faults.axhline(spread.mean, color=f"C{STRATEGIES.index(row.strategy)}", linewidth=0.8)
        if row.criterion and (base := unguided[row.strategy].coverage_gained[row.criterion].mean):
            _dot(cells, guides, row, row.coverage_gained[row.criterion], base)
    faults.axhline(random.faults_caught.equal_sets.mean, color="0.3", linestyle="--", label="random search")
    faults.axhline(result.planted.seeds.equal_sets.mean, color="0.3", linestyle=":", label="untouched seeds")
    cells.axhline(1, color="0.3", linewidth=0.8)
    for axis in (faults, cells):
        axis.set_xticks(range(len(guides)), [guide or "none" for guide in guides])
    faults.set_ylim(bottom=0)
    cells.set(xlim=(0.5, len(guides) - 0.5), yscale="log", ylim=(0.25, 12))
    cells.set_yticks(ratios := (0.25, 0.5, 1, 2, 4, 8), map(str, ratios))
    cells.minorticks_off()


def plot() -> None:
    """From what `lenets` and `pdf` left."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(len(PLOTTED), 2, figsize=(12, 6.5), layout="constrained")
    for (name, title), (faults, cells) in zip(PLOTTED.items(), axes, strict=True):
        result = Comparison.model_validate_json((common.RESULTS / f"compare-{name}/compare.json").read_text())
        _draw(result, faults, cells)
        planted = result.planted
        faults.set(title=f"{title}: faults caught by {planted.set_size} inputs", ylabel=f"of {len(planted.faults)}")
        cells.set(title=f"{title}: the guide's own cells gained", ylabel="guided / unguided")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.supxlabel("The criterion that guides. Whiskers run from the least to the most of the runs.", size=10)
    figure.savefig(common.RESULTS / "criteria.png", dpi=80)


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
    _PARTS = {"lenets": lenets, "pdf": pdf, "imagenet": imagenet, "plot": plot, "memory": memory}
    for _name in common.choose(_PARTS):
        _PARTS[_name]()
