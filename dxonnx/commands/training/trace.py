"""`dxonnx.trace` finds mislabelled training samples, from inputs on which a trusted model and the suspect disagree."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from scipy.special import softmax

from dxonnx.commands.arguments import DeviceName, Location, grants_libraries, with_options
from dxonnx.commands.fuzz.search import search_in_memory
from dxonnx.commands.training.pollution import ClassPair, Ranking, disputed_pairs, rankings
from dxonnx.commands.training.review import Suspect, Trace, trace_files
from dxonnx.config import ConfigSource, load_config, named_constraints
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import EventLog, Listener, Progress
from dxonnx.inputs.form import Array
from dxonnx.inputs.reading import SeedSource
from dxonnx.inputs.types import input_type
from dxonnx.model_files.libraries import Libraries
from dxonnx.model_files.reader import ModelSource
from dxonnx.oracles import build_oracles
from dxonnx.outputs import Claim
from dxonnx.reports.provenance import Provenance, seed_sentence
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.search.setup.context import build_constraints, build_context
from dxonnx.search.setup.devices import choose_devices, limited_threads
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.session import Session, Sources
from dxonnx.tasks.classification import Classification

_STEPS = 30
"""A short search: what counts is how easily the suspect is pushed over, not whether it can be."""
_TRUSTED = 0
_SUSPECT = 1
"""The models' places."""
_GENERATED_A_PAIR = 200
"""Samples are compared with up to this many generated inputs, and the time grows with each."""
_GENERATED_VALUES = 2**25
_BATCH_VALUES = 2**22
"""With large inputs, as many are held at once as have this many values."""
_SMALLEST_BATCH = 8
_LARGEST_BATCH = 256


@grants_libraries
@limited_threads()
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
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Trace:
    """For each disputed class pair, searches from `probes` samples for inputs on which the two differ so.

    The samples behind the pairs that stand out are ranked.

    With `out`, that folder gets `suspects.csv`, `review.html` and `trace.json`.
    """
    if ranking not in get_args(Ranking) or probes < 1:
        raise ConfigError("`ranking` or `probes` is out of range.", f"The rankings: {', '.join(get_args(Ranking))}.")
    with Claim(out, Trace.layout, overwrite=overwrite, inputs=[trusted, suspect, train]) as claim:
        settings = load_config(config, on_event)
        search = {"steps": steps or settings.search.steps or _STEPS, "rng_seed": rng_seed}
        events = EventLog(on_event)
        gradients = choose_devices(device, events).gradients
        sources = Sources([trusted, suspect], train, labels, training=True)
        session = Session.open(sources, with_options(settings, search=search), events)
        result = _trace_labels(session, ranking, probes, gradients, events)
        result.made_from(Provenance.of_models(session.model_set.models, seed_sentence(session.seeds), *events.notes))
        return result.publish(claim, lambda: trace_files(result, session.seeds))


def _trace_labels(session: Session, ranking: Ranking, probes: int, device: Any, events: Listener) -> Trace:
    """Searches each disputed class pair, and ranks the samples behind those that stand out."""
    truth = session.model_set.labels
    task = session.model_set.task
    if truth is None or not task.class_count:
        problem = f"trace needs classifiers, and {session.seeds.source} with its labels."
        raise SeedError(problem, "Pass the suspect's training data.")
    said, margins = _trusted_view(session, truth, events)
    prober = _Prober(session, device, events)
    candidates = disputed_pairs(said, margins, truth)
    pairs: list[ClassPair] = []
    suspects: list[Suspect] = []
    for candidate in candidates:
        events(Progress("searching class pairs", len(pairs), len(candidates)))
        own = np.flatnonzero((said == candidate.true_class) & (truth == candidate.true_class))
        rows = np.sort(np.random.default_rng(session.config.search.rng_seed).permutation(own)[:probes])
        run, found = prober.search(candidate, _SUSPECT, rows)
        _, mirrored = prober.search(candidate, _TRUSTED, rows)
        leak = _median_share_of_given_class(session, _SUSPECT, rows, candidate)
        trusted_leak = _median_share_of_given_class(session, _TRUSTED, rows, candidate)
        pair = candidate.tested(len(found), len(mirrored), leak, trusted_leak)
        pairs.append(pair)
        if pair.stands_out:
            count = _how_many_fit(session, _GENERATED_VALUES, _GENERATED_A_PAIR)
            likes = next(run.batches(found, count))[1] if found else session.seeds.take(rows[:count])
            suspects += _suspects(session, likes, pair, truth, said, ranking)
    # A sample that several pairs suspect keeps its highest score.
    ranked = {each.index: each for each in sorted(suspects, key=lambda each: each.score)}
    return Trace(
        samples=len(session.seeds),
        generated=sum(pair.findings + pair.mirrored for pair in pairs),
        class_names=list(task.class_names or ()) or None,
        ranking=ranking,
        pairs=sorted(pairs, key=lambda pair: not pair.stands_out),
        suspects=sorted(ranked.values(), key=lambda each: -each.score),
    )


