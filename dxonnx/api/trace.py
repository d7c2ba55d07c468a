"""`dxonnx.trace`: finds mislabelled training samples, from a trusted model and one trained on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from dxonnx.api import describing
from dxonnx.api.benches import build_bench, build_rules
from dxonnx.api.devices import choose_devices
from dxonnx.api.loading import DeviceName, Journal, Loaded, Location, load, with_options
from dxonnx.api.neurons import load_neurons
from dxonnx.api.searching import search_here
from dxonnx.config import ConfigSource, load_config, named_constraints
from dxonnx.constraints import default_names
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Listener, Progress
from dxonnx.inputs.form import Array
from dxonnx.inputs.reading import SeedSource
from dxonnx.models.file import ModelSource
from dxonnx.outputs import check_new, write_file
from dxonnx.runs import Run
from dxonnx.runs.shelf import MemoryShelf
from dxonnx.runs.store import Store
from dxonnx.training.pollution import Pair, Ranking, class_pairs, rankings
from dxonnx.training.review import Suspect, Trace, review_page, suspects_csv
from dxonnx.training.similarity import closeness

_GENERATED_A_PAIR = 200


def trace(
    trusted: ModelSource,
    suspect: ModelSource,
    *,
    train: SeedSource,
    labels: Any = None,
    config: ConfigSource = None,
    ranking: Ranking = "combined",
    probes: int = 2000,
    steps: int | None = None,
    rng_seed: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    device: DeviceName = "auto",
    on_event: Listener | None = None,
) -> Trace:
    """Searches from `probes` training samples for inputs on which the two differ, and ranks the samples to blame.

    With `out`, that folder gets `suspects.csv`, `review.html` and `trace.json`.
    """
    if ranking not in get_args(Ranking) or probes < 1:
        raise ConfigError("`ranking` or `probes` is out of range.", f"The rankings: {', '.join(get_args(Ranking))}.")
    if out is not None:
        check_new(Path(out), overwrite, [train])
    journal, request = Journal(on_event), load_config(config)
    search = {"steps": steps or request.search.steps or 30, "rng_seed": rng_seed, "shrink": False}
    devices = choose_devices(device, journal)
    loaded = load([trusted, suspect], train, with_options(request, search=search), journal, labels, training=True)
    truth, classes = loaded.panel.labels, loaded.panel.classes
    if truth is None or not classes.count:
        raise SeedError(
            f"trace needs classifiers, and {loaded.seeds.source} with its labels.",
            "Pass the suspect's training data.",
        )
    run = _generate(loaded, probes, devices.gradients, journal)
    said, margins = _trusted_view(loaded, truth, journal)
    pairs = class_pairs(run.findings, said, margins, truth)
    suspects = [s for pair in pairs if pair.stands_out for s in _suspects(loaded, run, pair, truth, said, ranking)]
    ranked = {each.index: each for each in sorted(suspects, key=lambda each: each.score)}
    result = Trace(
        samples=len(loaded.seeds),
        generated=len(run.findings),
        class_names=list(classes.names or ()) or None,
        ranking=ranking,
        pairs=pairs[: max(10, sum(pair.stands_out for pair in pairs))],
        suspects=sorted(ranked.values(), key=lambda each: -each.score),
    )
    if out is not None:
        write_file(Path(out, "suspects.csv"), suspects_csv(result).encode())
        write_file(Path(out, "review.html"), review_page(result, loaded.seeds).encode())
        write_file(Path(out, "trace.json"), result.model_dump_json(indent=1, exclude={"suspects"}).encode())
    return result


def _generate(loaded: Loaded, probes: int, device: Any, on_event: Listener) -> Run:
    config, form = loaded.config, loaded.seeds.form
    constraints = config.constraints or named_constraints(default_names(form)[:1], config)
    loaded = replace(loaded, config=config.model_copy(update={"constraints": constraints}))
    neurons = load_neurons(loaded, device, on_event)
    bench = build_bench(neurons, build_rules(loaded, on_event), config.search, None, on_event)
    store = Store(MemoryShelf(), form)
    run = Run(describing.describe(loaded.config, neurons, bench, None), store.logs, store.shelf)
    chosen = np.random.default_rng(config.search.rng_seed).permutation(len(loaded.seeds))[:probes]
    search_here(run, store, bench, np.sort(chosen), on_event)
    return run


def _batches(rows: Array, loaded: Loaded) -> Sequence[Array]:
    size = min(max(2**22 // int(np.prod(loaded.seeds.form.shape)), 8), 256)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _trusted_scores(loaded: Loaded, rows: Array) -> Array:
    return np.nan_to_num(loaded.panel.models[0].scores(loaded.seeds.take(rows), loaded.seeds.take_extras(rows)))


def _trusted_view(loaded: Loaded, truth: Array, on_event: Listener) -> tuple[Array, Array]:
    """The trusted model's class for each sample, and its lead over the sample's label."""
    said, margins = np.zeros(len(truth), np.intp), np.zeros(len(truth))
    for rows in _batches(np.flatnonzero(~np.isnan(truth)), loaded):
        scores = _trusted_scores(loaded, rows)
        said[rows], margins[rows] = (
            scores.argmax(axis=1),
            scores.max(axis=1) - scores[np.arange(len(rows)), truth[rows].astype(int)],
        )
        on_event(Progress("judging the training data", int(rows[-1]) + 1, len(truth)))
    return said, margins


def _suspects(loaded: Loaded, run: Run, pair: Pair, truth: Array, said: Array, ranking: str) -> Iterator[Suspect]:
    seeds, rows = loaded.seeds, np.flatnonzero(truth == pair.given_class)
    own = [f for f in run.findings if f.predictions == [pair.true_class, pair.given_class]]
    count = min(_GENERATED_A_PAIR, max(2**25 // int(np.prod(seeds.form.shape)), 8))
    _, generated, _, _ = next(run.batches(own, count))
    similarity, dispute = [], []
    for part in _batches(rows, loaded):
        similarity.append(closeness(seeds.take(part), generated, seeds.form).max(axis=1))
        scores = _trusted_scores(loaded, part)
        dispute.append(scores[:, pair.true_class] - scores[:, pair.given_class])
    near, lead = np.concatenate(similarity).astype(np.float64), np.concatenate(dispute)
    for index, score, alike, disputed in zip(rows.tolist(), rankings(near, lead)[ranking], near, lead, strict=True):
        yield Suspect(
            index=index,
            name=seeds.names[index],
            label=pair.given_class,
            likely_class=pair.true_class,
            trusted_class=int(said[index]),
            score=score,
            similarity=alike,
            dispute=disputed,
            flagged=bool(score > 0),
        )
