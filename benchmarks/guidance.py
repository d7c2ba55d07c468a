"""Does guidance raise coverage? `python -m benchmarks.guidance [deepxplore] [until] [criteria]`"""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch

import dxonnx
from benchmarks.common import choose, lenets, mnist, publish, scratch, spread
from dxonnx.commands.fuzz.search import search_in_memory
from dxonnx.config import load_config
from dxonnx.criteria.meter import Meter
from dxonnx.criteria.table import CRITERIA
from dxonnx.events import ignore
from dxonnx.runs.run import RunData
from dxonnx.search.setup import measurements as measuring
from dxonnx.search.setup.context import build_constraints, build_context
from dxonnx.search.setup.torch_set import TorchModelSet, load_torch_set
from dxonnx.session import Session, Sources

NOISE = {"noise": {"linf": 26}}
OCCLUSION = {"occlusion": {"size": [10, 10], "at": [9, 9]}}
FEEDING = {"models": {"default": {"divide": 255}}}
"""Written down, since the models' agreement says little about their scale on inputs that were made to disagree."""
RNG_SEEDS = (0, 1, 2)
SEEDS = 50
STEPS = 60
PROFILED = 10_000
THRESHOLD = 0.75


def verified(run: dxonnx.Run) -> dxonnx.Run:
    if dxonnx.replay(run, lenets()).reproduced != len(run.findings):
        raise AssertionError("a finding did not reproduce")
    return run


def deepxplore() -> None:
    """Of the first 200 digits, on how many the papers' strategies make the LeNets disagree."""
    rows = []
    for strategy, objective in itertools.product(("deepxplore", "dlfuzz"), ("probabilities", "logits")):
        row: dict[str, object] = {"strategy": strategy, "objective": objective}
        for name, constraint in (("noise", NOISE), ("occlusion", OCCLUSION)):
            options = {"strategy": strategy, "objective": objective, "constraints": constraint, "shrink": False}
            row[name] = verified(dxonnx.fuzz(lenets(), mnist()["x_test"][:200], **options)).info.totals.findings
        rows.append(row)
    publish("guidance-objectives", rows)


def until() -> None:
    """Neuron coverage from the first 100 digits, and whether `coverage` finds the same in what was saved."""
    rows = []
    seeds = mnist()["x_test"][:100]
    for threshold in (0.25, 0.75):
        run = verified(dxonnx.fuzz(lenets(), seeds, constraints=NOISE, until_coverage=1, neuron_threshold=threshold))
        saved = np.concatenate([seeds, [run.input(finding).reshape(seeds.shape[1:]) for finding in run.findings]])
        measured = dxonnx.coverage(lenets(), saved, neuron_threshold=threshold, config=FEEDING).coverage
        for entry, again in zip(run.coverage, measured, strict=True):
            row = {"t": threshold, "model": entry.model, "seeds": entry.covered_by_seeds, "covered": entry.covered}
            row |= {"measured again": again.covered, "calls": run.info.queries}
            rows.append(row | (entry.uncovered.model_dump() if entry.uncovered else {}))
    publish("guidance-until", rows)


@cache
def torch_set() -> TorchModelSet:
    np.save(scratch("profile.npy"), mnist()["x_train"][:PROFILED])
    coverage = {"criteria": list(CRITERIA), "profile": str(scratch("profile.npy")), "neuron_threshold": THRESHOLD}
    config = load_config({"constraints": [NOISE], "coverage": coverage, "search": {"shrink": False}})
    return load_torch_set(
        Session.open(Sources(lenets(), mnist()["x_test"][:SEEDS]), config, ignore), torch.device("cpu"), ignore
    )


def search(criterion: str | None, **settings: object) -> RunData:
    models = torch_set()
    given = models.session.config.search.model_copy(update={"steps": STEPS, **settings})
    context = build_context(models, build_constraints(models.session, ignore), given, criterion, ignore)
    return search_in_memory(models, context, np.arange(SEEDS))


def gains(runs: Iterator[RunData], names: list[str]) -> Iterator[tuple[int, dict[str, int]]]:
    """After each run: the calls so far and, by criterion, the cells of all three models that the seeds lack."""
    models = torch_set()
    meter = Meter(models.measured(), names)

    def counts() -> dict[str, int]:
        return {name: sum(each.count() for each in meter.all() if each.name == name) for name in names}

    measuring.cover_seeds(meter, models.session.seeds, np.arange(SEEDS), models.batch_size, ignore)
    of_seeds = counts()
    calls = 0
    for run in runs:
        calls += run.info.queries
        measuring.cover_findings(meter, run, models.batch_size, ignore)
        yield calls, {name: count - of_seeds[name] for name, count in counts().items()}


def unguided(rng_seed: int) -> Iterator[RunData]:
    """The plain search, and then more rounds that each give a seed another finding, with no coverage term."""
    yield search(None, rng_seed=rng_seed)
    for turn in itertools.count():
        strategy = ("deepxplore", "dlfuzz")[turn % 2]
        # Each round has another step, since equal steps would lead a seed to the same finding again.
        step = float(np.random.default_rng([rng_seed, turn]).uniform(6, 26))
        yield search(None, strategy=strategy, lambda2=0.0, step_size=step, steps=16, rng_seed=1000 * rng_seed + turn)


def trial(rng_seed: int) -> dict[str, tuple[int, int, int, int]]:
    """By criterion: the calls and the gain of the guided run, and then those of the control.

    The control gets at least as many calls, since it is stopped only between rounds.
    """
    guided = {name: next(gains(iter([search(name, rng_seed=rng_seed)]), [name])) for name in CRITERIA}
    control = []
    for calls, gained in gains(unguided(rng_seed), list(CRITERIA)):
        control.append((calls, gained))
        if calls >= max(limit for limit, _ in guided.values()):
            break
    return {
        name: (limit, own[name], *next((calls, gained[name]) for calls, gained in control if calls >= limit))
        for name, (limit, own) in guided.items()
    }


def criteria() -> None:
    publish_trials([trial(rng_seed) for rng_seed in RNG_SEEDS])


def publish_trials(trials: list[dict[str, tuple[int, int, int, int]]]) -> None:
    rows = []
    for name in CRITERIA:
        calls, gained, control_calls, control_gained = np.array([each[name] for each in trials]).T
        widest = max(np.ptp(gained), np.ptp(control_gained))
        rows.append(
            {
                "criterion": name,
                "calls": round(calls.mean()),
                "guided": spread(gained, ",.0f"),
                "control's calls": round(control_calls.mean()),
                "unguided": spread(control_gained, ",.0f"),
                "widest range": int(widest),
                "ahead by over twice that": "yes" if gained.mean() - control_gained.mean() > 2 * widest else "no",
            }
        )
    publish("guidance-criteria", rows)


if __name__ == "__main__":
    parts = {"deepxplore": deepxplore, "until": until, "criteria": criteria}
    for part in choose(parts):
        parts[part]()