def _how_many_fit(session: Session, values: int, most: int) -> int:
    return min(max(values // math.prod(session.seeds.form.shape), _SMALLEST_BATCH), most)


class _Prober:
    """Runs the searches that are aimed at one class pair."""

    def __init__(self, session: Session, device: Any, on_event: Listener) -> None:
        config = session.config
        most_general = input_type(session.seeds.form).default_constraints[:1]
        constraints = config.constraints or named_constraints(most_general, config)
        session = replace(session, config=config.model_copy(update={"constraints": constraints}))
        self._torch_set = load_torch_set(session, device, on_event)
        self._context = build_context(
            self._torch_set, build_constraints(session, on_event), config.search, None, on_event
        )

    def search(self, pair: ClassPair, mover: int, rows: Array) -> tuple[RunData, list[Finding]]:
        """Searches from the samples at `rows` for inputs on which only the model `mover` gives the other class."""
        task = self._context.task
        aim = task.toward if isinstance(task, Classification) else task.aimed
        logits = self._context.settings.objective == "logits"
        oracles = build_oracles(aim(mover, pair.true_class, pair.given_class), models=2, logits=logits)
        context = replace(self._context, oracles=oracles)
        run = search_in_memory(self._torch_set, context, rows)
        wanted = [pair.true_class, pair.true_class]
        wanted[mover] = pair.given_class
        return run, [finding for finding in run.findings if finding.predictions == wanted]


def _batches(rows: Array, session: Session) -> Sequence[Array]:
    size = _how_many_fit(session, _BATCH_VALUES, _LARGEST_BATCH)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _scores(session: Session, rows: Array, model: int = _TRUSTED) -> Array:
    return np.nan_to_num(
        session.model_set.models[model].scores(session.seeds.take(rows), session.seeds.take_extras(rows))
    )


def _trusted_view(session: Session, truth: Array, on_event: Listener) -> tuple[Array, Array]:
    """Gives the trusted model's class for each sample, and its lead over the sample's label."""
    said = np.zeros(len(truth), np.intp)
    margins = np.zeros(len(truth))
    for rows in _batches(np.flatnonzero(~np.isnan(truth)), session):
        scores = _scores(session, rows)
        said[rows] = scores.argmax(axis=1)
        margins[rows] = scores.max(axis=1) - scores[np.arange(len(rows)), truth[rows].astype(int)]
        on_event(Progress("judging the training data", int(rows[-1]) + 1, len(truth)))
    return said, margins


def _median_share_of_given_class(session: Session, model: int, rows: Array, pair: ClassPair) -> float:
    shares = [softmax(_scores(session, part, model), axis=1)[:, pair.given_class] for part in _batches(rows, session)]
    return float(np.median(np.concatenate(shares))) if shares else 0.0


def _suspects(
    session: Session, likes: Array, pair: ClassPair, truth: Array, said: Array, ranking: str
) -> Iterator[Suspect]:
    """Yields the ranked samples of a pair. `likes` are the generated inputs, or else the search's seeds."""
    seeds = session.seeds
    rows = np.flatnonzero(truth == pair.given_class)
    similarity = []
    dispute = []
    for part in _batches(rows, session):
        similarity.append(input_type(seeds.form).closeness(seeds.take(part), likes).max(axis=1))
        scores = _scores(session, part)
        dispute.append(scores[:, pair.true_class] - scores[:, pair.given_class])
    near = np.concatenate(similarity).astype(np.float64)
    lead = np.concatenate(dispute)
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
