"""dxonnx beside Foolbox, APGD and random search: `python -m benchmarks.search [CASE...]`.

Each contestant runs in a fresh process, and one judge checks all that they hand in.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import common
from benchmarks.cases import CASES, Judge
from benchmarks.contestants import Entry, dxonnx_entry, peer_entry

_WITHOUT_FOOLBOX = 2.0
_PLOTTED = ("dxonnx, in half of that time", "Foolbox", "APGD", "random, in Foolbox's time", "dxonnx, no time limit")


def _middle(function: Callable[..., Entry], *arguments: Any) -> tuple[Entry, float]:
    """The median of three runs by findings a second, since a shared machine's speed wanders."""
    runs = [common.isolated(function, *arguments) for _ in range(3)]
    return sorted(runs, key=lambda run: len(run[0].indexes) / run[0].seconds)[1]


def contest(name: str) -> dict[str, tuple[Entry, float]]:
    entries, budget = {}, _WITHOUT_FOOLBOX
    if CASES[name]().linf:
        entries["Foolbox"] = _middle(peer_entry, name, "foolbox")
        budget = entries["Foolbox"][0].seconds
        # There it would take ten minutes, and Foolbox leaves it no seed to add.
        if name != "imagenet":
            entries["APGD"] = common.isolated(peer_entry, name, "torchattacks")
    entries["dxonnx, in half of that time"] = _middle(dxonnx_entry, name, {"max_time": budget / 2})
    field: dict[str, dict[str, Any]] = {
        "random, in Foolbox's time": {"max_time": budget, "strategy": "random", "steps": 10**6},
        "dxonnx, no time limit": {},
    }
    return entries | {label: common.isolated(dxonnx_entry, name, options) for label, options in field.items()}


def main() -> None:
    from matplotlib import pyplot

    names = common.choose(CASES)
    figure, axes = pyplot.subplots(
        -(-len(names) // 2), 2, figsize=(11, 1.5 * len(names) + 1.5), squeeze=False, layout="constrained"
    )
    for name, axis in zip(names, axes.flat, strict=False):
        case, rows = CASES[name](), []
        judge = Judge(case)
        for label, (entry, memory) in contest(name).items():
            real = judge.real(entry.indexes, entry.inputs) if len(entry.indexes) else np.zeros(0, bool)
            changes = [
                np.linalg.norm(x - case.seeds[i].astype(float))
                for i, x in zip(entry.indexes, entry.inputs, strict=True)
            ]
            rows.append(
                {
                    "contestant": label,
                    f"verified, of {judge.agreed.sum()}": len(set(entry.indexes[real])),
                    "refused": int((~real).sum()),
                    "seconds": entry.seconds,
                    "median L2": float(np.median(changes)) if changes else None,
                    "peak GB": memory,
                    "in models": entry.in_models and f"{entry.in_models:.0%}",
                }
            )
            if label in _PLOTTED:
                times = [*np.sort(entry.times[real]), entry.seconds]
                axis.step(
                    times,
                    [*range(1, len(times)), len(times) - 1],
                    where="post",
                    label=label,
                    color=f"C{_PLOTTED.index(label)}",
                )
        axis.set(title=name, xlabel="seconds", ylabel="verified findings", xscale="log")
        axis.tick_params(which="minor", labelbottom=False)
        common.publish(f"search-{name}", rows)
    for spare in axes.flat[len(names) :]:
        spare.remove()
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(common.RESULTS / "search.png", dpi=80)


if __name__ == "__main__":
    main()
