"""DeepXplore's experiments, at a size for two cores: `python -m benchmarks.paper [EXPERIMENT...]`."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import dxonnx
from benchmarks import common, domains
from benchmarks.inputs import Searcher, fgsm, generated, resnets, trained
from benchmarks.pollution import polluted_case

Rows = Iterator[dict[str, Any]]
PAPER = {"strategy": "deepxplore", "shrink": False}
RNG_SEEDS = (0, 1, 2)
LINF = 26
NOISE = {"noise": {"linf": LINF}}
THRESHOLDS = (0, 0.25, 0.5, 0.75)
PUBLISHED = {
    "mnist": (1073, 1968, 827),
    "imagenet": (1969, 1976, 1996),
    "driving": (1720, 1866, 1930),
    "pdf": (1103, 789, 1253),
    "drebin": (2000, 2000, 2000),
}
"""The paper's differences for each target model, from 2,000 seeds."""


def _shares(entries: Any) -> str:
    return ", ".join(f"{entry.covered / entry.total:.1%}" for entry in entries)


def _mean_share(entries: Any) -> float:
    return 100 * float(np.mean([entry.covered / entry.total for entry in entries]))


def differences() -> Rows:
    """For each model as the target, the seeds that give a finding. The models agree on 100 or more in each domain."""

    def frames() -> list[Path]:
        return sorted((common.built("driving") / "seeds").iterdir())[::10]

    images = {"constraints": "occlusion"}
    jobs = {
        "mnist": lambda: domains.JOBS["mnist"]() | images | {"limit": 100, "steps": 50},
        "driving": lambda: domains.JOBS["driving"]() | images | {"seeds": frames(), "steps": 20},
        "pdf": lambda: domains.JOBS["pdf"]() | {"limit": 110, "steps": 50},
        "drebin": lambda: domains.JOBS["drebin"]() | {"limit": 160, "steps": 20},
        "imagenet": lambda: resnets() | images | {"limit": 135, "steps": 5},
    }
    for domain, make in jobs.items():
        job = make()
        searcher = Searcher(**job)
        row: dict[str, Any] = {"domain": domain, "steps": job["steps"]}
        for strategy in ("deepxplore", "boundary"):
            runs = [searcher.search(strategy=strategy, target_model=model.name) for model in job["models"]]
            row["seeds searched"] = runs[0].info.totals.searched_seeds
            row[strategy] = [run.info.totals.seeds_with_findings for run in runs]
        yield row


def ten_inputs() -> Rows:
    for domain in PUBLISHED:
        job = domains.JOBS[domain]()
        result = dxonnx.coverage(job["models"], job["seeds"], config=job.get("config"), limit=10, neuron_threshold=0.75)
        yield {"domain": domain, "coverage at t = 0.75": _shares(result.coverage)}


def diversity() -> Rows:
    cases = {
        "lambda2 0": {"lambda2": 0.0},
        "lambda2 1": {"lambda2": 1.0},
        "a search for each neuron": {"criteria": "nc"},
    }
    for name, options in cases.items():
        figures = defaultdict(list)
        for rng_seed in RNG_SEEDS:
            seeds = common.mnist()["x_test"][:100]
            run = dxonnx.fuzz(
                common.lenets(), seeds, constraints="occlusion", steps=20, rng_seed=rng_seed, **PAPER, **options
            )
            figures["mean L1"].append(np.mean([finding.distance["l1"] for finding in generated(run)]))
            figures["coverage"].append(_mean_share(run.coverage))
            figures["findings"].append(len(generated(run)))
            figures["calls"].append(run.info.queries)
        yield {"guidance": name} | {title: common.spread(values, ",.1f") for title, values in figures.items()}


def overlap() -> Rows:
    images = common.mnist()["x_test"][:1000]
    labels = common.mnist()["y_test"][:1000]
    (model,) = Searcher(common.lenets()[2], (images, labels)).torch_set.models
    active = (model.activations(model.tensor(images.reshape(-1, 28, 28, 1)), {}).scaled > 0.25).double().numpy()
    shared = active @ active.T
    same = labels[:, None] == labels
    for name, pairs in (("one class", same & ~np.eye(len(labels), dtype=bool)), ("different classes", ~same)):
        yield {"pairs of": name, "active neurons": active.sum(axis=1).mean(), "shared": shared[pairs].mean()}


def thresholds() -> Rows:
    """The coverage of 100 inputs of each kind. Generated and adversarial ones have the same bound."""
    images = common.mnist()["x_test"][:200]
    labels = common.mnist()["y_test"][:200]
    count = 100

    def findings(**options: Any) -> np.ndarray:
        run = dxonnx.fuzz(common.lenets(), images, constraints=NOISE, steps=12, **PAPER, **options)
        aimed_first = sorted(generated(run), key=lambda finding: finding.target is None)
        return np.stack([run.input(finding) for finding in aimed_first[:count]])

    plain = findings()
    adversarial = fgsm(common.lenets()[2], images[:count], labels[:count], LINF)
    kinds = {
        "deepxplore": lambda t: plain,
        "deepxplore --criterion nc": lambda t: findings(criteria="nc", neuron_threshold=t),
        "FGSM": lambda t: adversarial,
        "test digits": lambda t: images[:count],
    }
    for name, inputs in kinds.items():
        results = {t: dxonnx.coverage(common.lenets(), inputs(t), neuron_threshold=t) for t in THRESHOLDS}
        yield {"inputs": name} | {f"t = {t}": _mean_share(result.coverage) for t, result in results.items()}


