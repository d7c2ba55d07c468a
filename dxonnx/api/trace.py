"""`dxonnx.trace`: finds mislabelled training samples, from a trusted model and one trained on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from scipy.special import softmax

from dxonnx.api.arguments import DeviceName, Location, with_options
from dxonnx.api.run import Run
from dxonnx.config import ConfigSource, load_config, named_constraints
from dxonnx.constraints import default_names
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Listener, Progress, ignore
from dxonnx.inputs.form import Array
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.file import ModelSource
from dxonnx.outputs import check_new, write_file
from dxonnx.pipeline import describing
from dxonnx.pipeline.context import build_constraints, build_context
from dxonnx.pipeline.devices import choose_devices
from dxonnx.pipeline.event_log import EventLog
from dxonnx.pipeline.loading import Workload, load
from dxonnx.pipeline.searching import search_here
from dxonnx.pipeline.torch_set import load_torch_set
from dxonnx.runs.records import Finding
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.training.pollution import Pair, Ranking, disputed_pairs, rankings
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
    ranking: Ranking = "dispute",
    probes: int = 400,
    steps: int | None = None,
    rng_seed: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    device: DeviceName = "auto",
    on_event: Listener | None = None,
) -> Trace:
    """For each disputed class pair, searches from `probes` samples for inputs on which the two differ so.

    The samples behind the pairs that stand out are ranked.

    With `out`, that folder gets `suspects.csv`, `review.html` and `trace.json`.
    """
    if ranking not in get_args(Ranking) or probes < 1:
        raise ConfigError("`ranking` or `probes` is out of range.", f"The rankings: {', '.join(get_args(Ranking))}.")
    if out is not None:
        check_new(Path(out), overwrite, [train])
    events, request = EventLog(on_event), load_config(config)
    search = {"steps": steps or request.search.steps or 30, "rng_seed": rng_seed}
    devices = choose_devices(device, events)
    workload = load([trusted, suspect], train, with_options(request, search=search), events, labels, training=True)
    truth = workload.model_set.labels
    task = workload.model_set.task
    if truth is None or not task.class_count:
        raise SeedError(
            f"trace needs classifiers, and {workload.seeds.source} with its labels.",
            "Pass the suspect's training data.",
        )
    said, margins = _trusted_view(workload, truth, events)
    prober, pairs, suspects = _Prober(workload, devices.gradients, events), list[Pair](), list[Suspect]()
    for pair in (candidates := disputed_pairs(said, margins, truth)):
        events(Progress("searching class pairs", len(pairs), len(candidates)))
        own = np.flatnonzero((said == pair.true_class) & (truth == pair.true_class))
        rows = np.sort(np.random.default_rng(workload.config.search.rng_seed).permutation(own)[:probes])
        (run, found), (_, mirrored) = (prober.search(pair, mover, rows) for mover in (1, 0))
        pairs.append(pair.tested(len(found), len(mirrored), *(_leak(workload, m, rows, pair) for m in (1, 0))))
        if pairs[-1].stands_out:
            count = min(_GENERATED_A_PAIR, max(2**25 // int(np.prod(workload.seeds.form.shape)), 8))
            likes = next(run.batches(found, count))[1] if found else workload.seeds.take(rows[:count])
            suspects += _suspects(workload, likes, pair, truth, said, ranking)
    ranked = {each.index: each for each in sorted(suspects, key=lambda each: each.score)}
    result = Trace(
        samples=len(workload.seeds),
        generated=sum(pair.findings + pair.mirrored for pair in pairs),
        class_names=list(task.class_names or ()) or None,
        ranking=ranking,
        pairs=sorted(pairs, key=lambda pair: not pair.stands_out),
        suspects=sorted(ranked.values(), key=lambda each: -each.score),
    )
    if out is not None:
        check_new(Path(out), overwrite)
        write_file(Path(out, "suspects.csv"), suspects_csv(result).encode())
        write_file(Path(out, "review.html"), review_page(result, workload.seeds).encode())
        write_file(Path(out, "trace.json"), result.model_dump_json(indent=1, exclude={"suspects"}).encode())
    return result


class _Prober:
    def __init__(self, workload: Workload, device: Any, on_event: Listener) -> None:
        config = workload.config
        constraints = config.constraints or named_constraints(default_names(workload.seeds.form)[:1], config)
        workload = replace(workload, config=config.model_copy(update={"constraints": constraints}))
        self._torch_set = load_torch_set(workload, device, on_event)
        self._context = build_context(
            self._torch_set, build_constraints(workload, on_event), config.search, None, on_event
        )

    def search(self, pair: Pair, mover: int, rows: Array) -> tuple[Run, list[Finding]]:
        """From the samples at `rows`, the inputs on which only the model `mover` gives the pair's other class."""
        config = self._torch_set.workload.config
        context = replace(self._context, task=self._context.task.toward(mover, pair.true_class, pair.given_class))
        writer = RunWriter(MemoryStorage(), context.seeds.form)
        run = Run(describing.describe(config, self._torch_set, context, None), writer.logs, writer.storage)
        search_here(run, writer, context, rows, ignore)
        wanted = [pair.true_class, pair.given_class][:: 1 if mover else -1]
        return run, [finding for finding in run.findings if finding.predictions == wanted]


def _batches(rows: Array, workload: Workload) -> Sequence[Array]:
    size = min(max(2**22 // int(np.prod(workload.seeds.form.shape)), 8), 256)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _scores(workload: Workload, rows: Array, model: int = 0) -> Array:
    return np.nan_to_num(
        workload.model_set.models[model].scores(workload.seeds.take(rows), workload.seeds.take_extras(rows))
    )


def _trusted_view(workload: Workload, truth: Array, on_event: Listener) -> tuple[Array, Array]:
    """The trusted model's class for each sample, and its lead over the sample's label."""
    said, margins = np.zeros(len(truth), np.intp), np.zeros(len(truth))
    for rows in _batches(np.flatnonzero(~np.isnan(truth)), workload):
        scores = _scores(workload, rows)
        said[rows], margins[rows] = (
            scores.argmax(axis=1),
            scores.max(axis=1) - scores[np.arange(len(rows)), truth[rows].astype(int)],
        )
        on_event(Progress("judging the training data", int(rows[-1]) + 1, len(truth)))
    return said, margins


def _leak(workload: Workload, model: int, rows: Array, pair: Pair) -> float:
    shares = [softmax(_scores(workload, part, model), axis=1)[:, pair.given_class] for part in _batches(rows, workload)]
    return float(np.median(np.concatenate(shares))) if shares else 0.0


def _suspects(
    workload: Workload, likes: Array, pair: Pair, truth: Array, said: Array, ranking: str
) -> Iterator[Suspect]:
    """`likes` are the generated inputs or, where the search found none, the samples that it started from."""
    seeds, rows = workload.seeds, np.flatnonzero(truth == pair.given_class)
    similarity, dispute = [], []
    for part in _batches(rows, workload):
        similarity.append(closeness(seeds.take(part), likes, seeds.form).max(axis=1))
        scores = _scores(workload, part)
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
