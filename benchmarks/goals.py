"""Each goal of the search's speed, as a ratio within one run: `python -m benchmarks.goals [CASE...]`.

A time is the median of three runs, in fresh processes that have all the cores. Every finding is checked again.
"""

import math
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import dxonnx
from benchmarks import commands, common, domains, resnet18
from benchmarks.cases import CASES, Judge
from benchmarks.commands import Searched
from benchmarks.contestants import Entry, dxonnx_entry, peer_entry

Row = dict[str, object]
SHARES = {"lenets-2000": 1 / 8, "lenets-26": 1 / 2, "cifar10": 1 / 4, "imagenet": 1 / 2}
"""Of Foolbox's time, in which dxonnx is to find as much."""
_LEAST_COUNTS = {
    "lenets-16": 184,
    "lenets-26": 416,
    "lenets-2000": 1663,
    "int8": 379,
    "cifar10": 255,
    "pdf": 480,
    "android": 648,
    "imagenet": 22,
}
"""What a search with no time limit has to find."""
_RUNS = range(3)


def _verified_times(judge: Judge, entry: Entry) -> np.ndarray:
    return np.sort(entry.times[judge.real(entry.indexes, entry.inputs)]) if len(entry.indexes) else np.zeros(0)


def against_foolbox(name: str) -> Row:
    """dxonnx gets as long as Foolbox took just before, and each finding's own time tells when it drew level."""
    judge = Judge(CASES[name]())
    runs = []
    for _ in _RUNS:
        theirs = common.isolated(peer_entry, name, "foolbox")[0]
        count = len(_verified_times(judge, theirs))
        ours = common.isolated(dxonnx_entry, name, {"max_time": theirs.seconds, "shrink": False})[0]
        times = _verified_times(judge, ours)
        level = times[count - 1] if len(times) >= count else math.inf
        runs.append((count, theirs.seconds, (times <= SHARES[name] * theirs.seconds).sum(), level / theirs.seconds))
    count, seconds, in_the_share, ratio = np.median(runs, axis=0).tolist()
    return {
        "Foolbox": f"{count:,.0f} in {seconds:.2f} s",
        "dxonnx, in the goal's share of that": int(in_the_share),
        "ratio of times to that count": ratio,
        "goal": SHARES[name],
    }


def _against_the_release(arguments: list[object], timed: Callable[[Searched], float], goal: float) -> Row:
    """Both are compiled first, as an install does. They take turns, so that a change in the machine hits both."""
    trees = commands.compiled(commands.released_tree()), commands.compiled(commands.ROOT)
    theirs, ours = zip(*([commands.search(*arguments, tree=tree) for tree in trees] for _ in _RUNS), strict=True)
    seconds = [statistics.median(map(timed, runs)) for runs in (theirs, ours)]
    sides = zip(("the release", "now"), (theirs[0], ours[0]), seconds, strict=True)
    row: Row = {side: f"{_outcome(searched.out)}, in {own:.2f} s" for side, searched, own in sides}
    return row | {"ratio of times": seconds[1] / seconds[0], "goal": goal}


def _outcome(out: Path) -> str:
    found = [finding for finding in dxonnx.open_run(out).findings if finding.origin == "generated"]
    size = statistics.median(finding.distance["l2"] for finding in found)
    return f"{len(found)} findings of {len({finding.seed_index for finding in found})} seeds, median L2 {size:.3g}"


def resnet() -> Row:
    """The whole command, with no flags but the number of photos."""
    arguments = ["fuzz", *resnet18.files()[:2], "--seeds", common.data() / "imagenet", "--limit", 20]
    return _against_the_release(arguments, lambda searched: searched.seconds, 1 / 3)


def pdf() -> Row:
    """The search alone, since most of this command is its start."""
    folder = common.data() / "pdf"
    models = [folder / f"pdf_c{number}.onnx" for number in (1, 2, 3)]
    arguments = [
        "fuzz",
        *models,
        "--seeds",
        folder / "test.csv.gz",
        "--limit",
        500,
        "--config",
        folder / "within5.yaml",
    ]
    return _against_the_release(arguments, lambda searched: searched.search_seconds, 1 / 2)


def demo() -> Row:
    """With `--out`, as with any option, the demo leaves out its audit."""

    def plain() -> float:
        with tempfile.TemporaryDirectory() as folder:
            seconds, _ = commands.python("-m", "dxonnx", "demo", folder=Path(folder))
            dxonnx.replay(Path(folder, "dxonnx-demo"), expect="reproduced").check()
        return seconds

    commands.compiled(commands.ROOT)
    runs = [(commands.python("-c", "import torch")[0], plain(), commands.search("demo").seconds) for _ in _RUNS]
    bare, whole, unaudited = np.median(runs, axis=0).tolist()
    row: Row = {"importing torch": bare, "demo": whole, "without its audit": unaudited}
    return row | {"ratio of times": whole / bare, "goal": 2.2}


def drebin() -> Row:
    runs = [common.isolated(domains.search, "drebin") for _ in _RUNS]
    return {
        "findings": runs[0][0]["findings"],
        "not reproduced": dxonnx.replay(common.RESULTS / "runs" / "drebin").fixed,
        "findings a second": statistics.median(row["findings a second"] for row, _ in runs),
        "peak GB": statistics.median(memory for _, memory in runs),
        "goal": "40 a second, in 2.5 GB",
    }


def count(name: str) -> Row:
    """One run, since a search with no time limit always finds the same."""
    case = CASES[name]()
    entry, memory = common.isolated(dxonnx_entry, name, {})
    changes = (entry.inputs.astype(float) - case.seeds[entry.indexes]).reshape(len(entry.indexes), -1)
    return {
        "verified": len(_verified_times(Judge(case), entry)),
        "goal": _LEAST_COUNTS[name],
        "seconds": entry.seconds,
        "median L2": float(np.median(np.linalg.norm(changes, axis=1))),
        "peak GB": memory,
    }


GOALS: dict[str, Callable[[], Row]] = {
    **{name: partial(against_foolbox, name) for name in SHARES},
    "resnet18": resnet,
    "demo": demo,
    "drebin": drebin,
    "pdf": pdf,
    **{f"count-{name}": partial(count, name) for name in _LEAST_COUNTS},
}

if __name__ == "__main__":
    for chosen in common.choose(GOALS):
        common.publish(f"goals-{chosen}", [GOALS[chosen]()])