def settings() -> Rows:
    """The paper times the first finding. The model calls for each finding say the same on any machine."""
    searcher = Searcher(common.lenets(), common.mnist()["x_test"][:50], constraints="occlusion", strategy="deepxplore")
    ranges = {"step_size": (0.01, 0.1, 1, 10, 100), "lambda1": (0.5, 1, 2, 3), "lambda2": (0.5, 1, 2, 3)}
    for key, values in ranges.items():
        for value in values:
            run = searcher.search(**{key: value})
            found = len(generated(run))
            yield {
                "setting": f"{key} {value}",
                "findings": found,
                "calls each": run.info.queries / found if found else None,
            }


def _twins() -> dict[str, Path]:
    """LeNet-1 on 20,000 digits, and copies that were trained a little differently."""
    variants: dict[str, dict[str, Any]] = {"control": {}}
    variants |= {f"{n:,} fewer samples": {"rows": slice(20_000 - n)} for n in (100, 1000, 10_000)}
    variants |= {f"{n} more filters": {"extra_filters": n} for n in (1, 4)}
    variants |= {f"{n} more epochs": {"epochs": 2 + n} for n in (1, 4)}
    usual = {"rows": slice(20_000), "epochs": 2}
    return {name: trained("lenet1", name, **usual | change) for name, change in variants.items()}


def near_twins() -> Rows:
    twins = _twins()
    control = twins.pop("control")
    for name, twin in twins.items():
        searcher = Searcher([control, twin], common.mnist()["x_test"][:100], constraints="occlusion", steps=50)
        row: dict[str, Any] = {"twin": name}
        for strategy in ("deepxplore", "boundary"):
            run = searcher.search(strategy=strategy)
            row["seeds searched"] = run.info.totals.searched_seeds
            row[f"{strategy}: findings"] = len(generated(run))
            row[f"{strategy}: calls each"] = run.info.queries / max(len(generated(run)), 1)
        yield row


def retraining() -> Rows:
    """LeNet-1's test accuracy after an epoch on 10,000 training digits and equally many inputs of each kind."""
    digits = common.mnist()
    model = common.lenets()[0]
    accuracies = defaultdict(list)
    for rng_seed in RNG_SEEDS:
        rows = np.random.default_rng(rng_seed).permutation(len(digits["x_train"]))
        x = digits["x_train"][rows]
        y = digits["y_train"][rows]
        # Seeds without labels give findings that are labelled by the models' vote, as in the paper.
        run = dxonnx.fuzz(common.lenets(), x[:400], constraints=NOISE, steps=12, rng_seed=rng_seed, **PAPER)
        same = [finding.seed_index for finding in run.findings]
        data = {"train": (x[:10_000], y[:10_000]), "test": (digits["x_test"], digits["y_test"])}
        options = {"out": common.scratch("retrained.onnx"), "overwrite": True, "refresh": False, "rng_seed": rng_seed}
        options["max_accuracy_drop"] = 1
        kinds = {
            "findings": run,
            "FGSM": (fgsm(model, x[same], y[same], LINF), y[same]),
            "random digits": (x[-len(same) :], y[-len(same) :]),
        }
        results = {kind: dxonnx.retrain(model, findings=extra, **data, **options) for kind, extra in kinds.items()}
        accuracies["nothing"].append(100 * results["findings"].held_out.before)
        for kind, result in results.items():
            accuracies[kind].append(100 * result.held_out.after)
        print(f"rng seed {rng_seed}: {len(same):,} inputs of each kind", flush=True)
    for kind, values in accuracies.items():
        yield {"retrained with": kind, "accuracy": common.spread(values, ".2f")}


def pollution() -> Rows:
    """The paper's case, with the inputs generated by its strategy."""
    yield from polluted_case(9, 1, 0.3, strategy="deepxplore")


def plot() -> None:
    """From what `differences` and `thresholds` left."""
    from matplotlib import pyplot

    def saved(name: str) -> list[dict[str, Any]]:
        return json.loads((common.RESULTS / f"paper-{name}.json").read_text())

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(12, 4), layout="constrained")
    rows = saved("differences")
    bars = {"published, not verified": [np.mean(PUBLISHED[row["domain"]]) / 2000 for row in rows]}
    for strategy in ("deepxplore", "boundary"):
        bars[strategy] = [np.mean(row[strategy]) / row["seeds searched"] for row in rows]
    for place, ((label, shares), colour) in enumerate(zip(bars.items(), ("0.7", "C0", "C2"), strict=True)):
        left.bar(np.arange(len(rows)) + 0.27 * (place - 1), 100 * np.array(shares), 0.27, label=label, color=colour)
    left.set_xticks(
        range(len(rows)), [f"{row['domain']}\n{row['seeds searched']} seeds\n{row['steps']} steps" for row in rows]
    )
    left.set(title="Seeds that give a finding, as the mean over the target models", ylabel="%", ylim=(0, 115))
    left.legend(ncols=3, loc="upper center", frameon=False)
    for row, colour in zip(saved("thresholds"), ("C0", "C3", "C1", "0.4"), strict=True):
        right.plot(THRESHOLDS, [row[f"t = {t}"] for t in THRESHOLDS], "o-", label=row["inputs"], color=colour)
    right.set(title="The LeNets' neuron coverage from 100 inputs", xlabel="threshold", ylabel="%", xticks=THRESHOLDS)
    right.legend(frameon=False)
    figure.savefig(common.RESULTS / "paper.png", dpi=80)


_ALL = (differences, ten_inputs, diversity, overlap, thresholds, settings, near_twins, retraining, pollution, plot)
EXPERIMENTS = {each.__name__.replace("_", "-"): each for each in _ALL}

if __name__ == "__main__":
    for _name in common.choose(EXPERIMENTS):
        _rows = []
        for _row in EXPERIMENTS[_name]() or ():
            print(_row, file=sys.stderr, flush=True)
            _rows.append(_row)
        if _rows:
            common.publish(f"paper-{_name}", _rows)
